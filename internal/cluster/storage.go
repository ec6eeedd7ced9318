package cluster

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2/maybe"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"muster/internal/store"
)

const (
	formatFileName    = "muster-format"
	retainedSnapshots = 2
	cachedEntries     = 8 // one entry at a time is in flight, and is read back to be sent and applied
)

// A raftStorage is where Raft keeps its log, votes and snapshots.
type raftStorage struct {
	logs      raft.LogStore
	stable    raft.StableStore
	snapshots raft.SnapshotStore
	close     func() error

	formatFile string      // the file that holds the format version; empty in memory
	format     store.Level // the version in that file
}

// openStorage opens dataDir/raft, or memory if dataDir is empty.
func openStorage(dataDir string, logger hclog.Logger) (*raftStorage, error) {
	if dataDir == "" {
		memory := raft.NewInmemStore()
		return &raftStorage{logs: memory, stable: memory, snapshots: raft.NewInmemSnapshotStore(), close: func() error { return nil }}, nil
	}
	dir := filepath.Join(dataDir, "raft")
	d := &raftStorage{formatFile: formatFileIn(dataDir)}
	if err := d.checkFormat(dir); err != nil {
		return nil, err
	}
	bolt, err := raftboltdb.New(raftboltdb.Options{
		Path: filepath.Join(dir, "raft.db"),
		// The freelist is rebuilt on open; syncing it would slow every write after a compaction.
		BoltOptions: &bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType, Timeout: 2 * time.Second},
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("another agent is using %s", dataDir)
	}
	if err != nil {
		return nil, fmt.Errorf("open the log in %s: %w", dir, err)
	}
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(dir, retainedSnapshots, logger)
	if err != nil {
		return nil, errors.Join(err, bolt.Close())
	}
	d.logs, _ = raft.NewLogCache(cachedEntries, bolt) // which fails only for a size of 0
	d.stable = bolt
	d.snapshots = snapshots
	d.close = bolt.Close
	return d, nil
}

func formatFileIn(dataDir string) string { return filepath.Join(dataDir, "raft", formatFileName) }

// FormatIn returns the format version of a server's data directory. found is false if no server has run there.
func FormatIn(dataDir string) (version store.Level, found bool) {
	text, err := os.ReadFile(formatFileIn(dataDir))
	return store.ParseLevel(strings.TrimSpace(string(text))), dataDir != "" && err == nil
}

// checkFormat marks a fresh dir with the first format version, and refuses a dir that holds
// a later version than this build's, or another program's log.
func (d *raftStorage) checkFormat(dir string) error {
	text, err := os.ReadFile(d.formatFile)
	if err == nil {
		version := strings.TrimSpace(string(text))
		d.format = store.ParseLevel(version)
		if version != d.format.String() || d.format > store.MaxLevel {
			return fmt.Errorf("%s holds data of format version %q, and this build reads up to version %d: upgrade Muster", dir, version, store.MaxLevel)
		}
		return nil
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if _, err := os.Stat(filepath.Join(dir, "raft.db")); err == nil {
		return fmt.Errorf("%s holds a Raft log that Muster did not write: give Muster a data_dir of its own, and copy the data with `muster migrate`", dir)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return d.markFormat(store.Level1)
}

// markFormat records that the data has reached a format version, so that an older build refuses to start on it.
func (d *raftStorage) markFormat(version store.Level) error {
	if d.formatFile == "" || version <= d.format {
		return nil
	}
	if err := maybe.WriteFile(d.formatFile, fmt.Appendln(nil, version), 0o600); err != nil {
		return err
	}
	d.format = version
	return nil
}
