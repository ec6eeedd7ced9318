package drain

import (
	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// A migrationLimiter decides how many allocations of each service group may start to move in one step.
type migrationLimiter struct {
	state  *store.Snapshot
	groups map[string]*budget // by job and group
}

// A budget is how many more allocations a group can do without.
type budget struct {
	spare     int
	updatedBy string // the ID of the running deployment that is replacing the group's allocations, if any
}

func newMigrationLimiter(s *store.Snapshot) migrationLimiter {
	return migrationLimiter{s, map[string]*budget{}}
}

// allow reports whether a's group can do without it for now, and if so counts it as gone.
func (p migrationLimiter) allow(a *state.Alloc) bool {
	if a.Canary || a.Unknown() {
		return true
	}
	key := store.Key(a.Job.Key(), a.Group)
	if p.groups[key] == nil {
		p.groups[key] = p.budgetOf(a)
	}
	b := p.groups[key]
	switch {
	case p.isAvailable(a, b):
		b.spare--
		return b.spare >= 0
	case a.Status == api.AllocClientStatusPending || a.Health != nil: // it has not started or is unhealthy, so the group loses nothing
		return true
	case a.Previous == "": // the budget has counted it as away already
		return b.spare >= 0
	}
	return false // a replacement's health must be decided first
}

// budgetOf lets migrate.max_parallel of a group's count be migrating or of undecided health. During
// an update, which starts the same replacements, the lower of the two max_parallel holds.
func (p migrationLimiter) budgetOf(of *state.Alloc) *budget {
	b := new(budget)
	j := state.GetJob(p.state, of.Job)
	if j == nil {
		return b // its allocations are being stopped anyway
	}
	group := j.Current(p.state).Spec.LookupTaskGroup(of.Group)
	if group == nil || group.Migrate == nil {
		return b
	}
	limit := *group.Migrate.MaxParallel
	count := *group.Count
	if d := state.LatestDeployment(p.state, of.Job); d != nil && d.JobSpecModifyIndex == j.SpecIndex {
		part, takesPart := d.TaskGroups[of.Group]
		switch {
		case part.AwaitsPromotion(): // the new count does not hold yet
			count = *of.Spec(p.state).LookupTaskGroup(of.Group).Count
		case takesPart && d.Status == api.DeploymentStatusRunning:
			limit = min(limit, *group.Update.MaxParallel)
			b.updatedBy = d.ID
		}
	}
	served := map[int]bool{} // a promoted canary shares its index with the allocation that it replaces
	for a := range state.AllocsByJob.Find(p.state, of.Job.Key()) {
		if a.Group == of.Group && !a.Canary && p.isAvailable(a, b) {
			served[a.Index] = true
		}
	}
	b.spare = limit - count + len(served)
	return b
}

// isAvailable reports whether an allocation is staying, and nobody waits for it to become healthy.
func (p migrationLimiter) isAvailable(a *state.Alloc, b *budget) bool {
	switch {
	case !a.Active() || a.Migrate || a.Absence != nil:
		return false
	case b.updatedBy != "" && a.DeploymentID == b.updatedBy:
		return a.Healthy()
	case a.Health != nil:
		return true
	}
	return a.Status == api.AllocClientStatusRunning && (a.Previous == "" || state.HealthPolicyOf(a, a.Spec(p.state).LookupTaskGroup(a.Group)) == nil)
}
