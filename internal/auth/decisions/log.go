package decisions

import (
	"container/heap"
	"sync"

	"github.com/hashicorp/go-hclog"
	metrics "github.com/hashicorp/go-metrics/compat"

	"muster/internal/api/guard"
)

// The log's bounds. When it is full, the token that takes most room gives up its oldest record.
const (
	maxRecordsPerToken = 256
	maxBytes           = 16 << 20
	maxOutboxBytes     = 1 << 20
)

// A Log is a bounded memory of decisions. It implements guard.Recorder.
type Log struct {
	agent  string
	logger hclog.Logger
	kept   *archive
	outbox *archive // what a client agent has yet to ship; nil on a server
}

// NewLog returns an empty log. A client agent's needs Ship to run.
func NewLog(nodeName string, client bool, logger hclog.Logger) *Log {
	l := &Log{agent: nodeName, logger: logger, kept: newArchive(maxBytes)}
	if client {
		l.outbox = newArchive(maxOutboxBytes)
	}
	return l
}

// Record implements guard.Recorder.
func (l *Log) Record(d guard.Denial) string {
	record := newRecord(l.agent, d)
	bytes := record.trim()
	if l.kept.add(record, bytes); l.outbox != nil {
		l.outbox.add(record, bytes)
	}
	labels := []metrics.Label{{Name: "effect", Value: string(d.Effect)}, {Name: "permission", Value: "none"}}
	if len(d.Needs) > 0 {
		labels[1].Value = string(d.Needs[0].Permission)
	}
	metrics.IncrCounterWithLabels([]string{"acl", "denials"}, 1, labels)
	l.logger.Debug("request "+string(d.Effect), "request", record.Request, "accessor", record.Accessor, "decision", record.ID)
	return record.ID
}

// Get returns the record with that ID, or nil if it has been displaced.
func (l *Log) Get(id string) *Record {
	l.kept.mu.Lock()
	defer l.kept.mu.Unlock()
	if e := l.kept.byID[id]; e != nil {
		return new(e.Record)
	}
	return nil
}

// Records returns the records of one token or, for an empty accessor, of all, newest first.
func (l *Log) Records(accessor string) []Record { return newestFirst(l.kept.records(accessor, false)) }

// An archive holds records up to a size. A record that must go is counted into the newest like it.
type archive struct {
	limit int

	mu      sync.Mutex
	shelves map[holder]*shelf
	fullest shelves
	byID    map[string]*entry
	newest  map[likeness]*entry // by Record.lineage
	bytes   int
}

type entry struct {
	Record
	bytes int
}

// A shelf is one holder's records, oldest first.
type shelf struct {
	entries []*entry
	bytes   int
	place   int // in archive.fullest
}

// spare leaves out the newest record, so that a large one does not displace itself.
func (s *shelf) spare() int { return s.bytes - s.entries[len(s.entries)-1].bytes }

func newArchive(limit int) *archive {
	return &archive{limit: limit, shelves: map[holder]*shelf{}, byID: map[string]*entry{}, newest: map[likeness]*entry{}}
}

func (a *archive) add(record Record, bytes int) {
	e, like := &entry{record, bytes}, record.lineage()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byID[e.ID] != nil {
		return
	}
	a.byID[e.ID], a.newest[like] = e, e
	a.bytes += bytes
	s := a.shelves[like.holder]
	if s == nil {
		s = &shelf{entries: []*entry{e}, bytes: bytes}
		a.shelves[like.holder] = s
		heap.Push(&a.fullest, s)
	} else {
		s.entries, s.bytes = append(s.entries, e), s.bytes+bytes
		heap.Fix(&a.fullest, s.place)
	}
	if len(s.entries) > maxRecordsPerToken {
		a.dropOldest(s)
	}
	for a.bytes > a.limit {
		a.dropOldest(a.fullest[0])
	}
}

func (a *archive) dropOldest(s *shelf) {
	e, like := s.entries[0], s.entries[0].lineage()
	delete(a.byID, e.ID)
	a.bytes -= e.bytes
	s.bytes -= e.bytes
	if heir := a.newest[like]; heir == e {
		delete(a.newest, like)
	} else {
		heir.absorb(&e.Record)
	}
	if len(s.entries) == 1 {
		heap.Remove(&a.fullest, s.place)
		delete(a.shelves, like.holder)
		return
	}
	s.entries[0], s.entries = nil, s.entries[1:]
	heap.Fix(&a.fullest, s.place)
}

// records returns copies, each holder's oldest first. An empty accessor asks for all. With drain it leaves none.
func (a *archive) records(accessor string, drain bool) (records []Record) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range a.fullest {
		for i := 0; i < len(s.entries) && (accessor == "" || s.entries[i].Accessor == accessor); i++ {
			records = append(records, s.entries[i].Record)
		}
	}
	if drain {
		a.fullest, a.bytes = nil, 0
		clear(a.shelves)
		clear(a.byID)
		clear(a.newest)
	}
	return records
}

// shelves is a heap: the one with most spare bytes first and, of equals, the one with the oldest.
type shelves []*shelf

func (h shelves) Len() int { return len(h) }

func (h shelves) Less(i, j int) bool {
	a, b := h[i].spare(), h[j].spare()
	return a > b || a == b && h[i].entries[0].ID < h[j].entries[0].ID
}

func (h shelves) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i, j
}

func (h *shelves) Push(s any) {
	s.(*shelf).place = len(*h)
	*h = append(*h, s.(*shelf))
}

func (h *shelves) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
