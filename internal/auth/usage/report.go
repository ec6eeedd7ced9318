package usage

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/identity"
	"muster/internal/cluster"
	"muster/internal/lib/wait"
)

// Run sends the pending reports at intervals, until ctx ends.
func (t *Tracker) Run(ctx context.Context) {
	defer t.Finish()
	var polling sync.WaitGroup
	defer polling.Wait()
	polling.Go(func() { t.pollForFlushes(ctx) })
	flushes := time.Tick(flushInterval)
	resets := time.Tick(resetInterval)
	for {
		select {
		case <-flushes:
			if !t.leading() {
				t.requests.requested.Fire() // this ends the polls that are still held here, so that they go to the new leader
			}
			_ = t.flush(ctx) // the reports are kept for the next try
		case <-resets:
			t.requests.prune()
			t.mu.Lock()
			t.resetSeen()
			t.mu.Unlock()
		case <-ctx.Done():
			return
		}
	}
}

// Finish sends the last reports of an agent that is about to stop.
func (t *Tracker) Finish() {
	ctx, cancel := context.WithTimeout(context.Background(), finalFlushTimeout)
	defer cancel()
	_ = t.flush(ctx)
}

func (t *Tracker) flush(ctx context.Context) (err error) {
	t.flushing.Lock()
	defer t.flushing.Unlock()
	t.mu.Lock()
	reports := slices.Collect(maps.Values(t.pending))
	if len(reports) > 0 {
		t.pending = map[string]*Usage{}
		t.pendingBytes = 0
	}
	t.mu.Unlock()
	for batch := range batches(reports) {
		if err == nil {
			err = t.send(ctx, batch)
		}
		if err != nil { // a report that arrives twice does no harm
			t.enqueueAll(batch)
		}
	}
	return err
}

// maxBatchBytes is about the most that one request or command carries.
const maxBatchBytes = 512 << 10

func batches(reports []*Usage) func(func([]*Usage) bool) {
	return func(yield func([]*Usage) bool) {
		from, bytes := 0, 0
		for i, report := range reports {
			bytes += tokenBytes + size(report.Needs...)
			if bytes > maxBatchBytes || i == len(reports)-1 {
				if !yield(reports[from : i+1]) {
					return
				}
				from = i + 1
				bytes = 0
			}
		}
	}
}

func (t *Tracker) send(ctx context.Context, reports []*Usage) error {
	if !t.leading() {
		_, err := t.link.Call(ctx, link.Call{Method: http.MethodPut, Path: reportPath, Body: reports, Token: guard.AnonymousSecret}, nil)
		return err
	}
	state := t.server.Store().Snapshot()
	changed := slices.DeleteFunc(slices.Clone(reports), func(report *Usage) bool {
		next, _ := merged(state, report)
		return next == nil
	})
	if len(changed) == 0 {
		return nil
	}
	_, err := recordUsage.Run(ctx, t.server, changed)
	return err
}

func (t *Tracker) enqueueAll(reports []*Usage) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, report := range reports {
		t.enqueue(report)
	}
}

// receive takes another agent's reports on the leader.
func (t *Tracker) receive(r *route.Request) (any, error) {
	var reports []*Usage
	if err := r.Decode(&reports); err != nil {
		return nil, err
	}
	for _, report := range reports {
		if report == nil || slices.ContainsFunc(report.Needs, func(need acl.Need) bool { return !need.Permission.Known() || need.Stored }) {
			return nil, wire.BadRequest("A report is null, or has a need that this server does not know")
		}
	}
	// The sender forgets what is acknowledged, so that must outlast a crash. A time of last use can wait to share a write.
	if slices.ContainsFunc(reports, func(report *Usage) bool { return addsNeeds(r.State, report) }) {
		_, err := recordUsage.Run(r.Context(), r, reports)
		return nil, err
	}
	t.mu.RLock()
	busy := t.pendingBytes > maxPendingBytes/2
	t.mu.RUnlock()
	if busy { // the sender keeps the reports, and tries again
		return nil, cluster.ErrBusy
	}
	t.enqueueAll(slices.DeleteFunc(reports, func(report *Usage) bool { return !identity.HasAccessor(r.State, report.AccessorID) }))
	return nil, nil
}

// collect returns once the leader has stored what the agents had recorded before the call.
// It returns the names of the agents that did not confirm that they have reported it.
func (t *Tracker) collect(ctx context.Context) (silent []string, _ error) {
	if !wait.Sleep(ctx, 2*flushInterval) { // for the agents that do not poll
		return nil, ctx.Err()
	}
	silent = t.requests.flushAll(ctx, t.Others())
	return silent, t.flush(ctx)
}
