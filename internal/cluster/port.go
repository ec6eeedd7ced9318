package cluster

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"
)

// A protocol is the first byte that a peer sends on the cluster port.
type protocol byte

const (
	raftProtocol protocol = 'R'
	apiProtocol  protocol = 'H' // the HTTP API, as HTTP/2
)

const (
	greetingTimeout = 5 * time.Second // for a new connection to name its protocol
	maxGreetings    = 1024            // connections that have not done so yet
)

// A port is the listener that servers reach each other on. It hands each
// connection to the lane that its first byte names, and closes any other.
type port struct {
	listener net.Listener
	raft     *lane
	api      *lane
	stop     context.CancelFunc
	group    sync.WaitGroup
}

func listen(bind, advertise netip.AddrPort) (*port, error) {
	listener, err := net.Listen("tcp", bind.String())
	if err != nil {
		return nil, err
	}
	if advertise.Port() == 0 {
		advertise = netip.AddrPortFrom(advertise.Addr(), listener.Addr().(*net.TCPAddr).AddrPort().Port())
	}
	ctx, stop := context.WithCancel(context.Background())
	addr := net.TCPAddrFromAddrPort(advertise)
	p := &port{listener: listener, raft: newLane(ctx, addr), api: newLane(ctx, addr), stop: stop}
	p.group.Go(func() { p.accept(ctx) })
	return p, nil
}

func (p *port) accept(ctx context.Context) {
	greetings := make(chan struct{}, maxGreetings)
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
		case greetings <- struct{}{}:
			p.group.Go(func() {
				p.greet(ctx, conn)
				<-greetings
			})
		default:
			_ = conn.Close()
		}
	}
}

func (p *port) greet(ctx context.Context, conn net.Conn) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var first [1]byte
	_ = conn.SetDeadline(time.Now().Add(greetingTimeout))
	_, _ = io.ReadFull(conn, first[:])
	_ = conn.SetDeadline(time.Time{})
	switch protocol(first[0]) {
	case raftProtocol:
		p.raft.deliver(conn)
	case apiProtocol:
		p.api.deliver(conn)
	default:
		_ = conn.Close()
	}
}

func (p *port) close() {
	p.stop()
	_ = p.listener.Close()
	p.group.Wait()
}

// A lane is a net.Listener for the connections of one protocol.
type lane struct {
	addr   net.Addr
	conns  chan net.Conn
	closed <-chan struct{}
	stop   context.CancelFunc
}

func newLane(ctx context.Context, addr net.Addr) *lane {
	ctx, stop := context.WithCancel(ctx)
	return &lane{addr: addr, conns: make(chan net.Conn), closed: ctx.Done(), stop: stop}
}

func (l *lane) deliver(conn net.Conn) {
	select {
	case l.conns <- conn:
	case <-l.closed:
		_ = conn.Close()
	}
}

func (l *lane) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *lane) Addr() net.Addr { return l.addr }

func (l *lane) Close() error {
	l.stop()
	return nil
}
