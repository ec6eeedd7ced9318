// Package reconcile keeps a node and a health check in the catalog for each member of gossip.
package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/serf/serf"
	"golang.org/x/sync/errgroup"

	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/store"
)

const (
	// reconcileEvery bounds how long an entry that was changed by hand stays wrong.
	reconcileEvery = 15 * time.Second
	// reconcilePause lets a burst of joins share one pass over the members.
	reconcilePause = 50 * time.Millisecond
	parallelWrites = 512 // they pack into one Raft entry, and leave room in its queue for clients
)

// A Reconciler makes the catalog say what gossip says, on the leader's own authority.
type Reconciler struct {
	Server     *cluster.Server
	Pool       *cluster.Pool
	Datacenter string
	Logger     hclog.Logger
	// Vouches, if set, must accept a live member. One that it does not accept counts as failed.
	Vouches func(serf.Member) bool
}

// LeaderTask returns the task that reconciles the members.
func (rc Reconciler) LeaderTask() cluster.LeaderTask {
	return cluster.LeaderTask{Name: "reconcile members", Prepare: rc.recordSelf, Run: rc.run}
}

// recordSelf puts the leader in the catalog before it serves, because clients create a session on its node at once.
func (rc Reconciler) recordSelf(ctx context.Context) error {
	self, err := newLiveMember(rc.Pool.LocalMember())
	if err != nil || self.recorded(rc.Server.Store().Snapshot()) {
		return nil //nolint:nilerr // run logs a member that is rejected, and the cluster still needs its leader
	}
	return plan{record: []liveMember{self}}.apply(ctx, rc.Server, rc.Logger)
}

func (rc Reconciler) members() []serf.Member {
	members := rc.Pool.Members()
	for i, m := range members {
		if m.Status != serf.StatusLeft && rc.Vouches != nil && !rc.Vouches(m) {
			members[i].Status = serf.StatusFailed
		}
	}
	return members
}

func (rc Reconciler) run(ctx context.Context) error {
	clock := rc.Server.Clock()
	failures := confirmer{pool: rc.Pool, clock: clock}
	pl := newPlanner(rc.Pool.LocalMember().Name, rc.Datacenter, rc.Pool.Members(), clock.Now())
	ticker := time.NewTicker(reconcileEvery)
	defer ticker.Stop()
	var warned map[string]error
	for ctx.Err() == nil {
		changed := rc.Pool.Changed()
		members := rc.members()
		p := pl.plan(members, rc.Server.Store().Snapshot(), clock.Now())
		var postponed bool
		p.lose, postponed = failures.confirm(p.lose, members)
		for name, err := range p.rejected {
			if warned[name] == nil {
				rc.Logger.Warn("member left out of the catalog", "member", name, "error", err)
			}
		}
		warned = p.rejected
		err := p.apply(ctx, rc.Server, rc.Logger)
		if err != nil && ctx.Err() == nil {
			// Returning the error would also retry, but with a new planner, which would not know what this one has seen.
			rc.Logger.Warn("members not reconciled; will retry", "error", err)
			changed = nil
			ticker.Reset(time.Second)
		} else if postponed {
			ticker.Reset(time.Second)
		} else {
			ticker.Reset(reconcileEvery)
		}
		pause := time.After(reconcilePause)
		select {
		case <-changed:
			<-pause
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
	return nil
}

func (p plan) apply(ctx context.Context, log store.Log, logger hclog.Logger) error {
	var group errgroup.Group
	group.SetLimit(parallelWrites)
	write := func(name string, run func() (struct{}, error)) {
		group.Go(func() error {
			_, err := run()
			if _, refused := errors.AsType[*wire.Error](err); refused { // one odd member must not hold up the rest
				logger.Warn("member not updated in the catalog", "member", name, "error", err)
			} else if err != nil {
				return fmt.Errorf("member %q: %w", name, err)
			}
			return nil
		})
	}
	for _, l := range p.lose {
		if l.Gone {
			logger.Info("removing a departed member from the catalog", "member", l.Name)
		} else {
			logger.Info("marking a failed member as critical", "member", l.Name)
		}
		write(l.Name, func() (struct{}, error) { return lose.Run(ctx, log, l) })
	}
	for _, live := range p.record {
		write(live.Node.Node, func() (struct{}, error) { return record.Run(ctx, log, live) })
	}
	return group.Wait()
}
