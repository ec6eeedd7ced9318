package scheduler

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	metrics "github.com/hashicorp/go-metrics/compat"
	"github.com/hashicorp/nomad/api"

	"muster/internal/cluster"
	"muster/internal/lib/wait"
	"muster/internal/nomad/server/settings"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// The bounds of one round. They keep a new evaluation from waiting long behind a backlog.
const (
	maxJobsPerRound       = 256
	maxPlacementsPerRound = 2 * maxPlacements
	// maxMisses is how many blocked jobs of one priority may fail to fit before the rest of them are left to the sweep.
	maxMisses = 256
)

// LeaderTask runs the scheduler on the leader.
func LeaderTask(server *cluster.Server, logger hclog.Logger) cluster.LeaderTask {
	return cluster.LeaderTask{Name: "scheduler", Run: func(ctx context.Context) error {
		l := &loop{log: server, logger: logger, stale: map[state.JobRef]staleRun{}}
		return server.Repeat(ctx, func(s *store.Snapshot) (time.Time, error) { return l.round(ctx, s, time.Now()) },
			state.Evals.Topic(), store.Exactly(state.CapacityTopic), settings.Table.Topic())
	}}
}

// A loop has no queue of its own: the pending evaluations in the state are the
// queue, so a new leader carries on where the last one stopped.
type loop struct {
	log    store.Log
	logger hclog.Logger

	nodes   []*state.Node
	nodesAt uint64 // the index of the nodes when they were listed

	stale   map[state.JobRef]staleRun
	blocked blockedQueue
}

// A staleRun is a run of a job's plans that were refused. After a few it is left alone for a while, so that it cannot fill the log.
type staleRun struct {
	plans int
	until time.Time
}

const (
	maxStalePlans = 5
	stalePause    = time.Second
)

// byPriority orders evaluations by priority, and then by age.
func byPriority(a, b *api.Evaluation) int {
	return cmp.Or(b.Priority-a.Priority, cmp.Compare(a.CreateIndex, b.CreateIndex), cmp.Compare(a.ID, b.ID))
}

// round plans the most urgent jobs and commits the plans. It returns when to run again, short of a change.
func (l *loop) round(ctx context.Context, s *store.Snapshot, now time.Time) (again time.Time, _ error) {
	if settings.Get(s).PauseEvalBroker {
		return again, nil
	}
	var due []*api.Evaluation
	for e := range state.OpenEvals.Find(s, api.EvalStatusPending) {
		if e.WaitUntil.After(now) {
			again = wait.Sooner(again, e.WaitUntil)
		} else if until := l.stale[state.JobRefOfEval(e)].until; until.After(now) {
			again = wait.Sooner(again, until)
		} else {
			due = append(due, e)
		}
	}
	swept, resume := l.blocked.next(s, now)
	if due = append(due, swept...); len(due) == 0 {
		return wait.Sooner(again, resume), nil
	}
	lowest := slices.MaxFunc(due, byPriority).Priority
	due = append(due, l.blocked.above(s, lowest)...)
	slices.SortFunc(due, byPriority)

	plans, left := l.planInOrder(s, now, due, swept)
	l.blocked.advance(s, now, lowest, left)
	err := l.commit(ctx, plans)
	metrics.MeasureSince([]string{"scheduler", "round"}, now)
	return now, err
}

// planInOrder plans the jobs of due until the round is full. It returns the first evaluation that it did not reach, or nil.
func (l *loop) planInOrder(s *store.Snapshot, now time.Time, due, swept []*api.Evaluation) (plans []*plan, left *api.Evaluation) {
	if index := s.IndexOf(state.Nodes.Topic()); index != l.nodesAt {
		l.nodes, l.nodesAt = schedulableNodes(s), index
	}
	var seed [32]byte
	_, _ = rand.Read(seed[:])
	f, planned, places := newClusterView(s, l.nodes, now, seed), map[state.JobRef]bool{}, 0
	misses := map[int]int{} // by priority
	floor := 0              // below this priority, jobs wait for the next round
	for _, e := range due {
		ref := state.JobRefOfEval(e)
		if planned[ref] || !state.IsOpenEval(state.Evals.Get(s, e.ID)) {
			continue
		}
		if e.Status == api.EvalStatusBlocked && misses[e.Priority] >= maxMisses && !slices.Contains(swept, e) {
			continue
		}
		if len(plans) >= maxJobsPerRound || places >= maxPlacementsPerRound || e.Priority < floor {
			return plans, e
		}
		planned[ref] = true
		p := l.plan(f, ref)
		if p.idle() {
			misses[e.Priority]++
			continue
		}
		plans, places = append(plans, p), places+len(p.Places)
		if p.Eval.Status == api.EvalStatusPending { // the job has more to place than one plan holds
			floor = e.Priority
		}
	}
	return plans, nil
}

// plan makes one plan for all of a job's evaluations that are due.
func (l *loop) plan(f *clusterView, ref state.JobRef) (p *plan) {
	evals := slices.DeleteFunc(slices.Collect(state.OpenEvals.Find(f.state, store.Key(api.EvalStatusPending, ref.Key()))),
		func(e *api.Evaluation) bool { return e.WaitUntil.After(f.now) })
	evals = slices.AppendSeq(evals, state.OpenEvals.Find(f.state, store.Key(api.EvalStatusBlocked, ref.Key())))
	// The work goes under the name of the evaluation that somebody is most likely watching.
	interest := func(e *api.Evaluation) int {
		return slices.Index([]string{state.TriggerDeployment, state.TriggerAllocFailure, state.TriggerPreemption, state.TriggerNodeDrain, state.TriggerNodeUpdate,
			state.TriggerAllocStop, state.TriggerPeriodicJob, state.TriggerScaling, state.TriggerJobRegister, state.TriggerJobDeregister}, e.TriggeredBy)
	}
	lead := slices.MaxFunc(evals, func(a, b *api.Evaluation) int {
		return cmp.Or(interest(a)-interest(b), cmp.Compare(a.CreateIndex, b.CreateIndex))
	})
	defer func() {
		if cause := recover(); cause != nil { // one job must not stop the scheduling of all
			p = l.failEval(f.state, lead, fmt.Errorf("%v\n%s", cause, debug.Stack()))
		}
	}()
	var spec *api.Job
	if j := state.GetJob(f.state, ref); j != nil {
		spec = j.Current(f.state).Spec
	}
	p = decide(f, ref, spec, *lead, false).plan
	for _, e := range evals {
		if e != lead {
			p.Cancel = append(p.Cancel, e.ID)
		}
	}
	return p
}

// commit sends the plans side by side, so that they share Raft entries.
func (l *loop) commit(ctx context.Context, plans []*plan) (failure error) {
	errs := make([]error, len(plans))
	var sending sync.WaitGroup
	for i, p := range plans {
		sending.Go(func() { _, errs[i] = commit.Run(ctx, l.log, p) })
	}
	sending.Wait()
	for i, p := range plans {
		switch {
		case errs[i] == nil:
			metrics.IncrCounter([]string{"scheduler", "placed"}, float32(len(p.Places)))
			delete(l.stale, p.Job)
		case errors.Is(errs[i], errStale):
			metrics.IncrCounter([]string{"scheduler", "stale_plans"}, 1)
			run := staleRun{plans: l.stale[p.Job].plans + 1}
			l.blocked.retryAll() // if it was a blocked one, it needs another try
			if run.plans >= maxStalePlans {
				run.until = time.Now().Add(stalePause)
				l.blocked.nextSweep = run.until
				l.logger.Warn("a job's plans keep being out of date", "namespace", p.Job.Namespace, "job", p.Job.ID, "plans", run.plans)
			}
			l.stale[p.Job] = run
		default:
			failure = errs[i]
		}
	}
	return failure
}

// failEval returns a plan that only fails an evaluation.
func (l *loop) failEval(s *store.Snapshot, e *api.Evaluation, bug error) *plan {
	l.logger.Error("bug in the scheduler", "namespace", e.Namespace, "job", e.JobID, "error", bug)
	j := cmp.Or(state.GetJob(s, state.JobRefOfEval(e)), new(state.Job))
	p := &plan{Job: state.JobRefOfEval(e), SpecIndex: j.SpecIndex, Plans: j.Plans, Eval: *e}
	p.Eval.Status, p.Eval.StatusDescription = api.EvalStatusFailed, "internal error; the leader's log has the details"
	return p
}
