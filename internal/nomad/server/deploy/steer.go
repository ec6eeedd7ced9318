package deploy

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/wait"
	"muster/internal/nomad/server/alloc"
	"muster/internal/nomad/server/node"
	"muster/internal/store"
)

// promote lets the named groups, or all, go on past their canaries. It changes nothing if it fails.
func (d *Deployment) promote(tx *store.Tx, groups []string) (*api.Evaluation, error) {
	canaries, healthy := map[string][]*alloc.Alloc{}, map[string]int{}
	for a := range alloc.ByJob.Find(tx.Snapshot, d.Job().Key()) {
		if a.DeploymentID == d.ID && a.Canary && !a.Stopped {
			if canaries[a.Group] = append(canaries[a.Group], a); a.Healthy() {
				healthy[a.Group]++
			}
		}
	}
	var promoted []*alloc.Alloc
	for _, name := range slices.Sorted(maps.Keys(d.TaskGroups)) {
		g := d.TaskGroups[name]
		if !g.AwaitsPromotion() || groups != nil && !slices.Contains(groups, name) {
			continue
		}
		if healthy[name] < g.DesiredCanaries {
			return nil, wire.BadRequest("Task group %q has %d/%d healthy allocations", name, healthy[name], g.DesiredCanaries)
		}
		g.Promoted = true
		g.restartClock(tx.Now)
		d.TaskGroups[name], promoted = g, append(promoted, canaries[name]...)
	}
	if promoted == nil {
		return nil, wire.BadRequest("no canaries to promote")
	}
	for _, a := range promoted {
		next := *a
		next.Canary = false
		next.Retagging = tx.Level >= store.Level2 && confirmsRetagging(tx.Snapshot, a)
		alloc.Want(tx, next)
	}
	d.advance(tx)
	return d.evaluate(tx), nil
}

// confirmsRetagging reports whether promotion changes how a canary is listed, and its node will say when that is done.
func confirmsRetagging(s *store.Snapshot, a *alloc.Alloc) bool {
	if n := node.Table.Get(s, a.NodeID); !a.Active() || n == nil || n.Level() < store.Level2 {
		return false
	}
	group := a.Spec(s).LookupTaskGroup(a.Group)
	services := slices.Clone(group.Services)
	for _, task := range group.Tasks {
		services = append(services, task.Services...)
	}
	return slices.ContainsFunc(services, func(s *api.Service) bool { return len(s.CanaryTags)+len(s.CanaryMeta) > 0 })
}

// An action is what an order does.
type action string

const (
	actionPromote action = "promote"
	actionPause   action = "pause"
	actionResume  action = "resume"
	actionFail    action = "fail"
	actionJudge   action = "judge"
	actionExpire  action = "expire"
)

func init() {
	store.Enum(store.Level1, actionPromote, actionPause, actionResume, actionFail, actionJudge, actionExpire)
}

// An order is what an operator, or the leader's clock, asks of a deployment.
type order struct {
	ID                 string
	Action             action
	Groups             []string `cbor:",omitempty"` // to promote; none is all
	Healthy, Unhealthy []string `cbor:",omitempty"` // allocations
}

var steer = store.NewCommand("deployment-steer", func(tx *store.Tx, o order) (reply api.DeploymentUpdateResponse, err error) {
	d := Table.Get(tx.Snapshot, o.ID)
	if !d.Active() && o.Action == actionExpire {
		return reply, nil
	} else if !d.Active() {
		return reply, wire.BadRequest("can't %s terminal deployment", o.Action)
	}
	d = d.draft()
	var eval *api.Evaluation
	switch o.Action {
	case actionPromote:
		eval, err = d.promote(tx, o.Groups)
	case actionPause:
		d.Status, d.StatusDescription = api.DeploymentStatusPaused, "Deployment is paused"
		d.save(tx)
	case actionResume:
		d.Status = api.DeploymentStatusRunning
		d.restartClocks(tx.Now)
		d.advance(tx)
		eval = d.evaluate(tx)
	case actionFail:
		eval, reply.RevertedJobVersion = d.fail(tx, "Deployment marked as failed", !d.every(func(g Group) bool { return !g.AutoRevert }))
	case actionJudge:
		eval, reply.RevertedJobVersion, err = d.judge(tx, o)
	case actionExpire:
		if due := d.deadline(); !due.IsZero() && !tx.Now.Before(due) {
			d.fail(tx, "Failed due to progress deadline", !d.every(func(g Group) bool { return !g.AutoRevert || g.waiting() }))
		}
	}
	if reply.DeploymentModifyIndex = tx.Index; eval != nil {
		reply.EvalID, reply.EvalCreateIndex = eval.ID, eval.CreateIndex
	}
	return reply, err
})

// judge sets the health of allocations by hand. An unhealthy one fails the deployment at once.
func (d *Deployment) judge(tx *store.Tx, o order) (*api.Evaluation, *uint64, error) {
	revert := false
	for i, id := range slices.Concat(o.Unhealthy, o.Healthy) {
		a := alloc.Table.Get(tx.Snapshot, id)
		if a == nil || a.DeploymentID != d.ID {
			return nil, nil, errNotPart(id)
		}
		next := *a
		next.Health = &alloc.Health{Healthy: i >= len(o.Unhealthy), Time: tx.Now, Index: tx.Index}
		revert = revert || !next.Health.Healthy && d.TaskGroups[a.Group].AutoRevert
		alloc.Want(tx, next)
	}
	if d = Table.Get(tx.Snapshot, d.ID); d.Active() && len(o.Unhealthy) > 0 {
		eval, reverted := d.draft().fail(tx, failedUnhealthy, revert)
		return eval, reverted, nil
	}
	return d.evaluate(tx), nil, nil
}

func errNotPart(allocID string) error {
	return wire.BadRequest("alloc %.64q is not part of the deployment", allocID)
}

// deadline returns when a running deployment fails for want of progress, or zero.
func (d *Deployment) deadline() (due time.Time) {
	for _, g := range d.TaskGroups {
		if d.Status == api.DeploymentStatusRunning && !g.waiting() {
			due = wait.Sooner(due, g.RequireProgressBy)
		}
	}
	return due
}

// reportGrace is how long nodes have to report the progress that they made while no leader heard them.
const reportGrace = 15 * time.Second

// overdue reports whether a progress deadline has been missed, for a leader that has heard the nodes since listeningSince.
func overdue(due, listeningSince, now time.Time) bool {
	if due.IsZero() {
		return false
	}
	if due.Before(listeningSince) {
		due = listeningSince.Add(reportGrace)
	}
	return due.Before(now)
}

// LeaderTask fails the deployments that pass their progress deadline.
func LeaderTask(server *cluster.Server) cluster.LeaderTask {
	const lookEvery = time.Second // not at each change, of which a large rollout has thousands
	return cluster.LeaderTask{Name: "deployment deadlines", Run: func(ctx context.Context) error {
		listeningSince, lost := time.Now(), server.Clock().Lost()
		return server.Repeat(ctx, func(s *store.Snapshot) (time.Time, error) {
			if total := server.Clock().Lost(); total != lost {
				listeningSince, lost = time.Now(), total
			}
			for d := range running.Find(s, "") {
				if overdue(d.deadline(), listeningSince, time.Now()) {
					if _, err := steer.Run(ctx, server, order{ID: d.ID, Action: actionExpire}); err != nil {
						return time.Time{}, err
					}
				}
			}
			return time.Now().Add(lookEvery), nil
		})
	}}
}
