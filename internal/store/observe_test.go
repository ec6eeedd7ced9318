package store

import (
	"maps"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// A mirror rebuilds the table from what it is told.
type mirror struct {
	t     *rapid.T
	rows  map[string]*pet
	index uint64
}

func rowsOf(s *Snapshot) map[string]*pet {
	rows := map[string]*pet{}
	for p := range pets.Scan(s, "") {
		rows[p.Name] = p
	}
	return rows
}

func (m *mirror) Replaced(s *Snapshot) { m.rows, m.index = rowsOf(s), s.Index }

func (m *mirror) Committed(before, after *Snapshot, commits []Commit) {
	if !maps.Equal(m.rows, rowsOf(before)) {
		m.t.Fatal("the earlier snapshot is not the last one")
	}
	for _, commit := range commits {
		if commit.Index <= m.index || commit.Index > after.Index {
			m.t.Fatalf("index %d follows %d, in a snapshot at %d", commit.Index, m.index, after.Index)
		}
		m.index = commit.Index
		was := maps.Clone(m.rows)
		for _, change := range commit.Changes {
			old, _ := change.Before.(*pet)
			if now, kept := change.After.(*pet); !kept {
				delete(m.rows, old.Name)
			} else if m.rows[now.Name] = now; was[now.Name] != old {
				m.t.Fatalf("%v replaces %v, not %v", now, was[now.Name], old)
			}
		}
	}
}

func TestAnObserverCanRebuildATable(t *testing.T) {
	some := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) pet {
		return pet{rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "name"), rapid.SampledFrom([]string{"", "x", "y"}).Draw(t, "owner")}
	}), 0, 4)
	rapid.Check(t, func(t *rapid.T) {
		s, m := New(), &mirror{t: t}
		s.Observe(m, pets)
		for range 8 {
			var calls []Call
			for range rapid.IntRange(1, 4).Draw(t, "calls") {
				e := edit{some.Draw(t, "pets"), rapid.SampledFrom([]string{"", "", "fail", "panic"}).Draw(t, "end")}
				calls = append(calls, must(apply.call(e)))
			}
			must(s.Apply(must(s.Snapshot().EncodeEntry(time.Now(), 1, calls)), 1))
			if rapid.IntRange(0, 9).Draw(t, "restore") == 0 {
				s.Replace(emptySnapshot())
			}
			if got, want := m.rows, rowsOf(s.Snapshot()); !maps.Equal(got, want) {
				t.Fatalf("the observer has %v, the store %v", got, want)
			}
		}
	})
}
