package cluster

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAnEntryWaitsOnlyForBusyWriters(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		answered    int           // by the previous commit
		took        time.Duration // that commit
		returning   int           // writes that arrive a millisecond later
		wantWrites  int
		wantWaiting time.Duration
	}{
		"few writers":               {answered: minWritesForDelay - 1, took: 3 * ms, returning: 7, wantWrites: 1},
		"all return":                {answered: 20, took: 3 * ms, returning: 20, wantWrites: 21, wantWaiting: ms},
		"some return":               {answered: 20, took: 3 * ms, returning: 5, wantWrites: 6, wantWaiting: 6 * ms},
		"none returns, a slow disk": {answered: 20, took: time.Second, wantWrites: 1, wantWaiting: maxCommitDelay},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := newWriteBatcher(nil, nil, nil)
			arrival := time.AfterFunc(ms, func() {
				for range c.returning {
					b.waiting <- new(write)
				}
			})
			defer arrival.Stop()
			began := time.Now()
			writes := b.nextBatch(new(write), delayAfter(c.answered, 1, c.took))
			if waited := time.Since(began); len(writes) != c.wantWrites || waited != c.wantWaiting {
				t.Errorf("%s: %d writes after %v, want %d after %v", name, len(writes), waited, c.wantWrites, c.wantWaiting)
			}
		})
	}
}
