package format_test

import (
	"bytes"
	"io"
	"reflect"
	"slices"
	"testing"

	"muster/internal/store"
)

// A command that changes nothing where it stands would replay alike whatever became of its code.
func TestEveryCommandChangesTheStateInSomeLog(t *testing.T) {
	t.Parallel()
	missing := store.CommandNames()
	for _, f := range fixtures(t, "v*") {
		state, entries := f.raftData(t)
		replayed := store.New()
		replayed.Replace(state)
		for _, encoded := range entries {
			entry, err := store.DecodeEntry(encoded)
			check(t, err)
			for i, call := range entry.Calls {
				if place := slices.Index(missing, call.Command); place >= 0 && changesState(t, replayed.Snapshot(), entry, i) {
					missing = slices.Delete(missing, place, place+1)
				}
			}
			_, err = replayed.Apply(encoded, 0)
			check(t, err)
		}
	}
	if len(missing) > 0 {
		t.Errorf("in no fixture's log do these commands change a row or the level: %q; see TestGenerate", missing)
	}
}

// changesState reports whether call i of the entry that follows state changes a row or the level.
func changesState(t *testing.T, state *store.Snapshot, entry store.Entry, i int) bool {
	stored, err := io.ReadAll(encoded(t, state))
	check(t, err)
	after := func(calls []store.Call) *store.Snapshot {
		own, err := store.Decode(bytes.NewReader(stored))
		check(t, err)
		shortened, err := own.EncodeEntry(entry.Time, 0, calls)
		check(t, err)
		return applied(t, own, shortened)
	}
	without, with := after(entry.Calls[:i]), after(entry.Calls[:i+1])
	return with.Level != without.Level || !reflect.DeepEqual(rowsOf(t, encoded(t, with)), rowsOf(t, encoded(t, without)))
}
