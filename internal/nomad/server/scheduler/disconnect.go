package scheduler

import (
	"cmp"
	"math"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
)

const reasonReconnected = "alloc not needed due to disconnected client reconnect"

// wasAway reports whether the disconnect block has a say in what becomes of an allocation.
func wasAway(a *state.Alloc) bool { return a.Absence != nil || a.ReplaceAfter != 0 }

// classifyAbsent sorts those of a group's allocations whose nodes are or were silent, and returns the others, for classify.
func (p *planner) classifyAbsent(g *groupAllocs, members []*state.Alloc) []*state.Alloc {
	if !slices.ContainsFunc(members, wasAway) {
		return members
	}
	var others []*state.Alloc
	for _, a := range p.reconcileReturned(g, members) {
		existing := &g.existing
		predecessors := g.predecessors
		if p.awaitsPromotion(a) {
			existing = &g.canaries
			predecessors = g.canaryPredecessors
		}
		switch {
		case p.isFormerCanary(a):
			if a.Active() {
				p.stopAlloc(a, reasonNotNeeded)
			}
		case a.Pinned(), a.Next == "" && a.ReplaceAfter > p.now.UnixNano():
			*existing = append(*existing, a)
		case a.Absence == nil || !a.Active():
			others = append(others, a)
		case a.Migrate && a.Next != "":
			p.stopAlloc(a, reasonMigrating)
		case a.Migrate:
			others = append(others, a)
		case a.Next != "":
			g.unknown = append(g.unknown, a)
		case p.host(a.NodeID).Up() || !reschedules(g.group): // a node that is up is about to report
			*existing = append(*existing, a)
		default:
			g.unknown = append(g.unknown, a)
			predecessors[a.Index] = a
		}
	}
	return others
}

// isFormerCanary reports whether a is a canary of an earlier deployment of a service job.
func (p *planner) isFormerCanary(a *state.Alloc) bool {
	return a.Canary && (a.DeploymentID == "" || a.DeploymentID != p.deploymentFor(a.Group))
}

// awaitsPromotion reports whether a is a canary that runs beside the allocation with its index.
func (p *planner) awaitsPromotion(a *state.Alloc) bool {
	return a.Canary && !p.isFormerCanary(a) && p.deployment.TaskGroups[a.Group].AwaitsPromotion()
}

func reschedules(group *api.TaskGroup) bool {
	policy := group.ReschedulePolicy
	return policy != nil && (*policy.Unlimited || *policy.Attempts > 0)
}

// hasReturned reports whether an allocation's node is back, and has found it replaced although it runs or has done its work.
func hasReturned(a *state.Alloc) bool {
	return a.Absence != nil && !a.Unknown() && !a.Stopped && (!a.Ended() || didItsWork(a))
}

func didItsWork(a *state.Alloc) bool {
	return a.JobType == api.JobTypeBatch && a.Status == api.AllocClientStatusComplete
}

// reconcileReturned keeps one allocation at each index to which one has returned, and stops its rivals.
// It returns the members as the plan leaves them, without those that it stops.
func (p *planner) reconcileReturned(g *groupAllocs, members []*state.Alloc) (left []*state.Alloc) {
	type slot struct {
		index  int
		canary bool
	}
	slotOf := func(a *state.Alloc) slot { return slot{a.Index, p.awaitsPromotion(a)} }
	competes := func(a *state.Alloc) bool {
		return !p.isFormerCanary(a) && (hasReturned(a) || a.Next == "" && !a.Stopped)
	}
	winners := map[slot]*state.Alloc{}
	for _, a := range members {
		if hasReturned(a) && competes(a) {
			winners[slotOf(a)] = a
		}
	}
	strategy := jobspec.DisconnectOf(g.group).Reconcile
	for _, a := range members {
		if best := winners[slotOf(a)]; best != nil && competes(a) && p.compareRivals(strategy, a, best) < 0 {
			winners[slotOf(a)] = a
		}
	}
	for _, a := range members {
		switch winner := winners[slotOf(a)]; {
		case winner == nil || !competes(a):
			left = append(left, a)
		case a != winner:
			p.stopAlloc(a, reasonReconnected)
		case hasReturned(a):
			p.updates(a.Group).Reconnect++
			p.Keeps = append(p.Keeps, a.ID)
			kept := *a
			kept.Absence = nil
			kept.Next = ""
			kept.KeptIndex = math.MaxUint64
			left = append(left, &kept)
		default:
			left = append(left, a)
		}
	}
	return left
}

// compareRivals orders two allocations with one index, the one to keep first. The strategy decides only between two that are as fit.
func (p *planner) compareRivals(strategy api.ReconcileOption, a, b *state.Alloc) int {
	prefer := func(good func(*state.Alloc) bool) int {
		switch {
		case good(a) == good(b):
			return 0
		case good(a):
			return -1
		}
		return +1
	}
	fitness := cmp.Or(
		prefer(func(a *state.Alloc) bool { return didItsWork(a) && p.current(a) }),
		prefer(func(a *state.Alloc) bool { return a.Active() && !a.Unknown() }),
		prefer(func(a *state.Alloc) bool { return !a.Migrate }),
		prefer(func(a *state.Alloc) bool { return a.Health == nil || a.Health.Healthy }),
		prefer(func(a *state.Alloc) bool { return p.current(a) || !p.tasksDiffer(a) }),
	)
	originalFirst := cmp.Or(cmp.Compare(a.CreateIndex, b.CreateIndex), cmp.Compare(a.ID, b.ID))
	running := prefer(func(a *state.Alloc) bool { return a.Status == api.AllocClientStatusRunning })
	switch strategy {
	case api.ReconcileOptionKeepOriginal:
		return cmp.Or(fitness, originalFirst)
	case api.ReconcileOptionKeepReplacement:
		return cmp.Or(fitness, -originalFirst)
	case api.ReconcileOptionLongestRunning:
		return cmp.Or(fitness, running, cmp.Compare(p.runningSince(a), p.runningSince(b)), originalFirst)
	}
	return cmp.Or(fitness, running, cmp.Compare(b.Choice.Score, a.Choice.Score), originalFirst)
}

// runningSince returns when an allocation's leader task, or else the last of its main tasks, last started.
func (p *planner) runningSince(a *state.Alloc) (since int64) {
	tasks := a.Tasks.Unpack()
	for _, task := range a.Spec(p.state).LookupTaskGroup(a.Group).Tasks {
		if task.Lifecycle != nil && !task.Leader {
			continue
		}
		started := int64(math.MaxInt64)
		if reported := tasks[task.Name]; reported != nil && !reported.StartedAt.IsZero() {
			started = reported.StartedAt.UnixNano()
		}
		if task.Leader {
			return started
		}
		since = max(since, started)
	}
	return since
}

// stopUnneededUnknown stops the unknown allocations whose indexes the group no longer has. free are those that it is about to fill.
func (p *planner) stopUnneededUnknown(g *groupAllocs, free []int) {
	if len(g.unknown) == 0 {
		return
	}
	needed := map[int]bool{}
	for _, index := range free {
		needed[index] = true
	}
	for _, a := range g.existing {
		needed[a.Index] = true
	}
	for _, a := range g.unknown {
		if !needed[a.Index] && !p.awaitsPromotion(a) {
			p.stopAlloc(a, reasonNotNeeded)
		}
	}
}

// keepsItsIndex reports whether a surplus allocation is pinned, and no other has its index. It
// is stopped only once its node is back, or a higher count would put a second one beside it.
func (g *groupAllocs) keepsItsIndex(a *state.Alloc) bool {
	return a.Pinned() && !slices.ContainsFunc(g.existing, func(other *state.Alloc) bool { return other.Index == a.Index })
}

// awaitsReplacing reports whether some unknown allocation will need a destructive update when it is back.
func (p *planner) awaitsReplacing(g *groupAllocs) bool {
	return slices.ContainsFunc(slices.Concat(g.unknown, g.existing), func(a *state.Alloc) bool {
		return a.Unknown() && a.Next == "" && !p.current(a) && p.tasksDiffer(a)
	})
}
