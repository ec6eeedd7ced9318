package scheduler

import (
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
)

// A systemGroup is how one group of a system or sysbatch job stands: it has one place on each node that suits it.
type systemGroup struct {
	*placer
	existing, destructive, inPlace []*state.Alloc // active ones
	latest                         map[string]*state.Alloc
	missing                        []*candidate
}

func (p *planner) reconcileSystem(members map[string][]*state.Alloc) {
	groups := map[string]*systemGroup{}
	for _, group := range p.spec.TaskGroups {
		groups[*group.Name] = p.classifySystem(group, members[*group.Name])
	}
	// Nodes that were closed during the deployment get one of their own.
	resume := !p.deployment.Active() && !p.halted() && slices.ContainsFunc(p.spec.TaskGroups, func(group *api.TaskGroup) bool {
		return slices.ContainsFunc(groups[*group.Name].destructive, func(a *state.Alloc) bool { return p.host(a.NodeID).Schedulable() })
	})
	if !p.deployed() || resume {
		p.beginDeployment(func(group *api.TaskGroup) (total, canaries int) {
			return len(groups[*group.Name].existing) + len(groups[*group.Name].missing), 0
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

// classifySystem sorts a group's allocations, and stops those whose node no longer suits it.
func (p *planner) classifySystem(group *api.TaskGroup, members []*state.Alloc) *systemGroup {
	r := &systemGroup{placer: p.placer(p.spec, *group.Name), latest: map[string]*state.Alloc{}}
	held := map[string]bool{}
	for _, a := range members {
		if known := r.latest[a.NodeID]; known == nil || known.CreateIndex < a.CreateIndex {
			r.latest[a.NodeID] = a
		}
		switch {
		case !a.Active():
		case a.Migrate:
			p.updates(a.Group).Migrate++
			p.stopForMigration(a)
		case *group.Count > 0 && !held[a.NodeID] && r.awaitsUpgrade(p.host(a.NodeID).Node):
			held[a.NodeID] = true // it runs on as it is, and is replaced once the node's agent has been upgraded
		case *group.Count == 0, held[a.NodeID], !r.feasible(p.host(a.NodeID).Node) && (!p.current(a) || r.excludesNodeOf(a)):
			p.stopAlloc(a, reasonNotNeeded)
		default:
			r.existing, held[a.NodeID] = append(r.existing, a), true
			if !p.current(a) && p.mustReplace(a) {
				r.destructive = append(r.destructive, a)
			} else if !p.current(a) {
				r.inPlace = append(r.inPlace, a)
			}
		}
	}
	sortUnhealthyFirst(r.destructive)
	for i := 0; *group.Count > 0 && r.candidate(i) != nil; i++ {
		if c := r.candidate(i); !held[c.ID] && !r.done(r.latest[c.ID]) {
			r.missing = append(r.missing, c)
		}
	}
	return r
}

// excludesNodeOf reports whether a's node has changed so that the job excludes it. A driver that is unwell for a while does not count.
func (r *systemGroup) excludesNodeOf(a *state.Alloc) bool {
	n := r.host(a.NodeID).Node
	return !r.inScope(n) || !strings.HasPrefix(r.whyInfeasible(n), missingDrivers)
}

// done reports whether a node's latest allocation, which may be nil, ended by itself and is not to be run again now.
func (r *systemGroup) done(a *state.Alloc) bool {
	if a == nil || a.Stopped || !a.Ended() || !r.current(a) || a.ForceReschedule && a.Status == api.AllocClientStatusFailed {
		return false
	}
	// A failed system allocation is tried again when the job or a node is touched, not at each change of room or health.
	trigger := r.Eval.TriggeredBy
	return jobspec.IsBatch(a.JobType) || trigger == state.TriggerQueuedAllocs || trigger == state.TriggerDeployment
}

// reconcileNodes brings the group up to date, and returns how many nodes it is then meant to be running on.
func (r *systemGroup) reconcileNodes() (total int) {
	p, name := r.planner, *r.group.Name
	updates, before := p.updates(name), len(p.Places)
	var refused []*candidate
	placeOn := func(c *candidate, spec *api.Job, previous *state.Alloc, reason string) {
		a, pl := p.newAlloc(spec, name, 0, previous), p.placer(spec, name)
		p.attempt(a, previous, reason, func() bool {
			c := pl.newCandidate(c.host)
			placed := pl.placeOn(a, c) || pl.preempt(a, []*candidate{c})
			if !placed {
				refused = append(refused, r.newCandidate(c.host))
			}
			return placed
		})
	}
	for _, a := range r.inPlace {
		p.updateInPlace(a)
	}
	// A node without the job gets it even while a deployment is halted: in the last stable version, if there is one.
	spec := p.spec
	if stable := state.LastStable(p.state, p.Job); p.halted() && stable != nil && stable.Spec.LookupTaskGroup(name) != nil {
		spec = stable.Spec
	}
	for _, c := range r.missing {
		if p.placer(spec, name).feasible(c.Node) {
			updates.Place++
			placeOn(c, spec, r.latest[c.ID], "")
		}
	}
	total = len(p.Places) - before
	for _, a := range r.existing {
		if !p.current(a) || a.DeploymentID == p.deploymentFor(name) {
			total++
		}
	}
	var ended []*state.Alloc // failures of this deployment, which must not let it pass
	for _, a := range r.latest {
		if r.done(a) && a.DeploymentID != "" && a.DeploymentID == p.deploymentFor(name) && p.host(a.NodeID) != nil && p.host(a.NodeID).Schedulable() {
			ended = append(ended, a)
		}
	}
	allowance := p.updateLimit(r.group, append(ended, r.existing...), len(p.Places)-before)
	for _, old := range r.destructive {
		if h := p.host(old.NodeID); !h.Schedulable() { // it is brought up to date when its node takes work again
			total--
		} else if allowance > 0 && !p.halted() {
			allowance--
			updates.DestructiveUpdate++
			placeOn(&candidate{host: h}, p.spec, old, reasonUpdating)
		}
	}
	updates.Ignore = uint64(len(r.existing)) - updates.InPlaceUpdate - updates.DestructiveUpdate
	if len(refused) > 0 || len(r.candidates)+len(r.existing) == 0 && *r.group.Count > 0 {
		p.failures[name] = r.failureMetrics(refused)
		p.failures[name].CoalescedFailures = max(len(refused)-1, 0)
	}
	return max(total+len(ended), min(len(refused), 1)) // a version that found room nowhere has not succeeded
}
