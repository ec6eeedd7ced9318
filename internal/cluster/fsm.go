package cluster

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"muster/internal/store"
)

// fsm feeds Raft's committed entries to the store.
type fsm struct {
	store  *store.Store
	failed chan error // receives the first error that ends the server
	halted atomic.Bool
	// Since the last snapshot, and the size of that.
	entries, bytes, stateBytes atomic.Int64
}

func newFSM(st *store.Store) *fsm { return &fsm{store: st, failed: make(chan error, 1)} }

func (f *fsm) report(err error) {
	select {
	case f.failed <- err:
	default:
	}
}

// Apply returns []store.Outcome, or an error once an entry could not be read.
// Skipping that entry would let this server's state drift from the others'.
func (f *fsm) Apply(entry *raft.Log) any {
	if f.halted.Load() {
		return ErrStopped
	}
	f.entries.Add(1)
	f.bytes.Add(int64(len(entry.Data)))
	outcomes, err := f.store.Apply(entry.Data)
	if err != nil {
		f.halted.Store(true)
		f.report(fmt.Errorf("raft index %d: %w", entry.Index, err))
		return ErrStopped
	}
	return outcomes
}

func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	if f.halted.Load() {
		return nil, ErrStopped
	}
	f.entries.Store(0)
	f.bytes.Store(0)
	return frozen{f.store.Snapshot(), &f.stateBytes}, nil
}

func (f *fsm) Restore(from io.ReadCloser) error {
	state, err := store.Decode(from)
	if err == nil {
		f.store.Replace(state)
	}
	return err
}

type frozen struct {
	state *store.Snapshot
	size  *atomic.Int64
}

func (f frozen) Persist(sink raft.SnapshotSink) error {
	out := &countingWriter{to: sink}
	if err := f.state.Encode(out); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	f.size.Store(out.written)
	return sink.Close()
}

func (frozen) Release() {}
