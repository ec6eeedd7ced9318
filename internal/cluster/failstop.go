package cluster

import (
	"fmt"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// A failStopLogStore wraps Raft's log and stable stores, and refuses every write after the
// first that fails, because the contents of a file are unknown once a sync has failed.
// The server then neither votes nor acknowledges an entry, and report tells it to stop.
type failStopLogStore struct {
	raft.LogStore
	raft.StableStore
	report  func(error)
	failure atomic.Pointer[error]
}

// stopOnFailure puts a failStopLogStore in front of the stores.
func (d *raftStorage) stopOnFailure(report func(error)) {
	f := &failStopLogStore{LogStore: d.logs, StableStore: d.stable, report: report}
	d.logs, d.stable = f, f
}

func (f *failStopLogStore) write(do func() error) error {
	if err := f.failure.Load(); err != nil {
		return *err
	}
	err := do()
	if err != nil {
		err = fmt.Errorf("the Raft log cannot be written, so this server stops; free space in data_dir or repair its disk, then start it again: %w", err)
		first := f.failure.CompareAndSwap(nil, &err)
		if first {
			f.report(err)
		}
	}
	return err
}

func (f *failStopLogStore) StoreLog(entry *raft.Log) error { return f.StoreLogs([]*raft.Log{entry}) }

func (f *failStopLogStore) StoreLogs(entries []*raft.Log) error {
	return f.write(func() error { return f.LogStore.StoreLogs(entries) })
}

func (f *failStopLogStore) DeleteRange(from, to uint64) error {
	return f.write(func() error { return f.LogStore.DeleteRange(from, to) })
}

func (f *failStopLogStore) Set(key, value []byte) error {
	return f.write(func() error { return f.StableStore.Set(key, value) })
}

// currentTermKey is Raft's private name for its term in the stable store. failstop_test.go checks
// the name, that Raft panics if it cannot store the term, and that it grants no vote that it cannot store.
const currentTermKey = "CurrentTerm"

// SetUint64 hides a failure to store the term, since Raft would panic on it.
// Forgetting a term is safe for a server that cast no vote and took no entry in that term.
func (f *failStopLogStore) SetUint64(key []byte, value uint64) error {
	err := f.write(func() error { return f.StableStore.SetUint64(key, value) })
	if string(key) == currentTermKey {
		return nil
	}
	return err
}
