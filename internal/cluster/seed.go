package cluster

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/raft"

	"muster/internal/lib/syncdir"
	"muster/internal/store"
)

// The files that Seed writes in raft/, beside the format version.
const (
	// seedFile holds the state until the server first starts. It cannot be a Raft snapshot yet, since that names the server's ID and address.
	seedFile = "seed.bin"
	// seedSourceFile stays, and says where the state came from.
	seedSourceFile = "seed-source"
)

// seedStaging starts the name of the directory that becomes raft/ once it is whole.
const seedStaging = "raft.seeding-"

// CheckUnused returns an error if a server has run in dataDir, or it has been seeded.
func CheckUnused(dataDir string) error {
	dir := filepath.Join(dataDir, "raft")
	entries, err := os.ReadDir(dir)
	if len(entries) > 0 {
		return fmt.Errorf("%s already holds a server's state, and was not changed: to replace a running cluster's state use `snapshot restore`, "+
			"and to start anew move that directory away", dir)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// SeedSource returns the source that Seed was given for dataDir, or "" if that was not seeded.
func SeedSource(dataDir string) string {
	source, _ := os.ReadFile(filepath.Join(dataDir, "raft", seedSourceFile))
	return string(source)
}

// Seed makes the server that next starts in dataDir a cluster of one with that state, which it takes ownership of.
// It refuses a directory that holds state, and leaves no state behind if it fails.
func Seed(dataDir string, state *store.Snapshot, source string) error {
	if err := CheckUnused(dataDir); err != nil {
		return err
	}
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return err
	}
	if err := removeStaging(dataDir); err != nil {
		return err
	}
	staging, err := os.MkdirTemp(dataDir, seedStaging)
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	state.Advance(store.New().Snapshot())
	if err := writeSeed(staging, state, source); err != nil {
		return err
	}
	dir := filepath.Join(dataDir, "raft")
	_ = os.Remove(dir) // if it is there and empty
	if err := os.Rename(staging, dir); err != nil {
		return err
	}
	return syncdir.Sync(dataDir)
}

// removeStaging removes what a Seed that was killed has left.
func removeStaging(dataDir string) error {
	entries, err := os.ReadDir(dataDir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), seedStaging) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dataDir, entry.Name())))
		}
	}
	return err
}

func writeSeed(dir string, state *store.Snapshot, source string) error {
	text := func(content string) func(io.Writer) error {
		return func(w io.Writer) error {
			_, err := io.WriteString(w, content)
			return err
		}
	}
	// The format is this build's whatever the state's level, since an older build would overlook the seed and start empty.
	files := map[string]func(io.Writer) error{seedFile: state.Encode, seedSourceFile: text(source), formatFileName: text(fmt.Sprintln(store.MaxLevel))}
	for name, fill := range files {
		file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		if err := errors.Join(fill(file), file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return syncdir.Sync(dir)
}

// adoptSeed turns a seed into Raft's first snapshot, in which this server is the only voter. Raft loads that before the server serves anything.
func (s *Server) adoptSeed(config *raft.Config, transport raft.Transport) error {
	if s.config.DataDir == "" {
		return nil
	}
	path := filepath.Join(s.config.DataDir, "raft", seedFile)
	seed, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// Raft has state if an earlier start ended before it removed the seed.
	adopted, err := raft.HasExistingState(s.storage.logs, s.storage.stable, s.storage.snapshots)
	if err == nil && !adopted {
		err = s.writeFirstSnapshot(seed, config.LocalID, transport)
	}
	if err := errors.Join(err, seed.Close()); err != nil {
		return fmt.Errorf("start from %s: %w", path, err)
	}
	return os.Remove(path)
}

func (s *Server) writeFirstSnapshot(state io.Reader, self raft.ServerID, transport raft.Transport) error {
	const index, term = 1, 1
	alone := raft.Configuration{Servers: []raft.Server{{ID: self, Address: transport.LocalAddr()}}}
	sink, err := s.storage.snapshots.Create(raft.SnapshotVersionMax, index, term, alone, index, transport)
	if err == nil {
		if _, err = io.Copy(sink, state); err == nil {
			err = sink.Close()
		} else {
			_ = sink.Cancel()
		}
	}
	if err != nil { // Raft leaves its partial files when the disk is full
		_ = os.RemoveAll(filepath.Join(s.config.DataDir, "raft", "snapshots"))
	}
	return err
}
