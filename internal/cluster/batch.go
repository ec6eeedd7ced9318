package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"muster/internal/store"
)

const (
	maxWaitingWrites = 8192      // more get ErrBusy
	maxWaitingBytes  = 256 << 20 // likewise
	maxBatchCalls    = 1024
	maxBatchBytes    = 1 << 20 // an entry stops growing here, so it exceeds this by one call at most

	// A commitDelay follows only an entry with so many writes, and lasts at most twice as long as its commit took, and maxCommitDelay.
	minWritesForDelay = 8
	maxCommitDelay    = 10 * time.Millisecond
)

// A writeBatcher puts all the writes that arrive during one commit into the next
// Raft entry, so that they share its disk sync and its round trip.
type writeBatcher struct {
	raft    *raft.Raft
	store   *store.Store
	waiting chan *write
	bytes   atomic.Int64 // the size of the calls in waiting
	stopped <-chan struct{}
	commits sync.Mutex // held during each commit; holding it pauses writes
	// caughtUpTerm is the Raft term in which the store is known to hold every earlier entry, or 0. commits guards it.
	caughtUpTerm uint64
}

type write struct {
	call store.Call
	done chan store.Outcome
}

func newWriteBatcher(r *raft.Raft, st *store.Store, stopped <-chan struct{}) *writeBatcher {
	return &writeBatcher{raft: r, store: st, waiting: make(chan *write, maxWaitingWrites), stopped: stopped}
}

func (b *writeBatcher) append(ctx context.Context, call store.Call) (any, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if b.bytes.Load() > maxWaitingBytes {
		return nil, ErrBusy
	}
	w := &write{call, make(chan store.Outcome, 1)}
	select {
	case b.waiting <- w:
		b.bytes.Add(int64(len(call.Argument)))
	default:
		return nil, ErrBusy
	}
	select {
	case outcome := <-w.done:
		return outcome.Result, outcome.Err
	case <-ctx.Done():
		return nil, fmt.Errorf("%w: %w", ErrUnsure, ctx.Err())
	case <-b.stopped:
		return nil, fmt.Errorf("%w: %w", ErrUnsure, ErrStopped)
	}
}

func (b *writeBatcher) run() {
	var delay commitDelay
	for {
		select {
		case first := <-b.waiting:
			writes := b.nextBatch(first, delay)
			began := time.Now()
			outcomes, err := b.commit(writes)
			delay = delayAfter(len(writes), len(b.waiting), time.Since(began))
			for i, w := range writes {
				if err != nil {
					w.done <- store.Outcome{Err: err}
				} else {
					w.done <- outcomes[i]
				}
			}
		case <-b.stopped:
			return
		}
	}
}

// A commitDelay holds an entry open until it has that many writes, or until that time. The zero value does not wait.
type commitDelay struct {
	writes int
	until  time.Time
}

// delayAfter returns the delay that follows a commit. Writers that have just been answered often write again at once.
// Without a delay they would just miss the next entry, and busy writers would settle into two groups that take turns.
func delayAfter(answered, waiting int, took time.Duration) commitDelay {
	if answered < minWritesForDelay {
		return commitDelay{}
	}
	return commitDelay{writes: answered + waiting, until: time.Now().Add(min(2*took, maxCommitDelay))}
}

// nextBatch returns first and as many further writes as fit into one entry.
func (b *writeBatcher) nextBatch(first *write, delay commitDelay) []*write {
	writes := []*write{first}
	size := len(first.call.Argument)
	for len(writes) < maxBatchCalls && size < maxBatchBytes {
		next := b.nextWrite(len(writes), delay)
		if next == nil {
			break
		}
		writes = append(writes, next)
		size += len(next.call.Argument)
	}
	b.bytes.Add(int64(-size))
	return writes
}

// nextWrite returns another write for an entry that has that many, or nil if none comes in time.
func (b *writeBatcher) nextWrite(have int, delay commitDelay) *write {
	if len(b.waiting) > 0 {
		return <-b.waiting
	}
	if have >= delay.writes {
		return nil
	}
	select {
	case next := <-b.waiting:
		return next
	case <-time.After(time.Until(delay.until)):
		return nil
	}
}

// commit passes writes to Raft as one entry, and returns their outcomes once the store has applied it.
func (b *writeBatcher) commit(writes []*write) ([]store.Outcome, error) {
	calls := make([]store.Call, len(writes))
	for i, w := range writes {
		calls[i] = w.call
	}
	b.commits.Lock()
	defer b.commits.Unlock()
	term, err := b.catchUp()
	if err != nil {
		return nil, err
	}
	entry, err := b.store.Snapshot().EncodeEntry(time.Now(), term, calls)
	if err != nil {
		return nil, err
	}
	b.caughtUpTerm = 0 // until the entry is known to be applied
	future := b.raft.Apply(entry, 0)
	err = await(b.stopped, future)
	switch {
	case errors.Is(err, raft.ErrNotLeader), errors.Is(err, raft.ErrLeadershipTransferInProgress):
		return nil, ErrNotLeader
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrUnsure, err)
	}
	if outcomes, ok := future.Response().([]store.Outcome); ok {
		b.caughtUpTerm = term
		return outcomes, nil
	}
	return nil, fmt.Errorf("%w: %w", ErrUnsure, ErrStopped)
}

// catchUp returns the Raft term, once the store holds all the entries that precede the next entry.
// Each entry states the index of the state that it follows, and a wrong index would halt every server.
func (b *writeBatcher) catchUp() (term uint64, _ error) {
	term = b.raft.CurrentTerm()
	if term != 0 && term == b.caughtUpTerm {
		return term, nil
	}
	err := await(b.stopped, b.raft.Barrier(0))
	switch {
	case errors.Is(err, ErrStopped), errors.Is(err, raft.ErrRaftShutdown):
		return 0, ErrStopped
	case err != nil:
		return 0, ErrNotLeader
	}
	return term, nil
}

// await waits for a future. Raft never answers a future whose entry was committed
// but not yet applied when it shut down, so the wait must be able to give up.
func await(giveUp <-chan struct{}, future raft.Future) error {
	done := make(chan error, 1)
	go func() { done <- future.Error() }()
	select {
	case err := <-done:
		return err
	case <-giveUp:
		return ErrStopped
	}
}
