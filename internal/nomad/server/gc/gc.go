// Package gc removes the jobs, allocations, evaluations, deployments and nodes that ended long enough ago.
package gc

import (
	"context"
	"maps"
	"slices"
	"time"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/cluster"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

const jobsPerCommand = 64

// Thresholds are how long each kind of row is kept after it ends. An allocation is kept as long as its evaluation.
type Thresholds struct {
	Job        time.Duration `key:"job_gc_threshold" json:"JobGCThreshold"`
	Eval       time.Duration `key:"eval_gc_threshold" json:"EvalGCThreshold"`
	BatchEval  time.Duration `key:"batch_eval_gc_threshold" json:"BatchEvalGCThreshold"`
	Deployment time.Duration `key:"deployment_gc_threshold" json:"DeploymentGCThreshold"`
	Node       time.Duration `key:"node_gc_threshold" json:"NodeGCThreshold"`
	// Interval is the time between collections.
	Interval time.Duration `key:"job_gc_interval" json:"JobGCInterval"`
}

// DefaultThresholds are Nomad's.
var DefaultThresholds = Thresholds{
	Job: 4 * time.Hour, Eval: time.Hour, BatchEval: 24 * time.Hour, Deployment: time.Hour, Node: 24 * time.Hour, Interval: 5 * time.Minute,
}

// cutoffs are the times, in Unix nanoseconds, before which a row must have ended.
type cutoffs struct{ Job, Eval, BatchEval, Deployment, Node int64 }

func (t Thresholds) at(now time.Time) cutoffs {
	before := func(age time.Duration) int64 { return now.Add(-age).UnixNano() }
	return cutoffs{before(t.Job), before(t.Eval), before(t.BatchEval), before(t.Deployment), before(t.Node)}
}

// garbage is what can go of one job.
type garbage struct {
	job                                  bool
	allocs, evals, deployments, versions []string
}

func (l garbage) empty() bool {
	return !l.job && len(l.allocs)+len(l.evals)+len(l.deployments)+len(l.versions) == 0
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
// live job: to know not to run it again, or what to run in its stead.
func neededByScheduler(s *store.Snapshot, j *state.Job, a *state.Alloc) bool {
	group := j.Current(s).Spec.LookupTaskGroup(a.Group)
	switch {
	case group == nil, a.JobCreateIndex != j.CreateIndex, a.Next != "", a.Stopped && !a.Replace:
		return false
	case jobspec.IsSystem(a.JobType):
		return a.SpecIndex == j.SpecIndex && state.Nodes.Get(s, a.NodeID) != nil
	}
	return a.SpecIndex == j.SpecIndex || !jobspec.IsBatch(a.JobType)
}

func (c cutoffs) garbageOf(s *store.Snapshot, ref state.JobRef) (l garbage) {
	j, allocs := state.GetJob(s, ref), slices.Collect(state.AllocsByJob.Find(s, ref.Key()))
	l.job = j != nil && j.Status == state.JobDead && j.OpenEvals == 0 && j.StatusTime <= c.Job && (j.Stopped || jobspec.IsBatch(j.Type)) &&
		!slices.ContainsFunc(allocs, func(a *state.Alloc) bool { return !a.Ended() }) &&
		!slices.ContainsFunc(state.JobHistory(s, ref), func(v *state.JobVersion) bool { return v.Spec.VersionTag != nil })
	old := func(jobType string, ended int64) bool {
		return l.job || jobspec.IsBatch(jobType) && j != nil && ended <= c.BatchEval || (!jobspec.IsBatch(jobType) || j == nil) && ended <= c.Eval
	}
	live := j != nil && !l.job && !j.Stopped
	latest := map[slot]uint64{}
	for _, a := range allocs {
		latest[slotOf(a)] = max(latest[slotOf(a)], a.CreateIndex)
	}
	needed, versions := map[string]bool{}, map[uint64]bool{}
	for _, a := range allocs {
		if a.Ended() && old(a.JobType, a.EndTime) && (!live || !neededByScheduler(s, j, a) || latest[slotOf(a)] != a.CreateIndex) {
			l.allocs = append(l.allocs, a.ID)
		} else {
			needed[a.EvalID], needed[a.DeploymentID], versions[a.SpecIndex] = true, true, true
		}
	}
	for e := range state.EvalsByJob.Find(s, ref.Key()) {
		if !state.IsOpenEval(e) && !needed[e.ID] && old(e.Type, e.ModifyTime) {
			l.evals = append(l.evals, e.ID)
		}
	}
	for d := range state.DeploymentsByJob.Find(s, ref.Key()) {
		current := live && d.JobSpecModifyIndex == j.SpecIndex // its failure still holds the job back
		if !d.Active() && !needed[d.ID] && !current && (l.job || d.ModifyTime <= c.Deployment) {
			l.deployments = append(l.deployments, d.ID)
		}
	}
	for v := range state.JobVersions.Scan(s, store.Key(ref.Key(), "")) {
		if (v.Retired || l.job) && !versions[*v.Spec.JobModifyIndex] {
			l.versions = append(l.versions, v.Key())
		}
	}
	return l
}

func (c cutoffs) expired(n *state.Node) bool {
	return n != nil && !n.Up() && time.Unix(n.StatusUpdatedAt, 0).UnixNano() <= c.Node
}

// A collectRequest names where the leader saw litter. Apply looks again.
type collectRequest struct {
	Cutoffs cutoffs
	Jobs    []state.JobRef
	Nodes   []string
}

var collect = store.NewCommand("workload-collect", func(tx *store.Tx, c collectRequest) (struct{}, error) {
	for _, ref := range c.Jobs {
		l := c.Cutoffs.garbageOf(tx.Snapshot, ref)
		if l.job {
			state.DeleteJob(tx, ref)
		}
		remove(tx, state.Allocs, l.allocs)
		remove(tx, state.Evals, l.evals)
		remove(tx, state.Deployments, l.deployments)
		remove(tx, state.JobVersions, l.versions)
	}
	for _, id := range c.Nodes {
		if c.Cutoffs.expired(state.Nodes.Get(tx.Snapshot, id)) {
			state.Nodes.Delete(tx, id)
		}
	}
	return struct{}{}, nil
})

func remove[R any](tx *store.Tx, table *store.Table[R], keys []string) {
	for _, key := range keys {
		table.Delete(tx, key)
	}
}

func (c cutoffs) collect(ctx context.Context, log store.Log, s *store.Snapshot) error {
	refs := map[state.JobRef]bool{}
	for v := range state.JobVersions.Scan(s, "") {
		refs[state.JobRefOf(v.Spec)] = true
	}
	for e := range state.Evals.Scan(s, "") {
		refs[state.JobRefOfEval(e)] = true
	}
	for d := range state.Deployments.Scan(s, "") {
		refs[d.Job()] = true
	}
	withGarbage := slices.DeleteFunc(slices.Collect(maps.Keys(refs)), func(ref state.JobRef) bool { return c.garbageOf(s, ref).empty() })
	var sweeps []collectRequest
	for some := range slices.Chunk(withGarbage, jobsPerCommand) {
		sweeps = append(sweeps, collectRequest{Cutoffs: c, Jobs: some})
	}
	var nodes []string
	for n := range state.Nodes.Scan(s, "") {
		if c.expired(n) {
			nodes = append(nodes, n.ID)
		}
	}
	if nodes != nil {
		sweeps = append(sweeps, collectRequest{Cutoffs: c, Nodes: nodes})
	}
	for _, one := range sweeps {
		if _, err := collect.Run(ctx, log, one); err != nil {
			return err
		}
	}
	return nil
}

// LeaderTask collects at each interval.
func LeaderTask(server *cluster.Server, t Thresholds) cluster.LeaderTask {
	return cluster.LeaderTask{Name: "garbage collection", Run: func(ctx context.Context) error {
		return server.Repeat(ctx, func(s *store.Snapshot) (time.Time, error) {
			err := t.at(time.Now()).collect(ctx, server, s)
			return time.Now().Add(t.Interval), err
		})
	}}
}

// Routes returns the routes for housekeeping on demand.
func Routes() []route.Route {
	manage := []acl.Need{acl.ACLWrite.Need()}
	return []route.Route{{
		Pattern: "PUT /v1/system/gc", Doc: "Collect everything that has ended, however lately", Needs: manage,
		Handle: func(r *route.Request) (any, error) {
			now := time.Now().UnixNano()
			return nil, cutoffs{now, now, now, now, now}.collect(r.Context(), r, r.State)
		},
	}, {
		Pattern: "PUT /v1/system/reconcile/summaries", Doc: "Count each job's allocations afresh, without those that were collected", Needs: manage,
		Handle: func(r *route.Request) (any, error) {
			_, err := state.RecountSummaries.Run(r.Context(), r, struct{}{})
			return nil, err
		},
	}}
}
