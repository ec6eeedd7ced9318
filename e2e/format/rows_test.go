package format_test

import (
	"bytes"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"testing"

	"github.com/fxamacker/cbor/v2"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"muster/e2e/exercise"
	"muster/internal/store"
)

// These tests reach what no route shows, or none will once it has expired. They read no clock.

// rowsOf returns each table's rows as they are stored, without the help of today's types.
func rowsOf(t *testing.T, state io.Reader) map[string][]any {
	tables := map[string][]any{}
	for name, rows := range exercise.ReadState(t, state).Tables {
		tables[name] = make([]any, len(rows))
		for i, row := range rows {
			check(t, cbor.Unmarshal(row, &tables[name][i]))
		}
	}
	return tables
}

func encoded(t *testing.T, state *store.Snapshot) io.Reader {
	var buffer bytes.Buffer
	check(t, state.Encode(&buffer))
	return &buffer
}

// archivedState returns the state.bin in the fixture's snapshot archive.
func (f fixture) archivedState(t *testing.T) io.Reader {
	return exercise.Unarchive(t, bytes.NewReader(f.read(t, ".snap")))
}

// raftData returns the data directory's latest snapshot, and the entries after it.
func (f fixture) raftData(t *testing.T) (state *store.Snapshot, entries [][]byte) {
	dir := filepath.Join(f.unpack(t), "raft")
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(dir, 1, hclog.NewNullLogger())
	check(t, err)
	all, err := snapshots.List()
	if len(all) == 0 {
		t.Fatalf("the data directory has no Raft snapshot: %v", err)
	}
	meta, content, err := snapshots.Open(all[0].ID)
	check(t, err)
	defer content.Close()
	state, err = store.Decode(content)
	check(t, err)

	log, err := raftboltdb.NewBoltStore(filepath.Join(dir, "raft.db"))
	check(t, err)
	defer log.Close()
	last, err := log.LastIndex()
	check(t, err)
	for index := meta.Index + 1; index <= last; index++ {
		var entry raft.Log
		if check(t, log.GetLog(index, &entry)); entry.Type == raft.LogCommand {
			entries = append(entries, entry.Data)
		}
	}
	if len(entries) == 0 {
		t.Fatal("the data directory has no log entries after its snapshot")
	}
	return state, entries
}

func TestTheCurrentFixturesHoldEveryKindOfRow(t *testing.T) {
	missing := store.TableNames()
	for _, f := range fixtures(t, fmt.Sprintf("v%d-*", store.MaxLevel)) {
		state, _ := f.raftData(t)
		inRaft, archived := rowsOf(t, encoded(t, state)), rowsOf(t, f.archivedState(t))
		missing = slices.DeleteFunc(missing, func(table string) bool { return len(inRaft[table]) > 0 && len(archived[table]) > 0 })
	}
	if len(missing) > 0 {
		t.Errorf("no fixture of format version %d has a row of %q: see TestGenerate", store.MaxLevel, missing)
	}
}

func TestEveryArchivedFieldIsRead(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		state, err := store.Decode(f.archivedState(t))
		check(t, err)
		wantKept(t, "", rowsOf(t, f.archivedState(t)), rowsOf(t, encoded(t, state)))
	})
}

// replay returns the state that the data directory's log leads to.
func (f fixture) replay(t *testing.T) *store.Snapshot {
	state, entries := f.raftData(t)
	return applied(t, state, entries...)
}

// applied returns the state after the entries. It takes ownership of state.
func applied(t *testing.T, state *store.Snapshot, entries ...[]byte) *store.Snapshot {
	replayed := store.New()
	replayed.Replace(state)
	for _, entry := range entries {
		_, err := replayed.Apply(entry, 0)
		check(t, err)
	}
	return replayed.Snapshot()
}

func TestTheLogLeadsToTheSameRows(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		wantKept(t, "", rowsOf(t, f.archivedState(t)), rowsOf(t, encoded(t, f.replay(t))))
	})
}
