package dryrun

import (
	"muster/internal/nomad/server/state"
	"muster/internal/ops/snapshot"
	"muster/internal/store"
)

// A workCheck finds the jobs and allocations that a restore would stop or start.
type workCheck struct {
	current *store.Snapshot

	stoppedJobs, startedJobs snapshot.Names
	unwanted                 []*state.Alloc  // rows of the current state
	unknownNodes             map[string]bool // by ID
}

func (c *workCheck) visit(p store.Pair) {
	isLive := func(j *state.Job) bool { return j != nil && !j.Stopped && j.Status != state.JobDead }
	switch job, other := rowsOf[state.Job](p); {
	case isLive(job) && !isLive(other):
		c.stoppedJobs.Add(jobName(job))
	case isLive(other) && !isLive(job):
		c.startedJobs.Add(jobName(other))
	}
	if alloc, other := rowsOf[state.Alloc](p); alloc.Active() && !other.Active() {
		c.unwanted = append(c.unwanted, alloc)
	}
	if node, other := rowsOf[state.Node](p); node != nil && other == nil {
		c.unknownNodes[node.ID] = true
	}
}

func (c *workCheck) fill(report *snapshot.Report) {
	report.StoppedJobs = c.stoppedJobs
	report.StartedJobs = c.startedJobs
	listed := map[string]bool{}
	for _, alloc := range c.unwanted {
		if !c.unknownNodes[alloc.NodeID] {
			report.StoppedAllocations.Add(allocName(alloc))
		} else if !listed[alloc.NodeID] {
			listed[alloc.NodeID] = true
			report.UnknownNodes.Add(alloc.NodeName)
		}
	}
}
