package node

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/nomad/api"

	"muster/internal/route"
)

const (
	callTimeout = 10 * time.Second
	// The pause after a failure doubles from the first to the last.
	firstPause = 50 * time.Millisecond
	lastPause  = 2 * time.Second
)

// Servers are the servers that a client last heard of from the leader. The zero Servers knows none.
type Servers struct {
	known atomic.Pointer[[]string]
	when  atomic.Pointer[time.Time]
}

// When returns the time of that heartbeat, which is zero before the first.
func (s *Servers) When() time.Time { return *cmp.Or(s.when.Load(), &time.Time{}) }

// Known returns the addresses of their cluster ports.
func (s *Servers) Known() []string {
	if known := s.known.Load(); known != nil {
		return *known
	}
	return nil
}

// A Session keeps one node registered and alive, from the client's side.
type Session struct {
	link    *route.Link
	servers *Servers
	logger  hclog.Logger

	node       atomic.Pointer[api.Node]
	changed    chan struct{}
	registered chan struct{}
	aliveUntil atomic.Pointer[time.Time]
}

// NewSession returns the session of the node that link speaks for. It tells servers what it learns.
func NewSession(link *route.Link, servers *Servers, logger hclog.Logger) *Session {
	return &Session{link: link, servers: servers, logger: logger, changed: make(chan struct{}, 1), registered: make(chan struct{})}
}

// Describe sets what the servers are told of the node, which nobody may modify
// afterwards. Call it before Run, and at each change.
func (s *Session) Describe(n *api.Node) {
	s.node.Store(n)
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// Registered is closed once the servers have first taken the node's description.
func (s *Session) Registered() <-chan struct{} { return s.registered }

// Alive reports whether the latest heartbeat is still within its TTL.
func (s *Session) Alive() bool {
	until := s.aliveUntil.Load()
	return until != nil && time.Now().Before(*until)
}

// Run registers and heartbeats until ctx ends.
func (s *Session) Run(ctx context.Context) {
	var told *api.Node
	for pause := firstPause; ctx.Err() == nil; {
		n := s.node.Load()
		beat, err := s.call(ctx, n, told)
		wait := beat.TTL/2 + rand.N(beat.TTL/8+1)
		if err == nil {
			told, pause = n, firstPause
			s.servers.known.Store(&beat.Servers)
			s.servers.when.Store(new(time.Now()))
			if s.aliveUntil.Swap(new(time.Now().Add(beat.TTL))) == nil {
				s.logger.Info("node registered", "id", s.link.NodeName)
				close(s.registered)
			}
		} else if ctx.Err() == nil {
			if refused, ok := errors.AsType[*route.Error](err); ok && refused.Status == http.StatusGone {
				told = nil
			}
			s.logger.Warn("the servers did not take the node's heartbeat", "error", err)
			wait, pause = pause, min(2*pause, lastPause)
		}
		select {
		case <-time.After(wait):
		case <-s.changed:
		case <-ctx.Done():
		}
	}
}

func (s *Session) call(ctx context.Context, n, told *api.Node) (beat Beat, err error) {
	call := route.Call{Method: http.MethodPut, Path: heartbeatPath}
	if n != told {
		call.Path, call.Body = enrolPath, n
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err = s.link.Call(ctx, call, &beat)
	return beat, err
}
