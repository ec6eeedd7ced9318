package tlsconf

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
)

// A Set is a Config with its files read. It never changes.
type Set struct {
	Config
	Mesh           *Mesh   // needed with AcceptIssued or UseIssued
	Managed        Managed // needed with IsManaged
	https, cluster portCerts
}

// portCerts are the certificates that one port's files hold.
type portCerts struct {
	pair  *tls.Certificate // nil if none is configured
	roots *x509.CertPool   // likewise
	all   []FileCertificate
}

// A FileCertificate is a certificate that was read from a file.
type FileCertificate struct {
	File      string
	Cert      *x509.Certificate
	Authority bool // the file is a CA's, not the agent's own chain
}

// Current holds the Set in force. A reload stores another, for new connections.
type Current = atomic.Pointer[Set]

// Load reads the files that c names.
func Load(c Config) (s *Set, err error) {
	s = &Set{Config: c}
	if s.https, err = c.HTTPS.read(); err == nil {
		s.cluster, err = c.Cluster.read()
	}
	if err != nil {
		return nil, fmt.Errorf("TLS: %w", err)
	}
	return s, nil
}

func (f Files) read() (m portCerts, err error) {
	if f.CertFile != "" {
		if m.pair, err = ReadPair(f.CertFile, f.KeyFile); err != nil {
			return m, err
		}
		chain, _ := x509.ParseCertificates(slices.Concat(m.pair.Certificate...)) // ReadPair has parsed each
		for _, cert := range chain {
			m.all = append(m.all, FileCertificate{File: f.CertFile, Cert: cert})
		}
	}
	if f.HasCA() {
		var authorities []FileCertificate
		m.roots, authorities, err = f.readCA()
		m.all = append(m.all, authorities...)
	}
	return m, err
}

// authorities is never nil, which crypto/x509 would take for the system's.
func (m portCerts) authorities() *x509.CertPool {
	if m.roots == nil {
		return x509.NewCertPool()
	}
	return m.roots
}

func (p Port) server(m portCerts) *tls.Config {
	// Without resumption, every connection is verified against the authorities in force.
	c := &tls.Config{MinVersion: uint16(p.MinVersion), CipherSuites: p.CipherSuites, SessionTicketsDisabled: true}
	if m.pair != nil {
		c.Certificates = []tls.Certificate{*m.pair}
	}
	if p.VerifyIncoming {
		c.ClientAuth = tls.RequireAndVerifyClientCert
		c.ClientCAs = m.authorities()
	}
	return c
}

func (p Port) client(m portCerts) *tls.Config {
	c := &tls.Config{MinVersion: uint16(p.MinVersion), CipherSuites: p.CipherSuites, RootCAs: m.roots}
	if m.pair != nil {
		c.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return m.pair, nil }
	}
	return c
}

// ForHTTPS returns the settings for one connection to the HTTPS port.
func (s *Set) ForHTTPS() *tls.Config {
	c := s.HTTPS.server(portCerts{pair: cmp.Or(s.https.pair, s.issued()), roots: s.https.roots})
	if c.CipherSuites == nil { // HTTP/2 forbids many of the suites that could be listed
		c.NextProtos = []string{"h2", "http/1.1"}
	}
	return c
}

// ForClusterPort returns the settings for one connection to the cluster port.
// It asks every peer for a certificate, for VerifyServer to check. With AcceptIssued
// the handshake passes a peer that has none, and the port must allow such a peer only to enrol.
func (s *Set) ForClusterPort() *tls.Config {
	if s.Managed != nil {
		return s.managedServer()
	}
	c := s.Cluster.server(s.cluster)
	c.ClientAuth = max(c.ClientAuth, tls.RequestClientCert)
	if s.AcceptIssued {
		c.ClientAuth = tls.RequestClientCert
	}
	c.VerifyConnection = func(state tls.ConnectionState) error { return s.verifyCaller(state.PeerCertificates) }
	return c
}

func (s *Set) verifyCaller(chain []*x509.Certificate) error {
	switch {
	case s.PeerNames != nil && (len(chain) == 0 || !hasName(chain[0], s.PeerNames)):
		return fmt.Errorf("the certificate has none of the names %v", s.PeerNames)
	case !s.Cluster.VerifyIncoming || len(chain) == 0:
		return nil
	}
	return s.VerifyAgent(chain)
}

// VerifyAgent returns why chain is not an agent's: one from the cluster port's CA or, with AcceptIssued, from the mesh's.
func (s *Set) VerifyAgent(chain []*x509.Certificate) error {
	if s.Managed != nil {
		return s.Managed.VerifyAgent(chain)
	}
	if s.AcceptIssued && len(chain) > 0 && fromMesh(chain[0]) {
		return s.Mesh.VerifyAgent(chain)
	}
	return s.verifyChain(chain, x509.ExtKeyUsageClientAuth)
}

// In returns s as it applies to the servers of another datacenter, if one is named.
func (s *Set) In(datacenter string) *Set {
	if datacenter == "" {
		return s
	}
	other := new(*s)
	other.ServerNames = nil
	for _, name := range s.ServerNames { // server.DATACENTER.DOMAIN
		other.ServerNames = append(other.ServerNames, "server."+datacenter+"."+strings.SplitN(name, ".", 3)[2])
	}
	return other
}

// ForDialing returns the settings for reaching a server. With named, its
// certificate needs a server's name even without VerifyServerHostname.
func (s *Set) ForDialing(named bool) *tls.Config {
	if s.Managed != nil {
		return s.managedClient()
	}
	c := s.Cluster.client(s.outgoing())
	c.ServerName = s.ServerNames[0]
	c.InsecureSkipVerify = true // crypto/tls wants exactly one name; VerifyConnection does its work
	c.VerifyConnection = func(state tls.ConnectionState) error {
		if named || s.VerifyServerHostname {
			return s.VerifyServer(state.PeerCertificates)
		}
		return s.verifyChain(state.PeerCertificates, x509.ExtKeyUsageServerAuth)
	}
	return c
}

// ForChecks returns the settings for a health check that uses the agent's certificate and CA.
func (s *Set) ForChecks() *tls.Config {
	c := s.Cluster.client(s.outgoing())
	c.ServerName = s.OwnName
	return c
}

func (s *Set) verifyChain(chain []*x509.Certificate, usage x509.ExtKeyUsage) error {
	if len(chain) == 0 {
		return errors.New("no certificate was shown")
	} else if fromMesh(chain[0]) {
		return errFromMesh
	}
	options := x509.VerifyOptions{Roots: s.cluster.authorities(), Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{usage}}
	for _, cert := range chain[1:] {
		options.Intermediates.AddCert(cert)
	}
	_, err := chain[0].Verify(options)
	return err
}

// VerifyServer returns why chain is not a server's: one that leads to the
// cluster port's CA and is valid for one of ServerNames.
func (s *Set) VerifyServer(chain []*x509.Certificate) error {
	if s.Managed != nil {
		return s.Managed.VerifyServer(chain)
	}
	if err := s.verifyChain(chain, x509.ExtKeyUsageServerAuth); err != nil {
		return err
	}
	if !hasName(chain[0], s.ServerNames) {
		return fmt.Errorf("the certificate is not a server's: it lacks the name %s", s.ServerNames[0])
	}
	return nil
}

func hasName(cert *x509.Certificate, names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return cert.VerifyHostname(name) == nil })
}

// VerifySelf returns why other servers with these settings would refuse this one's Raft.
func (s *Set) VerifySelf() error {
	var chain []*x509.Certificate
	if s.cluster.pair != nil {
		for _, der := range s.cluster.pair.Certificate {
			cert, err := x509.ParseCertificate(der)
			if err != nil {
				return err
			}
			chain = append(chain, cert)
		}
	}
	return s.VerifyServer(chain)
}

// Leaves returns the agent's own certificates, by file.
func (s *Set) Leaves() map[string]*x509.Certificate {
	leaves := map[string]*x509.Certificate{}
	for file, pair := range map[string]*tls.Certificate{s.HTTPS.CertFile: s.https.pair, s.Cluster.CertFile: s.cluster.pair} {
		if pair != nil {
			leaves[file] = pair.Leaf
		}
	}
	return leaves
}

// Certificates returns the certificates that were in the files when they were read. A certificate that both ports use is there twice.
func (s *Set) Certificates() []FileCertificate { return slices.Concat(s.cluster.all, s.https.all) }
