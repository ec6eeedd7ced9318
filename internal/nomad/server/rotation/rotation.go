// Package rotation replaces and removes root keys, on the leader's schedule and at an operator's
// request. It is apart from package keys because a key may go only once no variable needs it.
package rotation

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cluster"
	"muster/internal/nomad/server/keys"
	"muster/internal/store"
)

const maxPause = 10 * time.Minute // between looks for keys that nothing uses

// LeaderTask makes the first key, replaces the active one when it is old, and removes
// those that have been inactive for as long again and that nothing uses.
func LeaderTask(ring *keys.Ring) cluster.LeaderTask {
	return cluster.LeaderTask{Name: "root keys", Run: func(ctx context.Context) error {
		return ring.Server.Repeat(ctx, func(s *store.Snapshot) (time.Time, error) {
			pause, err := step(ctx, ring, s, time.Now())
			return time.Now().Add(min(pause, maxPause)), err
		}, keys.Table.Topic())
	}}
}

// step makes one change that is due, and returns the time until the next. A key's successor
// is published halfway through its life, so that those who cache the public keys know it in time.
func step(ctx context.Context, ring *keys.Ring, s *store.Snapshot, now time.Time) (time.Duration, error) {
	life := ring.Rotation
	for k := range keys.ByState.Find(s, string(api.RootKeyStateInactive)) {
		if now.Sub(time.Unix(0, k.RetireTime)) > life && whyInUse(s, k) == "" {
			_, err := remove.Run(ctx, ring.Server, removal{ID: k.KeyID})
			return 0, err
		}
	}
	if waiting := slices.Collect(keys.ByState.Find(s, string(api.RootKeyStatePrepublished))); len(waiting) > 0 {
		next := slices.MinFunc(waiting, func(a, b *keys.Key) int { return cmp.Compare(a.PublishTime, b.PublishTime) })
		if pause := time.Unix(0, next.PublishTime).Sub(now); pause > 0 {
			return pause, nil
		}
		_, err := keys.Promote.Run(ctx, ring.Server, keys.PromoteRequest{ID: next.KeyID})
		return 0, err
	}
	var publishTime int64
	if active := keys.Active(s); active != nil {
		if pause := time.Unix(0, max(active.CreateTime, active.PublishTime)).Add(life / 2).Sub(now); pause > 0 {
			return pause, nil
		}
		publishTime = now.Add(life / 2).UnixNano()
	}
	k, err := keys.Generate()
	if err == nil {
		k.PublishTime = publishTime
		_, err = keys.Add.Run(ctx, ring.Server, keys.AddRequest{Key: k, IfIndex: s.IndexOf(keys.Table.Topic())})
	}
	return 0, err
}
