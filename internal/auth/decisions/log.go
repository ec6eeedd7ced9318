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
	agent   string
	logger  hclog.Logger
	records *buffer
	outbox  *buffer // what a client agent has yet to ship; nil on a server
}

// NewLog returns an empty log. A client agent's needs Ship to run.
func NewLog(nodeName string, client bool, logger hclog.Logger) *Log {
	l := &Log{agent: nodeName, logger: logger, records: newBuffer(maxBytes)}
	if client {
		l.outbox = newBuffer(maxOutboxBytes)
	}
	return l
}

// Record implements guard.Recorder.
func (l *Log) Record(d guard.Denial) string {
	record := newRecord(l.agent, d)
	bytes := record.trim()
	if l.records.add(record, bytes); l.outbox != nil {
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
	l.records.mu.Lock()
	defer l.records.mu.Unlock()
	if e := l.records.byID[id]; e != nil {
		return new(e.Record)
	}
	return nil
}

// Records returns the records of one token or, for an empty accessor, of all, newest first.
func (l *Log) Records(accessor string) []Record {
	return newestFirst(l.records.records(accessor, false))
}

// A buffer holds records up to a size. A record that must go is counted into the newest like it.
type buffer struct {
	limit int

	mu      sync.Mutex
	queues  map[originator]*queue
	fullest queueHeap
	byID    map[string]*entry
	newest  map[groupKey]*entry // by Record.lineage
	bytes   int
}

type entry struct {
	Record
	bytes int
}

// A queue is one holder's records, oldest first.
type queue struct {
	entries   []*entry
	bytes     int
	heapIndex int // in archive.fullest
}

// evictableBytes leaves out the newest record, so that a large one does not displace itself.
func (s *queue) evictableBytes() int { return s.bytes - s.entries[len(s.entries)-1].bytes }

func newBuffer(limit int) *buffer {
	return &buffer{limit: limit, queues: map[originator]*queue{}, byID: map[string]*entry{}, newest: map[groupKey]*entry{}}
}

func (a *buffer) add(record Record, bytes int) {
	e, like := &entry{record, bytes}, record.evictionKey()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byID[e.ID] != nil {
		return
	}
	a.byID[e.ID], a.newest[like] = e, e
	a.bytes += bytes
	s := a.queues[like.originator]
	if s == nil {
		s = &queue{entries: []*entry{e}, bytes: bytes}
		a.queues[like.originator] = s
		heap.Push(&a.fullest, s)
	} else {
		s.entries, s.bytes = append(s.entries, e), s.bytes+bytes
		heap.Fix(&a.fullest, s.heapIndex)
	}
	if len(s.entries) > maxRecordsPerToken {
		a.dropOldest(s)
	}
	for a.bytes > a.limit {
		a.dropOldest(a.fullest[0])
	}
}

func (a *buffer) dropOldest(s *queue) {
	e, like := s.entries[0], s.entries[0].evictionKey()
	delete(a.byID, e.ID)
	a.bytes -= e.bytes
	s.bytes -= e.bytes
	if heir := a.newest[like]; heir == e {
		delete(a.newest, like)
	} else {
		heir.merge(&e.Record)
	}
	if len(s.entries) == 1 {
		heap.Remove(&a.fullest, s.heapIndex)
		delete(a.queues, like.originator)
		return
	}
	s.entries[0], s.entries = nil, s.entries[1:]
	heap.Fix(&a.fullest, s.heapIndex)
}

// records returns copies, each holder's oldest first. An empty accessor asks for all. With drain it leaves none.
func (a *buffer) records(accessor string, drain bool) (records []Record) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range a.fullest {
		for i := 0; i < len(s.entries) && (accessor == "" || s.entries[i].Accessor == accessor); i++ {
			records = append(records, s.entries[i].Record)
		}
	}
	if drain {
		a.fullest, a.bytes = nil, 0
		clear(a.queues)
		clear(a.byID)
		clear(a.newest)
	}
	return records
}

// queueHeap is a heap: the one with most spare bytes first and, of equals, the one with the oldest.
type queueHeap []*queue

func (h queueHeap) Len() int { return len(h) }

func (h queueHeap) Less(i, j int) bool {
	a, b := h[i].evictableBytes(), h[j].evictableBytes()
	return a > b || a == b && h[i].entries[0].ID < h[j].entries[0].ID
}

func (h queueHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i, j
}

func (h *queueHeap) Push(s any) {
	s.(*queue).heapIndex = len(*h)
	*h = append(*h, s.(*queue))
}

func (h *queueHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
