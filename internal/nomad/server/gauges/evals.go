package gauges

import (
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/metric"
	"muster/internal/nomad/server/scheduler"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// Evaluations describes the open evaluations as Nomad's broker and its tracker of blocked evaluations would.
func Evaluations(set *metric.Set, s *store.Snapshot, now time.Time) {
	pending(set, s, now)
	blocked(set, s)
}

// pending counts one due evaluation of each job as ready, and the job's others as pending behind it.
func pending(set *metric.Set, s *store.Snapshot, now time.Time) {
	var behind, waiting float64
	ready := map[state.JobRef]bool{}
	readyByType := map[string]float64{api.JobTypeService: 0, api.JobTypeBatch: 0, api.JobTypeSystem: 0, api.JobTypeSysbatch: 0}
	waits := map[state.JobRef]time.Duration{}
	for e := range state.OpenEvals.Find(s, api.EvalStatusPending) {
		job := state.JobRefOfEval(e)
		switch {
		case e.WaitUntil.After(now):
			waiting++
			waits[job] = max(waits[job], e.WaitUntil.Sub(now))
		case ready[job]:
			behind++
		default:
			ready[job] = true
			readyByType[e.Type]++
		}
	}
	delete(readyByType, "")
	inFlight := scheduler.PlansInFlight()
	set.Gauge("nomad.nomad.plan.queue_depth", float64(inFlight))
	set.Gauge("nomad.nomad.broker.total_unacked", float64(inFlight))
	set.Gauge("nomad.nomad.broker.total_ready", float64(max(len(ready)-inFlight, 0)))
	set.Gauge("nomad.nomad.broker.total_pending", behind)
	set.Gauge("nomad.nomad.broker.total_waiting", waiting)
	for jobType, count := range readyByType {
		set.Gauge("nomad.nomad.broker."+jobType+".ready", count)
	}
	for job, wait := range waits {
		set.Gauge("nomad.nomad.broker.eval_waiting", wait.Seconds(), jobLabels(job)...)
	}
}

func jobLabels(job state.JobRef) []metric.Label {
	return metric.Labels("namespace", job.Namespace, "job", job.ID)
}

// A shortage is the MHz and MiB that allocations are waiting for.
type shortage struct{ cpu, memory float64 }

func blocked(set *metric.Set, s *store.Snapshot) {
	var count float64
	byJob := map[state.JobRef]shortage{}
	for e := range state.OpenEvals.Find(s, api.EvalStatusBlocked) {
		count++
		byJob[state.JobRefOfEval(e)] = shortageOf(s, e)
	}
	set.Gauge("nomad.nomad.blocked_evals.total_blocked", count)
	var all shortage
	for job, lacks := range byJob {
		set.Gauge("nomad.nomad.blocked_evals.job.cpu", lacks.cpu, jobLabels(job)...)
		set.Gauge("nomad.nomad.blocked_evals.job.memory", lacks.memory, jobLabels(job)...)
		all.cpu += lacks.cpu
		all.memory += lacks.memory
	}
	set.Gauge("nomad.nomad.blocked_evals.cpu", all.cpu)
	set.Gauge("nomad.nomad.blocked_evals.memory", all.memory)
}

// shortageOf adds up what the allocations that could not be placed ask for. As in Nomad, a resource counts only if a node ran out of it.
func shortageOf(s *store.Snapshot, e *api.Evaluation) (lacks shortage) {
	j := state.GetJob(s, state.JobRefOfEval(e))
	if j == nil {
		return lacks
	}
	for _, group := range j.Current(s).Spec.TaskGroups {
		failure := e.FailedTGAllocs[*group.Name]
		if failure == nil {
			continue
		}
		queued := float64(j.Summary[*group.Name].Queued)
		for _, task := range group.Tasks {
			if exhausted(failure, "cpu") && task.Resources.CPU != nil {
				lacks.cpu += queued * float64(*task.Resources.CPU)
			}
			if exhausted(failure, "memory") && task.Resources.MemoryMB != nil {
				lacks.memory += queued * float64(*task.Resources.MemoryMB)
			}
		}
	}
	return lacks
}

func exhausted(failure *api.AllocationMetric, resource string) bool {
	for dimension := range failure.DimensionExhausted {
		if strings.HasPrefix(dimension, resource) {
			return true
		}
	}
	return false
}
