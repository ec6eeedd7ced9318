package scheduler

import (
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
)

// A roster is how one group of a system or sysbatch job stands: it has one place on each node that suits it.
type roster struct {
	*placer
	holders, replace, update []*state.Alloc // active ones
	latest                   map[string]*state.Alloc
	vacant                   []*candidate
}

func (p *planner) planSystem(members map[string][]*state.Alloc) {
	rosters := map[string]*roster{}
	for _, group := range p.spec.TaskGroups {
		rosters[*group.Name] = p.callRoll(group, members[*group.Name])
	}
	// Nodes that were closed during the deployment get one of their own.
	resume := !p.deployment.Active() && !p.halted() && slices.ContainsFunc(p.spec.TaskGroups, func(group *api.TaskGroup) bool {
		return slices.ContainsFunc(rosters[*group.Name].replace, func(a *state.Alloc) bool { return p.host(a.NodeID).Schedulable() })
	})
	if !p.deployed() || resume {
		p.beginDeployment(func(group *api.TaskGroup) (total, canaries int) {
			return len(rosters[*group.Name].holders) + len(rosters[*group.Name].vacant), 0
		})
	}
	totals := map[string]int{}
	for _, group := range p.spec.TaskGroups {
		totals[*group.Name] = rosters[*group.Name].fill()
	}
	if p.deployment.Active() && !p.more {
		p.Totals = totals
	}
}

// callRoll sorts a group's allocations, and stops those whose node no longer suits it.
func (p *planner) callRoll(group *api.TaskGroup, members []*state.Alloc) *roster {
	r := &roster{placer: p.placer(p.spec, *group.Name), latest: map[string]*state.Alloc{}}
	held := map[string]bool{}
	for _, a := range members {
		if known := r.latest[a.NodeID]; known == nil || known.CreateIndex < a.CreateIndex {
			r.latest[a.NodeID] = a
		}
		switch {
		case !a.Active():
		case a.Migrate:
			p.updates(a.Group).Migrate++
			p.evacuate(a)
		case *group.Count > 0 && !held[a.NodeID] && r.awaitsUpgrade(p.host(a.NodeID).Node):
			held[a.NodeID] = true // it runs on as it is, and is replaced once the node's agent has been upgraded
		case *group.Count == 0, held[a.NodeID], !r.suits(p.host(a.NodeID).Node) && (!p.current(a) || r.barsItself(a)):
			p.discard(a, notNeeded)
		default:
			r.holders, held[a.NodeID] = append(r.holders, a), true
			if !p.current(a) && p.mustReplace(a) {
				r.replace = append(r.replace, a)
			} else if !p.current(a) {
				r.update = append(r.update, a)
			}
		}
	}
	ailingFirst(r.replace)
	for i := 0; *group.Count > 0 && r.candidate(i) != nil; i++ {
		if c := r.candidate(i); !held[c.ID] && !r.done(r.latest[c.ID]) {
			r.vacant = append(r.vacant, c)
		}
	}
	return r
}

// barsItself reports whether a's node has changed so that the job excludes it. A driver that is unwell for a while does not count.
func (r *roster) barsItself(a *state.Alloc) bool {
	n := r.host(a.NodeID).Node
	return !r.reaches(n) || !strings.HasPrefix(r.objection(n), missingDrivers)
}

// done reports whether a node's latest allocation, which may be nil, ended by itself and is not to be run again now.
func (r *roster) done(a *state.Alloc) bool {
	if a == nil || a.Stopped || !a.Ended() || !r.current(a) || a.ForceReschedule && a.Status == api.AllocClientStatusFailed {
		return false
	}
	// A failed system allocation is tried again when the job or a node is touched, not at each change of room or health.
	trigger := r.Eval.TriggeredBy
	return jobspec.IsBatch(a.JobType) || trigger == state.TriggerQueuedAllocs || trigger == state.TriggerDeployment
}

// fill brings the group up to date, and returns how many nodes it is then meant to be running on.
func (r *roster) fill() (total int) {
	p, name := r.planner, *r.group.Name
	updates, before := p.updates(name), len(p.Places)
	var refused []*candidate
	placeOn := func(c *candidate, spec *api.Job, previous *state.Alloc, reason string) {
		a, pl := p.newAlloc(spec, name, 0, previous), p.placer(spec, name)
		p.attempt(a, previous, reason, func() bool {
			c := pl.consider(c.host)
			placed := pl.placeOn(a, c) || pl.preempt(a, []*candidate{c})
			if !placed {
				refused = append(refused, r.consider(c.host))
			}
			return placed
		})
	}
	for _, a := range r.update {
		p.updateInPlace(a)
	}
	// A node without the job gets it even while a deployment is halted: in the last stable version, if there is one.
	spec := p.spec
	if stable := state.LastStable(p.state, p.Job); p.halted() && stable != nil && stable.Spec.LookupTaskGroup(name) != nil {
		spec = stable.Spec
	}
	for _, c := range r.vacant {
		if p.placer(spec, name).suits(c.Node) {
			updates.Place++
			placeOn(c, spec, r.latest[c.ID], "")
		}
	}
	total = len(p.Places) - before
	for _, a := range r.holders {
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
	allowance := p.allowance(r.group, append(ended, r.holders...), len(p.Places)-before)
	for _, old := range r.replace {
		if h := p.host(old.NodeID); !h.Schedulable() { // it is brought up to date when its node takes work again
			total--
		} else if allowance > 0 && !p.halted() {
			allowance--
			updates.DestructiveUpdate++
			placeOn(&candidate{host: h}, p.spec, old, updating)
		}
	}
	updates.Ignore = uint64(len(r.holders)) - updates.InPlaceUpdate - updates.DestructiveUpdate
	if len(refused) > 0 || len(r.candidates)+len(r.holders) == 0 && *r.group.Count > 0 {
		p.failures[name] = r.explain(refused)
		p.failures[name].CoalescedFailures = max(len(refused)-1, 0)
	}
	return max(total+len(ended), min(len(refused), 1)) // a version that found room nowhere has not succeeded
}
