package scheduler

import (
	"cmp"
	"maps"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
)

// groupAllocs are the allocations of one group of a service or batch job, sorted by what is to
// become of them. The group has Count indexes, and at most one allocation holds each.
type groupAllocs struct {
	group *api.TaskGroup
	name  string
	// existing allocations hold an index: they are active, or ended by themselves and have not been replaced.
	existing []*state.Alloc
	// surplus allocations are beyond Count, or have an index that another holds too.
	surplus []*state.Alloc
	// retagging is set while a promoted canary is not yet listed under the group's main tags.
	retagging bool
	// canaries run beside the existing allocations until they are promoted.
	canaries []*state.Alloc
	// predecessors, by index, were stopped and are to be replaced. The next allocation with that index names them as Previous.
	predecessors, canaryPredecessors map[int]*state.Alloc
	// destructive and inPlace are the existing allocations that are active and run an older version, by the update that they need.
	destructive, inPlace []*state.Alloc
	// unknown allocations are on silent nodes, and have left their indexes to replacements.
	unknown []*state.Alloc
}

// reconcile plans a service or batch job, given its allocations by group.
func (p *planner) reconcile(members map[string][]*state.Alloc) {
	groups := map[string]*groupAllocs{}
	for _, group := range p.spec.TaskGroups {
		groups[*group.Name] = p.classify(group, members[*group.Name])
	}
	if !p.deployed() {
		p.beginDeployment(func(group *api.TaskGroup) (total, canaries int) {
			if g := groups[*group.Name]; p.rolls(group) && *group.Update.Canary > 0 && (len(g.destructive) > 0 || p.awaitsReplacing(g)) {
				canaries = *group.Update.Canary
			}
			return *group.Count, canaries
		})
	}
	for _, group := range p.spec.TaskGroups {
		p.reconcileGroup(groups[*group.Name])
	}
}

// classify sorts a group's allocations, and stops those that must move and the canaries of other deployments.
func (p *planner) classify(group *api.TaskGroup, members []*state.Alloc) *groupAllocs {
	g := &groupAllocs{group: group, name: *group.Name, predecessors: map[int]*state.Alloc{}, canaryPredecessors: map[int]*state.Alloc{}}
	batch := jobspec.IsBatch(*p.spec.Type)
	for _, a := range p.classifyAbsent(g, members) {
		existing := &g.existing
		predecessors := g.predecessors
		stray := p.isFormerCanary(a)
		if p.awaitsPromotion(a) {
			existing = &g.canaries
			predecessors = g.canaryPredecessors
		}
		switch {
		case a.Next != "", a.Stopped && (!a.Replace || stray), batch && !a.Active() && !p.current(a):
			continue
		case stray:
			p.stopAlloc(a, reasonNotNeeded)
			continue
		case a.Final:
			if a.Active() {
				p.stopForMigration(a)
			}
			if p.current(a) {
				*existing = append(*existing, a)
			}
			continue
		case a.Active() && a.Migrate:
			p.stopForMigration(a)
		case a.Stopped, a.Status == api.AllocClientStatusComplete && !batch: // it is only a predecessor
		default:
			*existing = append(*existing, a)
			continue
		}
		if known := predecessors[a.Index]; known == nil || known.HeldSince() < a.HeldSince() {
			predecessors[a.Index] = a
		}
	}
	p.separateSurplus(g)
	for _, a := range g.existing {
		g.retagging = g.retagging || a.Active() && a.Retagging && !a.Unknown()
		if a.Active() && !a.Unknown() && !p.current(a) {
			if p.mustReplace(a) {
				g.destructive = append(g.destructive, a)
			} else {
				g.inPlace = append(g.inPlace, a)
			}
		}
	}
	sortUnhealthyFirst(g.destructive)
	return g
}

// separateSurplus leaves at most Count existing allocations, one to an index. It favours the current version, then the active, then low indexes.
func (p *planner) separateSurplus(g *groupAllocs) {
	rank := func(a *state.Alloc) (n int) {
		if !p.current(a) {
			n += 2
		}
		if !a.Active() {
			n++
		}
		return n
	}
	slices.SortFunc(g.existing, func(a, b *state.Alloc) int {
		return cmp.Or(rank(a)-rank(b), a.Index-b.Index, cmp.Compare(b.CreateIndex, a.CreateIndex))
	})
	taken := map[int]bool{}
	g.existing = slices.DeleteFunc(g.existing, func(a *state.Alloc) bool {
		if taken[a.Index] || len(taken) == *g.group.Count {
			g.surplus = append(g.surplus, a)
			return true
		}
		taken[a.Index] = true
		return false
	})
}

// formerCount returns the group's count in the newest of the older versions that hold or have just left its indexes.
func (p *planner) formerCount(g *groupAllocs) (count int) {
	var newest uint64
	for _, a := range slices.Concat(g.existing, g.surplus, slices.Collect(maps.Values(g.predecessors))) {
		if !p.current(a) && a.SpecIndex > newest {
			newest = a.SpecIndex
			count = *a.Spec(p.state).LookupTaskGroup(g.name).Count
		}
	}
	return count
}

// stopSurplus stops the surplus, and returns how many indexes the group has. Until
// its canaries serve under the main tags, the old version keeps all that it had.
func (p *planner) stopSurplus(g *groupAllocs, awaitsPromotion bool) (indexes int) {
	if !awaitsPromotion && !g.retagging {
		for _, a := range g.surplus {
			if !g.keepsItsIndex(a) {
				p.stopAlloc(a, reasonNotNeeded)
			}
		}
		return *g.group.Count
	}
	indexes = *g.group.Count
	if awaitsPromotion {
		indexes = max(indexes, p.formerCount(g))
	}
	for _, a := range g.surplus {
		if a.Active() || awaitsPromotion {
			g.existing = append(g.existing, a)
		}
	}
	return indexes
}

// reconcileGroup takes a group as far towards the current version as its deployment allows.
func (p *planner) reconcileGroup(g *groupAllocs) {
	updates := p.updates(g.name)
	before := len(p.Places)
	canaries := 0
	if p.deployment != nil && p.deployment.TaskGroups[g.name].AwaitsPromotion() {
		canaries = p.deployment.TaskGroups[g.name].DesiredCanaries
	}
	indexes := p.stopSurplus(g, canaries > 0)
	// While a group is held back, whatever must be replaced keeps its version.
	held := p.halted() || canaries > 0
	version := func(previous *state.Alloc) *api.Job {
		if held && !p.current(previous) {
			return previous.Spec(p.state)
		}
		return p.spec
	}
	if p.deployment == nil || p.deployment.Status != api.DeploymentStatusFailed {
		for _, a := range g.inPlace {
			p.updateInPlace(a)
		}
	}
	for _, a := range slices.Concat(g.existing, g.canaries) {
		if a.Status == api.AllocClientStatusFailed && !a.Final {
			p.reschedule(a, version(a))
		}
	}
	stranded := 0 // allocations that were moved off their nodes, and found no other
	free := freeIndexes(g.existing, indexes, slices.Sorted(maps.Keys(g.predecessors)))
	p.stopUnneededUnknown(g, free)
	for _, index := range free {
		previous := g.predecessors[index]
		placed := len(p.Places)
		switch {
		case previous.Unknown() && previous.Active() && !previous.Migrate:
			updates.Place++
			p.place(p.newAlloc(version(previous), g.name, index, previous), previous, "")
		case previous != nil && previous.Active():
			updates.Migrate++
			p.place(p.newAlloc(version(previous), g.name, index, previous), previous, "")
		case previous != nil:
			updates.Place++
			p.place(p.newAlloc(version(previous), g.name, index, previous), previous, reasonNotNeeded)
		case !held:
			updates.Place++
			p.place(p.newAlloc(p.spec, g.name, index, nil), nil, "")
		}
		if previous != nil && previous.Migrate && len(p.Places) == placed {
			stranded++
		}
	}
	if !p.halted() {
		p.placeCanaries(g, canaries)
	}
	if !held && !g.retagging {
		allowance := p.updateLimit(g.group, g.existing, len(p.Places)-before+stranded)
		for _, old := range g.destructive[:min(len(g.destructive), allowance)] {
			updates.DestructiveUpdate++
			p.place(p.newAlloc(p.spec, g.name, old.Index, old), old, reasonUpdating)
		}
	}
	if p.keepsReasons() && p.failures[g.name] == nil {
		p.checkHeldBack(g, free, canaries)
	}
	updates.Ignore = uint64(len(g.existing)+len(g.canaries)) - updates.InPlaceUpdate - updates.DestructiveUpdate - updates.RescheduleNow
}

// placeCanaries brings a group's canaries up to count. They take the indexes of allocations that they will replace.
func (p *planner) placeCanaries(g *groupAllocs, count int) {
	preferred := slices.Sorted(maps.Keys(g.canaryPredecessors))
	for _, a := range g.destructive {
		preferred = append(preferred, a.Index)
	}
	for _, index := range freeIndexes(g.canaries, count, preferred) {
		previous := g.canaryPredecessors[index]
		a := p.newAlloc(p.spec, g.name, index, previous)
		a.Canary = true
		p.updates(g.name).Canary++
		p.place(a, previous, "")
	}
}

// freeIndexes returns the indexes that bring existing up to count: those of preferred that are free, then the lowest.
func freeIndexes(existing []*state.Alloc, count int, preferred []int) (vacant []int) {
	if len(existing) >= count {
		return nil
	}
	taken := map[int]bool{}
	for _, a := range existing {
		taken[a.Index] = true
	}
	for i := 0; len(existing)+len(vacant) < count; i++ {
		index := i - len(preferred)
		if index < 0 {
			index = preferred[i]
		}
		if !taken[index] {
			taken[index] = true
			vacant = append(vacant, index)
		}
	}
	return vacant
}

// place puts an allocation on the best node, or records why there is none; see attempt.
func (p *planner) place(a, previous *state.Alloc, reason string) {
	spec := p.spec
	if !p.current(a) {
		spec = a.Spec(p.state)
	}
	p.attempt(a, previous, reason, func() bool {
		failure := p.failures[a.Group]
		version := groupVersion{a.SpecIndex, a.Group}
		if p.unplaceable[version] && !previous.Active() { // nothing has made room since the last failure
			failure.CoalescedFailures++
			return false
		}
		pl := p.placer(spec, a.Group)
		var prefer *host
		if previous != nil && pl.prefersNodeOf(previous) && previous.Status != api.AllocClientStatusFailed {
			prefer = p.host(previous.NodeID)
		}
		placed := pl.place(a, prefer)
		if placed {
			return true
		}
		p.unplaceable[version] = !pl.placesByIndex()
		if failure != nil {
			failure.CoalescedFailures++
		} else {
			pl.recordFailure()
		}
		return false
	})
}
