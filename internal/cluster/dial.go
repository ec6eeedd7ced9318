package cluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"muster/internal/lib/tlsconf"
)

// A Dialer opens connections to servers' cluster ports. The zero Dialer works.
type Dialer struct {
	// TLS and Keys, if set, are also what a server's own port goes by.
	TLS  *tlsconf.Current
	Keys *PortKeys
	// Pins is for a node that does not gossip. It returns what recognises the node's servers, or nothing if that is not known yet.
	Pins func() []tlsconf.Pin
	// Enrols makes the connections those of an agent that asks for a certificate, and can do nothing else.
	Enrols bool
	// Datacenter, if set, is another one, whose servers must prove to be its own.
	Datacenter string
}

func (d Dialer) settings() *tlsconf.Set {
	if d.TLS == nil {
		return new(tlsconf.Set)
	}
	return d.TLS.Load()
}

func (d Dialer) abroad() bool { return d.Datacenter != "" }

// errHandshake means that the server was reached, and that another way to it may work.
var errHandshake = errors.New("TLS failed")

func (d Dialer) dial(ctx context.Context, address string, p protocol) (conn net.Conn, err error) {
	set := d.settings()
	switch {
	case d.Enrols:
		return connect(ctx, address, enrolProtocol, set.ForEnrolling())
	case set.AwaitsIssue():
		return nil, errors.New("auto_encrypt has not yet got this agent its certificate")
	case set.Guarded():
		return connect(ctx, address, p, d.withCertificates(set, p == raftProtocol || d.abroad()))
	}
	ways, plain := d.unguardedWays(set, address, p)
	for _, secure := range ways {
		if conn, err = connect(ctx, address, p, secure); !errors.Is(err, errHandshake) {
			return conn, err
		}
	}
	if !plain {
		return nil, err
	}
	return connect(ctx, address, p, nil)
}

// unguardedWays returns the kinds of TLS to try in turn, and whether plain text may follow them.
func (d Dialer) unguardedWays(set *tlsconf.Set, address string, p protocol) (ways []*tls.Config, plain bool) {
	var pins []tlsconf.Pin
	if d.Pins != nil {
		pins = d.Pins()
	}
	if d.Keys != nil {
		ways, plain = []*tls.Config{d.Keys.forDialing(d.abroad())}, d.Keys.sources().PlainText.MayDial(address)
	} else if d.Pins != nil {
		ways, plain = []*tls.Config{pinned(pins)}, len(pins) == 0
	} else {
		plain = true
	}
	// An agent that has a CA but requires nothing yet tries that too. That is what lets a running cluster
	// turn TLS on one server at a time. Where a key would tell a server, only a server's certificate may stand in.
	keyed := d.Keys != nil || len(pins) > 0
	switch {
	case !set.Cluster.HasCA():
	case keyed && p != raftProtocol:
		ways = append(ways, d.withCertificates(set, true))
	case !keyed || set.VerifySelf() == nil: // a server that requires TLS takes Raft only with a certificate
		ways = slices.Insert(ways, 0, d.withCertificates(set, p == raftProtocol))
	}
	return ways, plain
}

// withCertificates is TLS by the CA. An agent with no certificate of its own shows the gossip key in its place.
// With named, the other end's must have a server's name.
func (d Dialer) withCertificates(set *tlsconf.Set, named bool) *tls.Config {
	c := set.In(d.Datacenter).ForDialing(named)
	if c.GetClientCertificate == nil && d.Keys != nil {
		c.GetClientCertificate = d.Keys.show(d.abroad())
	}
	return c
}

// ErrNotPinned means that a server is not of the cluster that the node belongs to.
var ErrNotPinned = errors.New("the server does not hold a key of this node's cluster; if the cluster's keys were all replaced, give the node a new introduction token")

// pinned is a node's TLS. With no pins it takes any server, and so only encrypts.
func pinned(pins []tlsconf.Pin) *tls.Config {
	return tlsconf.KeyedClient(func(chain []*x509.Certificate) error {
		if len(pins) > 0 && !slices.ContainsFunc(pins, func(pin tlsconf.Pin) bool { return tlsconf.Proves(chain, pin) }) {
			return ErrNotPinned
		}
		return nil
	})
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
		conn = tunnel{inner, conn}
	}
	if _, err := conn.Write([]byte{byte(p)}); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// A tunnel is a TLS connection that net/http does not know for one, and so
// leaves alone. Closing it does not wait to say goodbye to a frozen peer.
type tunnel struct {
	net.Conn
	outer net.Conn
}

func (t tunnel) Close() error { return t.outer.Close() }

// raftLayer carries Raft's traffic over the cluster port.
type raftLayer struct {
	*lane
	dialer Dialer
}

func (l raftLayer) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return l.own(l.dialer.dial(ctx, string(address), raftProtocol))
}

func (l raftLayer) Accept() (net.Conn, error) { return l.own(l.lane.Accept()) }

// own makes a connection end with the lane. Raft's transport, when it is closed,
// leaves open both the connections in its pool and those that it has accepted.
func (l raftLayer) own(conn net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	release := context.AfterFunc(l.ctx, func() { _ = conn.Close() })
	return &raftConn{Conn: conn, lane: l.ctx, release: release}, nil
}

type raftConn struct {
	net.Conn
	lane    context.Context
	release func() bool
	timeout time.Duration // of the call that is being written, if it has one
}

// writeStep is how much must get through within a call's timeout for that to begin again.
const writeStep = 64 << 10

// SetDeadline starts a call. Its timeout is for a lack of progress, since one entry may take longer on a slow link.
func (c *raftConn) SetDeadline(at time.Time) error {
	c.timeout = max(time.Until(at), 0)
	return c.Conn.SetDeadline(at)
}

// SetWriteDeadline starts a call in a pipeline, whose replies have deadlines of their own.
func (c *raftConn) SetWriteDeadline(at time.Time) error {
	c.timeout = 0
	return c.Conn.SetWriteDeadline(at)
}

func (c *raftConn) Write(p []byte) (written int, err error) {
	if c.timeout == 0 || len(p) <= writeStep {
		return c.Conn.Write(p)
	}
	for step := range slices.Chunk(p, writeStep) {
		n, err := c.Conn.Write(step)
		written += n
		if err != nil {
			return written, err
		}
		_ = c.Conn.SetDeadline(time.Now().Add(c.timeout)) // a failure shows in the next write
	}
	return written, nil
}

// Read reports the lane's end as io.EOF, the only error that Raft does not log.
func (c *raftConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil && c.lane.Err() != nil {
		return n, io.EOF
	}
	return n, err
}

func (c *raftConn) Close() error {
	c.release()
	return c.Conn.Close()
}
