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
	// recovering accepts entries that were made for another state. It lets the servers that halted get past a leader that had diverged.
	recovering bool
	// onLevel, if set, is called with the state's level after each restore, and whenever it rises.
	onLevel func(store.Level)
	// entries and bytes count the log since the last snapshot, and stateBytes is that snapshot's size.
	entries, bytes, stateBytes atomic.Int64
}

func newFSM(st *store.Store) *fsm { return &fsm{store: st, failed: make(chan error, 1)} }

func (f *fsm) report(err error) {
	select {
	case f.failed <- err:
	default:
	}
}

// halt makes f refuse all further work, and reports the cause on f.failed.
func (f *fsm) halt(cause error) error {
	f.halted.Store(true)
	f.report(cause)
	return ErrStopped
}

// Apply returns []store.Outcome, or an error once an entry could not be applied.
// Skipping that entry would let this server's state drift from the others'.
func (f *fsm) Apply(entry *raft.Log) any {
	if f.halted.Load() {
		return ErrStopped
	}
	f.entries.Add(1)
	f.bytes.Add(store.EntrySize(entry.Data))
	before := f.store.Snapshot().Level
	term := entry.Term
	if f.recovering {
		term = 0
	}
	outcomes, err := f.store.Apply(entry.Data, term)
	if err != nil {
		return f.halt(fmt.Errorf("raft index %d: %w", entry.Index, err))
	}
	if level := f.store.Snapshot().Level; level != before && f.onLevel != nil {
		f.onLevel(level)
	}
	return outcomes
}

func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	if f.halted.Load() {
		return nil, ErrStopped
	}
	f.entries.Store(0)
	f.bytes.Store(0)
	return fsmSnapshot{f.store.Snapshot(), &f.stateBytes}, nil
}

// Restore halts on a snapshot that it cannot read. Raft would only log that, and go on with the old state.
func (f *fsm) Restore(from io.ReadCloser) error {
	if f.halted.Load() {
		return ErrStopped
	}
	state, err := store.Decode(from)
	if err != nil {
		return f.halt(fmt.Errorf("restore a Raft snapshot: %w", err))
	}
	f.store.Replace(state)
	if f.onLevel != nil {
		f.onLevel(state.Level)
	}
	return nil
}

// haltCause returns the error that halted f, or err if f has not halted. Raft's own error would hide the cause.
func (f *fsm) haltCause(err error) error {
	if f.halted.Load() {
		return <-f.failed
	}
	return err
}

// An fsmSnapshot implements raft.FSMSnapshot.
type fsmSnapshot struct {
	state *store.Snapshot
	size  *atomic.Int64
}

func (f fsmSnapshot) Persist(sink raft.SnapshotSink) error {
	out := &countingWriter{to: sink}
	if err := f.state.Encode(out); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	f.size.Store(out.written)
	return sink.Close()
}

func (fsmSnapshot) Release() {}

type countingWriter struct {
	to      io.Writer
	written int64
}

func (w *countingWriter) Write(p []byte) (int, error) {
	w.written += int64(len(p))
	return w.to.Write(p)
}
