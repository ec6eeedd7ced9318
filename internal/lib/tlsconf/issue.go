package tlsconf

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"time"
)

const clockSkew = 5 * time.Minute // a new certificate is valid from that long ago

// Issued is a new certificate and its key, in PEM.
type Issued struct{ Cert, Key []byte }

// NewCA makes an authority. If domains are given, it can vouch only for names within them.
func NewCA(until time.Time, domains []string) (Issued, error) {
	return sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "Muster Agent CA " + rand.Text()}, NotAfter: until,
		IsCA: true, KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		PermittedDNSDomains: domains, PermittedDNSDomainsCritical: len(domains) > 0,
	}, nil)
}

// A Request describes a certificate.
type Request struct {
	Names      []string // the first is also the subject
	IPs        []net.IP
	Until      time.Time
	ClientOnly bool // it cannot be used to listen
}

// Issue makes a certificate under ca, or says why nobody would accept it.
func Issue(ca *tls.Certificate, r Request) (Issued, error) {
	if !ca.Leaf.IsCA {
		return Issued{}, errors.New("the signing certificate is not a CA's")
	}
	usage := []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	if !r.ClientOnly {
		usage = append(usage, x509.ExtKeyUsageServerAuth)
	}
	issued, err := sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: r.Names[0]}, DNSNames: r.Names, IPAddresses: r.IPs, NotAfter: r.Until,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: usage,
	}, ca)
	if err != nil {
		return Issued{}, err
	}
	pair, err := tls.X509KeyPair(issued.Cert, issued.Key)
	if err != nil {
		return Issued{}, err
	}
	roots := x509.NewCertPool()
	roots.AddCert(ca.Leaf)
	if _, err := pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: usage}); err != nil {
		return Issued{}, fmt.Errorf("the CA cannot vouch for this certificate: %w", err)
	}
	return issued, nil
}

// sign gives template a new key, which also signs it if ca is nil.
func sign(template *x509.Certificate, ca *tls.Certificate) (Issued, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Issued{}, err
	}
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore = time.Now().Add(-clockSkew)
	template.BasicConstraintsValid = true
	cert, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return Issued{}, err
	}
	secret, err := x509.MarshalECPrivateKey(key)
	return Issued{
		Cert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		Key:  pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: secret}),
	}, err
}
