package tlsconf

import (
	"crypto/tls"
	"crypto/x509"
	"net"
)

// Managed takes the place of the cluster port's files, for an agent whose servers issue its certificate.
type Managed interface {
	// Certificate returns the agent's own, with its chain.
	Certificate() *tls.Certificate
	// VerifyServer and VerifyAgent return why the holder of a chain is not admitted in that role.
	VerifyServer(chain []*x509.Certificate) error
	VerifyAgent(chain []*x509.Certificate) error
	// VerifyRaftPeer is stricter than VerifyServer. It is for a server that is to be sent the log, with every secret in it.
	VerifyRaftPeer(chain []*x509.Certificate) error
	// IsMember reports whether the chain's key is that of a machine of the cluster, whatever its certificate says.
	IsMember(chain []*x509.Certificate) bool
	// Watch returns conn as one that is closed when verify starts to fail.
	Watch(conn net.Conn, verify func() error) net.Conn
}

// Watch is Managed.Watch, or returns conn as it is if the certificates come from files.
func (s *Set) Watch(conn net.Conn, verify func() error) net.Conn {
	if s.Managed == nil {
		return conn
	}
	return s.Managed.Watch(conn, verify)
}

// managedServer passes any caller, since one that is not admitted may still ask to join. The port checks the chain.
func (s *Set) managedServer() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{*s.Managed.Certificate()},
		ClientAuth: tls.RequestClientCert, SessionTicketsDisabled: true,
	}
}

func (s *Set) managedClient() *tls.Config {
	return &tls.Config{
		MinVersion:           tls.VersionTLS13,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return s.Managed.Certificate(), nil },
		InsecureSkipVerify:   true, // VerifyConnection does that work
		VerifyConnection:     func(state tls.ConnectionState) error { return s.Managed.VerifyServer(state.PeerCertificates) },
	}
}
