package job

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"muster/internal/api/route"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

type listed struct {
	ID, Namespace string
	Created       uint64
}

var (
	listedTable = store.NewTable("listed", func(l *listed) string { return l.ID })
	testList    = AgeList[listed]{
		Table: listedTable,
		ByAge: store.NewIndex(listedTable, func(l *listed) []string { return []string{store.Key(l.Namespace, state.Age(l.Created))} }),
		Place: func(l *listed) (string, uint64) { return l.Namespace, l.Created },
	}
	putListed = store.NewCommand("listed-put", func(tx *store.Tx, rows []*listed) (struct{}, error) {
		for _, row := range rows {
			listedTable.Put(tx, row)
		}
		return struct{}{}, nil
	})
)

// A directLog applies each call at once.
type directLog struct{ *store.Store }

func (l directLog) Append(_ context.Context, call store.Call) (any, error) {
	entry, err := l.Snapshot().EncodeEntry(time.Now(), 0, []store.Call{call})
	if err == nil {
		_, err = l.Apply(entry, 0)
	}
	return nil, err
}

func TestAPageByAgeIsThatOfTheSortedList(t *testing.T) {
	namespaces := []string{"a", "a-b", "ab", "b"}
	var all []*listed
	for i := range maxByPrefix + 100 { // so that the prefix "0" is common, and longer ones are not
		all = append(all, &listed{fmt.Sprintf("%d%04x", i/(maxByPrefix+50), i*7919%65536), namespaces[i*i%7%4], uint64(i * 31 % 1200)})
	}
	log := directLog{store.New()}
	if _, err := putListed.Run(t.Context(), log, all); err != nil {
		t.Fatal(err)
	}
	s := log.Snapshot()
	if got := slices.Collect(testList.ByAge.FirstParts(s)); !slices.Equal(got, namespaces[:3]) {
		t.Fatalf("the namespaces with rows are %q", got)
	}
	keyOf := func(l *listed) string { return fmt.Sprintf("%020d.%s", l.Created, l.ID) }
	rapid.Check(t, func(t *rapid.T) {
		visible := slices.DeleteFunc(slices.Clone(namespaces), func(name string) bool { return rapid.Bool().Draw(t, name) })
		prefix := rapid.SampledFrom([]string{"", "", "0", "1", "0a", "z"}).Draw(t, "prefix")
		token := keyOf(rapid.SampledFrom(all).Draw(t, "from"))
		asked := route.PageRequest{
			Size: rapid.Uint64Range(0, 20).Draw(t, "size"), Reverse: rapid.Bool().Draw(t, "reverse"),
			From: rapid.SampledFrom([]string{"", token, token, token[:19], token[:21], token[:23], token + "x", "junk"}).Draw(t, "token"),
		}
		every := rapid.Uint64Range(1, 3).Draw(t, "every")
		keep := func(l *listed) bool { return l.Created%every == 0 }
		page := func(rows []*listed) (keys []string) {
			for _, row := range rows {
				if key := keyOf(row); asked.Reaches(key) {
					keys = append(keys, key)
				}
			}
			slices.Sort(keys)
			if asked.Reverse {
				slices.Reverse(keys)
			}
			if asked.Size > 0 {
				keys = keys[:min(len(keys), int(asked.Size)+1)]
			}
			return keys
		}
		want := page(slices.DeleteFunc(slices.Clone(all), func(l *listed) bool {
			return !slices.Contains(visible, l.Namespace) || !strings.HasPrefix(l.ID, prefix) || !keep(l)
		}))
		if got := page(testList.candidates(s, visible, prefix, asked, keep)); !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}
