// Package ca holds the service mesh's certificate authority: the roots and
// their rotation on the servers, and each agent's leaf certificates.
package ca

import (
	"cmp"
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"muster/internal/acl"
	"muster/internal/store"
)

// clockSkew is how far back a new certificate's validity starts, for peers whose clocks are behind.
const clockSkew = time.Minute

// A Root is a certificate that the mesh trusts. Its key is stored while it is active, and never served.
type Root struct {
	ID                  string
	Name                string
	SigningKeyID        string
	ExternalTrustDomain string // the cluster's ID
	NotBefore, NotAfter time.Time
	RootCert            string
	// IntermediateCerts holds this root's key, cross-signed by the root before it, if that was possible.
	IntermediateCerts []string
	Active            bool
	PrivateKeyType    string
	PrivateKeyBits    int
	PrivateKey        acl.Secret    `json:"-" cbor:"PrivateKey"`  // in PEM
	LongestLeaf       time.Duration `json:"-" cbor:"LongestLeaf"` // the highest LeafCertTTL while it was active
	NeededUntil       time.Time     `json:"-" cbor:"NeededUntil"` // once retired: when its last leaf has expired
	store.Stamp
}

var roots = store.NewTable("ca-roots", func(r *Root) string { return r.ID })

// RootsTopic is touched by any change to the roots, and so to the trust domain.
func RootsTopic() store.Topic { return roots.Topic() }

// newestFirst returns the active root, and then the retired ones.
func newestFirst(s *store.Snapshot) []*Root {
	return slices.SortedFunc(roots.Scan(s, ""), func(a, b *Root) int { return cmp.Compare(b.CreateIndex, a.CreateIndex) })
}

func activeRoot(s *store.Snapshot) *Root {
	for root := range roots.Scan(s, "") {
		if root.Active {
			return root
		}
	}
	return nil
}

// TrustDomain returns the host of every identity in the mesh, or "" if there is no CA.
func TrustDomain(s *store.Snapshot) string {
	if root := activeRoot(s); root != nil {
		return trustDomain(root.ExternalTrustDomain)
	}
	return ""
}

// RootExpiry returns when the active root expires, or zero if there is no CA.
func RootExpiry(s *store.Snapshot) time.Time {
	if root := activeRoot(s); root != nil {
		return root.NotAfter
	}
	return time.Time{}
}

func trustDomain(clusterID string) string { return strings.ToLower(clusterID) + ".consul" }

// newRoot makes the root that s describes: from the key and certificate in it, or from new ones.
func newRoot(clusterID string, s Settings, now time.Time) (*Root, error) {
	key, err := s.key()
	if err != nil {
		return nil, err
	}
	var cert *x509.Certificate
	if s.RootCert != "" {
		cert, err = parseCertificate(s.RootCert)
	} else {
		template := caTemplate(clusterID, now, now.Add(s.rootTTL()))
		template.Subject = pkix.Name{CommonName: "Muster CA " + uuid.NewString()[:8]}
		cert, err = signer{template, key}.sign(template, key.Public())
	}
	if err != nil {
		return nil, err
	}
	digest := sha256.Sum256(cert.Raw)
	root := &Root{
		ID: colonHex(digest[:20]), Name: "Muster CA Root", SigningKeyID: colonHex(cert.SubjectKeyId), ExternalTrustDomain: clusterID,
		NotBefore: cert.NotBefore, NotAfter: cert.NotAfter, RootCert: encodeCertificate(cert), Active: true,
	}
	root.PrivateKeyType, root.PrivateKeyBits = describeKey(key.Public())
	root.PrivateKey, err = encodeKey(key)
	if err != nil {
		return nil, err
	}
	if err := root.verifyTrialLeaf(root, now); err != nil {
		return nil, fmt.Errorf("RootCert cannot vouch for the mesh's certificates: %w", err)
	}
	return root, nil
}

func caTemplate(clusterID string, now, until time.Time) *x509.Certificate {
	return &x509.Certificate{
		URIs:      []*url.URL{{Scheme: "spiffe", Host: trustDomain(clusterID)}},
		NotBefore: now.Add(-clockSkew), NotAfter: until, IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign | x509.KeyUsageDigitalSignature,
	}
}

// crossSign signs r's key with old, so that a peer that knows only old accepts r's leaves.
func (r *Root) crossSign(old *Root, now time.Time) error {
	next, err := r.signer()
	previous, oldErr := old.signer()
	if err := errors.Join(err, oldErr); err != nil {
		return err
	}
	template := caTemplate(r.ExternalTrustDomain, now, old.NotAfter)
	template.RawSubject = next.cert.RawSubject
	template.SubjectKeyId = next.cert.SubjectKeyId
	cert, err := previous.sign(template, next.key.Public())
	if err != nil {
		return err
	}
	r.IntermediateCerts = []string{encodeCertificate(cert)}
	if err := r.verifyTrialLeaf(old, now); err != nil {
		r.IntermediateCerts = nil
		return err
	}
	return nil
}

// verifyTrialLeaf signs a leaf with r, and verifies it as a peer that trusts only anchor would.
// That finds whatever the constraints and dates of a supplied certificate would break.
func (r *Root) verifyTrialLeaf(anchor *Root, now time.Time) error {
	s, err := r.signer()
	if err != nil {
		return err
	}
	key, err := newKey(defaultKeyType, 0)
	if err != nil {
		return err
	}
	id := Identity{TrustDomain: trustDomain(r.ExternalTrustDomain), Datacenter: "dc", Service: "trial"}
	leaf, err := s.sign(leafTemplate(id, now, now.Add(time.Minute)), key.Public())
	if err != nil {
		return err
	}
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: now}
	options.Roots.AppendCertsFromPEM([]byte(anchor.RootCert))
	options.Intermediates.AppendCertsFromPEM([]byte(strings.Join(r.IntermediateCerts, "")))
	for _, usage := range leaf.ExtKeyUsage {
		options.KeyUsages = []x509.ExtKeyUsage{usage}
		if _, err := leaf.Verify(options); err != nil {
			return err
		}
	}
	return nil
}

// A signer is an authority's certificate with its key.
type signer struct {
	cert *x509.Certificate
	key  crypto.Signer
}

func (r *Root) signer() (signer, error) {
	cert, err := parseCertificate(r.RootCert)
	key, keyErr := parseKey(r.PrivateKey)
	return signer{cert, key}, errors.Join(err, keyErr)
}

func (s signer) sign(template *x509.Certificate, subject crypto.PublicKey) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, s.cert, subject, s.key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

func colonHex(data []byte) string { return strings.ReplaceAll(fmt.Sprintf("% x", data), " ", ":") }
