package proxy

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/mesh/entry"
)

// maxSessions is how many instances a proxy remembers a TLS session with.
const maxSessions = 4096

// An identity is the service that a certificate names.
type identity struct{ trustDomain, datacenter, service string }

func identify(cert *x509.Certificate) (identity, error) {
	if len(cert.URIs) != 1 {
		return identity{}, fmt.Errorf("the certificate has %d URIs, and a service's has one", len(cert.URIs))
	}
	uri := cert.URIs[0]
	rest, inNamespace := strings.CutPrefix(uri.Path, "/ns/default/dc/")
	datacenter, service, _ := strings.Cut(rest, "/svc/")
	if uri.Scheme != "spiffe" || !inNamespace || service == "" || strings.Contains(datacenter, "/") || uri.User != nil || uri.RawQuery+uri.Fragment != "" {
		return identity{}, fmt.Errorf("the certificate is for %.300q, which is not a service", uri)
	}
	return identity{strings.ToLower(uri.Host), datacenter, service}, nil
}

// A trustBundle is the mesh's roots, old and new.
type trustBundle struct {
	domain        string
	roots         *x509.CertPool
	intermediates *x509.CertPool
}

type rootList struct {
	TrustDomain string
	Roots       []struct {
		RootCert          string
		IntermediateCerts []string
	}
}

func newTrustBundle(list rootList) (*trustBundle, error) {
	if list.TrustDomain == "" || len(list.Roots) == 0 {
		return nil, errors.New("the mesh has no root certificate yet")
	}
	t := &trustBundle{strings.ToLower(list.TrustDomain), x509.NewCertPool(), x509.NewCertPool()}
	for _, root := range list.Roots {
		if !t.roots.AppendCertsFromPEM([]byte(root.RootCert)) {
			return nil, errors.New("a root is not a certificate")
		}
		t.intermediates.AppendCertsFromPEM([]byte(strings.Join(root.IntermediateCerts, "\n")))
	}
	return t, nil
}

// verify returns the service that a peer's chain proves it to be.
func (t *trustBundle) verify(chain []*x509.Certificate, usage x509.ExtKeyUsage) (identity, error) {
	if len(chain) == 0 {
		return identity{}, errors.New("the peer showed no certificate")
	}
	options := x509.VerifyOptions{Roots: t.roots, Intermediates: t.intermediates.Clone(), KeyUsages: []x509.ExtKeyUsage{usage}}
	for _, cert := range chain[1:] {
		options.Intermediates.AddCert(cert)
	}
	if _, err := chain[0].Verify(options); err != nil {
		return identity{}, err
	}
	id, err := identify(chain[0])
	if err == nil && id.trustDomain != t.domain {
		return identity{}, fmt.Errorf("the certificate is of the trust domain %.100q, not %q", id.trustDomain, t.domain)
	}
	return id, err
}

// A leaf is the proxy's own certificate.
type leaf struct {
	identity
	cert tls.Certificate
}

// newLeaf refuses a certificate for any other service. That can happen: asked about web/../db, the agent redirects to the certificate of db.
func newLeaf(issued api.LeafCert, service string) (*leaf, error) {
	cert, err := tls.X509KeyPair([]byte(issued.CertPEM), []byte(issued.PrivateKeyPEM))
	if err != nil {
		return nil, err
	}
	id, err := identify(cert.Leaf)
	if err == nil && id.service != service {
		return nil, fmt.Errorf("the agent gave a certificate for %.300q", id.service)
	}
	return &leaf{id, cert}, err
}

// versions are the TLS versions allowed in one direction.
type versions struct{ min, max uint16 }

func parseVersions(config *entry.TLSVersions) (versions, error) {
	config = cmp.Or(config, new(entry.TLSVersions))
	known := map[string]uint16{
		"": 0, "TLS_AUTO": 0, "TLSv1_0": tls.VersionTLS10, "TLSv1_1": tls.VersionTLS11, "TLSv1_2": tls.VersionTLS12, "TLSv1_3": tls.VersionTLS13,
	}
	low, lowKnown := known[config.TLSMinVersion]
	high, highKnown := known[config.TLSMaxVersion]
	if !lowKnown || !highKnown {
		return versions{}, fmt.Errorf("unknown TLS version among %.20q and %.20q", config.TLSMinVersion, config.TLSMaxVersion)
	}
	return versions{cmp.Or(low, tls.VersionTLS12), high}, nil
}

// credentials are all that a handshake depends on. A change to any part makes new
// ones, with new ticket keys and an empty session cache, so no session outlives it.
type credentials struct {
	credentialParts
	server   *tls.Config
	sessions tls.ClientSessionCache
}

type credentialParts struct {
	trust              *trustBundle
	leaf               *leaf
	incoming, outgoing versions
}

func newCredentials(parts credentialParts) *credentials {
	c := &credentials{credentialParts: parts, sessions: tls.NewLRUClientSessionCache(maxSessions)}
	plain := &tls.Config{
		Certificates: []tls.Certificate{c.leaf.cert}, MinVersion: c.incoming.min, MaxVersion: c.incoming.max,
		ClientAuth: tls.RequireAnyClientCert, DynamicRecordSizingDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			_, err := c.trust.verify(state.PeerCertificates, x509.ExtKeyUsageClientAuth)
			return err
		},
	}
	withStatus := plain.Clone()
	withStatus.NextProtos = []string{statusProtocol}
	c.server = &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if slices.Contains(hello.SupportedProtos, statusProtocol) {
			return withStatus, nil
		}
		return plain, nil
	}}
	return c
}

// sessionsOf keeps the sessions of one address apart, since a service's instances share their server name and not their ticket keys.
type sessionsOf struct {
	address string
	all     tls.ClientSessionCache
}

func (s sessionsOf) Get(name string) (*tls.ClientSessionState, bool) {
	return s.all.Get(s.address + name)
}
func (s sessionsOf) Put(name string, session *tls.ClientSessionState) {
	s.all.Put(s.address+name, session)
}

// client returns the settings for a connection to an instance of service in datacenter.
func (c *credentials) client(service, datacenter, address string) *tls.Config {
	return &tls.Config{
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &c.leaf.cert, nil },
		MinVersion:           c.outgoing.min, MaxVersion: c.outgoing.max, ClientSessionCache: sessionsOf{address, c.sessions}, DynamicRecordSizingDisabled: true,
		InsecureSkipVerify: true, // the standard check wants a host name; VerifyConnection checks the chain and the service
		VerifyConnection: func(state tls.ConnectionState) error {
			id, err := c.trust.verify(state.PeerCertificates, x509.ExtKeyUsageServerAuth)
			if err == nil && (id.service != service || id.datacenter != datacenter) {
				return fmt.Errorf("the instance is %.300q in %.64q, not %q in %q", id.service, id.datacenter, service, datacenter)
			}
			return err
		},
	}
}
