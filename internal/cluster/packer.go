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
	maxPackedCalls   = 1024
	maxPackedBytes   = 1 << 20 // an entry stops growing here, so it exceeds this by one call at most
)

// A packer puts all the writes that arrive during one commit into the next
// Raft entry, so that they share its disk sync and its round trip.
type packer struct {
	raft    *raft.Raft
	store   *store.Store
	waiting chan *write
	bytes   atomic.Int64 // in waiting
	stopped <-chan struct{}
	commits sync.Mutex // held during each commit; holding it pauses writes
	// current is the Raft term in which the store is known to hold every earlier entry, or 0. commits guards it.
	current uint64
}

type write struct {
	call store.Call
	done chan store.Outcome
}

func newPacker(r *raft.Raft, st *store.Store, stopped <-chan struct{}) *packer {
	return &packer{raft: r, store: st, waiting: make(chan *write, maxWaitingWrites), stopped: stopped}
}

func (p *packer) append(ctx context.Context, call store.Call) (any, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if p.bytes.Load() > maxWaitingBytes {
		return nil, ErrBusy
	}
	w := &write{call, make(chan store.Outcome, 1)}
	select {
	case p.waiting <- w:
		p.bytes.Add(int64(len(call.Argument)))
	default:
		return nil, ErrBusy
	}
	select {
	case outcome := <-w.done:
		return outcome.Result, outcome.Err
	case <-ctx.Done():
		return nil, fmt.Errorf("%w: %w", ErrUnsure, ctx.Err())
	case <-p.stopped:
		return nil, fmt.Errorf("%w: %w", ErrUnsure, ErrStopped)
	}
}

func (p *packer) run() {
	for {
		select {
		case first := <-p.waiting:
			writes := p.gather(first)
			outcomes, err := p.commit(writes)
			for i, w := range writes {
				if err != nil {
					w.done <- store.Outcome{Err: err}
				} else {
					w.done <- outcomes[i]
				}
			}
		case <-p.stopped:
			return
		}
	}
}

func (p *packer) gather(first *write) []*write {
	writes, size := []*write{first}, len(first.call.Argument)
	for len(p.waiting) > 0 && len(writes) < maxPackedCalls && size < maxPackedBytes {
		next := <-p.waiting
		writes, size = append(writes, next), size+len(next.call.Argument)
	}
	p.bytes.Add(int64(-size))
	return writes
}

func (p *packer) commit(writes []*write) ([]store.Outcome, error) {
	calls := make([]store.Call, len(writes))
	for i, w := range writes {
		calls[i] = w.call
	}
	p.commits.Lock()
	defer p.commits.Unlock()
	term, err := p.catchUp()
	if err != nil {
		return nil, err
	}
	entry, err := p.store.Snapshot().EncodeEntry(time.Now(), term, calls)
	if err != nil {
		return nil, err
	}
	p.current = 0 // until the entry is known to be applied
	future := p.raft.Apply(entry, 0)
	switch err := await(p.stopped, future); {
	case errors.Is(err, raft.ErrNotLeader), errors.Is(err, raft.ErrLeadershipTransferInProgress):
		return nil, ErrNotLeader
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrUnsure, err)
	}
	if outcomes, ok := future.Response().([]store.Outcome); ok {
		p.current = term
		return outcomes, nil
	}
	return nil, fmt.Errorf("%w: %w", ErrUnsure, ErrStopped)
}

// catchUp returns the Raft term, once the store holds all the entries that come before the next.
// Each entry states the index of the state that it follows, and a wrong one would halt every server.
func (p *packer) catchUp() (term uint64, _ error) {
	term = p.raft.CurrentTerm()
	if term != 0 && term == p.current {
		return term, nil
	}
	switch err := await(p.stopped, p.raft.Barrier(0)); {
	case errors.Is(err, ErrStopped), errors.Is(err, raft.ErrRaftShutdown):
		return 0, ErrStopped
	case err != nil:
		return 0, ErrNotLeader
	}
	return term, nil
}

// await waits for a future. Raft never answers one whose entry was committed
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
