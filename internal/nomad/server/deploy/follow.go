package deploy

import (
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/server/alloc"
	"muster/internal/nomad/server/job"
	"muster/internal/store"
)

func init() {
	alloc.Table.OnChange("20-deployment", follow)
	job.Table.OnChange("30-cancel-deployment", func(tx *store.Tx, before, after *job.Job) {
		if before == nil || after != nil && after.SpecIndex == before.SpecIndex {
			return
		}
		if d := Latest(tx.Snapshot, before.Ref); d.Active() {
			d = d.draft()
			d.Status, d.StatusDescription = api.DeploymentStatusCancelled, "Cancelled due to newer version of job"
			if after == nil || after.Stopped {
				d.StatusDescription = "Cancelled because job is stopped"
			}
			d.save(tx)
		}
	})
	job.Deploying = func(s *store.Snapshot, ref job.Ref) bool { return Latest(s, ref).Active() }
}

func (g *Group) countHealthy(a *alloc.Alloc, n int) {
	if g.HealthyAllocs += n; a.Canary {
		g.HealthyCanaries += n
	}
}

// follow keeps an active deployment in step with one of its allocations.
func follow(tx *store.Tx, before, after *alloc.Alloc) {
	if after == nil || after.DeploymentID == "" {
		return
	}
	joined := before == nil || before.DeploymentID != after.DeploymentID
	if joined {
		before = new(alloc.Alloc)
	}
	judged := before.Health == nil && after.Health != nil || before.Health != nil && after.Health != nil && before.Health.Healthy != after.Health.Healthy
	d := Table.Get(tx.Snapshot, after.DeploymentID)
	if !d.Active() || !joined && !judged && before.Healthy() == after.Healthy() {
		return
	}
	d = d.draft()
	g := d.TaskGroups[after.Group]
	if joined {
		if g.PlacedAllocs++; g.PlacedAllocs == 1 {
			g.restartClock(tx.Now)
		}
		if after.Canary {
			others := slices.DeleteFunc(slices.Clone(g.PlacedCanaries), func(id string) bool { return id == after.Previous })
			g.PlacedCanaries = append(others, after.ID)
		}
	}
	unhealthy := judged && !after.Health.Healthy
	switch {
	case after.Healthy() && !before.Healthy():
		g.countHealthy(after, +1)
		g.restartClock(tx.Now)
		d.evaluate(tx)
	case before.Healthy() && !after.Healthy():
		if g.waiting() { // its clock was not running
			g.restartClock(tx.Now)
		}
		g.countHealthy(after, -1)
	}
	if unhealthy {
		g.UnhealthyAllocs++
	}
	if d.TaskGroups[after.Group] = g; unhealthy && g.ProgressDeadline == 0 {
		d.fail(tx, failedUnhealthy, g.AutoRevert)
	} else {
		d.advance(tx)
	}
}

const failedUnhealthy = "Failed due to unhealthy allocations"
