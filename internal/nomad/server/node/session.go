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

	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/cluster"
)

const (
	callTimeout   = 10 * time.Second
	complainEvery = 30 * time.Second
	// The pause after a failure doubles from the first to the last.
	firstPause = 50 * time.Millisecond
	lastPause  = 2 * time.Second
)

// Servers are the servers that a client last heard of from the leader. The zero Servers knows none.
type Servers struct {
	Trust *Trust // set before the Session runs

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
	link    *link.Link
	servers *Servers
	logger  hclog.Logger
	// Holding, if set, reports whether the node has allocations that have not ended. Set it before Run.
	Holding func() bool

	joins      atomic.Uint64
	refusal    atomic.Pointer[wire.Error]
	node       atomic.Pointer[api.Node]
	outdated   atomic.Bool // the servers need the description, though it has not changed
	changed    chan struct{}
	registered chan struct{}
	aliveUntil atomic.Pointer[time.Time]
}

// NewSession returns the session of the node that upstream speaks for. It tells servers what it learns.
func NewSession(upstream *link.Link, servers *Servers, logger hclog.Logger) *Session {
	return &Session{link: upstream, servers: servers, logger: logger, changed: make(chan struct{}, 1), registered: make(chan struct{})}
}

// Describe sets what the servers are told of the node, which nobody may modify
// afterwards. Call it before Run, and at each change.
func (s *Session) Describe(n *api.Node) {
	s.node.Store(n)
	s.wake()
}

// DescribeAgain sends the description once more, for servers that may hold an older one.
func (s *Session) DescribeAgain() {
	s.outdated.Store(true)
	s.wake()
}

func (s *Session) wake() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// Joins counts how often the servers have not known the node.
func (s *Session) Joins() uint64 { return s.joins.Load() }

// Refusal returns why the servers that last answered will not register the node, or nil.
func (s *Session) Refusal() error {
	if refusal := s.refusal.Load(); refusal != nil {
		return refusal
	}
	return nil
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
	var complained time.Time
	for pause := firstPause; ctx.Err() == nil; {
		n := s.node.Load()
		if s.outdated.Swap(false) {
			told = nil
		}
		beat, err := s.call(ctx, n, told)
		wait := beat.TTL/2 + rand.N(beat.TTL/8+1)
		if err == nil {
			told, pause, complained = n, firstPause, time.Time{}
			s.refusal.Store(nil)
			s.servers.known.Store(&beat.Servers)
			s.servers.Trust.learn(beat.Pins)
			s.servers.when.Store(new(time.Now()))
			if s.aliveUntil.Swap(new(time.Now().Add(beat.TTL))) == nil {
				s.logger.Info("node registered", "id", s.link.NodeName)
				close(s.registered)
			}
		} else if ctx.Err() == nil {
			refused, _ := errors.AsType[*wire.Error](err)
			unknown := refused != nil && (refused.Status == http.StatusGone || refused.Status == http.StatusForbidden)
			if unknown && told != n && s.refusal.Swap(refused) == nil {
				complained = time.Time{} // it has just been refused registration
			}
			if unknown {
				told = nil
				s.joins.Add(1)
			}
			if time.Since(complained) > complainEvery {
				complained = time.Now()
				s.logger.Warn("the servers did not take the node's heartbeat", "error", err)
			}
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
	call := link.Call{Method: http.MethodPut, Path: heartbeatPath, Target: cluster.Target{Dedicated: true}}
	if n != told {
		call.Path, call.Body = enrolPath, n
		call.Token, _ = s.servers.Trust.token()
		if s.Holding != nil && s.Holding() {
			call.Path += "?" + holdingParameter
		}
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err = s.link.Call(ctx, call, &beat)
	return beat, err
}
