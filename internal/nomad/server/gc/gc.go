// Package gc removes the jobs, allocations, evaluations, deployments and nodes that ended long enough ago.
package gc

import (
	"context"
	"maps"
	"slices"
	"time"

	"muster/internal/cluster"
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

// A collectRequest names the jobs and nodes in which the leader found garbage. Apply works out again what can be deleted.
type collectRequest struct {
	Cutoffs cutoffs
	Jobs    []state.JobRef
	Nodes   []string
}

var collect = store.NewCommand("workload-collect", func(tx *store.Tx, c collectRequest) (struct{}, error) {
	for _, ref := range c.Jobs {
		g := c.Cutoffs.garbageOf(tx.Snapshot, ref)
		if g.job {
			state.DeleteJob(tx, ref)
		}
		remove(tx, state.Allocs, g.allocs)
		remove(tx, state.Evals, g.evals)
		remove(tx, state.Deployments, g.deployments)
		remove(tx, state.JobVersions, g.versions)
	}
	for _, id := range c.Nodes {
		if c.Cutoffs.expired(tx.Snapshot, state.Nodes.Get(tx.Snapshot, id)) {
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
	var requests []collectRequest
	for some := range slices.Chunk(withGarbage, jobsPerCommand) {
		requests = append(requests, collectRequest{Cutoffs: c, Jobs: some})
	}
	var nodes []string
	for n := range state.Nodes.Scan(s, "") {
		if c.expired(s, n) {
			nodes = append(nodes, n.ID)
		}
	}
	if nodes != nil {
		requests = append(requests, collectRequest{Cutoffs: c, Nodes: nodes})
	}
	for _, request := range requests {
		if _, err := collect.Run(ctx, log, request); err != nil {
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
