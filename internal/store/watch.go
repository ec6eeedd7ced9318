package store

import (
	"context"
	"runtime"
	"slices"
	"sync"
)

// Wait blocks until one of topics is newer than it was in seen, or ctx ends. It
// may also return early, so the caller must check the state again.
func (s *Store) Wait(ctx context.Context, seen *Snapshot, topics ...Topic) error {
	w := make(waiter, 1)
	s.watches.add(w, topics)
	defer s.watches.remove(w, topics)
	// A change published before add is caught here, and a later one wakes w.
	if now := s.Snapshot(); now != seen {
		for _, topic := range topics {
			if now.IndexOf(topic) != seen.IndexOf(topic) {
				return nil
			}
		}
	}
	select {
	case <-w:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

type waiter chan struct{}

// watches finds the waiters of a touched topic without visiting any other.
type watches struct {
	mu      sync.Mutex
	waiters map[Topic]map[waiter]struct{}
	lengths map[int]int // how many watched prefixes have each length
	due     []waiter    // to be woken
}

func (ws *watches) add(w waiter, topics []Topic) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.waiters == nil {
		ws.waiters = map[Topic]map[waiter]struct{}{}
		ws.lengths = map[int]int{}
	}
	for _, topic := range topics {
		if ws.waiters[topic] == nil {
			ws.waiters[topic] = map[waiter]struct{}{}
			if topic.prefix {
				ws.lengths[len(topic.name)]++
			}
		}
		ws.waiters[topic][w] = struct{}{}
	}
}

func (ws *watches) remove(w waiter, topics []Topic) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, topic := range topics {
		delete(ws.waiters[topic], w)
		if len(ws.waiters[topic]) == 0 {
			ws.release(topic)
		}
	}
}

// release forgets the waiters of topic, and queues them to be woken.
func (ws *watches) release(topic Topic) {
	waiters, watched := ws.waiters[topic]
	if !watched {
		return
	}
	for w := range waiters {
		ws.due = append(ws.due, w)
	}
	delete(ws.waiters, topic)
	if topic.prefix {
		n := len(topic.name)
		ws.lengths[n]--
		if ws.lengths[n] == 0 {
			delete(ws.lengths, n)
		}
	}
}

func (ws *watches) wake(touched []string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, name := range touched {
		ws.release(Exactly(name))
		for n := range ws.lengths {
			if n <= len(name) {
				ws.release(Under(name[:n]))
			}
		}
	}
	ws.wakeDue()
}

func (ws *watches) wakeAll() {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for topic := range ws.waiters {
		ws.release(topic)
	}
	ws.wakeDue()
}

// wakeBatch is how many waiters are woken before other goroutines get a turn. If
// many more woke at once, Raft's heartbeats would wait behind them in the run queue.
const wakeBatch = 1024

// wakeDue wakes the waiters that release has queued. The caller holds ws.mu.
func (ws *watches) wakeDue() {
	due := ws.due
	ws.due = nil
	if len(due) <= wakeBatch {
		wakeEach(due)
		return
	}
	go func() {
		for batch := range slices.Chunk(due, wakeBatch) {
			wakeEach(batch)
			runtime.Gosched()
		}
	}()
}

func wakeEach(waiters []waiter) {
	for _, w := range waiters {
		select {
		case w <- struct{}{}:
		default: // another of its topics woke it already
		}
	}
}
