package state

import (
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/lib/wait"
	"muster/internal/store"
)

// promote lets the named groups, or all, go on past their canaries. It changes nothing if it fails.
func (d *Deployment) promote(tx *store.Tx, groups []string) (*api.Evaluation, error) {
	canaries := map[string][]*Alloc{}
	healthy := map[string]int{}
	for a := range AllocsByJob.Find(tx.Snapshot, d.Job().Key()) {
		if a.DeploymentID == d.ID && a.Canary && !a.Stopped {
			canaries[a.Group] = append(canaries[a.Group], a)
			if a.Healthy() {
				healthy[a.Group]++
			}
		}
	}
	var promoted []*Alloc
	for _, name := range slices.Sorted(maps.Keys(d.TaskGroups)) {
		g := d.TaskGroups[name]
		if !g.AwaitsPromotion() || groups != nil && !slices.Contains(groups, name) {
			continue
		}
		if healthy[name] < g.DesiredCanaries {
			return nil, wire.BadRequest("Task group %q has %d/%d healthy allocations", name, healthy[name], g.DesiredCanaries)
		}
		g.Promoted = true
		g.resetDeadline(tx.Now)
		d.TaskGroups[name] = g
		promoted = append(promoted, canaries[name]...)
	}
	if promoted == nil {
		return nil, wire.BadRequest("no canaries to promote")
	}
	for _, a := range promoted {
		next := *a
		next.Canary = false
		next.Retagging = tx.Level >= store.Level2 && confirmsRetagging(tx.Snapshot, a)
		SaveDesiredState(tx, next)
	}
	d.advance(tx)
	return d.evaluate(tx), nil
}

// confirmsRetagging reports whether promotion changes how a canary is listed, and its node will say when that is done.
func confirmsRetagging(s *store.Snapshot, a *Alloc) bool {
	if n := Nodes.Get(s, a.NodeID); !a.Active() || n == nil || n.Level() < store.Level2 {
		return false
	}
	group := a.Spec(s).LookupTaskGroup(a.Group)
	services := slices.Clone(group.Services)
	for _, task := range group.Tasks {
		services = append(services, task.Services...)
	}
	return slices.ContainsFunc(services, func(s *api.Service) bool { return len(s.CanaryTags)+len(s.CanaryMeta) > 0 })
}

// A DeploymentAction is what a DeploymentUpdate does.
type DeploymentAction string

// The actions. Their values are stored.
const (
	ActionPromote   DeploymentAction = "promote"
	ActionPause     DeploymentAction = "pause"
	ActionResume    DeploymentAction = "resume"
	ActionFail      DeploymentAction = "fail"
	ActionSetHealth DeploymentAction = "judge"
	ActionExpire    DeploymentAction = "expire"
)

func init() {
	store.Enum(store.Level1, ActionPromote, ActionPause, ActionResume, ActionFail, ActionSetHealth, ActionExpire)
}

// A DeploymentUpdate is what an operator, or the leader at a progress deadline, asks of a deployment.
type DeploymentUpdate struct {
	ID                 string
	Action             DeploymentAction
	Groups             []string `cbor:",omitempty"` // to promote; none is all
	Healthy, Unhealthy []string `cbor:",omitempty"` // allocations
}

// UpdateDeployment applies an action to an active deployment.
var UpdateDeployment = store.NewCommand("deployment-steer", func(tx *store.Tx, o DeploymentUpdate) (reply api.DeploymentUpdateResponse, err error) {
	d := Deployments.Get(tx.Snapshot, o.ID)
	if !d.Active() && o.Action == ActionExpire {
		return reply, nil
	} else if !d.Active() {
		return reply, wire.BadRequest("can't %s terminal deployment", o.Action)
	}
	d = d.clone()
	var eval *api.Evaluation
	switch o.Action {
	case ActionPromote:
		eval, err = d.promote(tx, o.Groups)
	case ActionPause:
		d.Status = api.DeploymentStatusPaused
		d.StatusDescription = "Deployment is paused"
		d.save(tx)
	case ActionResume:
		d.Status = api.DeploymentStatusRunning
		d.resetDeadlines(tx.Now)
		d.advance(tx)
		eval = d.evaluate(tx)
	case ActionFail:
		revert := d.some(func(g DeploymentGroup) bool { return g.AutoRevert })
		eval, reply.RevertedJobVersion = d.fail(tx, "Deployment marked as failed", revert)
	case ActionSetHealth:
		eval, reply.RevertedJobVersion, err = d.setHealth(tx, o)
	case ActionExpire:
		if due := d.ProgressDeadline(); !due.IsZero() && !tx.Now.Before(due) {
			revert := d.some(func(g DeploymentGroup) bool { return g.AutoRevert && !g.waiting() })
			d.fail(tx, "Failed due to progress deadline", revert)
		}
	}
	reply.DeploymentModifyIndex = tx.Index
	if eval != nil {
		reply.EvalID = eval.ID
		reply.EvalCreateIndex = eval.CreateIndex
	}
	return reply, err
})

// setHealth sets the health of allocations by hand. An unhealthy one fails the deployment at once.
func (d *Deployment) setHealth(tx *store.Tx, o DeploymentUpdate) (*api.Evaluation, *uint64, error) {
	revert := false
	for i, id := range slices.Concat(o.Unhealthy, o.Healthy) {
		a := Allocs.Get(tx.Snapshot, id)
		if a == nil || a.DeploymentID != d.ID {
			return nil, nil, NotInDeployment(id)
		}
		next := *a
		next.Health = &AllocHealth{Healthy: i >= len(o.Unhealthy), Time: tx.Now, Index: tx.Index}
		revert = revert || !next.Health.Healthy && d.TaskGroups[a.Group].AutoRevert
		SaveDesiredState(tx, next)
	}
	d = Deployments.Get(tx.Snapshot, d.ID)
	if d.Active() && len(o.Unhealthy) > 0 {
		eval, reverted := d.clone().fail(tx, failedUnhealthy, revert)
		return eval, reverted, nil
	}
	return d.evaluate(tx), nil, nil
}

// NotInDeployment returns the error for setting the health of an allocation that is not part of the deployment.
func NotInDeployment(allocID string) error {
	return wire.BadRequest("alloc %.64q is not part of the deployment", allocID)
}

// ProgressDeadline returns when a running deployment fails for want of progress, or zero.
func (d *Deployment) ProgressDeadline() (due time.Time) {
	for _, g := range d.TaskGroups {
		if d.Status == api.DeploymentStatusRunning && !g.waiting() {
			due = wait.Sooner(due, g.RequireProgressBy)
		}
	}
	return due
}
