package scheduler

import (
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/server/state"
)

var changed = task("two", 100, 100)

func TestUpdates(t *testing.T) {
	three := func(f *fixture) { f.run("shop", "", count(3)+small) }
	checkPlans(t, []planCase{
		{name: "nothing has changed", before: three, want: summary{}},
		{name: "a higher count", before: three, group: count(4) + small, want: summary{placed: "a", inPlace: 3}},
		{name: "a lower count", before: three, group: count(2) + small, want: summary{stopped: reasonNotNeeded, inPlace: 2}},
		{name: "one at a time by default", before: three, group: count(3) + changed, want: summary{placed: "a", stopped: reasonUpdating}},
		{
			name: "max_parallel", before: three, group: count(3) + block("update", "max_parallel = 2") + changed,
			want: summary{placed: "a,a", stopped: list(reasonUpdating, reasonUpdating)},
		},
		{
			name: "the next waits until the last is healthy",
			before: func(f *fixture) {
				three(f)
				apply(f, commit, f.plan(f.submit("shop", "", count(3)+changed), 0))
			},
			want: summary{},
		},
		{
			name: "the next follows once the last is healthy",
			before: func(f *fixture) {
				three(f)
				f.run("shop", "", count(3)+changed)
			},
			want: summary{placed: "a", stopped: reasonUpdating},
		},
		{name: "canaries stop nothing", before: three, group: count(3) + block("update", "canary = 2") + changed, want: summary{placed: "a*,a*"}},
		{name: "the old version stays if the new does not fit", before: three, group: count(3) + task("two", 900, 100), want: summary{queued: 1, causes: "cpu"}},
		{
			name: "a new constraint moves an allocation", nodes: nodes(node("a"), node("b")),
			before: func(f *fixture) { f.run("shop", "", on("a")+small) },
			group:  on("b") + small, want: summary{placed: "b", stopped: reasonUpdating},
		},
		{
			name: "a lost allocation is replaced", nodes: nodes(node("a")),
			before: func(f *fixture) {
				f.run("shop", "", small)
				apply(f, putNode, node("a", func(n *api.Node) { n.Status = api.NodeStatusDown }))
				apply(f, putNode, node("b"))
			},
			want: summary{placed: "b"},
		},
		{
			name: "an allocation that is stopped by hand is replaced",
			before: func(f *fixture) {
				apply(f, state.StopAlloc, state.StopAllocRequest{ID: f.run("shop", "", small)[0].ID})
			},
			want: summary{placed: "a", stopped: reasonMigrating},
		},
	})
}

func TestReschedules(t *testing.T) {
	policy := func(lines ...string) string { return block("reschedule", append(lines, `delay = "10s"`)...) }
	unlimited := policy("unlimited = true", `delay_function = "exponential"`, `max_delay = "1h"`)
	once := policy("unlimited = false", "attempts = 1", `interval = "1h"`, `delay_function = "constant"`)
	// fail has a job's one allocation fail that many times, and then lets time pass.
	fail := func(group string, times int, after time.Duration) func(*fixture) {
		return func(f *fixture) {
			f.report(api.AllocClientStatusFailed, f.run("shop", "", group+small)...)
			for range times - 1 {
				f.now = f.now.Add(time.Minute)
				p := f.plan(f.evaluate("shop"), 0)
				apply(f, commit, p)
				f.report(api.AllocClientStatusFailed, p.Places...)
			}
			f.now = f.now.Add(after)
		}
	}
	checkPlans(t, []planCase{
		{name: "before the delay", before: fail(unlimited, 1, 4*time.Second), want: summary{followUp: 6 * time.Second}},
		{name: "after the delay", before: fail(unlimited, 1, 10*time.Second), want: summary{placed: "a", stopped: reasonRescheduled}},
		{name: "the delay doubles", before: fail(unlimited, 3, 0), want: summary{followUp: 40 * time.Second}},
		{name: "no attempt is left", before: fail(once, 2, time.Minute), want: summary{}},
		{
			name: "on another node",
			before: func(f *fixture) {
				fail(unlimited, 1, time.Minute)(f)
				f.run("other", "", task("one", 500, 500))
				apply(f, putNode, node("b"))
			},
			want: summary{placed: "b", stopped: reasonRescheduled},
		},
		{
			name:   "finished batch work is not run again",
			before: func(f *fixture) { f.report(api.AllocClientStatusComplete, f.run("shop", `type = "batch"`, small)...) },
			want:   summary{},
		},
	})
}

func TestSystemJobs(t *testing.T) {
	const system = `type = "system"`
	two := nodes(node("a", meta("role", "web")), node("b", meta("role", "web")))
	web := constraint("${meta.role}", "=", "web")
	// replace runs the job on the nodes, and then stores n.
	replace := func(n state.Node) func(*fixture) {
		return func(f *fixture) {
			f.run("shop", system, web+small)
			apply(f, putNode, n)
		}
	}
	checkPlans(t, []planCase{
		{name: "one on each feasible node", nodes: append(nodes(node("c"), node("d", meta("role", "web"), ineligible)), two...), header: system, group: web + small, want: summary{placed: "a,b"}},
		{
			name: "a full node is queued for", nodes: two,
			before: func(f *fixture) { f.run("other", "", on("a")+task("one", 1000, 100)) },
			header: system, group: small, want: summary{placed: "b", queued: 1, causes: "cpu"},
		},
		{name: "a new node", nodes: two, before: replace(node("c", meta("role", "web"))), want: summary{placed: "c"}},
		{name: "a node that no longer matches", nodes: two, before: replace(node("b")), want: summary{stopped: reasonNotNeeded}},
		{name: "a node that became ineligible", nodes: two, before: replace(node("b", meta("role", "web"), ineligible)), want: summary{}},
		{
			name: "a node whose driver is unhealthy", nodes: two,
			before: replace(node("b", meta("role", "web"), func(n *api.Node) { n.Drivers["raw_exec"].Healthy = false })), want: summary{},
		},
		{
			name: "an update of all nodes at once", nodes: two,
			before: func(f *fixture) { f.run("shop", system, small) },
			header: system, group: block("update", "max_parallel = 2") + changed, want: summary{placed: "a,b", stopped: list(reasonUpdating, reasonUpdating)},
		},
		{
			name: "finished sysbatch work is not run again", nodes: two,
			before: func(f *fixture) {
				f.report(api.AllocClientStatusComplete, f.run("shop", `type = "sysbatch"`, small)...)
				apply(f, putNode, node("c"))
			},
			want: summary{placed: "c"},
		},
	})
}
