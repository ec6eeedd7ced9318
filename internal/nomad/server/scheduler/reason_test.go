package scheduler

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/server/state"
)

// runNewLeader runs a new leader's loop until it has nothing left to do.
func (f *fixture) runNewLeader() { f.runRounds(f.newLoop()) }

func (f *fixture) newLoop() *loop {
	return &loop{log: f, logger: hclog.NewNullLogger(), stale: map[state.JobRef]staleRun{}}
}

func (f *fixture) runRounds(l *loop) {
	for range 4 {
		f.now = f.now.Add(time.Second)
		_, err := l.round(f.t.Context(), f.store.Snapshot(), f.now)
		f.must(err)
	}
}

var shop = state.JobRef{Namespace: api.DefaultNamespace, ID: "shop"}

// shownReason returns what `job status` would show for the job "shop".
func (f *fixture) shownReason() string {
	evals := slices.Collect(state.EvalsByJob.Find(f.store.Snapshot(), shop.Key()))
	if !slices.ContainsFunc(evals, func(e *api.Evaluation) bool { return e.Status == api.EvalStatusBlocked }) {
		return ""
	}
	evals = slices.DeleteFunc(evals, func(e *api.Evaluation) bool { return len(e.FailedTGAllocs) == 0 })
	m := slices.MaxFunc(evals, func(a, b *api.Evaluation) int { return int(a.CreateIndex) - int(b.CreateIndex) }).FailedTGAllocs["web"]
	if m.NodesEvaluated == 0 {
		return "no nodes"
	}
	return list(slices.AppendSeq(slices.Collect(maps.Keys(m.ConstraintFiltered)), maps.Keys(m.DimensionExhausted))...)
}

func TestAReasonFollowsItsCause(t *testing.T) {
	for name, header := range map[string]string{"service": "", "system": systemJob} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			l := f.newLoop()
			f.submit("shop", header, constraint("${meta.rack}", "=", "r1")+task("one", 100, 2000))
			large := func(n *api.Node) { n.NodeResources.Memory.MemoryMB = 4000 }
			for _, step := range []struct {
				node   state.Node
				want   string
				writes bool
			}{
				{node("a", down), "no nodes", true},
				{node("a"), "${meta.rack} = r1", true},
				{node("b"), "${meta.rack} = r1", false},
				{node("a", meta("rack", "r1")), "${meta.rack} = r1,memory", true},
				{node("b", down), "memory", true},
				{node("a", meta("rack", "r1"), meta("other", "x")), "memory", false},
				{node("a", meta("rack", "r1"), large), "", true},
			} {
				apply(f, putNode, step.node)
				before := f.store.Snapshot().Index
				f.runRounds(l)
				wrote := f.store.Snapshot().Index != before
				// A node's change gives a system job a new evaluation, whatever its reason.
				if got := f.shownReason(); got != step.want || header == "" && wrote != step.writes {
					t.Fatalf("got %q, written %v; want %q, %v", got, wrote, step.want, step.writes)
				}
				before = f.store.Snapshot().Index
				f.runNewLeader()
				if f.store.Snapshot().Index != before {
					t.Fatalf("a retry wrote %q again", step.want)
				}
			}
		})
	}
}

func TestAReasonOutlivesItsDeployment(t *testing.T) {
	tooLarge := task("two", 100, 2000)
	for name, c := range map[string]struct{ header, first, second string }{
		"first version": {second: tooLarge},
		"update":        {first: small, second: tooLarge},
		"canary":        {first: small, second: block("update", "canary = 1") + tooLarge},
		"system update": {header: systemJob, first: small, second: block("update", "max_parallel = 1") + tooLarge},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			apply(f, putNode, node("a"))
			if c.first != "" {
				f.run("shop", c.header, c.first)
			}
			f.submit("shop", c.header, c.second)
			f.runNewLeader()
			apply(f, state.UpdateDeployment, state.DeploymentUpdate{ID: state.LatestDeployment(f.store.Snapshot(), shop).ID, Action: state.ActionFail})
			f.runNewLeader()
			if shown, causes := f.shownReason(), causesOf(f.explain(nil)); shown != "memory" || causes != "memory" {
				t.Fatalf("after the deployment has failed, status shows %q and why %q", shown, causes)
			}
			allocs := state.Allocs.Len(f.store.Snapshot())
			apply(f, putNode, node("a", func(n *api.Node) { n.NodeResources.Memory.MemoryMB = 4000 }))
			f.runNewLeader()
			if shown := f.shownReason(); shown != "" || state.Allocs.Len(f.store.Snapshot()) != allocs {
				t.Errorf("with room, status shows %q, or the failed deployment went on", shown)
			}
		})
	}
}

func TestAReasonOutlivesARevert(t *testing.T) {
	f := newFixture(t)
	apply(f, putNode, node("a"))
	reverts := block("update", "auto_revert = true")
	f.run("shop", "", reverts+small)
	f.submit("shop", "", reverts+task("two", 100, 2000))
	f.runNewLeader()
	blocked := state.OpenEvals.First(f.store.Snapshot(), api.EvalStatusBlocked)
	apply(f, state.UpdateDeployment, state.DeploymentUpdate{ID: state.LatestDeployment(f.store.Snapshot(), shop).ID, Action: state.ActionFail})
	f.runNewLeader()
	if report := f.explain(nil); len(report.Findings) > 0 || len(report.Notes) != 1 || !strings.Contains(report.Notes[0], blocked.ID) {
		t.Errorf("%+v", report)
	}
}
