package template

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"strconv"
	"sync"
	"time"

	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/wait"
	"muster/internal/nomad/client/consul"
	"muster/internal/nomad/client/vault"
)

const (
	filePoll = 2 * time.Second
	// minPoll spaces the queries for one input, however often it changes.
	minPoll = 100 * time.Millisecond
	// These bound the pause after a failure, which doubles each time.
	firstPause = 250 * time.Millisecond
	lastPause  = 15 * time.Second
)

// A query is something that a template reads.
type query struct {
	call   string // as the template writes it, for messages
	consul bool   // url is Consul's, and not the servers'
	url    string // with a query string; empty if file is set
	file   string
	vault  vault.Request // if it has a Kind, url and file are empty
	needed bool          // the template waits while there is no such thing
	// answering says that the reply, a list of datacenters, is to keep only those that answer.
	answering bool
	// keyName is set if url reads that one key, in datacenter or else the agent's own.
	keyName, datacenter string
}

// A reply is the value of a query. A new one is made only when the value changes.
type reply struct {
	body     []byte
	absent   bool
	filtered bool  // ACLs may have left entries out
	err      error // which no retry can mend
	arrived  time.Time
}

// inputs keeps the replies to a Set's queries current.
type inputs struct {
	set     *Set
	ctx     context.Context
	cancel  context.CancelFunc
	stops   map[query]context.CancelFunc
	work    sync.WaitGroup
	changed chan struct{}

	mu       sync.Mutex
	known    map[query]*reply
	groups   []*keyGroup
	noGroups bool // see errNoGroups
}

func newInputs(ctx context.Context, s *Set) *inputs {
	ctx, cancel := context.WithCancel(ctx)
	return &inputs{set: s, ctx: ctx, cancel: cancel, stops: map[query]context.CancelFunc{}, changed: make(chan struct{}, 1), known: map[query]*reply{}}
}

func (in *inputs) snapshot() map[query]*reply {
	in.mu.Lock()
	defer in.mu.Unlock()
	return maps.Clone(in.known)
}

// keep watches the queries that are wanted, and no others.
func (in *inputs) keep(wanted map[query]bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for q, stop := range in.stops {
		if !wanted[q] {
			stop()
			delete(in.stops, q)
			delete(in.known, q)
			in.leaveGroup(q)
		}
	}
	for q := range wanted {
		if in.stops[q] == nil {
			in.start(q)
		}
	}
}

func (in *inputs) start(q query) {
	var ctx context.Context
	ctx, in.stops[q] = context.WithCancel(in.ctx)
	if q.vault.Kind != "" {
		in.work.Go(func() { in.watchVault(ctx, q) })
	} else {
		in.work.Go(func() { in.watch(&watcher{query: q, ctx: ctx}) })
	}
}

// refresh has a query read again at once, if it is being watched.
func (in *inputs) refresh(q query) {
	if stop := in.stops[q]; stop != nil {
		stop()
		in.start(q)
	}
}

func (in *inputs) close() {
	in.cancel()
	in.work.Wait()
}

// differs reports whether r would replace something that a file in place may have been rendered from.
func (in *inputs) differs(q query, r *reply) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	old := in.known[q]
	return !r.repeats(old) && (old != nil || in.set.Resumed)
}

func (r *reply) repeats(old *reply) bool {
	return old != nil && old.absent == r.absent && old.filtered == r.filtered && r.err == nil && bytes.Equal(old.body, r.body)
}

func (in *inputs) publish(ctx context.Context, q query, r reply) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if ctx.Err() != nil || r.repeats(in.known[q]) {
		return
	}
	r.arrived = time.Now()
	in.known[q] = &r
	select {
	case in.changed <- struct{}{}:
	default:
	}
}

// An outcome is what one attempt at a query brought.
type outcome struct {
	*reply        // nil if it must be tried again
	index  uint64 // to wait for a change from
	// problem is the kind of problem, if any. The task gets message as an event once for each series of outcomes with the same problem.
	problem, message string
}

// A watcher is how far the watch of one query has come. It belongs to the goroutine that runs watch, or else to a keyGroup.
type watcher struct {
	query
	ctx     context.Context // ends when the query is no longer wanted
	index   uint64          // to wait for a change from
	problem string          // of the last outcome
}

// watch keeps the reply to w's query current until its context ends, or a keyGroup takes over.
func (in *inputs) watch(w *watcher) {
	q := w.query
	fetch := func(ctx context.Context, after uint64) (uint64, error) {
		next := in.read(ctx, q, after)
		if ctx.Err() != nil {
			return 0, ctx.Err()
		}
		if next.reply != nil {
			in.publish(ctx, q, *next.reply)
			if next.absent && q.needed {
				next.problem = "absent"
				next.message = "Missing: " + q.call
			}
		}
		if next.problem != w.problem && next.message != "" {
			in.set.EmitEvent(next.message)
		}
		w.problem = next.problem
		if next.reply == nil {
			return 0, errNoReply
		}
		wait.Sleep(ctx, q.pauseAfter(next))
		w.index = next.index
		if q.keyName != "" && next.index > 0 && in.park(w) {
			return 0, errParked
		}
		return next.index, nil
	}
	endIfParked := func(err error) error {
		if errors.Is(err, errParked) {
			return err
		}
		return nil
	}
	_ = link.Follow(w.ctx, link.Query[uint64]{Fetch: fetch, From: w.index, Failed: endIfParked, Retry: wait.NewBackoff(firstPause, lastPause)})
}

// errParked ends the goroutine of a key that a group now watches.
var errParked = errors.New("a group watches the key")

// errNoReply has a query tried again. The task's events have the cause.
var errNoReply = errors.New("the query brought no reply")

// pauseAfter returns the time between a reply and the next attempt.
func (q query) pauseAfter(got outcome) time.Duration {
	switch {
	case q.file != "":
		return filePoll
	case got.index == 0: // a blocking query cannot wait for it
		return lastPause
	}
	return minPoll
}

// read makes one attempt at q. A changed reply counts only if the Set confirms where it came from.
func (in *inputs) read(ctx context.Context, q query, after uint64) outcome {
	if q.file != "" {
		return in.readFile(q)
	}
	got := in.fetch(ctx, q, after)
	if got.reply != nil && in.set.Confirm != nil && in.differs(q, got.reply) {
		if err := in.set.Confirm(ctx); err != nil {
			return outcome{problem: "failed", message: fmt.Sprintf("Waiting: %s: %v", q.call, err)}
		}
	}
	return got
}

func (in *inputs) readFile(q query) outcome {
	body, err := in.set.read(q.file)
	if errors.Is(err, fs.ErrNotExist) {
		return outcome{reply: &reply{absent: true}}
	}
	return outcome{reply: &reply{body: body, err: err}}
}

// An answer is what the servers or Consul said.
type answer struct {
	consul.Reply
	err             error  // unless the status is 200
	index, filtered string // the values of those headers
}

// ask asks the leader at first, so that a task sees what was written before it was placed.
func (s *Set) ask(ctx context.Context, q query, after uint64) (a answer) {
	target, stale := q.url, after > 0 && s.MaxStale > 0
	if after > 0 {
		target += fmt.Sprintf("&index=%d&wait=%s", after, s.BlockQueryWait)
	}
	if stale {
		target += "&max_stale=" + s.MaxStale.String()
	}
	if q.consul {
		a.Reply, a.err = s.Consul(ctx, http.MethodGet, target, nil)
		if a.err == nil {
			a.err = a.Err()
		} else {
			a.Status = http.StatusInternalServerError
		}
		a.index = a.Header.Get(wire.Consul.IndexHeader())
		a.filtered = a.Header.Get(wire.FilteredHeader)
		return a
	}
	call := link.Call{Method: http.MethodGet, Path: target, Purpose: s.Purpose + ": " + q.call, Target: cluster.Target{Any: stale}}
	var body json.RawMessage
	call.Token, a.err = s.Token(ctx)
	if a.err == nil {
		a.Header, a.err = s.Link.Call(ctx, call, &body)
	}
	a.Status = http.StatusOK
	a.Body = body
	if refused, ok := errors.AsType[*wire.Error](a.err); ok && a.Header != nil {
		a.Status = refused.Status
	} else if a.err != nil {
		a.Status = http.StatusInternalServerError
	}
	a.index = a.Header.Get(wire.Nomad.IndexHeader())
	a.filtered = a.Header.Get(wire.NomadFilteredHeader)
	return a
}

func (in *inputs) fetch(ctx context.Context, q query, after uint64) outcome {
	a := in.set.ask(ctx, q, after)
	if q.answering && a.Status == http.StatusOK {
		a = in.set.keepAnswering(ctx, a)
	}
	got := outcome{reply: &reply{absent: true}}
	if a.Status == http.StatusOK {
		got.reply = &reply{body: a.Body}
	}
	index, noIndex := strconv.ParseUint(a.index, 10, 64)
	got.index = max(index, 1)
	switch {
	case a.Status == http.StatusForbidden || consul.Status(a.err) == http.StatusForbidden:
		return outcome{problem: "refused", message: fmt.Sprintf("Refused: %s: %v", q.call, a.err)}
	case a.Status == http.StatusBadRequest || a.Status == http.StatusNotFound && noIndex != nil:
		return outcome{reply: &reply{err: a.err}}
	case a.Status != http.StatusOK && a.Status != http.StatusNotFound:
		return outcome{problem: "failed", message: fmt.Sprintf("Waiting: %s: %v", q.call, a.err)}
	case noIndex != nil:
		got.index = 0
	case got.index < after: // from a server that lags, or a restored one: the leader will say
		return outcome{}
	case a.filtered != "":
		got.filtered = true
		got.problem = "filtered"
		got.message = fmt.Sprintf("Filtered: ACLs may have left entries out of %s\nlacks: %s\ndecision: %s",
			q.call, a.Header.Get(wire.MissingHeader), a.Header.Get(wire.DecisionHeader))
	}
	return got
}
