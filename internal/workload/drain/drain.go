// Package drain takes nodes out of service: it bars new work from them, moves
// their allocations away at the pace that each job allows, and purges them.
package drain

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cluster"
	"muster/internal/store"
	"muster/internal/workload/alloc"
	"muster/internal/workload/job"
	"muster/internal/workload/node"
)

var draining = store.NewIndex(node.Table, func(n *node.Node) []string {
	if n.Drain {
		return []string{""}
	}
	return nil
})

// A step is what the drains under way may do now.
type step struct {
	Migrate []string // allocations
	Done    []string // nodes
}

// next works out the step, and when a deadline will call for another.
func next(s *store.Snapshot, now time.Time) (st step, again time.Time) {
	spare := map[string]int{} // by job and group
	for n := range draining.Find(s, "") {
		deadline := n.DrainStrategy.ForceDeadline
		forced := !deadline.IsZero() && !now.Before(deadline)
		if !forced {
			again = cluster.Sooner(again, deadline)
		}
		var system []*alloc.Alloc
		others, leaving := 0, 0
		for a := range alloc.ByNode.Find(s, n.ID) {
			isSystem := a.JobType == api.JobTypeSystem
			switch {
			case a.Ended(), isSystem && n.DrainStrategy.IgnoreSystemJobs:
				continue
			case a.Stopped || a.Migrate:
				leaving++
			case isSystem:
				system = append(system, a)
			case forced || a.JobType == api.JobTypeService && mayMove(s, a, spare):
				st.Migrate = append(st.Migrate, a.ID)
			}
			if !isSystem {
				others++
			}
		}
		// System jobs serve the others, so they go last. Batch jobs are left to finish.
		if forced || others == 0 {
			for _, a := range system {
				st.Migrate = append(st.Migrate, a.ID)
			}
		}
		if forced || others+leaving+len(system) == 0 {
			st.Done = append(st.Done, n.ID)
		}
	}
	return st, again
}

// mayMove reports whether a's group can do without it for now. At most
// migrate.max_parallel of a group's count may be on the move or not yet judged.
func mayMove(s *store.Snapshot, a *alloc.Alloc, spare map[string]int) bool {
	if a.Canary {
		return true
	}
	key := store.Key(a.Job.Key(), a.Group)
	if _, known := spare[key]; !known {
		spare[key] = spareOf(s, a)
	}
	if !settled(s, a) { // one that has not started takes nothing from the group, and one that has is judged first
		return a.Status == api.AllocClientStatusPending
	}
	spare[key]--
	return spare[key] >= 0
}

func spareOf(s *store.Snapshot, of *alloc.Alloc) int {
	j := job.Get(s, of.Job)
	if j == nil {
		return 0 // its allocations are being stopped anyway
	}
	group := j.Current(s).Spec.LookupTaskGroup(of.Group)
	if group == nil || group.Migrate == nil {
		return 0
	}
	spare := *group.Migrate.MaxParallel - *group.Count
	for a := range alloc.ByJob.Find(s, of.Job.Key()) {
		if a.Group == of.Group && !a.Canary && settled(s, a) {
			spare++
		}
	}
	return spare
}

// settled reports whether an allocation counts as serving: it is staying, and nobody waits for its health.
func settled(s *store.Snapshot, a *alloc.Alloc) bool {
	return a.Active() && !a.Migrate && (a.Health != nil ||
		a.Status == api.AllocClientStatusRunning && (a.Previous == "" || alloc.JudgeOf(a, a.Spec(s).LookupTaskGroup(a.Group)) == nil))
}

var advance = store.NewCommand("drain-advance", func(tx *store.Tx, st step) (struct{}, error) {
	for _, id := range st.Migrate {
		a := alloc.Table.Get(tx.Snapshot, id)
		if !a.Active() {
			continue
		}
		if n := node.Table.Get(tx.Snapshot, a.NodeID); n != nil && n.Drain {
			next := *a
			next.Migrate, next.Final = true, job.IsBatch(a.JobType)
			alloc.Save(tx, next)
			job.Evaluate(tx, a.Job, api.Evaluation{TriggeredBy: job.NodeDrained, NodeID: a.NodeID})
		}
	}
	for _, id := range st.Done {
		if n := node.Table.Get(tx.Snapshot, id); n != nil && n.Drain {
			next := *n
			next.DrainStrategy, next.LastDrain = nil, new(*n.LastDrain)
			next.LastDrain.Status, next.LastDrain.UpdatedAt = api.DrainStatusComplete, tx.Now
			node.Save(tx, next, api.NodeEventSubsystemDrain, "Node drain complete")
		}
	}
	return struct{}{}, nil
})

// Duty carries out the drains.
func Duty(server *cluster.Server) cluster.Duty {
	const pace = 50 * time.Millisecond // between looks, however busy the cluster is
	return cluster.Duty{Name: "node drains", Run: func(ctx context.Context) error {
		return server.Repeat(ctx, func(s *store.Snapshot) (time.Time, error) {
			if draining.First(s, "") == nil {
				return time.Time{}, nil
			}
			st, again := next(s, time.Now())
			if len(slices.Concat(st.Migrate, st.Done)) > 0 {
				_, err := advance.Run(ctx, server, st)
				return again, err
			}
			time.Sleep(pace)
			return again, nil
		}, node.Table.Topic(), alloc.Table.Topic())
	}}
}
