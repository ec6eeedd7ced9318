package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
	"muster/internal/ops/why"
	"muster/internal/store"
)

// A Condition is how a job is doing, in one word. Nomad's own status is "running" for a job whose tasks all crash.
type Condition string

// The conditions.
const (
	Running   Condition = "running"
	Pending   Condition = "pending"
	Deploying Condition = "deploying"
	Reverted  Condition = "reverted"
	Degraded  Condition = "degraded" // some of it runs
	Failing   Condition = "failing"  // none of it runs as it should, and it is not over
	Failed    Condition = "failed"
	Complete  Condition = "complete"
	Idle      Condition = "idle" // it is meant to run nothing now
	Stopping  Condition = "stopping"
	Stopped   Condition = "stopped"
)

// Health is what a job's allocations and deployments show. It leaves out checks, which only nodes and the catalog know.
type Health struct {
	Condition Condition
	Reasons   []string `json:",omitempty"`
	Allocs    AllocCounts
	// Restarts is the sum over the allocations that are meant to run.
	Restarts uint64 `json:",omitempty"`
}

// AllocCounts has each allocation that still matters in one field. Those that were replaced are left out.
type AllocCounts struct {
	Running, Pending, Unplaced, Failing, Unknown, Failed, Lost, Complete, Stopping, Canaries int `json:",omitempty"`
}

// healthOf judges a job that launches no others. It reads the job's allocations that are not steady.
func healthOf(s *store.Snapshot, j *state.Job, now time.Time) Health {
	h := Health{Allocs: AllocCounts{Running: j.CountSteady(s)}}
	for a := range state.UnsteadyAllocsByJob.Find(s, j.Key()) {
		if a.JobCreateIndex == j.CreateIndex {
			h.count(s, a, now)
		}
	}
	if j.Stopped {
		h.Allocs = AllocCounts{Stopping: h.Allocs.Stopping}
		h.Condition = Stopped
		if h.Allocs.Stopping > 0 {
			h.Condition = Stopping
		}
		return h
	}
	for _, group := range j.Summary {
		h.Allocs.Unplaced += group.Queued
	}
	h.judgeAllocs(s, j)
	h.judgeDeployment(s, j)
	return h
}

func (h *Health) count(s *store.Snapshot, a *state.Alloc, now time.Time) {
	n := &h.Allocs
	switch {
	case a.Active():
		h.countActive(s, a, now)
	case !a.Ended():
		n.Stopping++
	case a.Next != "" || a.Stopped:
	case a.Status == api.AllocClientStatusFailed:
		n.Failed++
	case a.Status == api.AllocClientStatusLost:
		n.Lost++
	default:
		n.Complete++
	}
}

func (h *Health) countActive(s *store.Snapshot, a *state.Alloc, now time.Time) {
	n := &h.Allocs
	for _, task := range a.Tasks.Unpack() {
		h.Restarts += task.Restarts
	}
	if a.Canary {
		n.Canaries++
	}
	crashes := func(f taskFault) bool { return !isWait(f.event) }
	switch {
	case a.Unknown():
		n.Unknown++
	case a.Calm():
		n.Running++
	case a.Health != nil && !a.Health.Healthy, slices.ContainsFunc(taskFaults(s, a, now), crashes):
		n.Failing++
	case a.Status == api.AllocClientStatusRunning:
		n.Running++
	default:
		n.Pending++
	}
}

func (h *Health) judgeAllocs(s *store.Snapshot, j *state.Job) {
	n := h.Allocs
	h.reason(n.Unplaced, "cannot be placed")
	h.reason(n.Failing, "with a task that fails or is unhealthy")
	h.reason(n.Unknown, "on a client that does not answer")
	h.reason(n.Failed, "failed and not replaced")
	h.reason(n.Lost, "lost and not replaced")
	hasCount := func(group *api.TaskGroup) bool { return *group.Count > 0 }
	switch {
	case len(h.Reasons) > 0 && j.Status == state.JobDead:
		h.Condition = Failed
	case len(h.Reasons) > 0 && n.Running > 0:
		h.Condition = Degraded
	case len(h.Reasons) > 0:
		h.Condition = Failing
	case n.Running > 0 && n.Pending == 0:
		h.Condition = Running
	case n.Pending > 0 || state.OpenEvals.First(s, store.Key(api.EvalStatusPending, j.Key())) != nil:
		h.Condition = Pending
	case !slices.ContainsFunc(j.Current(s).Spec.TaskGroups, hasCount):
		h.Condition = Idle
		h.Reasons = []string{"every group has count = 0"}
	case j.Type == api.JobTypeSystem, j.Type == api.JobTypeSysbatch && !hasCompleted(j):
		h.Condition = Failing
		h.Reasons = []string{"it runs on no client"}
	case jobspec.IsBatch(j.Type) && hasCompleted(j):
		h.Condition = Complete
	default:
		h.Condition = Failed
		h.Reasons = []string{"none of its allocations runs"}
	}
}

// hasCompleted holds after the job's allocations have been collected too.
func hasCompleted(j *state.Job) bool {
	for _, group := range j.Summary {
		if group.Complete > 0 {
			return true
		}
	}
	return false
}

func (h *Health) reason(allocs int, words string) {
	if allocs > 0 {
		h.Reasons = append(h.Reasons, why.Count(allocs, "allocation")+" "+words)
	}
}

func (h *Health) judgeDeployment(s *store.Snapshot, j *state.Job) {
	worsen := func(to Condition, reason string) {
		if h.Condition == Running || h.Condition == Pending && to == Deploying {
			h.Condition = to
		}
		h.Reasons = append(h.Reasons, reason)
	}
	current, reverted := deploymentsOf(s, j)
	switch {
	case current != nil && current.Status == api.DeploymentStatusFailed:
		worsen(Degraded, fmt.Sprintf("the deployment of version %d has failed", current.JobVersion))
	case reverted != nil:
		worsen(Reverted, fmt.Sprintf("version %d failed, and was reverted", reverted.JobVersion))
	case !current.Active():
	case current.Status == api.DeploymentStatusPaused:
		worsen(Deploying, "the deployment is paused")
	case isReadyForPromotion(current):
		worsen(Deploying, "the canaries wait to be promoted")
	default:
		worsen(Deploying, fmt.Sprintf("version %d is being deployed", current.JobVersion))
	}
}

// deploymentsOf returns the deployment of a job's current version, and the failed one that this version reverts. Either may be nil.
func deploymentsOf(s *store.Snapshot, j *state.Job) (current, reverted *state.Deployment) {
	version := *j.Current(s).Spec.Version
	for d := range state.DeploymentsByJob.Find(s, j.Key()) {
		switch {
		case d.JobCreateIndex != j.CreateIndex:
		case d.JobVersion == version && (current == nil || d.CreateIndex > current.CreateIndex):
			current = d
		case d.JobVersion+1 == version && strings.Contains(d.StatusDescription, " - rolling back to"):
			reverted = d
		}
	}
	return current, reverted
}
