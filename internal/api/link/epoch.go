package link

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"muster/internal/cluster"
	"muster/internal/lib/wait"
)

// EpochPath is the route that names the leader's epoch: its state since its last restore. Across epochs
// an index may go back, since the servers may have been replaced. Each agent holds one such
// request open, and the leader ends it when the epoch ends.
const EpochPath = "/v1/muster/node/epoch"

const (
	epochRetry = 250 * time.Millisecond
	// oldServerRetry is the pause after a server of the last release, which has no epochs.
	oldServerRetry = 5 * time.Second
	// renewalSpread keeps all agents from renewing at the same moment.
	renewalSpread = time.Second
)

// leaderState is what FollowServers knows of the leader.
type leaderState struct {
	lostAt atomic.Pointer[time.Time] // nil while the leader answers
	epoch  atomic.Pointer[epoch]     // nil unless FollowServers has started
}

// An epoch's context ends once the agent has heard of the next.
type epoch struct {
	ctx context.Context
	end context.CancelFunc
}

func (s *leaderState) beginEpoch() {
	ctx, end := context.WithCancel(context.Background())
	if last := s.epoch.Swap(&epoch{ctx, end}); last != nil {
		last.end()
	}
}

// LeaderlessFor returns how long the agent has been without a leader, or 0.
func (l *Link) LeaderlessFor() time.Duration {
	if at := l.leader.lostAt.Load(); at != nil {
		return max(time.Since(*at), 1)
	}
	return 0
}

// FollowServers notices restores and new leaders until ctx ends. After each it
// restarts the agent's own blocking queries, and calls renew.
func (l *Link) FollowServers(ctx context.Context, renew func()) {
	defer l.cache.close()
	l.leader.beginEpoch()
	for known := ""; ctx.Err() == nil; {
		err := l.awaitEpoch(ctx, func(name string) {
			l.leader.lostAt.Store(nil)
			if name == known {
				return
			}
			// The first epoch counts too: other requests may have reached an earlier one before this request got through.
			if known != "" {
				wait.Sleep(ctx, rand.N(renewalSpread))
			}
			known = name
			l.rightsIndex.Store(0)
			l.leader.beginEpoch()
			renew()
		})
		if errors.Is(err, errNoEpochs) {
			l.leader.lostAt.Store(nil)
			known = errNoEpochs.Error()
			wait.Sleep(ctx, oldServerRetry)
			continue
		}
		l.leader.lostAt.CompareAndSwap(nil, new(time.Now()))
		wait.Sleep(ctx, epochRetry)
	}
}

var errNoEpochs = errors.New("the leader has no epochs")

// awaitEpoch calls begun with the name of the leader's epoch, and returns when that ends or the leader is lost.
func (l *Link) awaitEpoch(ctx context.Context, begun func(name string)) error {
	request, err := l.newRequest(ctx, http.MethodGet, EpochPath, nil, "", "")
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
	}
	if reply.StatusCode != http.StatusOK {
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
	present := l.leader.epoch.Load()
	if present == nil {
		return ctx, cancel
	}
	stop := context.AfterFunc(present.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// fetchInEpoch is fetch for the agent's own request. A blocking query that outlives its
// epoch is sent again without its index, which the new state may take long to reach.
func (l *Link) fetchInEpoch(request *http.Request, target cluster.Target) (Reply, error) {
	if !strings.Contains(request.URL.RawQuery, "index=") {
		return l.fetch(request, target, nil)
	}
	ctx, cancel := l.withinEpoch(request.Context())
	defer cancel()
	reply, err := l.fetch(request.WithContext(ctx), target, nil)
	if err == nil || ctx.Err() == nil || request.Context().Err() != nil {
		return reply, err
	}
	query := request.URL.Query()
	query.Del("index")
	again := request.Clone(request.Context())
	again.URL.RawQuery = query.Encode()
	return l.fetch(again, target, nil)
}
