package scheduler

import (
	"cmp"
	"maps"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
)

// A groupAllocs is how one group of a service or batch job stands. The group has
// Count places, each known by an index and held by one allocation at most.
type groupAllocs struct {
	group *api.TaskGroup
	name  string
	// existing have the places: they are active, or ended by themselves and have not been replaced.
	existing []*state.Alloc
	// surplus are holders beyond Count, or of a place that another holds too.
	surplus []*state.Alloc
	// retagging is set while a promoted canary is not yet listed under the group's main tags.
	retagging bool
	// canaries run beside the holders until they are promoted.
	canaries []*state.Alloc
	// predecessors were stopped before their time. Whatever takes such a place continues them.
	predecessors, canaryPredecessors map[int]*state.Alloc
	// The active holders of older versions.
	destructive, inPlace []*state.Alloc
}

func (p *planner) reconcile(members map[string][]*state.Alloc) {
	groups := map[string]*groupAllocs{}
	for _, group := range p.spec.TaskGroups {
		groups[*group.Name] = p.classify(group, members[*group.Name])
	}
	if !p.deployed() {
		p.beginDeployment(func(group *api.TaskGroup) (total, canaries int) {
			if p.rolls(group) && len(groups[*group.Name].destructive) > 0 {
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
	l := &groupAllocs{group: group, name: *group.Name, predecessors: map[int]*state.Alloc{}, canaryPredecessors: map[int]*state.Alloc{}}
	batch := jobspec.IsBatch(*p.spec.Type)
	for _, a := range members {
		existing, predecessors := &l.existing, l.predecessors
		stray := a.Canary && (a.DeploymentID == "" || a.DeploymentID != p.deploymentFor(l.name))
		if a.Canary && !stray && p.deployment.TaskGroups[l.name].AwaitsPromotion() {
			existing, predecessors = &l.canaries, l.canaryPredecessors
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
		case a.Stopped, a.Status == api.AllocClientStatusComplete && !batch:
		default:
			*existing = append(*existing, a)
			continue
		}
		if known := predecessors[a.Index]; known == nil || known.CreateIndex < a.CreateIndex {
			predecessors[a.Index] = a
		}
	}
	p.separateSurplus(l)
	for _, a := range l.existing {
		l.retagging = l.retagging || a.Active() && a.Retagging
		if a.Active() && !p.current(a) {
			if p.mustReplace(a) {
				l.destructive = append(l.destructive, a)
			} else {
				l.inPlace = append(l.inPlace, a)
			}
		}
	}
	sortUnhealthyFirst(l.destructive)
	return l
}

// separateSurplus leaves at most Count holders, one to an index. It favours the current version, then the active, then low indexes.
func (p *planner) separateSurplus(l *groupAllocs) {
	rank := func(a *state.Alloc) (n int) {
		if !p.current(a) {
			n += 2
		}
		if !a.Active() {
			n++
		}
		return n
	}
	slices.SortFunc(l.existing, func(a, b *state.Alloc) int {
		return cmp.Or(rank(a)-rank(b), a.Index-b.Index, cmp.Compare(b.CreateIndex, a.CreateIndex))
	})
	taken := map[int]bool{}
	l.existing = slices.DeleteFunc(l.existing, func(a *state.Alloc) bool {
		if taken[a.Index] || len(taken) == *l.group.Count {
			l.surplus = append(l.surplus, a)
			return true
		}
		taken[a.Index] = true
		return false
	})
}

// formerCount returns the group's count in the newest of the older versions that hold or have just left its places.
func (p *planner) formerCount(l *groupAllocs) (count int) {
	var newest uint64
	for _, a := range slices.Concat(l.existing, l.surplus, slices.Collect(maps.Values(l.predecessors))) {
		if !p.current(a) && a.SpecIndex > newest {
			newest, count = a.SpecIndex, *a.Spec(p.state).LookupTaskGroup(l.name).Count
		}
	}
	return count
}

// stopSurplus stops the surplus, and returns how many places the group has. Until
// its canaries serve under the main tags, the old version keeps all that it had.
func (p *planner) stopSurplus(l *groupAllocs, awaitsPromotion bool) (places int) {
	if !awaitsPromotion && !l.retagging {
		for _, a := range l.surplus {
			p.stopAlloc(a, reasonNotNeeded)
		}
		return *l.group.Count
	}
	places = *l.group.Count
	if awaitsPromotion {
		places = max(places, p.formerCount(l))
	}
	for _, a := range l.surplus {
		if a.Active() || awaitsPromotion {
			l.existing = append(l.existing, a)
		}
	}
	return places
}

// reconcileGroup takes a group as far towards the current version as its deployment allows.
func (p *planner) reconcileGroup(l *groupAllocs) {
	updates, before := p.updates(l.name), len(p.Places)
	canaries := 0
	if p.deployment != nil && p.deployment.TaskGroups[l.name].AwaitsPromotion() {
		canaries = p.deployment.TaskGroups[l.name].DesiredCanaries
	}
	places := p.stopSurplus(l, canaries > 0)
	// While a group is held back, whatever must be replaced keeps its version.
	held := p.halted() || canaries > 0
	version := func(previous *state.Alloc) *api.Job {
		if held && !p.current(previous) {
			return previous.Spec(p.state)
		}
		return p.spec
	}
	if p.deployment == nil || p.deployment.Status != api.DeploymentStatusFailed {
		for _, a := range l.inPlace {
			p.updateInPlace(a)
		}
	}
	for _, a := range slices.Concat(l.existing, l.canaries) {
		if a.Status == api.AllocClientStatusFailed && !a.Final {
			p.reschedule(a, version(a))
		}
	}
	stranded := 0 // allocations that were moved off their nodes, and found no other
	for _, index := range freeIndexes(l.existing, places, slices.Sorted(maps.Keys(l.predecessors))) {
		previous, placed := l.predecessors[index], len(p.Places)
		switch {
		case previous != nil && previous.Active():
			updates.Migrate++
			p.place(p.newAlloc(version(previous), l.name, index, previous), previous, "")
		case previous != nil:
			updates.Place++
			p.place(p.newAlloc(version(previous), l.name, index, previous), previous, reasonNotNeeded)
		case !held:
			updates.Place++
			p.place(p.newAlloc(p.spec, l.name, index, nil), nil, "")
		}
		if previous != nil && previous.Migrate && len(p.Places) == placed {
			stranded++
		}
	}
	if !p.halted() {
		preferred := slices.Sorted(maps.Keys(l.canaryPredecessors))
		for _, a := range l.destructive {
			preferred = append(preferred, a.Index)
		}
		for _, index := range freeIndexes(l.canaries, canaries, preferred) {
			previous := l.canaryPredecessors[index]
			a := p.newAlloc(p.spec, l.name, index, previous)
			a.Canary = true
			updates.Canary++
			p.place(a, previous, "")
		}
	}
	if !held && !l.retagging {
		allowance := p.updateLimit(l.group, l.existing, len(p.Places)-before+stranded)
		for _, old := range l.destructive[:min(len(l.destructive), allowance)] {
			updates.DestructiveUpdate++
			p.place(p.newAlloc(p.spec, l.name, old.Index, old), old, reasonUpdating)
		}
	}
	updates.Ignore = uint64(len(l.existing)+len(l.canaries)) - updates.InPlaceUpdate - updates.DestructiveUpdate - updates.RescheduleNow
}

// freeIndexes returns the indexes that bring holders up to count: those of preferred that are free, then the lowest.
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
			taken[index], vacant = true, append(vacant, index)
		}
	}
	return vacant
}

// place finds a the best node; see attempt.
func (p *planner) place(a, previous *state.Alloc, reason string) {
	spec := p.spec
	if !p.current(a) {
		spec = a.Spec(p.state)
	}
	p.attempt(a, previous, reason, func() bool {
		failure, version := p.failures[a.Group], groupVersion{a.SpecIndex, a.Group}
		if p.unplaceable[version] && !previous.Active() { // nothing has made room since
			failure.CoalescedFailures++
			return false
		}
		pl := p.placer(spec, a.Group)
		var prefer *host
		if previous != nil && *pl.group.EphemeralDisk.Sticky && previous.Status != api.AllocClientStatusFailed {
			prefer = p.host(previous.NodeID)
		}
		placed := pl.place(a, prefer)
		if p.unplaceable[version] = p.unplaceable[version] || !placed; !placed && failure != nil {
			failure.CoalescedFailures++
		} else if !placed {
			p.failures[a.Group] = pl.failureMetrics(pl.candidates)
		}
		return placed
	})
}
