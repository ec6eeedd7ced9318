package enrol

import (
	"maps"
	"net"
	"slices"
	"sync"
)

// openConns are an agent's connections with other agents, which must end when the other is no longer admitted.
type openConns struct {
	mu   sync.Mutex
	open map[*watchedConn]struct{}
}

type watchedConn struct {
	net.Conn
	verify func() error
	set    *openConns
}

func (s *openConns) add(conn net.Conn, verify func() error) net.Conn {
	c := &watchedConn{conn, verify, s}
	s.mu.Lock()
	if s.open == nil {
		s.open = map[*watchedConn]struct{}{}
	}
	s.open[c] = struct{}{}
	s.mu.Unlock()
	c.closeIfRefused() // an eviction may have come since the handshake
	return c
}

func (s *openConns) verifyAll() {
	s.mu.Lock()
	all := slices.Collect(maps.Keys(s.open))
	s.mu.Unlock()
	for _, c := range all {
		c.closeIfRefused()
	}
}

func (c *watchedConn) closeIfRefused() {
	if c.verify() != nil {
		_ = c.Close()
	}
}

func (c *watchedConn) Close() error {
	c.set.mu.Lock()
	delete(c.set.open, c)
	c.set.mu.Unlock()
	return c.Conn.Close()
}
