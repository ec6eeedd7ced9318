package variable

import (
	"context"
	"time"

	"muster/internal/cluster"
	"muster/internal/cluster/ttl"
	"muster/internal/store"
)

const (
	grace       = 2 // as in Nomad, a lock can be renewed for twice its TTL
	sweepEvery  = 250 * time.Millisecond
	maxPerSweep = 1024
)

// leases hold the deadline of each lock.
type leases struct{ ttl.Table[lease] }

// renew reports false if it comes too late.
func (ls *leases) renew(v *Variable, now time.Time) bool {
	l := lease{v.Ref, v.Lock.Index}
	if ls.Overdue(l, now) {
		return false
	}
	return ls.Renew(l, now.Add(grace*v.Lock.TTL))
}

// overdue returns locks that have run out, and whose delay is over too.
func (ls *leases) overdue(from *store.Store, now time.Time) []lease {
	return ls.Sweep(now, maxPerSweep, func(yield func(lease, ttl.Lease) bool) {
		for v := range locked.Scan(from.Snapshot(), "") {
			if !yield(lease{v.Ref, v.Lock.Index}, ttl.Lease{TTL: grace * v.Lock.TTL, Delay: v.Lock.Delay}) {
				return
			}
		}
	})
}

// LockLeaderTask frees the locks that have run out.
func (svc *Service) LockLeaderTask() cluster.LeaderTask {
	return cluster.LeaderTask{Name: "variable locks", Run: svc.expireLocks, Prepare: func(context.Context) error {
		svc.leases.Reset()
		return nil
	}}
}

func (svc *Service) expireLocks(ctx context.Context) error {
	server := svc.ring.Server
	return server.Repeat(ctx, func(*store.Snapshot) (again time.Time, err error) {
		overdue := svc.leases.overdue(server.Store(), server.Clock().Now())
		if overdue != nil {
			_, err = expire.Run(ctx, server, overdue)
		}
		return time.Now().Add(sweepEvery), err
	})
}
