package enrol

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"net"
	"net/netip"
	"slices"
	"time"
)

const (
	// backdate makes a new certificate valid on a machine whose clock is a little behind.
	backdate = 5 * time.Minute
	rootLife = 10 * 365 * 24 * time.Hour
	// rootNotice is how long before its end the leader replaces the CA.
	rootNotice = rootLife / 5
	// maxChain is how many rotations of the CA an agent, an invitation or a caller of the HTTPS API can be behind.
	maxChain = 16
)

// An Authority is the public part of the agents' CA. Its certificates are in DER.
type Authority struct {
	Root []byte
	// Former is the previous root, which callers of the HTTPS API trust until the agents have new certificates.
	Former []byte `cbor:",omitempty" json:",omitempty"`
	// Chain has a certificate for the key of each root, newest first, signed by the root before it.
	Chain [][]byte
}

// A CA is an Authority with its private key, in PKCS #8.
type CA struct {
	Authority
	Key []byte
}

// A KeyID is the SHA-256 of a public key, in hexadecimal.
type KeyID string

func keyOf(cert *x509.Certificate) KeyID {
	sum := sha256.Sum256(cert.RawSubjectPublicKeyInfo)
	return KeyID(hex.EncodeToString(sum[:]))
}

func newKey() (*ecdsa.PrivateKey, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	encoded, err := x509.MarshalPKCS8PrivateKey(key)
	return key, encoded, err
}

// newCA makes a CA. If it replaces one, that one vouches for it.
func newCA(previous *CA, now time.Time) (CA, error) {
	key, encoded, err := newKey()
	if err != nil {
		return CA{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Muster Agent CA " + rand.Text()}, NotBefore: now.Add(-backdate), NotAfter: now.Add(rootLife),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
	}
	root, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return CA{}, err
	}
	if previous == nil {
		return CA{Authority{Root: root, Chain: [][]byte{root}}, encoded}, nil
	}
	cross, err := previous.sign(template, key.Public())
	chain := slices.Concat([][]byte{cross}, previous.Chain)
	return CA{Authority{Root: root, Former: previous.Root, Chain: chain[:min(len(chain), maxChain)]}, encoded}, err
}

func (ca CA) sign(template *x509.Certificate, public crypto.PublicKey) ([]byte, error) {
	root, err := x509.ParseCertificate(ca.Root)
	if err != nil {
		return nil, err
	}
	key, err := x509.ParsePKCS8PrivateKey(ca.Key)
	if err != nil {
		return nil, err
	}
	return x509.CreateCertificate(rand.Reader, template, root, public, key)
}

// A subject is what a certificate says of a machine.
type subject struct {
	name, datacenter string
	server           bool
	address          netip.Addr
}

// ServerName is the name that only a server's certificate has.
func ServerName(datacenter string) string { return "server." + datacenter + ".consul" }

// template leaves out the bare name, which its machine chose and which could be any host's.
func (s subject) template(now time.Time, ttl time.Duration) *x509.Certificate {
	names := []string{s.name + ".node." + s.datacenter + ".consul", s.name + ".node.consul", "localhost"}
	if s.server {
		names = append(names, ServerName(s.datacenter))
	}
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: s.name}, DNSNames: names, NotBefore: now.Add(-backdate), NotAfter: now.Add(ttl),
		IPAddresses: []net.IP{s.address.AsSlice(), net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		KeyUsage:    x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	}
}

// RenewalTime returns when an agent replaces its certificate, which is halfway through its life.
func RenewalTime(cert *x509.Certificate) time.Time { return cert.NotAfter.Add(-lifeOf(cert) / 2) }

func lifeOf(cert *x509.Certificate) time.Duration {
	return cert.NotAfter.Sub(cert.NotBefore) - backdate
}

// verifyChain checks that chain leads to root and, unless name is empty, is valid for that name.
func verifyChain(chain []*x509.Certificate, root *x509.Certificate, name string, now time.Time) error {
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), DNSName: name, CurrentTime: now}
	options.Roots.AddCert(root)
	for _, cert := range chain[1:] {
		options.Intermediates.AddCert(cert)
	}
	_, err := chain[0].Verify(options)
	return err
}
