package cluster

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"muster/internal/lib/tlsconf"
)

// A protocol is the first byte that a peer sends on the cluster port.
type protocol byte

const (
	raftProtocol  protocol = 'R'
	apiProtocol   protocol = 'H'  // the HTTP API, as HTTP/2
	enrolProtocol protocol = 'E'  // likewise, for an agent that needs a certificate or asks to join; only inside TLS
	tlsProtocol   protocol = 0x16 // opens a TLS handshake; one of the others follows inside
)

const (
	handshakeTimeout = 5 * time.Second // for a new connection to finish any handshake and name its protocol
	maxHandshakes    = 1024            // connections that have not done so yet
)

// A port is the listener that servers reach each other on. It hands each
// connection to the listener for the protocol that its first byte names, and closes any other.
type port struct {
	listener  net.Listener
	raft      *protocolListener
	api       *protocolListener
	enrol     *protocolListener
	enrolling atomic.Int64 // the open connections of enrolProtocol
	stop      context.CancelFunc
	stopped   context.Context
	group     sync.WaitGroup

	dialer     Dialer // for its TLS settings
	logger     hclog.Logger
	lastLogged atomic.Int64 // the Unix time of the last refusal in the log
}

func listen(config Config) (*port, error) {
	advertise := config.Advertise
	listener, err := net.Listen("tcp", config.Bind.String())
	if err != nil {
		return nil, err
	}
	if advertise.Port() == 0 {
		advertise = netip.AddrPortFrom(advertise.Addr(), listener.Addr().(*net.TCPAddr).AddrPort().Port())
	}
	ctx, stop := context.WithCancel(context.Background())
	addr := net.TCPAddrFromAddrPort(advertise)
	p := &port{
		listener: listener,
		raft:     newProtocolListener(ctx, addr),
		api:      newProtocolListener(ctx, addr),
		enrol:    newProtocolListener(ctx, addr),
		stop:     stop,
		stopped:  ctx,
		dialer:   config.Dialer,
		logger:   config.Logger,
	}
	return p, nil
}

// start begins to accept connections. Until then they wait in the kernel, and cost the server nothing.
func (p *port) start() { p.group.Go(func() { p.accept(p.stopped) }) }

func (p *port) accept(ctx context.Context) {
	slots := make(chan struct{}, maxHandshakes)
	for {
		conn, err := p.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // out of file descriptors, most likely
			time.Sleep(50 * time.Millisecond)
			continue
		}
		select {
		case slots <- struct{}{}:
			p.group.Go(func() {
				p.dispatch(ctx, conn)
				<-slots
			})
		default:
			_ = conn.Close()
		}
	}
}

// dispatch hands a new connection to its protocol's listener, or closes it.
func (p *port) dispatch(ctx context.Context, conn net.Conn) {
	release := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer release()
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	to, admitted, err := p.readProtocol(conn)
	if err != nil {
		_ = conn.Close()
		if ctx.Err() == nil {
			p.logRefusal(conn, err)
		}
		return
	}
	_ = conn.SetDeadline(time.Time{})
	to.deliver(admitted)
}

// logRefusal logs at most one refusal a second, so that a flood cannot fill the log.
func (p *port) logRefusal(conn net.Conn, err error) {
	if errors.Is(err, io.EOF) || errors.Is(err, errUnkeyed) { // a load balancer's probe sends nothing
		return
	}
	now := time.Now().Unix()
	previous := p.lastLogged.Swap(now)
	if previous != now {
		p.logger.Warn("refused a connection to the cluster port", "from", conn.RemoteAddr(), "error", err)
	}
}

// readProtocol reads a connection's protocol, after any TLS handshake. It returns that protocol's listener and the connection to give it.
func (p *port) readProtocol(conn net.Conn) (*protocolListener, net.Conn, error) {
	set := p.dialer.settings()
	c := &caller{Conn: conn, keys: p.dialer.Keys, guarded: p.dialer.Keys != nil || set.Guarded()}
	named, err := readProtocol(conn)
	switch {
	case err != nil:
	case named == tlsProtocol:
		named, err = p.handshake(c, set)
	case set.Cluster.VerifyIncoming:
		err = errors.New("verify_incoming admits only TLS")
	}
	if err != nil {
		return nil, nil, err
	}
	switch {
	case set.Managed != nil:
		return p.admitManaged(named, c, set)
	case named == enrolProtocol && c.secure && set.AcceptIssued:
		return p.admitEnrolling(c)
	case named == enrolProtocol:
		return nil, nil, errors.New("an agent asks for a certificate, which takes TLS and auto_encrypt.allow_tls")
	case set.Cluster.VerifyIncoming && len(c.chain) == 0:
		return nil, nil, errors.New("verify_incoming admits no caller without a certificate")
	case named == apiProtocol:
		return p.api, c, nil
	case named == raftProtocol:
		return p.admitRaft(c, set)
	}
	return nil, nil, fmt.Errorf("unknown protocol %#x", byte(named))
}

// errUnkeyed ends a handshake that a node without a pin tries before plain text. It is not worth a line in the log.
var errUnkeyed = errors.New("this server has no gossip key")

// handshake starts TLS on c, whose first byte has been read, and returns the protocol that is named inside.
func (p *port) handshake(c *caller, set *tlsconf.Set) (protocol, error) {
	outer := replayConn{c.Conn, io.MultiReader(bytes.NewReader([]byte{byte(tlsProtocol)}), c.Conn)}
	inner := tls.Server(outer, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		switch {
		case hello.ServerName != tlsconf.KeyedName:
			return set.ForClusterPort(), nil
		case set.Cluster.VerifyIncoming:
			return nil, errors.New("verify_incoming admits only certificates from the CA")
		case c.keys == nil:
			return nil, errUnkeyed
		}
		c.keyed = true
		return c.keys.forServing()
	}})
	c.Conn = opaqueTLSConn{inner, c.Conn}
	c.secure = true
	named, err := readProtocol(c)
	if err != nil {
		return 0, err
	}
	c.chain = inner.ConnectionState().PeerCertificates
	if !c.provesOneOf(c.keys.gossip()) {
		c.certified = set.VerifyAgent(c.chain) == nil
	}
	return named, nil
}

// admitManaged is for a cluster whose servers issue the certificates. The connection ends if its caller is evicted.
func (p *port) admitManaged(named protocol, c *caller, set *tlsconf.Set) (*protocolListener, net.Conn, error) {
	to := p.api
	verify := func() error { return set.VerifyAgent(c.chain) }
	switch {
	case named == enrolProtocol && set.Managed.IsMember(c.chain):
		return p.enrol, c, nil
	case named == enrolProtocol:
		return p.admitEnrolling(c)
	case named == raftProtocol:
		to = p.raft
		verify = func() error { return set.VerifyServer(c.chain) }
	case named != apiProtocol:
		return nil, nil, fmt.Errorf("unknown protocol %#x", byte(named))
	}
	if err := verify(); err != nil {
		return nil, nil, err
	}
	c.Conn = set.Watch(c.Conn, verify)
	return to, c, nil
}

func (p *port) admitRaft(c *caller, set *tlsconf.Set) (*protocolListener, net.Conn, error) {
	err := set.VerifyServer(c.chain)
	if err == nil {
		return p.raft, c, nil
	}
	if !set.Guarded() {
		err = c.checkRaft()
	}
	if err != nil {
		return nil, nil, fmt.Errorf("only servers may speak Raft: %w", err)
	}
	return p.raft, raftCaller{c}, nil
}

func readProtocol(conn net.Conn) (protocol, error) {
	var first [1]byte
	_, err := io.ReadFull(conn, first[:])
	return protocol(first[0]), err
}

// A replayConn is a connection whose reads start with bytes that were already read from it.
type replayConn struct {
	net.Conn
	from io.Reader
}

func (r replayConn) Read(p []byte) (int, error) { return r.from.Read(p) }

func (p *port) close() {
	p.stop()
	_ = p.listener.Close()
	p.group.Wait()
}

// A protocolListener is a net.Listener for the connections of one protocol.
type protocolListener struct {
	addr  net.Addr
	conns chan net.Conn
	ctx   context.Context // ends when the listener is closed
	stop  context.CancelFunc
}

func newProtocolListener(ctx context.Context, addr net.Addr) *protocolListener {
	ctx, stop := context.WithCancel(ctx)
	return &protocolListener{addr: addr, conns: make(chan net.Conn), ctx: ctx, stop: stop}
}

func (l *protocolListener) deliver(conn net.Conn) {
	select {
	case l.conns <- conn:
	case <-l.ctx.Done():
		_ = conn.Close()
	}
}

func (l *protocolListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (l *protocolListener) Addr() net.Addr { return l.addr }

func (l *protocolListener) Close() error {
	l.stop()
	return nil
}
