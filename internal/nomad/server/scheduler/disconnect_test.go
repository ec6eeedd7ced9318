package scheduler

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"pgregory.net/rapid"

	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

var (
	expireAbsences = store.NewCommand("test-expire-absences", func(tx *store.Tx, ids []string) (struct{}, error) {
		state.ExpireAbsences(tx, ids)
		return struct{}{}, nil
	})
	deleteNode = store.NewCommand("test-delete-node", func(tx *store.Tx, id string) (struct{}, error) {
		state.Nodes.Delete(tx, id)
		return struct{}{}, nil
	})
)

func disconnect(lines ...string) string { return block("disconnect", lines...) }

const (
	anHour  = `lost_after = "1h"`
	noOther = "replace = false"
)

func reconcile(strategy string) string { return fmt.Sprintf("reconcile = %q", strategy) }

// silence has a node miss its heartbeat.
func (f *fixture) silence(id string) {
	if n := state.Nodes.Get(f.store.Snapshot(), id); n.Up() {
		next := *n
		next.Status = state.SilentStatus(f.store.Snapshot(), id)
		apply(f, putNode, next)
	}
}

// pass moves the clock on, and acts on the deadlines that have passed.
func (f *fixture) pass(d time.Duration) {
	f.now = f.now.Add(d)
	var ids []string
	for a := range state.UnknownAllocs.Scan(f.store.Snapshot(), "") {
		ids = append(ids, a.ID)
	}
	apply(f, expireAbsences, ids)
}

// settle commits a plan for the job shop, and returns it.
func (f *fixture) settle() *plan {
	p := f.plan(f.evaluate("shop"), 0)
	apply(f, commit, p)
	return p
}

func (f *fixture) allocs() []*state.Alloc {
	return slices.SortedFunc(state.Allocs.Scan(f.store.Snapshot(), ""), func(a, b *state.Alloc) int {
		return int(a.CreateIndex)*100 + a.Index - int(b.CreateIndex)*100 - b.Index
	})
}

// wantActive compares the active allocations, as node:status.
func (f *fixture) wantActive(want string) {
	f.t.Helper()
	var got []string
	for _, a := range f.allocs() {
		if a.Active() {
			got = append(got, a.NodeID+":"+a.Status)
		}
	}
	if list(got...) != want {
		f.t.Fatalf("the active allocations are %q, want %q", list(got...), want)
	}
}

func (f *fixture) wantNode(id, want string) {
	f.t.Helper()
	if got := state.Nodes.Get(f.store.Snapshot(), id).Status; got != want {
		f.t.Fatalf("node %s is %s, want %s", id, got, want)
	}
}

// cutOff runs shop on node a, adds node b, and silences a.
func cutOff(t *testing.T, header, group string) (*fixture, *state.Alloc) {
	f := newFixture(t)
	apply(f, putNode, node("a"))
	original := f.run("shop", header, group)[0]
	apply(f, putNode, node("b"))
	f.silence("a")
	return f, original
}

func (f *fixture) comeBack(a *state.Alloc, status string) {
	apply(f, putNode, node(a.NodeID))
	f.report(status, a)
}

func (f *fixture) reportStart(a *state.Alloc, at time.Time) {
	report := nodeapi.AllocReport{ID: a.ID, Status: api.AllocClientStatusRunning, Tasks: map[string]*api.TaskState{"main": {StartedAt: at}}}
	f.send(a, report)
}

func TestWhichAllocationSurvives(t *testing.T) {
	prefersB := block("affinity", `attribute = "${node.unique.name}"`, `value = "b"`, "weight = 100")
	const batch = `type = "batch"`
	for name, c := range map[string]struct {
		header, strategy, more string
		away                   func(f *fixture, replacement *state.Alloc)
		back                   string // what the original reports; running by default
		want                   string
	}{
		"keep_original":              {strategy: "keep_original", more: prefersB, want: "a:running"},
		"keep_replacement":           {strategy: "keep_replacement", want: "b:running"},
		"best_score, a tie":          {strategy: "best_score", want: "a:running"},
		"best_score":                 {strategy: "best_score", more: prefersB, want: "b:running"},
		"the original failed":        {strategy: "keep_original", back: "failed", want: "b:running"},
		"the original did its work":  {header: batch, strategy: "best_score", back: "complete"},
		"the replacement did it":     {header: batch, strategy: "keep_original", away: func(f *fixture, r *state.Alloc) { f.report("complete", r) }},
		"the replacement failed":     {strategy: "keep_replacement", away: func(f *fixture, r *state.Alloc) { f.report("failed", r) }, want: "a:running"},
		"the replacement is unknown": {strategy: "keep_replacement", away: func(f *fixture, _ *state.Alloc) { f.silence("b") }, want: "a:running"},
		"the tasks have changed": {strategy: "keep_original", want: "b:pending", away: func(f *fixture, _ *state.Alloc) {
			apply(f, commit, f.plan(f.submit("shop", "", disconnect(anHour, reconcile("keep_original"))+task("two", 100, 100)), 0))
		}},
		"only the group has changed": {strategy: "keep_original", want: "a:running", away: func(f *fixture, _ *state.Alloc) {
			f.run("shop", "", `shutdown_delay = "1s"`+disconnect(anHour, reconcile("keep_original"))+small)
		}},
		"scaled to none": {strategy: "keep_original", away: func(f *fixture, _ *state.Alloc) {
			f.run("shop", "", count(0)+disconnect(anHour)+small)
			f.wantActive("")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			f, original := cutOff(t, c.header, disconnect(anHour, reconcile(c.strategy))+c.more+small)
			f.wantNode("a", api.NodeStatusDisconnected)
			replacement := f.settle().Places[0]
			f.report("running", replacement)
			f.wantActive("a:unknown,b:running")
			if c.away != nil {
				c.away(f, replacement)
			}
			if c.back == "" {
				c.back = "running"
			}
			f.comeBack(original, c.back)
			f.settle()
			f.pass(2 * time.Hour)
			f.settle()
			f.wantActive(c.want)
		})
	}
}

func TestLongestRunningGoesByTheLastStart(t *testing.T) {
	for restartedAfter, want := range map[time.Duration]string{-time.Minute: "a:running", time.Minute: "b:running"} {
		f, original := cutOff(t, "", disconnect(anHour, reconcile("longest_running"))+small)
		f.reportStart(f.settle().Places[0], f.now)
		apply(f, putNode, node("a"))
		f.reportStart(original, f.now.Add(restartedAfter))
		f.settle()
		f.wantActive(want)
	}
}

func TestAnUnknownAllocationIsLostAtItsDeadline(t *testing.T) {
	f, original := cutOff(t, "", disconnect(anHour)+block("reschedule", "attempts = 0", "unlimited = false")+small)
	f.report("running", original) // without a heartbeat
	f.pass(time.Hour - 1)
	f.settle()
	f.wantActive("a:unknown")
	s := f.store.Snapshot()
	if summary := state.GetJob(s, original.Job).Summary["web"]; summary != (api.TaskGroupSummary{Unknown: 1}) || state.UsageOf(s, "a").Load.Allocs != 1 {
		t.Errorf("the summary is %+v, and the node's usage %+v", summary, state.UsageOf(s, "a"))
	}
	f.pass(1)
	f.wantNode("a", api.NodeStatusDown)
	f.settle()
	f.wantActive("b:pending")
}

func TestAPinnedAllocationWaitsForItsNodeOrAnOperator(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*fixture, *state.Alloc)
		want string
	}{
		"its node":   {func(f *fixture, a *state.Alloc) { f.comeBack(a, "running"); apply(f, putNode, node("a", ineligible)) }, "b:pending"},
		"alloc stop": {func(f *fixture, a *state.Alloc) { apply(f, state.StopAlloc, state.StopAllocRequest{ID: a.ID}) }, "b:pending"},
		"a purge":    {func(f *fixture, _ *state.Alloc) { apply(f, deleteNode, "a") }, "b:pending"},
	} {
		t.Run(name, func(t *testing.T) {
			pinned := disconnect(anHour, noOther)
			f, original := cutOff(t, "", pinned+small)
			f.pass(2 * time.Hour)
			f.wantNode("a", api.NodeStatusDown)
			f.run("shop", "", count(0)+pinned+small)
			f.run("shop", "", pinned+task("two", 100, 100))
			f.wantActive("a:unknown")
			c.end(f, original)
			f.settle()
			f.wantActive(c.want)
		})
	}
}

func TestAnUpdateOfAPinnedAllocationStillHasItsCanary(t *testing.T) {
	settings := disconnect(anHour, noOther) + block("update", "canary = 1")
	f, original := cutOff(t, "", settings+small)
	f.run("shop", "", settings+task("two", 100, 100))
	f.comeBack(original, "running")
	f.settle()
	f.wantActive("a:running,b:running")
}

func TestAReplacementWaitsForStopOnClientAfter(t *testing.T) {
	group := disconnect(`stop_on_client_after = "1m"`) + small
	f, original := cutOff(t, `type = "batch"`, group)
	f.wantNode("a", api.NodeStatusDown)
	f.pass(time.Minute + 5*time.Second) // and kill_timeout
	f.settle()
	f.run("shop", `type = "batch"`, disconnect(`stop_on_client_after = "1m"`)+task("two", 100, 100))
	f.wantActive("")
	if status := state.GetJob(f.store.Snapshot(), original.Job).Status; status != state.JobPending {
		t.Errorf("the job is %s", status)
	}
	f.pass(5 * time.Second)
	f.settle()
	f.wantActive("b:pending")

	f, original = cutOff(t, "", group)
	f.report("complete", original)
	f.settle()
	f.wantActive("b:pending")
}

func TestASystemJobGoesOnWithoutASilentNode(t *testing.T) {
	const system = `type = "system"`
	f, original := cutOff(t, system, disconnect(anHour)+small)
	f.run("shop", system, disconnect(anHour)+task("two", 100, 100))
	f.wantActive("a:unknown,b:running")
	if d := state.LatestDeployment(f.store.Snapshot(), original.Job); d.Status != api.DeploymentStatusSuccessful {
		t.Errorf("the deployment is %s", d.Status)
	}
	f.comeBack(original, "running")
	f.settle()
	f.wantActive("a:pending,b:running")
}

// Nodes go silent and return, and the job changes, while plans are under way.
func TestEveryHistoryOfDisconnectionsEndsWithOneAllocationAnIndex(t *testing.T) {
	names := []string{"a", "b", "c"}
	reconciled := 0
	rapid.Check(t, func(r *rapid.T) {
		f := newFixture(t)
		for _, name := range names {
			apply(f, putNode, node(name))
		}
		kind := rapid.SampledFrom([]string{"service", "service", "batch", "system", "sysbatch"}).Draw(r, "type")
		onEveryNode := kind == "system" || kind == "sysbatch"
		policies := []string{
			disconnect(anHour, reconcile("keep_original")), disconnect(anHour, noOther), disconnect(anHour), disconnect(noOther),
			disconnect(anHour, reconcile("keep_replacement")), disconnect(anHour, reconcile("longest_running")),
		}
		if !onEveryNode {
			policies = append(policies, disconnect(`stop_on_client_after = "1h"`))
		}
		policy := rapid.SampledFrom(policies).Draw(r, "policy")
		if kind == "service" {
			canaries := rapid.IntRange(0, 1).Draw(r, "canaries")
			policy += block("update", fmt.Sprint("canary = ", canaries), fmt.Sprint("auto_promote = ", canaries > 0))
		}
		wanted := len(names)
		submit := func(r *rapid.T) {
			group := policy + task(rapid.SampledFrom([]string{"one", "two"}).Draw(r, "command"), 100, 100)
			if !onEveryNode {
				wanted = rapid.SampledFrom([]int{2, 3, 1, 2, 0}).Draw(r, "count")
				group += count(wanted)
			}
			f.submit("shop", fmt.Sprintf("type = %q", kind), group)
		}
		var open []*plan
		commitPlan := func(p *plan) {
			before := f.allocs()
			_, err := commit.Run(t.Context(), f, p)
			if errors.Is(err, errStale) {
				return
			}
			f.must(err)
			reconciled += len(p.Keeps)
			for _, a := range p.Places {
				for _, old := range before {
					if !a.Canary && !old.Canary && !onEveryNode && old.Index == a.Index && (old.Pinned() || old.Next == "" && old.ReplaceAfter > f.now.UnixNano()) {
						r.Fatalf("%s was placed although %+v may be running", a.Name(), old)
					}
				}
			}
		}
		reportOn := func(name string, status func() string) {
			for _, a := range f.allocs() {
				if a.NodeID == name && a.Active() {
					f.report(status(), a)
				} else if a.NodeID == name && (!a.Ended() || a.ReplaceAfter != 0) {
					f.report("complete", a)
				}
			}
		}
		submit(r)
		f.settle()
		anyNode := rapid.SampledFrom(names)
		r.Repeat(map[string]func(*rapid.T){
			"submit":  submit,
			"silence": func(r *rapid.T) { f.silence(anyNode.Draw(r, "node")) },
			"silence a busy node and plan": func(r *rapid.T) {
				if active := slices.DeleteFunc(f.allocs(), func(a *state.Alloc) bool { return !a.Active() }); len(active) > 0 {
					f.silence(active[rapid.IntRange(0, len(active)-1).Draw(r, "allocation")].NodeID)
				}
				commitPlan(f.plan(f.evaluate("shop"), 0))
			},
			"return and plan": func(r *rapid.T) {
				name := anyNode.Draw(r, "node")
				apply(f, putNode, node(name))
				reportOn(name, func() string { return "running" })
				commitPlan(f.plan(f.evaluate("shop"), 0))
			},
			"heartbeat": func(r *rapid.T) { apply(f, putNode, node(anyNode.Draw(r, "node"))) },
			"report": func(r *rapid.T) {
				statuses := rapid.SampledFrom([]string{"running", "running", "running", "running", "failed", "complete"})
				reportOn(anyNode.Draw(r, "node"), func() string { return statuses.Draw(r, "status") })
			},
			"wait":  func(r *rapid.T) { f.pass(time.Duration(rapid.IntRange(1, 70).Draw(r, "minutes")) * time.Minute) },
			"purge": func(r *rapid.T) { apply(f, deleteNode, anyNode.Draw(r, "node")) },
			"alloc stop": func(r *rapid.T) {
				if all := f.allocs(); len(all) > 0 {
					apply(f, state.StopAlloc, state.StopAllocRequest{ID: all[rapid.IntRange(0, len(all)-1).Draw(r, "allocation")].ID})
				}
			},
			"plan": func(r *rapid.T) { open = append(open, f.plan(f.evaluate("shop"), rapid.Byte().Draw(r, "seed"))) },
			"commit": func(*rapid.T) {
				for _, p := range open {
					commitPlan(p)
				}
				open = nil
			},
			"": func(r *rapid.T) { checkAbsences(r, f) },
		})

		for range 12 {
			for _, name := range names {
				apply(f, putNode, node(name))
				reportOn(name, func() string { return "running" })
			}
			f.pass(48 * time.Hour)
			apply(f, state.EvaluateJob, state.EvaluateRequest{JobRef: state.JobRef{Namespace: api.DefaultNamespace, ID: "shop"}, Force: true})
			f.settle()
			checkAbsences(r, f)
		}
		places := map[string]bool{}
		for _, a := range f.allocs() {
			place := fmt.Sprint(a.Index)
			if onEveryNode {
				place = a.NodeID
			}
			if a.Active() && (places[place] || a.Absence != nil || a.Next != "") {
				r.Fatalf("left over at %s: %+v", place, a)
			}
			if a.Active() {
				places[place] = true
			}
		}
		if len(places) > wanted || len(places) < wanted && (kind == "service" || kind == "system") {
			r.Fatalf("%d allocations run, want %d", len(places), wanted)
		}
	})
	if reconciled == 0 {
		t.Error("no original was ever kept")
	}
}

// checkAbsences compares the nodes, the job and its deployment with what the allocations say.
func checkAbsences(r *rapid.T, f *fixture) {
	s := f.store.Snapshot()
	unknown := 0
	active, awaited, healthy := map[string]int{}, map[string]bool{}, map[string]int{}
	for _, a := range f.allocs() {
		if a.Unknown() {
			unknown++
			awaited[a.NodeID] = awaited[a.NodeID] || !a.Absence.Overdue
		} else if !a.Ended() && !state.Nodes.Get(s, a.NodeID).Up() {
			r.Fatalf("%s is %s on a silent node", a.Name(), a.Status)
		}
		if a.Active() {
			active[a.NodeID]++
		}
		if a.Healthy() {
			healthy[a.DeploymentID]++
		}
	}
	for n := range state.Nodes.Scan(s, "") {
		if !n.Up() && awaited[n.ID] != (n.Status == api.NodeStatusDisconnected) || int(state.UsageOf(s, n.ID).Load.Allocs) != active[n.ID] {
			r.Fatalf("node %s is %s with the usage %+v; awaited: %v", n.ID, n.Status, state.UsageOf(s, n.ID), awaited[n.ID])
		}
	}
	for j := range state.Jobs.Scan(s, "") {
		if j.Summary["web"].Unknown != unknown {
			r.Fatalf("the summary is %+v with %d unknown", j.Summary, unknown)
		}
		if d := state.LatestDeployment(s, j.JobRef); d.Active() && d.TaskGroups["web"].HealthyAllocs != healthy[d.ID] {
			r.Fatalf("the deployment counts %+v with %d healthy", d.TaskGroups, healthy[d.ID])
		}
	}
}
