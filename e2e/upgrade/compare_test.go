//go:build release

package upgrade_test

import (
	"bytes"
	"reflect"
	"slices"
	"testing"

	"github.com/fxamacker/cbor/v2"

	"muster/e2e/exercise"
	"muster/internal/agent/agenttest"
)

// wantSameStates compares the servers' own states, at a moment when all have the same index.
func (c *cluster) wantSameStates() {
	c.t.Helper()
	states := make([]exercise.State, len(c.servers))
	agenttest.Eventually(c.t, "the servers to be at one index", func() bool {
		for i, s := range c.servers {
			states[i] = exercise.StateOf(s.API)
		}
		return !slices.ContainsFunc(states, func(s exercise.State) bool { return s.Header.Index != states[0].Header.Index })
	})
	first := states[0]
	for i, other := range states[1:] {
		who := c.servers[0].Config.Node + " and " + c.servers[i+1].Config.Node
		if !reflect.DeepEqual(first.Header, other.Header) {
			c.t.Fatalf("%s differ in their headers:\n%+v\n%+v", who, first.Header, other.Header)
		}
		for table, rows := range first.Tables {
			wantSameItems(c.t, who+" differ in the table "+table, rows, other.Tables[table])
		}
		wantSameItems(c.t, who+" differ in their marks", first.Marks, other.Marks)
	}
	if c.t.Failed() {
		c.t.FailNow()
	}
}

// wantSameItems reports the first difference between two lists of one length. It decodes them, since a map's keys are stored in any order.
func wantSameItems(t *testing.T, fault string, ours, theirs []cbor.RawMessage) {
	t.Helper()
	for i := range ours {
		if bytes.Equal(ours[i], theirs[i]) {
			continue
		}
		if a, b := decoded(t, ours[i]), decoded(t, theirs[i]); !reflect.DeepEqual(a, b) {
			t.Errorf("%s:\n%v\n%v", fault, a, b)
			return
		}
	}
}

func decoded(t *testing.T, item cbor.RawMessage) (value any) {
	if err := cbor.Unmarshal(item, &value); err != nil {
		t.Fatal(err)
	}
	return value
}
