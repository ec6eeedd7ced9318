package store

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"muster/internal/lib/leaktest"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	leaktest.Main(m)
}

type pet struct{ Name, Owner string }

// An edit puts each pet, or deletes it if it has no owner, and then ends as told.
type edit struct {
	Pets []pet
	End  string
}

var (
	pets    = NewTable("pets", func(p *pet) string { return p.Name })
	byOwner = NewIndex(pets, func(p *pet) []string { return []string{p.Owner} })
	apply   = NewCommand("pets.edit", func(tx *Tx, e edit) (uint64, error) {
		for _, p := range e.Pets {
			if p.Owner == "" {
				pets.Delete(tx, p.Name)
			} else {
				pets.Put(tx, &p)
			}
			tx.Touch("pets/" + p.Name)
		}
		switch e.End {
		case "fail":
			return 0, errors.New("failed")
		case "panic":
			panic("panicked")
		}
		return tx.Index, nil
	})
)

// direct is a Log with no replication.
type direct struct{ *Store }

func (d direct) Append(_ context.Context, call Call) (any, error) {
	outcomes := must(d.Apply(must(d.Snapshot().EncodeEntry(time.Now(), 1, []Call{call})), 1))
	return outcomes[0].Result, outcomes[0].Err
}

func put(s *Store, ps ...pet) uint64 {
	return must(apply.Run(context.Background(), direct{s}, edit{Pets: ps}))
}

func contents(s *Snapshot) (rows, indexed map[string]string) {
	rows, indexed = map[string]string{}, map[string]string{}
	for p := range pets.Scan(s, "") {
		rows[p.Name] = p.Owner
	}
	for _, owner := range []string{"x", "xy"} {
		for p := range byOwner.Find(s, owner) {
			indexed[p.Name] += owner
		}
	}
	return rows, indexed
}

func TestStoreFollowsAMap(t *testing.T) {
	drawEdit := rapid.Custom(func(t *rapid.T) edit {
		e := edit{End: rapid.SampledFrom([]string{"", "", "fail", "panic"}).Draw(t, "end")}
		for _, name := range rapid.SliceOfN(rapid.StringMatching(`[ab]{1,3}`), 0, 4).Draw(t, "names") {
			e.Pets = append(e.Pets, pet{name + "\xff", rapid.SampledFrom([]string{"", "x", "xy"}).Draw(t, "owner")})
		}
		return e
	})
	rapid.Check(t, func(t *rapid.T) {
		s, model := New(), map[string]string{}
		history := map[*Snapshot]map[string]string{}
		for _, edits := range rapid.SliceOfN(rapid.SliceOfN(drawEdit, 1, 4), 1, 10).Draw(t, "batches") {
			var calls []Call
			before, touched := s.Snapshot(), false
			for _, e := range edits {
				calls = append(calls, must(apply.call(e)))
				for _, p := range e.Pets {
					if e.End == "" {
						model[p.Name], touched = p.Owner, touched || strings.HasPrefix(p.Name, "a")
					}
				}
			}
			maps.DeleteFunc(model, func(_, owner string) bool { return owner == "" })
			for i, outcome := range must(s.Apply(must(before.EncodeEntry(time.Now(), 1, calls)), 1)) {
				if (outcome.Err == nil) != (edits[i].End == "") {
					t.Fatalf("%+v ended with %v", edits[i], outcome.Err)
				}
			}
			was, is := before.IndexOf(Under("pets/a")), s.Snapshot().IndexOf(Under("pets/a"))
			if is < was || (is > was) != touched {
				t.Fatalf("index went from %d to %d; touched: %v", was, is, touched)
			}
			history[s.Snapshot()] = maps.Clone(model)
		}
		for snapshot, want := range history {
			var saved bytes.Buffer
			if err := snapshot.Encode(&saved); err != nil {
				t.Fatal(err)
			}
			for _, state := range []*Snapshot{snapshot, must(Decode(&saved))} {
				if rows, indexed := contents(state); !maps.Equal(rows, want) || !maps.Equal(indexed, want) {
					t.Fatalf("rows %q, indexed %q, want %q", rows, indexed, want)
				}
				if state.IndexOf(Under("pets/b")) != snapshot.IndexOf(Under("pets/b")) {
					t.Fatal("decoding moved an index")
				}
			}
		}
	})
}

func TestWaitWakesOnlyForItsTopics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New()
		woken := make(chan string, 3)
		for name, topic := range map[string]Topic{"exact": Exactly("pets/ab"), "prefix": Under("pets/a"), "other": Under("pets/z")} {
			go func() {
				if s.Wait(t.Context(), s.Snapshot(), topic) == nil {
					woken <- name
				}
			}()
		}
		for _, step := range []struct {
			do   func()
			want string
		}{
			{func() { put(s, pet{"b", "x"}) }, ""},
			{func() { put(s, pet{"abc", "x"}) }, "prefix"},
			{func() { put(s, pet{"ab", ""}) }, "exact"},
			{func() { s.Replace(emptySnapshot()) }, "other"},
		} {
			synctest.Wait()
			step.do()
			synctest.Wait()
			got := ""
			for len(woken) > 0 {
				got += <-woken
			}
			if got != step.want {
				t.Errorf("woke %q, want %q", got, step.want)
			}
		}
		seen := s.Snapshot()
		put(s, pet{"late", "x"})
		if err := s.Wait(t.Context(), seen, pets.Topic()); err != nil || len(s.watches.waiters)+len(s.watches.lengths) != 0 {
			t.Errorf("Wait after a change = %v, leaving %v", err, s.watches.waiters)
		}
	})
}

func TestForgettingTopicsNeverLowersAnIndex(t *testing.T) {
	s := New()
	first := put(s, pet{"old", ""})
	for round := range 4 {
		many := make([]pet, maxTopicIndexes/4+1)
		for i := range many {
			many[i].Name = fmt.Sprint(round, "-", i)
		}
		put(s, many...)
	}
	if now := s.Snapshot(); now.topicIndexes.Len() > maxTopicIndexes || now.IndexOf(Exactly("pets/old")) < first {
		t.Errorf("%d topics; index %d, was %d", now.topicIndexes.Len(), now.IndexOf(Exactly("pets/old")), first)
	}
}

func FuzzDecode(f *testing.F) {
	s := New()
	put(s, pet{"a", "x"})
	var saved bytes.Buffer
	_ = s.Snapshot().Encode(&saved)
	f.Add(saved.Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		if state, err := Decode(bytes.NewReader(data)); err == nil && len(slices.Collect(byOwner.Scan(state, ""))) > pets.Len(state) {
			t.Error("the index holds rows that the table lacks")
		}
	})
}
