package alloc

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// assign stores an allocation on the node "east" as the scheduler does: a new one, or an order about one that exists.
var assign = store.NewCommand("test-assign", func(tx *store.Tx, id string) (struct{}, error) {
	a := state.Alloc{ID: id, NodeID: "east"}
	if old := state.Allocs.Get(tx.Snapshot, id); old != nil {
		a = *old
		a.Stopped = true
	}
	state.SaveDesiredState(tx, a)
	return struct{}{}, nil
})

// direct is a store.Log with no replication.
type direct struct{ *store.Store }

func (d direct) Append(_ context.Context, call store.Call) (any, error) {
	entry, err := d.Snapshot().EncodeEntry(time.Now(), 0, []store.Call{call})
	if err != nil {
		return nil, err
	}
	outcomes, err := d.Apply(entry, 0)
	if err != nil {
		return nil, err
	}
	return outcomes[0].Result, outcomes[0].Err
}

func TestOnlyNewAllocationsWaitForTheirTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := direct{store.New()}
		if err := store.RaiseLevel(t.Context(), log, store.Level2); err != nil {
			t.Fatal(err)
		}
		change := func(id string) {
			if _, err := assign.Run(t.Context(), log, id); err != nil {
				t.Fatal(err)
			}
		}
		q := &replyQueue{turns: make(chan struct{}, 1)}
		enter := func(nodeID string) chan func() {
			entered := make(chan func(), 1)
			go func() { entered <- q.enter(t.Context(), log.Store, log.Snapshot(), nodeID) }()
			synctest.Wait()
			return entered
		}
		want := func(what string, entered chan func(), has bool) {
			t.Helper()
			synctest.Wait()
			if got := len(entered) == 1; got != has {
				t.Fatalf("%s: its wait has ended: %v, want %v", what, got, has)
			}
		}

		first := enter("north")
		want("the first reply", first, true)
		east := enter("east")
		west := enter("west")
		change("a")
		want("a node with a new allocation", east, false)
		change("a")
		want("a node with an order to stop", east, true)
		leave := <-east
		leave()
		want("another node", west, false)
		leave = <-first
		leave()
		want("the next in the queue", west, true)
	})
}
