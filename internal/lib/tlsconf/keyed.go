package tlsconf

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"slices"
	"time"
)

// Agents that share a secret and have no certificates speak ordinary TLS 1.3. Each secret
// yields an authority, by HKDF. An agent makes a key of its own, and shows one certificate
// for it from each of its authorities. So two agents that have any secret in common
// know each other, and whoever has an authority's public key can recognise its holders.

// KeyedName is the server name by which a caller asks for such certificates.
const KeyedName = "keyed.muster.invalid"

// maxKeyedChain is more than the number of certificates for two full gossip keyrings and a few root keys.
const maxKeyedChain = 64

// A Pin is the public key of a secret's authority, in base64. It is no secret.
type Pin string

func authority(secret []byte) ed25519.PrivateKey {
	seed, err := hkdf.Key(sha256.New, secret, nil, "muster cluster port authority", ed25519.SeedSize)
	if err != nil {
		panic(err) // only for a length that SHA-256 cannot give
	}
	return ed25519.NewKeyFromSeed(seed)
}

func pinOf(public []byte) Pin { return Pin(base64.RawURLEncoding.EncodeToString(public)) }

// PinOf returns the pin that recognises the holders of secret.
func PinOf(secret []byte) Pin { return pinOf(authority(secret).Public().(ed25519.PublicKey)) }

// Prove returns a fresh key with a certificate from each secret's authority.
func Prove(secrets [][]byte) (*tls.Certificate, error) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	// The dates are not looked at, so that a wrong clock cuts no agent off.
	leaf := &x509.Certificate{Subject: pkix.Name{CommonName: KeyedName}, NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)}
	pair := &tls.Certificate{PrivateKey: private}
	for _, secret := range secrets {
		signer := authority(secret)
		issuer := &x509.Certificate{Subject: pkix.Name{CommonName: "Muster"}, SubjectKeyId: signer.Public().(ed25519.PublicKey)}
		der, err := x509.CreateCertificate(rand.Reader, leaf, issuer, public, signer)
		if err != nil {
			return nil, err
		}
		pair.Certificate = append(pair.Certificate, der)
	}
	return pair, nil
}

// Proves reports whether the peer that showed chain in a handshake holds the secret of pin.
func Proves(chain []*x509.Certificate, pin Pin) bool {
	if len(chain) > maxKeyedChain {
		return false
	}
	i := slices.IndexFunc(chain, func(cert *x509.Certificate) bool { return pinOf(cert.AuthorityKeyId) == pin })
	if i < 0 || len(chain[i].AuthorityKeyId) != ed25519.PublicKeySize {
		return false
	}
	// The handshake proves only the key of the first certificate.
	if !slices.Equal(chain[i].RawSubjectPublicKeyInfo, chain[0].RawSubjectPublicKeyInfo) {
		return false
	}
	return ed25519.Verify(chain[i].AuthorityKeyId, chain[i].RawTBSCertificate, chain[i].Signature)
}

// KeyedServer returns the settings for one connection to the cluster port. The port checks the caller's chain, if it shows one.
func KeyedServer(own *tls.Certificate) *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{*own}, ClientAuth: tls.RequestClientCert, SessionTicketsDisabled: true}
}

// KeyedClient returns the settings for reaching a server that verify accepts.
func KeyedClient(verify func([]*x509.Certificate) error) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, ServerName: KeyedName,
		InsecureSkipVerify: true, // there is no name or date to check; VerifyConnection does the rest
		VerifyConnection:   func(state tls.ConnectionState) error { return verify(state.PeerCertificates) },
	}
}
