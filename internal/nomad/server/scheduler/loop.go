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
	maxPlacementsPerRound = 4 * maxPlacements
	// maxMisses is how many blocked jobs of one priority may fail to fit before the rest of them are left to the sweep.
	maxMisses = 256
)

// LeaderTask runs the scheduler on the leader.
func LeaderTask(server *cluster.Server, logger hclog.Logger) cluster.LeaderTask {
	return cluster.LeaderTask{Name: "scheduler", Run: func(ctx context.Context) error {
		l := &loop{log: server, logger: logger, stale: map[state.JobRef]staleRun{}}
		return server.Repeat(ctx, func(s *store.Snapshot) (time.Time, error) { return l.round(ctx, s, time.Now()) },
			state.Evals.Topic(), store.Exactly(state.CapacityTopic), state.Nodes.Topic(), settings.Table.Topic())
	}}
}

// A loop is the scheduler during one leadership. The pending evaluations in the state are its
// queue, so a new leader carries on where the last one stopped.
type loop struct {
	log    store.Log
	logger hclog.Logger

	nodes   []*state.Node
	nodesAt uint64 // the index of the nodes when they were listed
	carried int    // for the next clusterView

	stale   map[state.JobRef]staleRun
	blocked blockedQueue
}

// A staleRun counts a job's plans that were refused one after another. After maxStalePlans
// the job is not planned until a pause has passed, so that it cannot fill the log.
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

// round plans the most urgent jobs and commits the plans. It returns when to run again if the state does not change.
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
	due = append(due, swept...)
	if len(due) == 0 {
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
		l.nodes = schedulableNodes(s)
		l.nodesAt = index
	}
	var seed [32]byte
	_, _ = rand.Read(seed[:])
	view := newClusterView(s, l.nodes, now, seed)
	view.carried = l.carried
	l.carried = 0
	planned := map[state.JobRef]bool{}
	places := 0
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
			l.carried, _ = view.resumeAt()
			return plans, e
		}
		planned[ref] = true
		p := l.plan(view, ref)
		if p.idle() {
			misses[e.Priority]++
			if sameReasons(state.Evals.Get(s, p.Eval.ID).FailedTGAllocs, p.Eval.FailedTGAllocs) {
				continue
			}
		}
		plans = append(plans, p)
		places += len(p.Places)
		if p.Eval.Status == api.EvalStatusPending { // the job has more to place than one plan holds
			floor = e.Priority
		}
	}
	return plans, nil
}

// plan makes one plan for all of a job's evaluations that are due.
func (l *loop) plan(view *clusterView, ref state.JobRef) (p *plan) {
	evals := slices.Collect(state.OpenEvals.Find(view.state, store.Key(api.EvalStatusPending, ref.Key())))
	evals = slices.DeleteFunc(evals, func(e *api.Evaluation) bool { return e.WaitUntil.After(view.now) })
	evals = slices.AppendSeq(evals, state.OpenEvals.Find(view.state, store.Key(api.EvalStatusBlocked, ref.Key())))
	lead := leadEval(evals)
	defer measurePlanning(lead.Type, time.Now())
	defer func() {
		if cause := recover(); cause != nil { // one job must not stop the scheduling of all
			p = l.failEval(view.state, lead, fmt.Errorf("%v\n%s", cause, debug.Stack()))
		}
	}()
	var spec *api.Job
	if j := state.GetJob(view.state, ref); j != nil {
		spec = j.Current(view.state).Spec
	}
	p = decide(view, ref, spec, *lead, false).plan
	for _, e := range evals {
		if e != lead {
			p.Cancel = append(p.Cancel, e.ID)
		}
	}
	return p
}

// triggersByInterest orders triggers by how likely somebody is to be watching their evaluation, the least likely first.
var triggersByInterest = []string{
	state.TriggerDeployment, state.TriggerAllocFailure, state.TriggerPreemption, state.TriggerNodeDrain, state.TriggerNodeUpdate,
	state.TriggerDisconnectTimeout, state.TriggerReconnect,
	state.TriggerAllocStop, state.TriggerPeriodicJob, state.TriggerScaling, state.TriggerJobRegister, state.TriggerJobDeregister,
}

// leadEval returns the one of a job's evaluations that the plan is recorded under.
func leadEval(evals []*api.Evaluation) *api.Evaluation {
	interest := func(e *api.Evaluation) int { return slices.Index(triggersByInterest, e.TriggeredBy) }
	return slices.MaxFunc(evals, func(a, b *api.Evaluation) int {
		return cmp.Or(interest(a)-interest(b), cmp.Compare(a.CreateIndex, b.CreateIndex))
	})
}

// commit sends the plans concurrently, so that they share Raft entries.
func (l *loop) commit(ctx context.Context, plans []*plan) (failure error) {
	errs := make([]error, len(plans))
	var sending sync.WaitGroup
	for i, p := range plans {
		sending.Go(func() {
			defer startSubmit()()
			_, errs[i] = commit.Run(ctx, l.log, p)
		})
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
			l.blocked.retryAll() // the evaluation may have been a blocked one, which needs another try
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
	p.Eval.Status = api.EvalStatusFailed
	p.Eval.StatusDescription = "internal error; the leader's log has the details"
	return p
}
