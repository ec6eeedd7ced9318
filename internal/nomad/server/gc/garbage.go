package gc

import (
	"slices"
	"time"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// garbage is what can be deleted of one job: the job itself, and the keys of its other rows.
type garbage struct {
	job                                  bool
	allocs, evals, deployments, versions []string
}

func (g garbage) empty() bool {
	return !g.job && len(g.allocs)+len(g.evals)+len(g.deployments)+len(g.versions) == 0
}

// A slot is what one allocation at a time holds: an index of a group or, for a system job, a node.
type slot struct {
	group, nodeID string
	index         int
	canary        bool
}

func slotOf(a *state.Alloc) slot {
	if jobspec.IsSystem(a.JobType) {
		return slot{group: a.Group, nodeID: a.NodeID}
	}
	return slot{group: a.Group, index: a.Index, canary: a.Canary}
}

// neededByScheduler reports whether the scheduler still needs an ended allocation of a
// live job: to know not to run it again, or what to run in its place.
func neededByScheduler(s *store.Snapshot, j *state.Job, a *state.Alloc) bool {
	group := j.Current(s).Spec.LookupTaskGroup(a.Group)
	switch {
	case group == nil, a.JobCreateIndex != j.CreateIndex, a.Next != "", a.Stopped && !a.Replace:
		return false
	case a.ReplaceAfter != 0:
		return true
	case jobspec.IsSystem(a.JobType):
		return a.SpecIndex == j.SpecIndex && state.Nodes.Get(s, a.NodeID) != nil
	}
	return a.SpecIndex == j.SpecIndex || !jobspec.IsBatch(a.JobType)
}

// jobExpired reports whether a job with those allocations ended long enough ago. A tagged version keeps its job.
func (c cutoffs) jobExpired(s *store.Snapshot, j *state.Job, allocs []*state.Alloc) bool {
	finished := j.Status == state.JobDead && j.OpenEvals == 0 && (j.Stopped || jobspec.IsBatch(j.Type))
	if !finished || j.StatusTime > c.Job {
		return false
	}
	if slices.ContainsFunc(allocs, func(a *state.Alloc) bool { return !a.Ended() }) {
		return false
	}
	return !slices.ContainsFunc(state.JobHistory(s, j.JobRef), func(v *state.JobVersion) bool { return v.Spec.VersionTag != nil })
}

func (c cutoffs) garbageOf(s *store.Snapshot, ref state.JobRef) (g garbage) {
	j := state.GetJob(s, ref)
	allocs := slices.Collect(state.AllocsByJob.Find(s, ref.Key()))
	g.job = j != nil && c.jobExpired(s, j, allocs)
	old := func(jobType string, ended int64) bool {
		cutoff := c.Eval
		if jobspec.IsBatch(jobType) && j != nil {
			cutoff = c.BatchEval
		}
		return g.job || ended <= cutoff
	}
	live := j != nil && !g.job && !j.Stopped
	latest := map[slot]uint64{}
	for _, a := range allocs {
		latest[slotOf(a)] = max(latest[slotOf(a)], a.HeldSince())
	}
	needed := map[string]bool{}
	versions := map[uint64]bool{}
	for _, a := range allocs {
		keepsDisk := live && a.HoldsOnlyDisk(s)
		if a.Ended() && old(a.JobType, a.EndTime) && !keepsDisk && (!live || !neededByScheduler(s, j, a) || latest[slotOf(a)] != a.HeldSince()) {
			g.allocs = append(g.allocs, a.ID)
		} else {
			needed[a.EvalID] = true
			needed[a.DeploymentID] = true
			versions[a.SpecIndex] = true
		}
	}
	for e := range state.EvalsByJob.Find(s, ref.Key()) {
		if !state.IsOpenEval(e) && !needed[e.ID] && old(e.Type, e.ModifyTime) {
			g.evals = append(g.evals, e.ID)
		}
	}
	for d := range state.DeploymentsByJob.Find(s, ref.Key()) {
		current := live && d.JobSpecModifyIndex == j.SpecIndex // its failure still holds the job back
		if !d.Active() && !needed[d.ID] && !current && (g.job || d.ModifyTime <= c.Deployment) {
			g.deployments = append(g.deployments, d.ID)
		}
	}
	for v := range state.JobVersions.Scan(s, store.Key(ref.Key(), "")) {
		if (v.Retired || g.job) && !versions[*v.Spec.JobModifyIndex] {
			g.versions = append(g.versions, v.Key())
		}
	}
	return g
}

// expired reports whether a node has been down for long enough. An unknown allocation keeps its node.
func (c cutoffs) expired(s *store.Snapshot, n *state.Node) bool {
	return n != nil && !n.Up() && time.Unix(n.StatusUpdatedAt, 0).UnixNano() <= c.Node && state.UnknownAllocs.First(s, n.ID) == nil
}
