package scheduler

import (
	"errors"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

func TestAReportLeavesOutItsTasksOnlyWhileTheyAreTheStoredOnes(t *testing.T) {
	f := newFixture(t)
	apply(f, putNode, node("a"))
	a := f.run("shop", "", small)[0]
	report := func(restarts uint64) nodeapi.AllocReport {
		return nodeapi.AllocReport{ID: a.ID, Status: api.AllocClientStatusRunning, Tasks: nodeapi.TaskStates{"main": {Restarts: restarts}}}
	}
	shortened := func(restarts uint64) state.NodeReports {
		batch, err := state.PackReports(store.MaxLevel, a.NodeID, report(restarts))
		f.must(err)
		return batch.WithoutKnownTasks(f.store.Snapshot())
	}
	wantRestarts := func(want uint64) {
		t.Helper()
		if task := state.Allocs.Get(f.store.Snapshot(), a.ID).Tasks.Unpack()["main"]; task == nil || task.Restarts != want {
			t.Fatalf("the stored task is %+v, want %d restarts", task, want)
		}
	}
	apply(f, state.ApplyReports, shortened(1))
	same := shortened(1)
	if same.Reports[0].Tasks != nil {
		t.Error("the same tasks are logged again")
	}
	apply(f, state.ApplyReports, same)
	wantRestarts(1)

	overtaken := shortened(1)
	apply(f, state.ApplyReports, shortened(2))
	if _, err := state.ApplyReports.Run(t.Context(), f, overtaken); !errors.Is(err, state.ErrTasksChanged) {
		t.Errorf("a report that another has overtaken: got %v, want %v", err, state.ErrTasksChanged)
	}
	wantRestarts(2)
}
