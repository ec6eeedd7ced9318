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
	// flushTimeout is how long the agents have to flush their reports when the leader asks.
	flushTimeout = 2 * time.Second
	// maxPollTime is how long the leader holds an agent's poll if it wants no flush.
	maxPollTime = 5 * time.Minute
)

// An Agent is another agent of the datacenter, which may have usage to report.
type Agent struct {
	Name   string
	Caller string // the name that its requests carry: its name in gossip, or else its node's ID
	// An agent of feature level 1 does not poll, so only Down tells that it is cut off.
	Old, Down bool
}

// flushRequests lets the leader ask every agent to flush its reports, and find those that do not.
// Each agent keeps a poll open at the leader. When the leader answers it, the agent
// sends all its pending reports, and then polls again.
type flushRequests struct {
	requested wait.Signal

	mu       sync.Mutex
	lastPoll map[string]time.Time // by Agent.Caller
}

// handlePoll holds an agent's poll on the leader until a flush is requested.
func (c *flushRequests) handlePoll(r *route.Request) (any, error) {
	requested := c.requested.Next()
	c.mu.Lock()
	c.lastPoll[r.AgentName()] = time.Now()
	if node, err := uuid.Parse(r.Query.Get("node")); err == nil { // an agent in gossip answers for its scheduler node too
		c.lastPoll[node.String()] = time.Now()
	}
	c.mu.Unlock()
	select {
	case <-requested:
	case <-time.After(maxPollTime):
	case <-r.Context().Done():
	}
	return nil, nil
}

// prune forgets the polls that are too old to matter to any flushAll.
func (c *flushRequests) prune() {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.lastPoll, func(_ string, at time.Time) bool { return time.Since(at) > 2*flushTimeout })
}

// flushAll asks all agents to flush, and returns the sorted names of those that do not poll again in time.
func (c *flushRequests) flushAll(ctx context.Context, agents []Agent) (names []string) {
	const checkInterval = 20 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	began := time.Now()
	c.requested.Fire()
	for len(agents) > 0 && wait.Sleep(ctx, checkInterval) {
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

// pollForFlushes keeps this agent's poll open at the leader, and flushes before each poll, until ctx ends.
func (t *Tracker) pollForFlushes(ctx context.Context) {
	const afterFailure, afterRefusal = time.Second, 10 * time.Second
	for pause := time.Duration(0); wait.Sleep(ctx, pause); {
		if t.leading() {
			pause = flushInterval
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
			pause = 0
		case refusal != nil && refusal.Status == http.StatusNotFound: // from a leader of feature level 1
			pause = afterRefusal
		default:
			pause = afterFailure
		}
	}
}
