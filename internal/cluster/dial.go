package cluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"

	"muster/internal/lib/tlsconf"
)

// A Dialer opens connections to servers' cluster ports. The zero Dialer works.
type Dialer struct {
	// TLS and Keys, if set, also decide whom a server's own port admits.
	TLS  *tlsconf.Current
	Keys *PortKeys
	// Pins is for a node that does not gossip. It returns the pins of the node's servers, or none if they are not known yet.
	Pins func() []tlsconf.Pin
	// Enrols makes connections on which an agent can only ask for a certificate or to join.
	Enrols bool
	// Datacenter, if set, is a remote datacenter. The servers that are dialled must prove that they belong to it.
	Datacenter string
}

func (d Dialer) settings() *tlsconf.Set {
	if d.TLS == nil {
		return new(tlsconf.Set)
	}
	return d.TLS.Load()
}

func (d Dialer) remoteDC() bool { return d.Datacenter != "" }

// errHandshake means that the server was reached, and that another kind of TLS, or plain text, may work.
var errHandshake = errors.New("TLS failed")

func (d Dialer) dial(ctx context.Context, address string, p protocol) (conn net.Conn, err error) {
	set := d.settings()
	switch {
	case d.Enrols:
		return connectWatched(ctx, address, enrolProtocol, set.ForEnrolling(), set)
	case set.AwaitsIssue():
		return nil, errors.New("auto_encrypt has not yet got this agent its certificate")
	case set.Guarded():
		return connectWatched(ctx, address, p, d.withCertificates(set, p == raftProtocol || d.remoteDC()), set)
	}
	configs, plain := d.optionalTLS(set, address, p)
	for _, secure := range configs {
		conn, err = connect(ctx, address, p, secure)
		if !errors.Is(err, errHandshake) {
			return conn, err
		}
	}
	if !plain {
		return nil, err
	}
	return connect(ctx, address, p, nil)
}

// optionalTLS is for an agent that does not require certificates. It returns the
// TLS configurations to try in turn, and whether plain text may be tried after them.
func (d Dialer) optionalTLS(set *tlsconf.Set, address string, p protocol) (configs []*tls.Config, plain bool) {
	var pins []tlsconf.Pin
	if d.Pins != nil {
		pins = d.Pins()
	}
	if d.Keys != nil {
		configs = []*tls.Config{d.Keys.forDialing(d.remoteDC())}
		plain = d.Keys.sources().PlainText.MayDial(address)
	} else if d.Pins != nil {
		configs = []*tls.Config{pinnedTLS(pins)}
		plain = len(pins) == 0
	} else {
		plain = true
	}
	// An agent that has a CA but requires nothing yet tries that too. That is what lets a running cluster
	// turn TLS on one server at a time. Where a gossip key or a pin would identify the server, only a server's certificate may replace it.
	keyed := d.Keys != nil || len(pins) > 0
	switch {
	case !set.Cluster.HasCA():
	case keyed && p != raftProtocol:
		configs = append(configs, d.withCertificates(set, true))
	case !keyed || set.VerifySelf() == nil: // a server that requires TLS takes Raft only with a certificate
		configs = slices.Insert(configs, 0, d.withCertificates(set, p == raftProtocol))
	}
	return configs, plain
}

// withCertificates returns the TLS configuration that uses the CA. An agent with no certificate of its own proves
// the gossip key in its place. If named is set, the other end's certificate must have a server's name.
func (d Dialer) withCertificates(set *tlsconf.Set, named bool) *tls.Config {
	c := set.In(d.Datacenter).ForDialing(named)
	if c.GetClientCertificate == nil && d.Keys != nil {
		c.GetClientCertificate = d.Keys.clientCertificate(d.remoteDC())
	}
	return c
}

// ErrNotPinned means that a server is not of the cluster that the node belongs to.
var ErrNotPinned = errors.New("the server does not hold a key of this node's cluster; if the cluster's keys were all replaced, give the node a new introduction token")

// pinnedTLS returns the TLS configuration of a node that does not gossip. With no pins it accepts any server, and so only encrypts.
func pinnedTLS(pins []tlsconf.Pin) *tls.Config {
	return tlsconf.KeyedClient(func(chain []*x509.Certificate) error {
		if len(pins) > 0 && !slices.ContainsFunc(pins, func(pin tlsconf.Pin) bool { return tlsconf.Proves(chain, pin) }) {
			return ErrNotPinned
		}
		return nil
	})
}

// connectWatched is connect for a connection that must end if its server is evicted.
func connectWatched(ctx context.Context, address string, p protocol, secure *tls.Config, set *tlsconf.Set) (net.Conn, error) {
	conn, err := connect(ctx, address, p, secure)
	if err != nil {
		return nil, err
	}
	chain := conn.(opaqueTLSConn).Conn.(*tls.Conn).ConnectionState().PeerCertificates
	verify := func() error { return set.VerifyServer(chain) }
	if p == raftProtocol && set.Managed != nil {
		verify = func() error { return set.Managed.VerifyRaftPeer(chain) }
		if err := verify(); err != nil {
			_ = conn.Close()
			return nil, fmt.Errorf("%s: %w", address, err)
		}
	}
	return set.Watch(conn, verify), nil
}

func connect(ctx context.Context, address string, p protocol, secure *tls.Config) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	if secure != nil {
		inner := tls.Client(conn, secure)
		if err := inner.HandshakeContext(ctx); err != nil {
			_ = conn.Close()
			return nil, fmt.Errorf("%w with %s: %w", errHandshake, address, err)
		}
		conn = opaqueTLSConn{inner, conn}
	}
	if _, err := conn.Write([]byte{byte(p)}); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// An opaqueTLSConn hides a *tls.Conn from net/http, which would otherwise negotiate the protocol itself.
// Its Close sends no close_notify, since that could block on a frozen peer.
type opaqueTLSConn struct {
	net.Conn
	outer net.Conn
}

func (t opaqueTLSConn) Close() error { return t.outer.Close() }
