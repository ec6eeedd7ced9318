package nodeapi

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
	"muster/internal/lib/wait"
)

const (
	callTimeout = 10 * time.Second
	warnEvery   = 30 * time.Second
	// The pause after a failure doubles from the first to the longest.
	firstPause   = 50 * time.Millisecond
	longestPause = 2 * time.Second
)

// Servers are the servers that the leader named in its last reply to a heartbeat. The zero Servers knows none.
type Servers struct {
	Trust *Trust // set before the Session runs

	last atomic.Pointer[heartbeat]
}

// A heartbeat is a reply, and when it arrived.
type heartbeat struct {
	HeartbeatReply
	when time.Time
}

func (s *Servers) latest() *heartbeat { return cmp.Or(s.last.Load(), new(heartbeat)) }

// When returns the time of that heartbeat, which is zero before the first.
func (s *Servers) When() time.Time { return s.latest().when }

// Silent reports whether there has been no heartbeat yet, or the last one's TTL has passed.
func (s *Servers) Silent() bool {
	last := s.latest()
	return time.Since(last.when) > last.TTL
}

// Known returns the addresses of the servers' cluster ports.
func (s *Servers) Known() []string { return s.latest().Servers }

// Peers returns the servers' IDs in Raft. Servers of Muster 0.1 name none.
func (s *Servers) Peers() []string { return s.latest().Peers }

// Ineligible reports whether the last heartbeat found the node ineligible for new allocations.
func (s *Servers) Ineligible() bool { return s.latest().Ineligible }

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

// NewSession returns the session of the node that upstream speaks for. It keeps servers up to date.
func NewSession(upstream *link.Link, servers *Servers, logger hclog.Logger) *Session {
	return &Session{link: upstream, servers: servers, logger: logger, changed: make(chan struct{}, 1), registered: make(chan struct{})}
}

// Describe sets the description that the node registers with, which nobody may modify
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

// AliveUntil returns the end of the latest heartbeat's TTL, which is zero before the first.
func (s *Session) AliveUntil() time.Time { return *cmp.Or(s.aliveUntil.Load(), new(time.Time)) }

// Run registers and heartbeats until ctx ends.
func (s *Session) Run(ctx context.Context) {
	var accepted *api.Node // the description that the servers hold
	var warnedAt time.Time
	retry := wait.NewBackoff(firstPause, longestPause)
	for ctx.Err() == nil {
		n := s.node.Load()
		outdated := s.outdated.Swap(false)
		if outdated {
			accepted = nil
		}
		registering := n != accepted
		reply, err := s.call(ctx, n, registering)
		if err == nil {
			accepted = n
			warnedAt = time.Time{}
			retry.Reset()
			s.recordHeartbeat(reply)
			s.sleep(ctx, reply.TTL/2+rand.N(reply.TTL/8+1))
			continue
		}
		if ctx.Err() != nil {
			return
		}
		if refusal := asUnknownNode(err); refusal != nil {
			if registering {
				earlier := s.refusal.Swap(refusal)
				if earlier == nil { // the first refusal is logged at once
					warnedAt = time.Time{}
				}
			}
			accepted = nil
			s.joins.Add(1)
		}
		if time.Since(warnedAt) > warnEvery {
			warnedAt = time.Now()
			s.logger.Warn("the servers did not take the node's heartbeat", "error", err)
		}
		s.sleep(ctx, retry.Next())
	}
}

// asUnknownNode returns err if it says that the servers do not know or accept the node, and otherwise nil.
func asUnknownNode(err error) *wire.Error {
	refusal, ok := errors.AsType[*wire.Error](err)
	if ok && (refusal.Status == http.StatusGone || refusal.Status == http.StatusForbidden) {
		return refusal
	}
	return nil
}

func (s *Session) recordHeartbeat(reply HeartbeatReply) {
	s.refusal.Store(nil)
	if reply.Crowded {
		s.link.Upstream.PingRarely()
	}
	s.servers.Trust.learn(reply.Pins)
	s.servers.last.Store(&heartbeat{reply, time.Now()})
	earlier := s.aliveUntil.Swap(new(time.Now().Add(reply.TTL)))
	if earlier == nil {
		s.logger.Info("node registered", "id", s.link.NodeName)
		close(s.registered)
	}
}

// sleep waits for d, or until the node's description changes or ctx ends.
func (s *Session) sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-s.changed:
	case <-ctx.Done():
	}
}

func (s *Session) call(ctx context.Context, n *api.Node, registering bool) (reply HeartbeatReply, err error) {
	call := link.Call{Method: http.MethodPut, Path: HeartbeatPath, Target: cluster.Target{Dedicated: true}}
	if registering {
		call.Path = RegistrationPath
		call.Body = n
		call.Token, _ = s.servers.Trust.token()
		if s.Holding != nil && s.Holding() {
			call.Path += "?" + HoldingParameter
		}
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err = s.link.Call(ctx, call, &reply)
	return reply, err
}
