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
	"muster/internal/nomad/client/consul"
)

const (
	filePoll = 2 * time.Second
	// minPoll spaces the queries for one input, however often it changes.
	minPoll = 100 * time.Millisecond
	// The pause after a failure doubles from the first to the last.
	firstPause = 250 * time.Millisecond
	lastPause  = 15 * time.Second
)

// A query is something that a template reads.
type query struct {
	call   string // as the template writes it, for messages
	consul bool   // url is Consul's, and not the servers'
	url    string // with a query string; or else
	file   string
	needed bool // the template waits while there is no such thing
	// answering has the reply, a list of datacenters, cut down to those that answer.
	answering bool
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
	stops   map[query]context.CancelFunc
	work    sync.WaitGroup
	changed chan struct{}

	mu    sync.Mutex
	known map[query]*reply
}

func newInputs(ctx context.Context, s *Set) *inputs {
	return &inputs{set: s, ctx: ctx, stops: map[query]context.CancelFunc{}, changed: make(chan struct{}, 1), known: map[query]*reply{}}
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
	in.work.Go(func() { in.watch(ctx, q) })
}

// refresh has a query read again at once, if it is being watched.
func (in *inputs) refresh(q query) {
	if stop := in.stops[q]; stop != nil {
		stop()
		in.start(q)
	}
}

func (in *inputs) close() {
	in.keep(nil)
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
	// The task's events get news once for each run of outcomes with the same trouble.
	trouble, news string
}

func (in *inputs) watch(ctx context.Context, q query) {
	var last outcome
	for pause := firstPause; ; {
		next, wait := outcome{}, minPoll
		if q.file != "" {
			next, wait = in.readFile(q), filePoll
		} else {
			if next = in.fetch(ctx, q, last.index); next.index == 0 { // it cannot be waited on
				wait = lastPause
			}
		}
		if q.file == "" && next.reply != nil && in.set.Confirm != nil && in.differs(q, next.reply) {
			if err := in.set.Confirm(ctx); err != nil {
				next = outcome{trouble: "failed", news: fmt.Sprintf("Waiting: %s: %v", q.call, err)}
			}
		}
		if ctx.Err() != nil {
			return
		}
		if next.reply == nil {
			wait, pause = pause, min(2*pause, lastPause)
		} else {
			pause = firstPause
			in.publish(ctx, q, *next.reply)
			if next.absent && q.needed {
				next.trouble, next.news = "absent", "Missing: "+q.call
			}
		}
		if next.trouble != last.trouble && next.news != "" {
			in.set.Tell(next.news)
		}
		last = next
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
	}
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
		if a.Reply, a.err = s.Consul(ctx, http.MethodGet, target, nil); a.err == nil {
			a.err = a.Err()
		} else {
			a.Status = http.StatusInternalServerError
		}
		a.index, a.filtered = a.Header.Get(wire.Consul.IndexHeader()), a.Header.Get(wire.FilteredHeader)
		return a
	}
	call := link.Call{Method: http.MethodGet, Path: target, Purpose: s.Purpose + ": " + q.call, Target: cluster.Target{Any: stale}}
	var body json.RawMessage
	if call.Token, a.err = s.Token(ctx); a.err == nil {
		a.Header, a.err = s.Link.Call(ctx, call, &body)
	}
	a.Status, a.Body = http.StatusOK, body
	if refused, ok := errors.AsType[*wire.Error](a.err); ok && a.Header != nil {
		a.Status = refused.Status
	} else if a.err != nil {
		a.Status = http.StatusInternalServerError
	}
	a.index, a.filtered = a.Header.Get(wire.Nomad.IndexHeader()), a.Header.Get(wire.NomadFilteredHeader)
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
	switch got.index = max(index, 1); {
	case a.Status == http.StatusForbidden || consul.Status(a.err) == http.StatusForbidden:
		return outcome{trouble: "refused", news: fmt.Sprintf("Refused: %s: %v", q.call, a.err)}
	case a.Status == http.StatusBadRequest || a.Status == http.StatusNotFound && noIndex != nil:
		return outcome{reply: &reply{err: a.err}}
	case a.Status != http.StatusOK && a.Status != http.StatusNotFound:
		return outcome{trouble: "failed", news: fmt.Sprintf("Waiting: %s: %v", q.call, a.err)}
	case noIndex != nil:
		got.index = 0
	case got.index < after: // from a server that lags, or a restored one: the leader will say
		return outcome{}
	case a.filtered != "":
		got.filtered = true
		got.trouble, got.news = "filtered", fmt.Sprintf("Filtered: ACLs may have left entries out of %s\nlacks: %s\ndecision: %s",
			q.call, a.Header.Get(wire.MissingHeader), a.Header.Get(wire.DecisionHeader))
	}
	return got
}
