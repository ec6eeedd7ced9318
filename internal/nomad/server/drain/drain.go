// Package drain takes nodes out of service: it makes them ineligible, moves
// their allocations away at the pace that each job allows, and purges them.
package drain

import (
	"context"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cluster"
	"muster/internal/lib/wait"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

var draining = store.NewIndex(state.Nodes, func(n *state.Node) []string {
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

// nextStep works out the step that is due, and returns the time at which a deadline will call for another.
func nextStep(s *store.Snapshot, now time.Time) (st step, again time.Time) {
	limiter := newMigrationLimiter(s)
	for n := range draining.Find(s, "") {
		forced := overdue(n, now)
		if !forced {
			again = wait.Sooner(again, n.DrainStrategy.ForceDeadline)
		}
		var system []*state.Alloc
		others := 0
		leaving := 0
		for a := range state.AllocsByNode.Find(s, n.ID) {
			isSystem := a.JobType == api.JobTypeSystem
			goesLast := isSystem || n.RunsCSINodePlugin(a.ID)
			switch {
			case a.Ended() && a.DiskIsAwaited(s): // whoever waits for the drain would switch the node off
				leaving++
				continue
			case a.Ended(), a.Unknown() && a.Stopped, isSystem && n.DrainStrategy.IgnoreSystemJobs:
				continue
			case a.Stopped || a.Migrate:
				leaving++
			case goesLast:
				system = append(system, a)
			case forced:
				st.Migrate = append(st.Migrate, a.ID)
			case a.JobType == api.JobTypeService:
				allowed := limiter.allow(a)
				if allowed {
					st.Migrate = append(st.Migrate, a.ID)
				}
			}
			if !goesLast {
				others++
			}
		}
		// System jobs and CSI plugins serve the others, so they go last. Batch jobs are left to finish.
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

func overdue(n *state.Node, now time.Time) bool {
	deadline := n.DrainStrategy.ForceDeadline
	return !deadline.IsZero() && !now.Before(deadline)
}

var advance = store.NewCommand("drain-advance", func(tx *store.Tx, st step) (struct{}, error) {
	limiter := newMigrationLimiter(tx.Snapshot)
	for _, id := range st.Migrate {
		a := state.Allocs.Get(tx.Snapshot, id)
		if !a.Active() {
			continue
		}
		if n := state.Nodes.Get(tx.Snapshot, a.NodeID); n != nil && n.Drain {
			// An update may have taken the group's spare allocations since the step was worked out.
			if tx.Level >= store.Level2 && a.JobType == api.JobTypeService && !overdue(n, tx.Now) {
				allowed := limiter.allow(a)
				if !allowed {
					continue
				}
			}
			next := *a
			next.Migrate = true
			next.Final = jobspec.IsBatch(a.JobType)
			state.SaveAlloc(tx, next)
			state.Evaluate(tx, a.Job, api.Evaluation{TriggeredBy: state.TriggerNodeDrain, NodeID: a.NodeID})
		}
	}
	for _, id := range st.Done {
		if n := state.Nodes.Get(tx.Snapshot, id); n != nil && n.Drain {
			next := *n
			next.DrainStrategy = nil
			next.LastDrain = new(*n.LastDrain)
			next.LastDrain.Status = api.DrainStatusComplete
			next.LastDrain.UpdatedAt = tx.Now
			state.SaveNode(tx, next, api.NodeEventSubsystemDrain, "Node drain complete")
		}
	}
	return struct{}{}, nil
})

// LeaderTask carries out the drains.
func LeaderTask(server *cluster.Server) cluster.LeaderTask {
	const pause = 50 * time.Millisecond // between looks, however busy the cluster is
	return cluster.LeaderTask{Name: "node drains", Run: func(ctx context.Context) error {
		return server.Repeat(ctx, func(s *store.Snapshot) (time.Time, error) {
			if draining.First(s, "") == nil {
				return time.Time{}, nil
			}
			st, again := nextStep(s, time.Now())
			if len(st.Migrate)+len(st.Done) > 0 {
				_, err := advance.Run(ctx, server, st)
				return again, err
			}
			wait.Sleep(ctx, pause)
			return again, nil
		}, state.Nodes.Topic(), state.Allocs.Topic())
	}}
}
