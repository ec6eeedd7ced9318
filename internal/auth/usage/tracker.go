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
	shipPath  = "/v1/muster/node/usage"
	shipEvery = 250 * time.Millisecond
	// forgetEvery is how often an agent forgets what it has reported, and so how often a token in use is reported again.
	forgetEvery   = time.Minute
	lastShipTime  = time.Second // that an agent which stops waits for the leader
	maxSeenBytes  = 16 << 20
	sightingBytes = 24
	maxOwedBytes  = 2 << 20 // of needs; a report itself is kept beyond that, marked as Lost
	maxOwedTokens = 1 << 17
	tokenBytes    = 128
)

// A Tracker notes what one agent grants. With a nil server it is a client agent's.
type Tracker struct {
	// Others lists the datacenter's other agents. A server's tracker needs it before it serves a request.
	Others func() []Agent
	// NodeID is the ID of the agent's scheduler node, if it has one. Set it before Run.
	NodeID string

	server *cluster.Server
	link   *link.Link
	roll   rollCall

	shipping sync.Mutex // held from taking reports until they have arrived, or are back

	mu        sync.RWMutex // guards the rest
	tallies   map[string]*tally
	serial    uint64              // of the last tally
	seen      map[uint64]struct{} // hashes of sightings, under a seed that nobody knows
	seed      maphash.Seed
	seenBytes int
	owed      map[string]*Usage // to the leader or, on the leader, to Raft
	owedBytes int
}

// A tally stands for one token until the tracker forgets.
type tally struct {
	tracker  *Tracker
	accessor string
	serial   uint64
}

type sighting struct {
	by   uint64
	need acl.Need
}

// NewTracker returns a tracker, which needs Run.
func NewTracker(server *cluster.Server, servers *link.Link) *Tracker {
	t := &Tracker{server: server, link: servers, owed: map[string]*Usage{}, seed: maphash.MakeSeed()}
	t.roll.heard = map[string]time.Time{}
	t.forget()
	return t
}

func (t *Tracker) leading() bool { return t.server != nil && t.server.Leading() }

func (t *Tracker) forget() {
	t.tallies, t.seen, t.seenBytes = map[string]*tally{}, map[uint64]struct{}{}, 0
}

func (t *Tracker) weigh(bytes int) {
	if t.seenBytes += bytes; t.seenBytes > maxSeenBytes {
		t.forget()
	}
}

// Tally notes that a token is in use, and returns where to note what for.
func (t *Tracker) Tally(accessor string) guard.UsageRecorder {
	t.mu.RLock()
	found := t.tallies[accessor]
	t.mu.RUnlock()
	if found != nil {
		return found
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.weigh(tokenBytes)
	t.serial++
	t.tallies[accessor] = &tally{t, accessor, t.serial}
	t.owe(used(accessor))
	return t.tallies[accessor]
}

func used(accessor string, needs ...acl.Need) *Usage {
	now := time.Now().UTC().Truncate(time.Second)
	return &Usage{AccessorID: accessor, First: now, Last: now, Needs: needs}
}

// Add implements route.Tally.
func (y *tally) Add(need acl.Need) {
	t := y.tracker
	need.Stored = false
	hash := maphash.Comparable(t.seed, sighting{y.serial, need})
	t.mu.RLock()
	_, seen := t.seen[hash]
	t.mu.RUnlock()
	if seen {
		return
	}
	need.Name, need.Path = strings.Clone(need.Name), strings.Clone(need.Path) // or they would pin their request
	t.mu.Lock()
	defer t.mu.Unlock()
	t.weigh(sightingBytes)
	t.seen[hash] = struct{}{}
	t.owe(used(y.accessor, need))
}

// owe takes in a report. It needs t.mu.
func (t *Tracker) owe(report *Usage) {
	owed := t.owed[report.AccessorID]
	if owed == nil && len(t.owed) == maxOwedTokens {
		return
	} else if owed == nil {
		owed = &Usage{AccessorID: report.AccessorID, First: report.First}
		t.owed[report.AccessorID] = owed
	}
	if owed.Lost = owed.Lost || report.Lost; report.Last.After(owed.Last) {
		owed.Last = report.Last
	}
	for _, need := range report.Needs {
		fit := len(need.Name)+len(need.Path) <= maxNameBytes && utf8.ValidString(need.Name) && utf8.ValidString(need.Path)
		if !fit || t.owedBytes > maxOwedBytes && len(owed.Needs) >= assuredPerToken {
			owed.Lost = true
			continue
		}
		owed.Needs, t.owedBytes = append(owed.Needs, need), t.owedBytes+size(need)
	}
}

// Run hands on what is noted until ctx ends.
func (t *Tracker) Run(ctx context.Context) {
	defer t.Finish()
	var answering sync.WaitGroup
	defer answering.Wait()
	answering.Go(func() { t.answerRollCalls(ctx) })
	for ships, forgets := time.Tick(shipEvery), time.Tick(forgetEvery); ; {
		select {
		case <-ships:
			if !t.leading() {
				t.roll.begun.Fire() // which sends any agent that still waits here on to the new leader
			}
			_ = t.ship(ctx) // the reports are kept for the next try
		case <-forgets:
			t.roll.prune()
			t.mu.Lock()
			t.forget()
			t.mu.Unlock()
		case <-ctx.Done():
			return
		}
	}
}

// Finish hands on what is left, for an agent that is about to go.
func (t *Tracker) Finish() {
	ctx, cancel := context.WithTimeout(context.Background(), lastShipTime)
	defer cancel()
	_ = t.ship(ctx)
}

func (t *Tracker) ship(ctx context.Context) (err error) {
	t.shipping.Lock()
	defer t.shipping.Unlock()
	t.mu.Lock()
	reports := slices.Collect(maps.Values(t.owed))
	if len(reports) > 0 {
		t.owed, t.owedBytes = map[string]*Usage{}, 0
	}
	t.mu.Unlock()
	for batch := range batches(reports) {
		if err == nil {
			err = t.send(ctx, batch)
		}
		if err != nil { // a report that arrives twice does no harm
			t.take(batch)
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
		_, err := t.link.Call(ctx, link.Call{Method: http.MethodPut, Path: shipPath, Body: reports, Token: guard.AnonymousSecret}, nil)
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
	_, err := record.Run(ctx, t.server, news)
	return err
}

func (t *Tracker) take(reports []*Usage) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, report := range reports {
		t.owe(report)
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
	if slices.ContainsFunc(reports, func(report *Usage) bool { return teaches(r.State, report) }) {
		_, err := record.Run(r.Context(), r, reports)
		return nil, err
	}
	t.mu.RLock()
	busy := t.owedBytes > maxOwedBytes/2
	t.mu.RUnlock()
	if busy { // the sender has room of its own
		return nil, cluster.ErrBusy
	}
	t.take(slices.DeleteFunc(reports, func(report *Usage) bool { return !identity.HasAccessor(r.State, report.AccessorID) }))
	return nil, nil
}

// settle returns once the leader has stored what the agents had noted before the call,
// with the names of those that did not say that they have reported it.
func (t *Tracker) settle(ctx context.Context) (silent []string, _ error) {
	if !pause(ctx, 2*shipEvery) { // for the agents that answer no roll call
		return nil, ctx.Err()
	}
	silent = t.roll.silent(ctx, t.Others())
	return silent, t.ship(ctx)
}
