package ca

import (
	"context"
	"reflect"
	"time"

	"muster/internal/cluster"
	"muster/internal/lib/wait"
	"muster/internal/store"
)

// LeaderTask returns the task that creates the first root, replaces a root that nears its expiry, and drops retired ones.
// In a secondary datacenter, it keeps the intermediate certificate current instead.
func (ca *CA) LeaderTask() cluster.LeaderTask {
	if !ca.Enabled {
		return cluster.LeaderTask{Name: "keep the mesh CA"}
	}
	if ca.Primary != nil {
		return cluster.LeaderTask{Name: "keep the mesh CA", Run: ca.keepIntermediate}
	}
	return cluster.LeaderTask{Name: "keep the mesh CA", Prepare: ca.create, Run: func(ctx context.Context) error {
		step := func(state *store.Snapshot) (time.Time, error) { return ca.maintainRoots(ctx, state, time.Now()) }
		return ca.Server.Repeat(ctx, step, roots.Topic(), settingsTable.Topic())
	}}
}

// create gives a cluster the root and settings that it lacks. Once stored, they outrank the agent's configuration.
func (ca *CA) create(ctx context.Context) error {
	state := ca.Server.Store().Snapshot()
	active := activeRoot(state)
	stored := settingsTable.Get(state, "")
	if active != nil && ca.Initial != (Settings{}) {
		if !ca.Initial.describes(active) || stored != nil && !reflect.DeepEqual(stored.Settings.reply(), ca.Initial.reply()) {
			ca.Logger.Warn("connect.ca_config differs from the cluster's CA, which only `connect ca set-config` changes")
		}
	}
	if stored != nil {
		return nil
	}
	s := ca.Initial
	if active != nil { // stored without settings
		s = Settings{LeafCertTTL: s.LeafCertTTL, RootCertTTL: s.RootCertTTL, CSRMaxPerSecond: s.CSRMaxPerSecond}
	}
	c, err := ca.plan(state, s, rotation{}, time.Now())
	if err != nil {
		// The rest of the cluster can work without a CA.
		ca.Logger.Error("the mesh has no CA: mend connect.ca_config and restart, or use `connect ca set-config`", "error", err)
		return nil
	}
	_, err = configure.Run(ctx, ca.Server, c)
	return err
}

// maintainRoots replaces or drops one root if that is due, and returns when to look again.
func (ca *CA) maintainRoots(ctx context.Context, state *store.Snapshot, now time.Time) (again time.Time, err error) {
	again = now.Add(time.Hour) // timers stand still while a machine sleeps
	s := storedSettings(state).Settings
	for _, root := range newestFirst(state) {
		due := root.NeededUntil
		if root.Active && root.PrivateKey == "" { // a secondary has become the primary
			due = now
		} else if root.Active {
			due = s.replaceAt(root)
		}
		switch {
		case now.Before(due):
			again = wait.Sooner(again, due)
		case !root.Active:
			_, err = prune.Run(ctx, ca.Server, now)
			return again, err
		default:
			s.RootCert = ""
			c, err := ca.plan(state, s, rotation{always: true, forced: true}, now)
			if err != nil {
				return again, err
			}
			if _, err := configure.Run(ctx, ca.Server, c); err != nil {
				return again, err
			}
			ca.Logger.Warn("replaced the mesh's root, which was about to expire or is another datacenter's",
				"old", root.ID, "new", c.Root.ID, "cross_signed", c.Root.IntermediateCerts != nil)
			return again, nil
		}
	}
	return again, nil
}
