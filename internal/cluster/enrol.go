package cluster

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"
)

// Limits on the callers that show no certificate, and may only ask for one.
const (
	maxEnrolConns   = 512
	enrolTimeout    = 15 * time.Second
	maxEnrolStreams = 4
)

// An enrolConn is the connection of such a caller.
type enrolConn struct {
	net.Conn
	release func() // takes it out of the count of such connections
}

func (g enrolConn) Close() error {
	g.release()
	return g.Conn.Close()
}

func (p *port) admitEnrolling(c *caller) (*protocolListener, net.Conn, error) {
	open := p.enrolling.Add(1)
	if open > maxEnrolConns {
		p.enrolling.Add(-1)
		return nil, nil, errors.New("too many agents are asking for a certificate")
	}
	g := enrolConn{c.Conn, sync.OnceFunc(func() { p.enrolling.Add(-1) })}
	time.AfterFunc(enrolTimeout, func() { _ = g.Close() })
	c.Conn = g
	return p.enrol, c, nil
}

// ServeEnrolment answers the agents that have no certificate yet, until ctx ends.
// Anybody may be calling, so handler must serve only the routes for that.
func (s *Server) ServeEnrolment(ctx context.Context, handler http.Handler) error {
	return s.serve(ctx, s.port.enrol, maxEnrolStreams, handler)
}
