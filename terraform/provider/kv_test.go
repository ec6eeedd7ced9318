package provider

import (
	"maps"
	"math/rand/v2"
	"testing"
)

func TestChangeLeadsThereAndTouchesNothingElse(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func() entries {
		e := entries{}
		for range random.IntN(6) {
			e[string('a'+random.Int32N(5))] = kvEntry{"xy"[:random.IntN(2)], random.Uint64N(2)}
		}
		return e
	}
	for range 2000 {
		before, after := draw(), draw()
		c, got, differing := between(before, after, func(string) bool { return true }), maps.Clone(before), 0
		maps.Copy(got, c.set)
		for _, key := range c.remove {
			delete(got, key)
		}
		for _, key := range []string{"a", "b", "c", "d", "e"} {
			was, had := before[key]
			if is, has := after[key]; was != is || had != has {
				differing++
			}
		}
		if !maps.Equal(got, after) || len(c.demands()) != differing {
			t.Fatalf("from %v to %v: %+v", before, after, c)
		}
	}
}
