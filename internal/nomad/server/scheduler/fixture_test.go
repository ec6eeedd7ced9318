package scheduler

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/settings"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// A fixture builds the snapshot that a plan is made from. It applies
// the real commands straight to a store, on a clock that the test moves.
type fixture struct {
	t     testing.TB
	store *store.Store
	now   time.Time
}

var (
	putNode = store.NewCommand("test-put-node", func(tx *store.Tx, n state.Node) (struct{}, error) {
		state.SaveNode(tx, n, "", "")
		return struct{}{}, nil
	})
	putSettings = store.NewCommand("test-put-settings", func(tx *store.Tx, c api.SchedulerConfiguration) (struct{}, error) {
		settings.Table.Put(tx, &c)
		return struct{}{}, nil
	})
)

func newFixture(t testing.TB) *fixture {
	f := &fixture{t: t, store: store.New(), now: time.Unix(1_700_000_000, 0)}
	f.must(store.RaiseLevel(t.Context(), f, store.MaxLevel))
	return f
}

// Append implements store.Log.
func (f *fixture) Append(_ context.Context, call store.Call) (any, error) {
	entry, err := f.store.Snapshot().EncodeEntry(f.now, 0, []store.Call{call})
	f.must(err)
	outcomes, err := f.store.Apply(entry, 0)
	f.must(err)
	return outcomes[0].Result, outcomes[0].Err
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func apply[A, R any](f *fixture, command store.Command[A, R], argument A) R {
	f.t.Helper()
	result, err := command.Run(f.t.Context(), f, argument)
	f.must(err)
	return result
}

// node returns a ready node in dc1 with 1,000 MHz, 1,000 MB and raw_exec, as edits leave it. Its ID is its name.
func node(name string, edits ...func(*api.Node)) state.Node {
	n := api.Node{
		ID: name, Name: name, Datacenter: "dc1", NodePool: api.NodePoolDefault,
		Status: api.NodeStatusReady, SchedulingEligibility: api.NodeSchedulingEligible,
		Meta:              map[string]string{},
		Attributes:        map[string]string{nodeapi.LevelAttribute: store.MaxLevel.String()},
		Drivers:           map[string]*api.DriverInfo{"raw_exec": {Detected: true, Healthy: true}},
		NodeResources:     &api.NodeResources{Networks: []*api.NetworkResource{{IP: "10.0.0.1"}}},
		ReservedResources: new(api.NodeReservedResources),
	}
	n.NodeResources.Cpu.CpuShares = 1000
	n.NodeResources.Memory.MemoryMB = 1000
	n.NodeResources.Disk.DiskMB = 10_000
	for _, edit := range edits {
		edit(&n)
	}
	return state.Node{Node: n}
}

func nodes(all ...state.Node) []state.Node { return all }

func meta(key, value string) func(*api.Node) { return func(n *api.Node) { n.Meta[key] = value } }

func ineligible(n *api.Node) { n.SchedulingEligibility = api.NodeSchedulingIneligible }

func (f *fixture) configure(edit func(*api.SchedulerConfiguration)) {
	c := settings.DefaultRow
	edit(&c)
	apply(f, putSettings, c)
}

func block(name string, lines ...string) string {
	return "\n" + name + " {\n" + strings.Join(lines, "\n") + "\n}\n"
}

// task is a task for a job file. A change of its command calls for a destructive update.
func task(command string, cpu, memory int) string {
	return block(`task "main"`, `driver = "raw_exec"`,
		block("config", fmt.Sprintf("command = %q", command)),
		block("resources", fmt.Sprint("cpu = ", cpu), fmt.Sprint("memory = ", memory)))
}

var small = task("one", 100, 100)

func count(n int) string { return fmt.Sprintf("\ncount = %d\n", n) }

func constraint(attribute, operator, value string) string {
	return block("constraint", fmt.Sprintf("attribute = %q\noperator = %q\nvalue = %q", attribute, operator, value))
}

// on keeps a group to one node.
func on(name string) string { return constraint("${node.unique.name}", "=", name) }

// submit stores a version of a job with that header and one group, and returns its evaluation.
func (f *fixture) submit(id, header, group string) api.Evaluation {
	f.t.Helper()
	source := block(fmt.Sprintf("job %q", id), header, block(`group "web"`, group))
	spec, err := jobspec.Parse(jobspec.Input{Name: id, Source: []byte(source)})
	f.must(err)
	_, err = jobspec.Prepare(spec, jobspec.NoLimits)
	f.must(err)
	ref := state.JobRefOf(spec)
	revision := state.JobRevision{JobRef: ref, Next: &state.JobVersion{Spec: spec}, Eval: api.Evaluation{TriggeredBy: state.TriggerJobRegister}}
	if j := state.GetJob(f.store.Snapshot(), ref); j != nil {
		revision.Prior = j.SpecIndex
	}
	result := apply(f, state.ReviseJob, revision)
	return *state.Evals.Get(f.store.Snapshot(), result.EvalID)
}

// evaluate returns a new evaluation of a job as it is.
func (f *fixture) evaluate(id string) api.Evaluation {
	result := apply(f, state.EvaluateJob, state.EvaluateRequest{JobRef: state.JobRef{Namespace: api.DefaultNamespace, ID: id}})
	return *state.Evals.Get(f.store.Snapshot(), result.EvalID)
}

// plan decides an evaluation, and changes nothing.
func (f *fixture) plan(eval api.Evaluation, seed byte) *plan {
	s := f.store.Snapshot()
	ref := state.JobRefOfEval(&eval)
	view := newClusterView(s, schedulableNodes(s), f.now, [32]byte{seed, byte(s.Index), byte(s.Index >> 8)})
	return decide(view, ref, state.GetJob(s, ref).Current(s).Spec, eval, false).plan
}

// run submits a job, commits its plan, and has the new allocations run and be healthy.
func (f *fixture) run(id, header, group string) []*state.Alloc {
	f.t.Helper()
	p := f.plan(f.submit(id, header, group), 0)
	apply(f, commit, p)
	f.report(api.AllocClientStatusRunning, p.Places...)
	return p.Places
}

func (f *fixture) report(status string, allocs ...*state.Alloc) {
	for _, a := range allocs {
		report := nodeapi.AllocReport{ID: a.ID, Status: status, DeploymentID: a.DeploymentID}
		if status == api.AllocClientStatusRunning {
			report.Healthy = new(true)
		}
		f.send(a, report)
	}
}

func (f *fixture) send(a *state.Alloc, report nodeapi.AllocReport) {
	batch, err := state.PackReports(store.MaxLevel, a.NodeID, report)
	f.must(err)
	apply(f, state.ApplyReports, batch)
}

// A summary is what a plan does, with each list in order and joined by commas.
type summary struct {
	placed   string // the nodes of the new allocations, with a star on canaries
	stopped  string // the reasons; for a preemption, the job that is evicted
	inPlace  int
	queued   int
	causes   string        // why nodes were refused, if a placement failed
	followUp time.Duration // until a delayed reschedule
}

func (f *fixture) summarize(p *plan) summary {
	sum := summary{inPlace: len(p.Updates), queued: p.Queued["web"]}
	var placed, stopped, causes []string
	for _, a := range p.Places {
		name := a.NodeName
		if a.Canary {
			name += "*"
		}
		placed = append(placed, name)
	}
	for _, s := range p.Stops {
		reason := s.Reason
		if s.PreemptedBy != "" {
			reason = "evict " + state.Allocs.Get(f.store.Snapshot(), s.ID).Job.ID
		}
		stopped = append(stopped, reason)
	}
	for _, failure := range p.Eval.FailedTGAllocs {
		causes = slices.AppendSeq(causes, maps.Keys(failure.ConstraintFiltered))
		causes = slices.AppendSeq(causes, maps.Keys(failure.DimensionExhausted))
	}
	for _, e := range p.NewEvals {
		if !e.WaitUntil.IsZero() {
			sum.followUp = e.WaitUntil.Sub(f.now)
		}
	}
	sum.placed = list(placed...)
	sum.stopped = list(stopped...)
	sum.causes = list(causes...)
	return sum
}

func list(items ...string) string { return strings.Join(slices.Sorted(slices.Values(items)), ",") }

// A planCase is a snapshot, a job and the plan that they must give.
type planCase struct {
	name   string
	nodes  []state.Node // by default, one named a
	before func(*fixture)
	// header and group are the version of the job "shop" to submit. With no group, the job is evaluated as before left it.
	header, group string
	want          summary
}

// checkPlans plans each case with several seeds, since no outcome here may depend on
// the order in which nodes are looked at. Apply must then accept the plan.
func checkPlans(t *testing.T, cases []planCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(t)
			if c.nodes == nil {
				c.nodes = nodes(node("a"))
			}
			for _, n := range c.nodes {
				apply(f, putNode, n)
			}
			if c.before != nil {
				c.before(f)
			}
			var eval api.Evaluation
			if c.group == "" {
				eval = f.evaluate("shop")
			} else {
				eval = f.submit("shop", c.header, c.group)
			}
			for seed := range byte(8) {
				if got := f.summarize(f.plan(eval, seed)); got != c.want {
					t.Fatalf("with seed %d:\n got %+v\nwant %+v", seed, got, c.want)
				}
			}
			apply(f, commit, f.plan(eval, 0))
		})
	}
}
