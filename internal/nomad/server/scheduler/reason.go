package scheduler

import (
	"maps"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// Clients show why a job is not placed only while it has a blocked evaluation, and take the reason from its newest
// evaluation that has one. So a job keeps a blocked evaluation while it has a reason, and that holds the current one.

// recordFailure says why no node has taken the allocation that is being placed.
func (pl *placer) recordFailure() {
	pl.candidate(len(pl.nodes)) // all nodes count, or the reasons would depend on where the search began
	pl.failures[*pl.group.Name] = pl.failureMetrics(pl.candidates)
	pl.explainer.explainGroup(pl)
}

// suitsNoNode reports whether the group is to run, and no node is feasible.
func (g *systemGroup) suitsNoNode() bool {
	return len(g.candidates)+len(g.existing) == 0 && *g.group.Count > 0
}

// recordFailures says why the refused nodes have no room, or why no node is feasible.
// What an update would replace counts as free, or an allocation would seem to collide with its own port.
func (g *systemGroup) recordFailures(refused []*candidate) {
	var replaced []*state.Alloc
	for _, c := range refused {
		previous := g.latest[c.ID]
		held := g.release(previous)
		if held {
			replaced = append(replaced, previous)
		}
	}
	if len(refused) > 0 || g.suitsNoNode() {
		failure := g.failureMetrics(refused)
		failure.CoalescedFailures = max(len(refused)-1, 0)
		g.failures[*g.group.Name] = failure
	}
	g.explainer.explainSystemGroup(g, refused)
	for _, a := range replaced {
		g.occupy(a)
	}
}

// waits reports whether the job is to have a blocked evaluation. A sysbatch job that suits no node has ended.
func (p *planner) waits() bool {
	for _, n := range p.Queued {
		if n > 0 {
			return true
		}
	}
	return len(p.failures) > 0 && *p.spec.Type != api.JobTypeSysbatch
}

// keepsReasons reports whether the deployment has been halted while the job was blocked.
// The plan then places nothing new, and must find out in another way whether the reason still holds.
func (p *planner) keepsReasons() bool {
	return p.halted() && state.OpenEvals.First(p.state, store.Key(api.EvalStatusBlocked, p.Job.Key())) != nil
}

// checkHeldBack records a failure if the next allocation of a halted deployment would find no node.
// free are the group's vacant indexes before the plan, and canaries is how many it is to have.
func (p *planner) checkHeldBack(g *groupAllocs, free []int, canaries int) {
	var previous *state.Alloc
	index := 0
	switch vacant := slices.IndexFunc(free, func(i int) bool { return g.predecessors[i] == nil }); {
	case len(g.canaries) < canaries:
	case canaries > 0:
		return
	case vacant >= 0:
		index = free[vacant]
	case len(g.destructive) > 0:
		previous = g.destructive[0]
		index = previous.Index
	default:
		return
	}
	pl := p.placer(p.spec, g.name)
	pl.placing = p.newAlloc(p.spec, g.name, index, previous)
	released := p.release(previous)
	pl.candidate(len(p.nodes))
	if !slices.ContainsFunc(pl.candidates, pl.couldTake) {
		pl.recordFailure()
	}
	if released {
		p.occupy(previous)
	}
}

// heldBackWithoutRoom returns the nodes on which a halted deployment could not replace the group's allocation.
func (g *systemGroup) heldBackWithoutRoom() (full []*candidate) {
	if !g.keepsReasons() {
		return nil
	}
	for _, old := range g.destructive {
		c := g.newCandidate(g.host(old.NodeID))
		g.placing = g.newAlloc(g.planner.spec, old.Group, 0, old)
		released := g.release(old)
		if c.Schedulable() && !g.couldTake(c) {
			full = append(full, c)
		}
		if released {
			g.occupy(old)
		}
	}
	return full
}

// couldTake reports whether c has room for the allocation being placed, or could make it by preemption.
func (pl *placer) couldTake(c *candidate) bool {
	if pl.whyExcluded(c) != "" {
		return false
	}
	if pl.whyExhausted(c.host, &c.usage) != "" {
		return pl.mayPreempt() && len(pl.victims(c)) > 0
	}
	_, ok := pl.assignPorts(pl.random, c.host)
	return ok
}

// sameReasons reports whether two evaluations' failures name the same causes. How many nodes
// each applies to does not count, or every node that joins would have every blocked evaluation written again.
func sameReasons(a, b map[string]*api.AllocationMetric) bool {
	sameKeys := func(a, b map[string]int) bool { return maps.EqualFunc(a, b, func(int, int) bool { return true }) }
	return maps.EqualFunc(a, b, func(a, b *api.AllocationMetric) bool {
		return (a.NodesInPool == 0) == (b.NodesInPool == 0) && (a.NodesEvaluated == 0) == (b.NodesEvaluated == 0) &&
			sameKeys(a.ConstraintFiltered, b.ConstraintFiltered) && sameKeys(a.DimensionExhausted, b.DimensionExhausted)
	})
}
