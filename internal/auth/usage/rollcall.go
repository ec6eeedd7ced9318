package usage

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/lib/wait"
)

const (
	flushPollPath = "/v1/muster/node/usage/roll-call"
	// flushTimeout is how long the agents have to answer.
	flushTimeout = 2 * time.Second
	// maxPollTime is how long the leader holds an agent's request if there is no roll call.
	maxPollTime = 5 * time.Minute
)

// An Agent is one that may have granted something.
type Agent struct {
	Name   string
	Caller string // what its requests go by: its name in gossip, or else its node's ID
	// An agent of feature level 1 answers no roll call, so only Down tells that it is cut off.
	Old, Down bool
}

// A flushRequests finds the agents whose reports may be missing. Each keeps a request open at the leader.
// When the leader answers it, the agent hands over all that it has noted, and then asks again.
type flushRequests struct {
	requested wait.Signal

	mu       sync.Mutex
	lastPoll map[string]time.Time // by Agent.Caller
}

// handlePoll is the leader's end of an agent's request.
func (c *flushRequests) handlePoll(r *route.Request) (any, error) {
	begun := c.requested.Next()
	c.mu.Lock()
	c.lastPoll[r.AgentName()] = time.Now()
	if node, err := uuid.Parse(r.Query.Get("node")); err == nil { // an agent in gossip answers for its scheduler node too
		c.lastPoll[node.String()] = time.Now()
	}
	c.mu.Unlock()
	select {
	case <-begun:
	case <-time.After(maxPollTime):
	case <-r.Context().Done():
	}
	return nil, nil
}

// prune forgets the answers that no roll call can still want.
func (c *flushRequests) prune() {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.lastPoll, func(_ string, at time.Time) bool { return time.Since(at) > 2*flushTimeout })
}

// flushAll returns the names of the agents that do not answer in time, sorted.
func (c *flushRequests) flushAll(ctx context.Context, agents []Agent) (names []string) {
	const lookEvery = 20 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	began := time.Now()
	c.requested.Fire()
	for len(agents) > 0 && pause(ctx, lookEvery) {
		c.mu.Lock()
		agents = slices.DeleteFunc(agents, func(a Agent) bool { return a.Old && !a.Down || c.lastPoll[a.Caller].After(began) })
		c.mu.Unlock()
	}
	for _, a := range agents {
		names = append(names, a.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// pollForFlushes is an agent's end, until ctx ends.
func (t *Tracker) pollForFlushes(ctx context.Context) {
	const afterFailure, afterRefusal = time.Second, 10 * time.Second
	for wait := time.Duration(0); pause(ctx, wait); {
		if t.leading() {
			wait = flushInterval
			continue
		}
		err := t.flush(ctx)
		if err == nil {
			limited, cancel := context.WithTimeout(ctx, maxPollTime+time.Minute)
			_, err = t.link.Call(limited, link.Call{Method: http.MethodGet, Path: flushPollPath + "?node=" + t.NodeID, Token: guard.AnonymousSecret}, nil)
			cancel()
		}
		refusal, _ := errors.AsType[*wire.Error](err)
		switch {
		case err == nil:
			wait = 0
		case refusal != nil && refusal.Status == http.StatusNotFound: // from a leader of feature level 1
			wait = afterRefusal
		default:
			wait = afterFailure
		}
	}
}

// pause reports whether d passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
