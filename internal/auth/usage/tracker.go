package usage

import (
	"context"
	"hash/maphash"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/identity"
	"muster/internal/cluster"
)

const (
	reportPath    = "/v1/muster/node/usage"
	flushInterval = 250 * time.Millisecond
	// resetInterval is how often an agent forgets what it has reported, and so how often a token in use is reported again.
	resetInterval     = time.Minute
	finalFlushTimeout = time.Second // that an agent which stops waits for the leader
	maxSeenBytes      = 16 << 20
	seenUseBytes      = 24
	maxPendingBytes   = 2 << 20 // of needs; a report itself is kept beyond that, marked as Lost
	maxPendingTokens  = 1 << 17
	tokenBytes        = 128
)

// A Tracker notes what one agent grants. With a nil server it is a client agent's.
type Tracker struct {
	// Others lists the datacenter's other agents. A server's tracker needs it before it serves a request.
	Others func() []Agent
	// NodeID is the ID of the agent's scheduler node, if it has one. Set it before Run.
	NodeID string

	server   *cluster.Server
	link     *link.Link
	requests flushRequests

	flushing sync.Mutex // held from taking reports until they have arrived, or are back

	mu           sync.RWMutex // guards the rest
	recorders    map[string]*tokenRecorder
	serial       uint64              // of the last tally
	seen         map[uint64]struct{} // hashes of sightings, under a seed that nobody knows
	seed         maphash.Seed
	seenBytes    int
	pending      map[string]*Usage // to the leader or, on the leader, to Raft
	pendingBytes int
}

// A tokenRecorder stands for one token until the tracker forgets.
type tokenRecorder struct {
	tracker  *Tracker
	accessor string
	serial   uint64
}

type seenUse struct {
	recorder uint64
	need     acl.Need
}

// NewTracker returns a tracker, which needs Run.
func NewTracker(server *cluster.Server, servers *link.Link) *Tracker {
	t := &Tracker{server: server, link: servers, pending: map[string]*Usage{}, seed: maphash.MakeSeed()}
	t.requests.lastPoll = map[string]time.Time{}
	t.resetSeen()
	return t
}

func (t *Tracker) leading() bool { return t.server != nil && t.server.Leading() }

func (t *Tracker) resetSeen() {
	t.recorders, t.seen, t.seenBytes = map[string]*tokenRecorder{}, map[uint64]struct{}{}, 0
}

func (t *Tracker) addSeenBytes(bytes int) {
	if t.seenBytes += bytes; t.seenBytes > maxSeenBytes {
		t.resetSeen()
	}
}

// Recorder notes that a token is in use, and returns where to note what for.
func (t *Tracker) Recorder(accessor string) guard.UsageRecorder {
	t.mu.RLock()
	found := t.recorders[accessor]
	t.mu.RUnlock()
	if found != nil {
		return found
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.addSeenBytes(tokenBytes)
	t.serial++
	t.recorders[accessor] = &tokenRecorder{t, accessor, t.serial}
	t.enqueue(newReport(accessor))
	return t.recorders[accessor]
}

func newReport(accessor string, needs ...acl.Need) *Usage {
	now := time.Now().UTC().Truncate(time.Second)
	return &Usage{AccessorID: accessor, First: now, Last: now, Needs: needs}
}

// Add implements route.Tally.
func (y *tokenRecorder) Add(need acl.Need) {
	t := y.tracker
	need.Stored = false
	hash := maphash.Comparable(t.seed, seenUse{y.serial, need})
	t.mu.RLock()
	_, seen := t.seen[hash]
	t.mu.RUnlock()
	if seen {
		return
	}
	need.Name, need.Path = strings.Clone(need.Name), strings.Clone(need.Path) // or they would pin their request
	t.mu.Lock()
	defer t.mu.Unlock()
	t.addSeenBytes(seenUseBytes)
	t.seen[hash] = struct{}{}
	t.enqueue(newReport(y.accessor, need))
}

// enqueue takes in a report. It needs t.mu.
func (t *Tracker) enqueue(report *Usage) {
	owed := t.pending[report.AccessorID]
	if owed == nil && len(t.pending) == maxPendingTokens {
		return
	} else if owed == nil {
		owed = &Usage{AccessorID: report.AccessorID, First: report.First}
		t.pending[report.AccessorID] = owed
	}
	if owed.Lost = owed.Lost || report.Lost; report.Last.After(owed.Last) {
		owed.Last = report.Last
	}
	for _, need := range report.Needs {
		fit := len(need.Name)+len(need.Path) <= maxNameBytes && utf8.ValidString(need.Name) && utf8.ValidString(need.Path)
		if !fit || t.pendingBytes > maxPendingBytes && len(owed.Needs) >= minPerToken {
			owed.Lost = true
			continue
		}
		owed.Needs, t.pendingBytes = append(owed.Needs, need), t.pendingBytes+size(need)
	}
}

// Run hands on what is noted until ctx ends.
func (t *Tracker) Run(ctx context.Context) {
	defer t.Finish()
	var answering sync.WaitGroup
	defer answering.Wait()
	answering.Go(func() { t.pollForFlushes(ctx) })
	for ships, forgets := time.Tick(flushInterval), time.Tick(resetInterval); ; {
		select {
		case <-ships:
			if !t.leading() {
				t.requests.requested.Fire() // which sends any agent that still waits here on to the new leader
			}
			_ = t.flush(ctx) // the reports are kept for the next try
		case <-forgets:
			t.requests.prune()
			t.mu.Lock()
			t.resetSeen()
			t.mu.Unlock()
		case <-ctx.Done():
			return
		}
	}
}

// Finish hands on what is left, for an agent that is about to go.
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
		t.pending, t.pendingBytes = map[string]*Usage{}, 0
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
			if bytes += tokenBytes + size(report.Needs...); bytes > maxBatchBytes || i == len(reports)-1 {
				if !yield(reports[from : i+1]) {
					return
				}
				from, bytes = i+1, 0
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
	news := slices.DeleteFunc(slices.Clone(reports), func(report *Usage) bool {
		next, _ := merged(state, report)
		return next == nil
	})
	if len(news) == 0 {
		return nil
	}
	_, err := recordUsage.Run(ctx, t.server, news)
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
	if busy { // the sender has room of its own
		return nil, cluster.ErrBusy
	}
	t.enqueueAll(slices.DeleteFunc(reports, func(report *Usage) bool { return !identity.HasAccessor(r.State, report.AccessorID) }))
	return nil, nil
}

// collect returns once the leader has stored what the agents had noted before the call,
// with the names of those that did not say that they have reported it.
func (t *Tracker) collect(ctx context.Context) (silent []string, _ error) {
	if !pause(ctx, 2*flushInterval) { // for the agents that answer no roll call
		return nil, ctx.Err()
	}
	silent = t.requests.flushAll(ctx, t.Others())
	return silent, t.flush(ctx)
}
