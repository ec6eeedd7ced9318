package gauges

import (
	"maps"
	"slices"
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

func (s shortage) plus(other shortage) shortage {
	return shortage{s.cpu + other.cpu, s.memory + other.memory}
}

// A nodeSet is the nodes on which allocations wait for room.
type nodeSet struct{ datacenter, class, pool string }

func blocked(set *metric.Set, s *store.Snapshot) {
	var count float64
	byJob := map[state.JobRef]shortage{}
	byNodes := map[nodeSet]shortage{}
	for e := range state.OpenEvals.Find(s, api.EvalStatusBlocked) {
		count++
		ref := state.JobRefOfEval(e)
		for group, failure := range e.FailedTGAllocs {
			lacks := shortageOf(s, ref, group, failure)
			byJob[ref] = byJob[ref].plus(lacks)
			for _, nodes := range fullNodes(failure) {
				byNodes[nodes] = byNodes[nodes].plus(lacks)
			}
		}
	}
	set.Gauge("nomad.nomad.blocked_evals.total_blocked", count)
	for job, lacks := range byJob {
		set.Gauge("nomad.nomad.blocked_evals.job.cpu", lacks.cpu, jobLabels(job)...)
		set.Gauge("nomad.nomad.blocked_evals.job.memory", lacks.memory, jobLabels(job)...)
	}
	for nodes, lacks := range byNodes {
		labels := metric.Labels("datacenter", nodes.datacenter, "node_class", nodes.class, "node_pool", nodes.pool)
		set.Gauge("nomad.nomad.blocked_evals.cpu", lacks.cpu, labels...)
		set.Gauge("nomad.nomad.blocked_evals.memory", lacks.memory, labels...)
	}
}

// fullNodes returns each datacenter that has nodes for the group, with each class that had no room.
func fullNodes(failure *api.AllocationMetric) (sets []nodeSet) {
	classes := slices.Collect(maps.Keys(failure.ClassExhausted))
	if len(classes) == 0 {
		classes = []string{""}
	}
	for datacenter, nodes := range failure.NodesAvailable {
		if nodes == 0 {
			continue
		}
		for _, class := range classes {
			sets = append(sets, nodeSet{datacenter, class, failure.NodePool})
		}
	}
	return sets
}

// shortageOf adds up what a group's queued allocations ask for. As in Nomad, a resource counts only if a node ran out of it.
func shortageOf(s *store.Snapshot, ref state.JobRef, name string, failure *api.AllocationMetric) (lacks shortage) {
	j := state.GetJob(s, ref)
	if j == nil {
		return lacks
	}
	group := j.Current(s).Spec.LookupTaskGroup(name)
	if group == nil {
		return lacks
	}
	queued := float64(j.Summary[name].Queued)
	for _, task := range group.Tasks {
		if exhausted(failure, "cpu") && task.Resources.CPU != nil {
			lacks.cpu += queued * float64(*task.Resources.CPU)
		}
		if exhausted(failure, "memory") && task.Resources.MemoryMB != nil {
			lacks.memory += queued * float64(*task.Resources.MemoryMB)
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
