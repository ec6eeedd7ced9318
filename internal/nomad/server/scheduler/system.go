package scheduler

import (
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
)

// A systemGroup is the allocations of one group of a system or sysbatch job, which wants one on each feasible node.
type systemGroup struct {
	*placer
	existing, destructive, inPlace []*state.Alloc          // as in groupAllocs, but only active ones
	latest                         map[string]*state.Alloc // by node ID
	missing                        []*candidate            // the nodes that are to get an allocation
}

// reconcileSystem plans a system or sysbatch job, given its allocations by group.
func (p *planner) reconcileSystem(members map[string][]*state.Alloc) {
	groups := map[string]*systemGroup{}
	for _, group := range p.spec.TaskGroups {
		groups[*group.Name] = p.classifySystem(group, members[*group.Name])
	}
	// Nodes that were ineligible during the deployment get a deployment of their own.
	resume := !p.deployment.Active() && !p.halted() && slices.ContainsFunc(p.spec.TaskGroups, func(group *api.TaskGroup) bool {
		return slices.ContainsFunc(groups[*group.Name].destructive, func(a *state.Alloc) bool { return p.host(a.NodeID).Schedulable() })
	})
	if !p.deployed() || resume {
		unproven := !p.deployed() || !*p.spec.Stable
		p.beginDeployment(func(group *api.TaskGroup) (total, canaries int) {
			g := groups[*group.Name]
			total = len(g.existing) + len(g.missing)
			if unproven && g.needsCanaries() {
				canaries = g.canaryShare(total)
			}
			return total, canaries
		})
	}
	totals := map[string]int{}
	for _, group := range p.spec.TaskGroups {
		totals[*group.Name] = groups[*group.Name].reconcileNodes()
	}
	if p.deployment.Active() && !p.truncated {
		p.Totals = totals
	}
}

// classifySystem sorts a group's allocations, and stops those whose node is no longer feasible.
func (p *planner) classifySystem(group *api.TaskGroup, members []*state.Alloc) *systemGroup {
	g := &systemGroup{placer: p.placer(p.spec, *group.Name), latest: map[string]*state.Alloc{}}
	held := map[string]bool{}
	for _, a := range members {
		if known := g.latest[a.NodeID]; known == nil || known.CreateIndex < a.CreateIndex {
			g.latest[a.NodeID] = a
		}
		switch {
		case !a.Active():
		case a.Migrate:
			p.updates(a.Group).Migrate++
			p.stopForMigration(a)
		case *group.Count > 0 && a.Unknown():
			held[a.NodeID] = true // it is brought up to date when its node is back
		case *group.Count > 0 && !held[a.NodeID] && g.awaitsUpgrade(p.host(a.NodeID).Node):
			held[a.NodeID] = true // it runs on as it is, and is replaced once the node's agent has been upgraded
		case *group.Count == 0, held[a.NodeID], !g.feasible(p.host(a.NodeID).Node) && (!p.current(a) || g.excludesNodeOf(a)):
			p.stopAlloc(a, reasonNotNeeded)
		default:
			g.existing = append(g.existing, a)
			held[a.NodeID] = true
			if p.isStrayCanary(a) || !p.current(a) && p.mustReplace(a) {
				g.destructive = append(g.destructive, a)
			} else if !p.current(a) {
				g.inPlace = append(g.inPlace, a)
			}
		}
	}
	sortUnhealthyFirst(g.destructive)
	sortCanariesFirst(g.destructive)
	for i := 0; *group.Count > 0 && g.candidate(i) != nil; i++ {
		if c := g.candidate(i); !held[c.ID] && !g.done(g.latest[c.ID]) {
			g.missing = append(g.missing, c)
		}
	}
	return g
}

// excludesNodeOf reports whether a's node has changed so that the job excludes it. A driver, network or device that is away for a while does not count.
func (g *systemGroup) excludesNodeOf(a *state.Alloc) bool {
	n := g.host(a.NodeID).Node
	why := g.whyInfeasible(n)
	mayReturn := strings.HasPrefix(why, missingDrivers) || strings.HasPrefix(why, missingNetwork) || why == missingDevices
	return !g.inScope(n) || !mayReturn
}

// done reports whether a node's latest allocation, which may be nil, ended by itself and is not to be run again now.
func (g *systemGroup) done(a *state.Alloc) bool {
	if a == nil || a.Stopped || !a.Ended() || !g.current(a) || a.ForceReschedule && a.Status == api.AllocClientStatusFailed {
		return false
	}
	// A failed system allocation is tried again when the job or a node changes, not at each change of capacity or health.
	trigger := g.Eval.TriggeredBy
	return jobspec.IsBatch(a.JobType) || trigger == state.TriggerQueuedAllocs || trigger == state.TriggerDeployment
}

// reconcileNodes brings the group up to date, and returns how many nodes it is then meant to be running on.
func (g *systemGroup) reconcileNodes() (total int) {
	p := g.planner
	name := *g.group.Name
	updates := p.updates(name)
	before := len(p.Places)
	var refused []*candidate
	ended := g.endedInDeployment()
	canaries := g.countCanaries(ended)
	placeOn := func(c *candidate, spec *api.Job, previous *state.Alloc, reason string) {
		a := p.newAlloc(spec, name, 0, previous)
		a.Canary = canaries.lacking()
		pl := p.placer(spec, name)
		placed := p.attempt(a, previous, reason, func() bool {
			c := pl.newCandidate(c.host)
			placed := pl.placeOn(a, c)
			if !placed {
				placed = pl.preempt(a, []*candidate{c})
			}
			if !placed {
				refused = append(refused, g.newCandidate(c.host))
			}
			return placed
		})
		if placed && a.Canary {
			canaries.placed++
		}
	}
	for _, a := range g.inPlace {
		p.updateInPlace(a)
	}
	// A node without the job gets it even while the group is held back.
	heldSpec := g.versionWhileHeld(canaries.awaited)
	for _, c := range g.missing {
		switch {
		case canaries.lacking():
			updates.Canary++
			placeOn(c, p.spec, g.latest[c.ID], "")
		case heldSpec != nil && p.placer(heldSpec, name).feasible(c.Node):
			updates.Place++
			placeOn(c, heldSpec, g.latest[c.ID], "")
		case canaries.awaited: // it gets the job after the promotion
			total++
		}
	}
	started := 0 // the new allocations whose health the deployment waits for
	for _, a := range p.Places[before:] {
		total++
		if p.current(a) {
			started++
		}
	}
	for _, a := range g.existing {
		if !p.current(a) || a.Canary || a.DeploymentID == p.deploymentFor(name) {
			total++
		}
	}
	g.planCanaryCount(canaries)
	allowance := p.updateLimit(g.group, slices.Concat(ended, g.existing), started)
	updates.Ignore = uint64(len(g.existing)) - updates.InPlaceUpdate
	for _, old := range g.destructive {
		h := p.host(old.NodeID)
		switch {
		case !h.Schedulable(): // it is brought up to date when its node takes work again
			total--
			continue
		case allowance == 0 || p.halted():
			continue
		case canaries.lacking():
			updates.Canary++
		case canaries.awaited:
			continue
		default:
			updates.DestructiveUpdate++
		}
		allowance--
		updates.Ignore--
		placeOn(&candidate{host: h}, p.spec, old, reasonUpdating)
	}
	g.recordFailures(slices.Concat(refused, g.heldBackWithoutRoom()))
	return max(total+len(ended), min(len(refused), 1)) // a version that found room nowhere has not succeeded
}

// endedInDeployment returns the failures of the deployment, which must not let it pass.
func (g *systemGroup) endedInDeployment() (ended []*state.Alloc) {
	id := g.deploymentFor(*g.group.Name)
	for _, a := range g.latest {
		if g.done(a) && id != "" && a.DeploymentID == id && g.host(a.NodeID) != nil && g.host(a.NodeID).Schedulable() {
			ended = append(ended, a)
		}
	}
	return ended
}

// versionWhileHeld returns the version for a node that lacks the job and gets no canary, or nil if it must wait.
// While the deployment is halted or awaits promotion, that is the last stable version, if there is one.
func (g *systemGroup) versionWhileHeld(awaitsPromotion bool) *api.Job {
	if !g.halted() && !awaitsPromotion {
		return g.planner.spec
	}
	if stable := state.LastStable(g.state, g.Job); stable != nil && stable.Spec.LookupTaskGroup(*g.group.Name) != nil {
		return stable.Spec
	}
	if !awaitsPromotion {
		return g.planner.spec
	}
	if i := slices.IndexFunc(g.destructive, isNoCanary); i >= 0 {
		return g.destructive[i].Spec(g.state)
	}
	return nil
}
