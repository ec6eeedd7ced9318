package route

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"muster/internal/cluster"
	"muster/internal/store"
)

// An epoch is a stretch of one leader's state with no restore in it. Across epochs an
// index may go back, since the servers may have been replaced. Each agent holds one
// request open to the leader, which tells it the epoch and ends when that does.
const (
	epochPath = "/v1/muster/node/epoch"
	// epochTopic is never touched, so only a restore or the end of leadership wakes its waiters.
	epochTopic = "epoch"

	contactRetry = 250 * time.Millisecond
	// oldServerRetry is the pause after a server of the last release, which has no epochs.
	oldServerRetry = 5 * time.Second
	// renewalSpread keeps all agents from renewing at the same moment.
	renewalSpread = time.Second
	unknownNode   = "gossip knows no node"
)

// EpochRoute returns the route that FollowServers calls.
func EpochRoute() Route {
	process := rand.Text()
	return Route{
		Pattern: "GET " + epochPath, Doc: "Wait for a restore or a change of leader", Node: true,
		Handle: func(r *Request) (any, error) {
			server, floor := r.router.config.Server, r.State.Floor()
			return Stream(func(w http.ResponseWriter) error {
				if _, err := fmt.Fprintln(Flushing(w), process, floor); err != nil {
					return err
				}
				for state := r.State; state.Floor() == floor && server.Leading() && r.Context().Err() == nil; state = server.Store().Snapshot() {
					// The limit covers leadership that ends just before the wait begins.
					ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
					_ = server.Store().Wait(ctx, state, store.Exactly(epochTopic)) // either way, it is time to look again
					cancel()
				}
				return nil
			}), nil
		},
	}
}

// contact is what FollowServers knows.
type contact struct {
	lostAt atomic.Pointer[time.Time] // nil while the leader answers
	epoch  atomic.Pointer[epoch]     // nil unless FollowServers has started
}

// An epoch's context ends once the agent has heard of the next.
type epoch struct {
	ctx context.Context
	end context.CancelFunc
}

func (c *contact) beginEpoch() {
	ctx, end := context.WithCancel(context.Background())
	if last := c.epoch.Swap(&epoch{ctx, end}); last != nil {
		last.end()
	}
}

// Lost returns how long the agent has been without a leader, or 0.
func (l *Link) Lost() time.Duration {
	if at := l.contact.lostAt.Load(); at != nil {
		return max(time.Since(*at), 1)
	}
	return 0
}

// FollowServers notices restores and new leaders until ctx ends. After each it
// restarts the agent's own blocking queries, and calls renew.
func (l *Link) FollowServers(ctx context.Context, renew func()) {
	defer l.cached.close()
	l.contact.beginEpoch()
	for known := ""; ctx.Err() == nil; {
		err := l.awaitEpoch(ctx, func(name string) {
			l.contact.lostAt.Store(nil)
			if name == known {
				return
			}
			// The first epoch counts too: other requests may have reached an earlier one before this request got through.
			if known != "" {
				pause(ctx, mathrand.N(renewalSpread))
			}
			known = name
			l.rights.Store(0)
			l.contact.beginEpoch()
			renew()
		})
		if errors.Is(err, errNoEpochs) {
			l.contact.lostAt.Store(nil)
			known = errNoEpochs.Error()
			pause(ctx, oldServerRetry)
			continue
		}
		l.contact.lostAt.CompareAndSwap(nil, new(time.Now()))
		pause(ctx, contactRetry)
	}
}

var errNoEpochs = errors.New("the leader has no epochs")

// awaitEpoch calls begun with the name of the leader's epoch, and returns when that ends or the leader is lost.
func (l *Link) awaitEpoch(ctx context.Context, begun func(name string)) error {
	request, err := l.request(ctx, http.MethodGet, epochPath, nil, "", "")
	if err != nil {
		return err
	}
	reply, err := l.send(request, cluster.Target{})
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode == http.StatusNotFound {
		return errNoEpochs
	} else if reply.StatusCode != http.StatusOK {
		return errors.New(reply.Status)
	}
	name, err := bufio.NewReader(io.LimitReader(reply.Body, 1<<10)).ReadString('\n')
	if err != nil {
		return err
	}
	begun(name)
	_, err = io.Copy(io.Discard, reply.Body)
	return err
}

// withinEpoch returns a context that also ends with the present epoch.
func (l *Link) withinEpoch(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	present := l.contact.epoch.Load()
	if present == nil {
		return ctx, cancel
	}
	stop := context.AfterFunc(present.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// fetchCurrent is fetch for the agent's own request. A blocking query that outlives its
// epoch is sent again without its index, which the new state may take long to reach.
func (l *Link) fetchCurrent(request *http.Request, target cluster.Target) (wholeReply, error) {
	if !strings.Contains(request.URL.RawQuery, "index=") {
		return l.fetch(request, target, nil)
	}
	ctx, cancel := l.withinEpoch(request.Context())
	defer cancel()
	reply, err := l.fetch(request.WithContext(ctx), target, nil)
	if err == nil || ctx.Err() == nil || request.Context().Err() != nil {
		return reply, err
	}
	again, query := request.Clone(request.Context()), request.URL.Query()
	query.Del("index")
	again.URL.RawQuery = query.Encode()
	return l.fetch(again, target, nil)
}

// UnknownTo reports whether the server at address answers that its gossip does not know this agent.
func (l *Link) UnknownTo(ctx context.Context, address string) bool {
	_, err := l.Call(ctx, Call{Method: http.MethodGet, Path: "/v1/status/leader", Target: cluster.Target{Address: address}}, nil)
	return err != nil && strings.Contains(err.Error(), unknownNode)
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
