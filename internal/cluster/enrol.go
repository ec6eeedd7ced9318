package cluster

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"
)

// Bounds on callers who show no certificate, and may only ask for one.
const (
	maxGuests    = 512
	guestStay    = 15 * time.Second
	guestStreams = 4
)

// A guest is such a caller's connection.
type guest struct {
	net.Conn
	leave func()
}

func (g guest) Close() error {
	g.leave()
	return g.Conn.Close()
}

func (p *port) admitGuest(conn net.Conn) (*lane, net.Conn, error) {
	if p.guests.Add(1) > maxGuests {
		p.guests.Add(-1)
		return nil, nil, errors.New("too many agents are asking for a certificate")
	}
	g := guest{conn, sync.OnceFunc(func() { p.guests.Add(-1) })}
	time.AfterFunc(guestStay, func() { _ = g.Close() })
	return p.enrol, g, nil
}

// ServeEnrolment answers the agents that have no certificate yet, until ctx ends.
// Anybody may be calling, so handler must serve the signing route and no other.
func (s *Server) ServeEnrolment(ctx context.Context, handler http.Handler) error {
	return s.serve(ctx, s.port.enrol, guestStreams, handler)
}
