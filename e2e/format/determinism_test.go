package format_test

import (
	"math"
	"testing"

	"muster/internal/store/storetest"
)

// The fixtures' logs hold every command.
func TestApplyIsDeterministic(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		state, entries := f.raftData(t)
		storetest.Replay(t, state, entries, math.MaxInt)
	})
}
