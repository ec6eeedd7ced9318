package usage

import (
	"hash/maphash"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/cluster"
)

const (
	reportPath    = "/v1/muster/node/usage"
	flushInterval = 250 * time.Millisecond
	// resetInterval is how often an agent forgets what it has reported, and so how often a token in use is reported again.
	resetInterval     = time.Minute
	finalFlushTimeout = time.Second // how long a stopping agent waits for the leader
	maxSeenBytes      = 16 << 20
	seenUseBytes      = 24
	maxPendingBytes   = 2 << 20 // of needs; beyond that a report is kept without them, and marked as Lost
	maxPendingTokens  = 1 << 17
	tokenBytes        = 128
)

// A Tracker records the needs that one agent allows, and reports them to the leader. With a nil server it is a client agent's.
type Tracker struct {
	// Others lists the datacenter's other agents. A server's tracker needs it before it serves a request.
	Others func() []Agent
	// NodeID is the ID of the agent's scheduler node, if it has one. Set it before Run.
	NodeID string

	server   *cluster.Server
	link     *link.Link
	requests flushRequests

	flushing sync.Mutex // held from taking reports until they have arrived, or are pending again

	mu           sync.RWMutex // guards the rest
	recorders    map[string]*tokenRecorder
	serial       uint64              // of the last tokenRecorder
	seen         map[uint64]struct{} // hashes of each seenUse, under a random seed
	seed         maphash.Seed
	seenBytes    int
	pending      map[string]*Usage // reports to send to the leader or, on the leader, to store
	pendingBytes int
}

// A tokenRecorder records one token's needs. The token gets a new one after each resetSeen.
type tokenRecorder struct {
	tracker  *Tracker
	accessor string
	serial   uint64
}

// A seenUse is a need that a tokenRecorder has reported already.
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
	t.recorders = map[string]*tokenRecorder{}
	t.seen = map[uint64]struct{}{}
	t.seenBytes = 0
}

func (t *Tracker) addSeenBytes(bytes int) {
	t.seenBytes += bytes
	if t.seenBytes > maxSeenBytes {
		t.resetSeen()
	}
}

// Recorder records that a token is in use, and returns the recorder for the needs that it is allowed.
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

// Add implements guard.UsageRecorder.
func (r *tokenRecorder) Add(need acl.Need) {
	t := r.tracker
	need.Stored = false
	hash := maphash.Comparable(t.seed, seenUse{r.serial, need})
	t.mu.RLock()
	_, seen := t.seen[hash]
	t.mu.RUnlock()
	if seen {
		return
	}
	// Without copies, the names would keep their whole request in memory.
	need.Name = strings.Clone(need.Name)
	need.Path = strings.Clone(need.Path)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.addSeenBytes(seenUseBytes)
	t.seen[hash] = struct{}{}
	t.enqueue(newReport(r.accessor, need))
}

// enqueue merges a report into the pending ones. The caller holds t.mu.
func (t *Tracker) enqueue(report *Usage) {
	pending := t.pending[report.AccessorID]
	if pending == nil && len(t.pending) == maxPendingTokens {
		return
	}
	if pending == nil {
		pending = &Usage{AccessorID: report.AccessorID, First: report.First}
		t.pending[report.AccessorID] = pending
	}
	pending.Lost = pending.Lost || report.Lost
	if report.Last.After(pending.Last) {
		pending.Last = report.Last
	}
	for _, need := range report.Needs {
		fit := len(need.Name)+len(need.Path) <= maxNameBytes && utf8.ValidString(need.Name) && utf8.ValidString(need.Path)
		if !fit || t.pendingBytes > maxPendingBytes && len(pending.Needs) >= minPerToken {
			pending.Lost = true
			continue
		}
		pending.Needs = append(pending.Needs, need)
		t.pendingBytes += size(need)
	}
}
