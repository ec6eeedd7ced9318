package tlsconf

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
)

// Mesh is what auto_encrypt adds to an agent's files. It outlives a reload.
//
// The mesh's roots never join the authorities of a port: any service's owner can
// get a certificate from them.
type Mesh struct {
	// Own is the certificate that the mesh CA gave this client agent, once it has.
	Own atomic.Pointer[tls.Certificate]
	// VerifyAgent returns why a chain is not one that the mesh CA gave a client agent. A server sets it before it listens.
	VerifyAgent func([]*x509.Certificate) error
}

// fromMesh reports whether cert claims an identity in a mesh. Such a certificate is never
// verified against ca_file, which may hold the same authority that the mesh CA was given.
func fromMesh(cert *x509.Certificate) bool {
	return slices.ContainsFunc(cert.URIs, func(uri *url.URL) bool { return uri.Scheme == "spiffe" && strings.HasSuffix(uri.Host, ".consul") })
}

var errFromMesh = errors.New("the certificate is from the mesh's CA, which vouches for no server, and for a client agent only with auto_encrypt.allow_tls")

func (s *Set) issued() *tls.Certificate {
	if s.Managed != nil {
		return s.Managed.Certificate()
	}
	if !s.UseIssued {
		return nil
	}
	return s.Mesh.Own.Load()
}

// outgoing returns the certificate that this agent shows to servers, and the authorities that it trusts.
func (s *Set) outgoing() portCerts {
	return portCerts{pair: cmp.Or(s.issued(), s.cluster.pair), roots: s.cluster.roots}
}

// AwaitsIssue reports whether the agent has no certificate until the mesh CA gives it one.
func (s *Set) AwaitsIssue() bool { return s.UseIssued && s.outgoing().pair == nil }

// ForEnrolling returns the settings for asking a server for a certificate. A token
// goes with the request, so the server always needs a server's name.
func (s *Set) ForEnrolling() *tls.Config {
	c := s.ForDialing(true)
	if s.Managed == nil { // the one that it has may have expired, and only a managed cluster goes by its key
		c.GetClientCertificate = nil
	}
	return c
}
