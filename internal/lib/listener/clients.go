package listener

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"sync"
)

// overLimit marks the context of a connection that is to get a 429 and be closed.
type overLimit struct{}

// clients counts the open connections from each address. Unix sockets are not limited.
type clients struct {
	limit, hostLimit int

	mu   sync.Mutex
	open map[netip.Addr]int
}

func (c *clients) admit(ctx context.Context, conn net.Conn) context.Context {
	open := c.count(conn, 1)
	limit := c.limit
	if fromThisHost(conn) {
		limit = max(limit, c.hostLimit)
	}
	if open > limit+c.limit { // too many even to wait for a request and answer it with a 429
		_ = conn.Close()
	}
	if open > limit {
		return context.WithValue(ctx, overLimit{}, true)
	}
	return ctx
}

func fromThisHost(conn net.Conn) bool {
	remote, _ := conn.RemoteAddr().(*net.TCPAddr)
	local, _ := conn.LocalAddr().(*net.TCPAddr)
	return remote != nil && local != nil && (remote.IP.IsLoopback() || remote.IP.Equal(local.IP))
}

func (c *clients) track(conn net.Conn, state http.ConnState) {
	if state == http.StateClosed || state == http.StateHijacked {
		c.count(conn, -1)
	}
}

func (c *clients) count(conn net.Conn, change int) int {
	remote, isTCP := conn.RemoteAddr().(*net.TCPAddr)
	if !isTCP || c.limit == 0 {
		return 0
	}
	addr := remote.AddrPort().Addr()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open[addr] += change
	if c.open[addr] == 0 {
		delete(c.open, addr)
	}
	return c.open[addr]
}
