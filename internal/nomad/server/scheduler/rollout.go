package scheduler

import (
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
)

// tasksDiffer reports whether the current version gives a's group other tasks than a has.
func (p *planner) tasksDiffer(a *state.Alloc) bool {
	key := groupVersion{a.SpecIndex, a.Group}
	destructive, known := p.destructive[key]
	if !known {
		destructive = jobspec.Destructive(a.Spec(p.state), p.spec, a.Group)
		p.destructive[key] = destructive
	}
	return destructive
}

// mustReplace reports whether an active allocation of an older version cannot be updated where it runs.
func (p *planner) mustReplace(a *state.Alloc) bool {
	if p.tasksDiffer(a) {
		return true
	}
	pl := p.placer(p.spec, a.Group)
	h := p.host(a.NodeID)
	for _, q := range pl.limits {
		if count := q.at(h.Node); count == nil || *count > q.limit {
			return true
		}
	}
	return !pl.feasible(h.Node)
}

func (p *planner) updateInPlace(a *state.Alloc) {
	p.updates(a.Group).InPlaceUpdate++
	p.Updates = append(p.Updates, update{a.ID, p.deploymentFor(a.Group)})
}

// deploymentFor returns the ID of the deployment that a group's allocations of the current version join, or "".
func (p *planner) deploymentFor(group string) string {
	if p.deployment.Active() {
		if _, takesPart := p.deployment.TaskGroups[group]; takesPart {
			return p.deployment.ID
		}
	}
	return ""
}

// rolls reports whether a group is updated a few allocations at a time.
func (p *planner) rolls(group *api.TaskGroup) bool {
	return !jobspec.IsBatch(*p.spec.Type) && group.Update != nil && *group.Update.MaxParallel > 0
}

// beginDeployment makes a deployment with that many allocations and canaries in each group, unless they come to none.
func (p *planner) beginDeployment(size func(*api.TaskGroup) (total, canaries int)) {
	groups := map[string]state.DeploymentGroup{}
	for _, group := range p.spec.TaskGroups {
		if total, canaries := size(group); p.rolls(group) && total > 0 {
			groups[*group.Name] = state.DeploymentGroup{AutoPromote: *group.Update.AutoPromote, DeploymentState: api.DeploymentState{
				DesiredTotal: total, DesiredCanaries: canaries, AutoRevert: *group.Update.AutoRevert, ProgressDeadline: *group.Update.ProgressDeadline,
			}}
		}
	}
	if len(groups) > 0 {
		p.deployment = &state.Deployment{
			ID: p.newID(), Namespace: p.Job.Namespace, JobID: p.Job.ID, JobVersion: *p.spec.Version, JobCreateIndex: *p.spec.CreateIndex,
			JobModifyIndex: *p.spec.JobModifyIndex, JobSpecModifyIndex: *p.spec.JobModifyIndex, TaskGroups: groups, Status: api.DeploymentStatusRunning,
		}
		p.NewDeployment = p.deployment
	}
}

// deployed reports whether the current version has had its deployment, which may have been collected since.
func (p *planner) deployed() bool {
	return p.deployment != nil || slices.ContainsFunc(p.allocs, p.current)
}

// halted reports whether the deployment stops progress towards the current version.
func (p *planner) halted() bool {
	return p.deployment != nil && (p.deployment.Status == api.DeploymentStatusPaused || p.deployment.Status == api.DeploymentStatusFailed)
}

// updateLimit returns how many more of a group's allocations may be replaced now, given
// those that the group has, and the number of others that are just placed or missing.
func (p *planner) updateLimit(group *api.TaskGroup, have []*state.Alloc, others int) int {
	if !p.rolls(group) {
		return len(have)
	}
	n := *group.Update.MaxParallel - others
	for _, a := range have {
		if id := p.deploymentFor(*group.Name); id != "" && a.DeploymentID == id && !a.Healthy() {
			n--
		}
	}
	return max(n, 0)
}

// sortUnhealthyFirst orders allocations for replacement, so that one bad version after another does not replace more and more healthy ones.
func sortUnhealthyFirst(allocs []*state.Alloc) {
	slices.SortStableFunc(allocs, func(a, b *state.Alloc) int { return healthRank(a) - healthRank(b) })
}

func healthRank(a *state.Alloc) int {
	switch {
	case a.Health == nil:
		return 0
	case a.Health.Healthy:
		return 1
	}
	return -1
}
