// Package mesh holds the service mesh's certificate authority.
package mesh

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"muster/internal/acl"
	"muster/internal/cluster"
	"muster/internal/route"
	"muster/internal/store"
)

const (
	rootLifetime = 10 * 365 * 24 * time.Hour
	clockSkew    = time.Minute
)

// A Root is a certificate that the mesh trusts. Its key is stored and never served.
type Root struct {
	ID                  string
	Name                string
	SigningKeyID        string
	ExternalTrustDomain string // the cluster's ID
	NotBefore, NotAfter time.Time
	RootCert            string
	Active              bool
	PrivateKeyType      string
	PrivateKeyBits      int
	PrivateKey          acl.Secret `json:"-" cbor:"PrivateKey"` // PKCS #8, in PEM
	store.Stamp
}

var roots = store.NewTable("ca-roots", func(r *Root) string { return r.ID })

var createFirstRoot = store.NewCommand("ca.create", func(tx *store.Tx, root Root) (struct{}, error) {
	if roots.Len(tx.Snapshot) == 0 {
		root.Stamp = root.Next(tx)
		roots.Put(tx, &root)
	}
	return struct{}{}, nil
})

func trustDomain(clusterID string) string { return strings.ToLower(clusterID) + ".consul" }

func newRoot(clusterID string, now time.Time) (Root, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Root{}, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "Muster CA " + uuid.NewString()[:8]},
		URIs:      []*url.URL{{Scheme: "spiffe", Host: trustDomain(clusterID)}},
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(rootLifetime),
		IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign | x509.KeyUsageDigitalSignature,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return Root{}, err
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return Root{}, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	digest := sha256.Sum256(der)
	return Root{
		ID: colonHex(digest[:20]), Name: "Muster CA Root", SigningKeyID: colonHex(cert.SubjectKeyId), ExternalTrustDomain: clusterID,
		NotBefore: cert.NotBefore, NotAfter: cert.NotAfter, Active: true, PrivateKeyType: "ec", PrivateKeyBits: 256,
		RootCert:   string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
		PrivateKey: acl.Secret(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})),
	}, err
}

func colonHex(data []byte) string { return strings.ReplaceAll(fmt.Sprintf("% x", data), " ", ":") }

// A CA serves the roots and, on the leader, creates the first.
type CA struct {
	Server    *cluster.Server
	Enabled   bool
	ClusterID string // names the trust domain of a new CA; random if empty
}

// Duty returns the leader's part.
func (ca CA) Duty() cluster.Duty {
	return cluster.Duty{Name: "create the mesh CA", Prepare: func(ctx context.Context) error {
		if !ca.Enabled || roots.Len(ca.Server.Store().Snapshot()) > 0 {
			return nil
		}
		root, err := newRoot(cmp.Or(ca.ClusterID, uuid.NewString()), time.Now())
		if err == nil {
			_, err = createFirstRoot.Run(ctx, ca.Server, root)
		}
		return err
	}}
}

// Routes returns the CA's routes.
func (ca CA) Routes() []route.Route {
	list := route.Route{
		Pattern: "GET /v1/connect/ca/roots", Doc: "List the mesh's root certificates (`?pem`)",
		Public: "certificates are public, and a proxy needs them before it has an identity",
		Watch:  route.Watching(roots.Topic()), Shared: true, Handle: ca.listRoots,
	}
	forAgent := list
	forAgent.Pattern = "GET /v1/agent/connect/ca/roots"
	return []route.Route{list, forAgent}
}

func (ca CA) listRoots(r *route.Request) (any, error) {
	if !ca.Enabled {
		return nil, route.BadRequest("Connect must be enabled in order to use this endpoint")
	}
	asPEM, err := r.Bool("pem")
	list := struct {
		ActiveRootID, TrustDomain string
		Roots                     []*Root
	}{Roots: slices.Collect(roots.Scan(r.State, ""))}
	var chain []byte
	for _, root := range list.Roots {
		if chain = append(chain, root.RootCert...); root.Active {
			list.ActiveRootID, list.TrustDomain = root.ID, trustDomain(root.ExternalTrustDomain)
		}
	}
	if asPEM {
		return route.Reply{ContentType: "application/pem-certificate-chain", Body: chain}, err
	}
	return list, err
}
