package state

import (
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
)

func init() {
	Allocs.OnChange("20-deployment", countInDeployment)
	Jobs.OnChange("30-cancel-deployment", func(tx *store.Tx, before, after *Job) {
		if before == nil || after != nil && after.SpecIndex == before.SpecIndex {
			return
		}
		if d := LatestDeployment(tx.Snapshot, before.JobRef); d.Active() {
			d = d.clone()
			d.Status = api.DeploymentStatusCancelled
			d.StatusDescription = "Cancelled due to newer version of job"
			if after == nil || after.Stopped {
				d.StatusDescription = "Cancelled because job is stopped"
			}
			d.save(tx)
		}
	})
}

func (g *DeploymentGroup) countHealthy(a *Alloc, n int) {
	g.HealthyAllocs += n
	if a.Canary {
		g.HealthyCanaries += n
	}
}

// countInDeployment keeps an active deployment in step with one of its allocations.
func countInDeployment(tx *store.Tx, before, after *Alloc) {
	if after == nil || after.DeploymentID == "" {
		return
	}
	joined := before == nil || before.DeploymentID != after.DeploymentID
	if joined {
		before = new(Alloc)
	}
	healthChanged := after.Health != nil && (before.Health == nil || before.Health.Healthy != after.Health.Healthy)
	d := Deployments.Get(tx.Snapshot, after.DeploymentID)
	if !d.Active() || !joined && !healthChanged && before.Healthy() == after.Healthy() {
		return
	}
	d = d.clone()
	g := d.TaskGroups[after.Group]
	if joined {
		g.PlacedAllocs++
		if g.PlacedAllocs == 1 {
			g.resetDeadline(tx.Now)
		}
		if after.Canary {
			others := slices.DeleteFunc(slices.Clone(g.PlacedCanaries), func(id string) bool { return id == after.Previous })
			g.PlacedCanaries = append(others, after.ID)
		}
	}
	unhealthy := healthChanged && !after.Health.Healthy
	switch {
	case after.Healthy() && !before.Healthy():
		g.countHealthy(after, +1)
		g.resetDeadline(tx.Now)
		// A job's first version replaces nothing, so no placement waits for the health of another.
		if tx.Level < store.Level2 || d.JobVersion > 0 || g.done() {
			d.evaluate(tx)
		}
	case before.Healthy() && !after.Healthy():
		if g.waiting() { // its deadline did not apply while it waited
			g.resetDeadline(tx.Now)
		}
		g.countHealthy(after, -1)
	}
	if unhealthy {
		g.UnhealthyAllocs++
	}
	d.TaskGroups[after.Group] = g
	if unhealthy && g.ProgressDeadline == 0 {
		d.fail(tx, failedUnhealthy, g.AutoRevert)
	} else {
		d.advance(tx)
	}
}

const failedUnhealthy = "Failed due to unhealthy allocations"
