package cluster

import (
	"fmt"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// A fuse stands between Raft and its log, and lets no write through after the
// first that fails: once a sync has failed, nobody knows what the file holds.
// The server then neither votes nor acknowledges an entry, and is told to stop.
type fuse struct {
	raft.LogStore
	raft.StableStore
	report func(error)
	blown  atomic.Pointer[error]
}

func (d *disk) guard(report func(error)) {
	f := &fuse{LogStore: d.logs, StableStore: d.stable, report: report}
	d.logs, d.stable = f, f
}

func (f *fuse) write(do func() error) error {
	if err := f.blown.Load(); err != nil {
		return *err
	}
	err := do()
	if err != nil {
		err = fmt.Errorf("the Raft log cannot be written, so this server stops; free space in data_dir or repair its disk, then start it again: %w", err)
		if f.blown.CompareAndSwap(nil, &err) {
			f.report(err)
		}
	}
	return err
}

func (f *fuse) StoreLog(entry *raft.Log) error { return f.StoreLogs([]*raft.Log{entry}) }

func (f *fuse) StoreLogs(entries []*raft.Log) error {
	return f.write(func() error { return f.LogStore.StoreLogs(entries) })
}

func (f *fuse) DeleteRange(from, to uint64) error {
	return f.write(func() error { return f.LogStore.DeleteRange(from, to) })
}

func (f *fuse) Set(key, value []byte) error {
	return f.write(func() error { return f.StableStore.Set(key, value) })
}

// SetUint64 hides a failure to store the term, at which Raft would panic.
// Forgetting a term is safe for a server that cast no vote and took no entry in it.
func (f *fuse) SetUint64(key []byte, value uint64) error {
	err := f.write(func() error { return f.StableStore.SetUint64(key, value) })
	if string(key) == "CurrentTerm" {
		return nil
	}
	return err
}
