package decisions

import (
	"container/heap"
	"sync"
)

// A buffer holds records up to a size. An evicted record is counted into the newest record that has the same evictionKey.
type buffer struct {
	limit int

	mu      sync.Mutex
	queues  map[originator]*queue
	fullest queueHeap
	byID    map[string]*entry
	newest  map[groupKey]*entry // by Record.evictionKey
	bytes   int
}

type entry struct {
	Record
	bytes int
}

// A queue is one originator's records, oldest first.
type queue struct {
	entries   []*entry
	bytes     int
	heapIndex int // in buffer.fullest
}

// evictableBytes leaves out the newest record, so that a large record does not evict itself.
func (q *queue) evictableBytes() int { return q.bytes - q.entries[len(q.entries)-1].bytes }

func newBuffer(limit int) *buffer {
	return &buffer{limit: limit, queues: map[originator]*queue{}, byID: map[string]*entry{}, newest: map[groupKey]*entry{}}
}

func (b *buffer) add(record Record, bytes int) {
	e := &entry{record, bytes}
	key := record.evictionKey()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byID[e.ID] != nil {
		return
	}
	b.byID[e.ID] = e
	b.newest[key] = e
	b.bytes += bytes
	q := b.queues[key.originator]
	if q == nil {
		q = &queue{entries: []*entry{e}, bytes: bytes}
		b.queues[key.originator] = q
		heap.Push(&b.fullest, q)
	} else {
		q.entries = append(q.entries, e)
		q.bytes += bytes
		heap.Fix(&b.fullest, q.heapIndex)
	}
	if len(q.entries) > maxRecordsPerToken {
		b.dropOldest(q)
	}
	for b.bytes > b.limit {
		b.dropOldest(b.fullest[0])
	}
}

// repeats returns the ID of the recent record that stands for this one too, if this one comes from polling.
func (b *buffer) repeats(record *Record) (id string, found bool) {
	if !record.Polling {
		return "", false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	kept := b.newest[record.evictionKey()]
	if kept == nil || record.Time.Sub(kept.Time) > pollingRepeat {
		return "", false
	}
	return kept.ID, true
}

func (b *buffer) dropOldest(q *queue) {
	e := q.entries[0]
	key := e.evictionKey()
	delete(b.byID, e.ID)
	b.bytes -= e.bytes
	q.bytes -= e.bytes
	if newest := b.newest[key]; newest == e {
		delete(b.newest, key)
	} else {
		newest.merge(&e.Record)
	}
	if len(q.entries) == 1 {
		heap.Remove(&b.fullest, q.heapIndex)
		delete(b.queues, key.originator)
		return
	}
	q.entries[0] = nil
	q.entries = q.entries[1:]
	heap.Fix(&b.fullest, q.heapIndex)
}

// records returns copies of one token's records or, for an empty accessor, of all.
// Each originator's oldest come first. With drain it empties the buffer.
func (b *buffer) records(accessor string, drain bool) (records []Record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, q := range b.fullest {
		for i := 0; i < len(q.entries) && (accessor == "" || q.entries[i].Accessor == accessor); i++ {
			records = append(records, q.entries[i].Record)
		}
	}
	if drain {
		b.fullest = nil
		b.bytes = 0
		clear(b.queues)
		clear(b.byID)
		clear(b.newest)
	}
	return records
}

// A queueHeap puts first the queue with most evictable bytes and, among equals, the one with the oldest record.
type queueHeap []*queue

func (h queueHeap) Len() int { return len(h) }

func (h queueHeap) Less(i, j int) bool {
	a, b := h[i].evictableBytes(), h[j].evictableBytes()
	return a > b || a == b && h[i].entries[0].ID < h[j].entries[0].ID
}

func (h queueHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex = i
	h[j].heapIndex = j
}

func (h *queueHeap) Push(q any) {
	q.(*queue).heapIndex = len(*h)
	*h = append(*h, q.(*queue))
}

func (h *queueHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
