package ca

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/google/uuid"

	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/wait"
	"muster/internal/store"
)

// maxRoots bounds the roots that are trusted at once, and with them the length of a leaf's chain.
const maxRoots = 16

// createFirstRoot is never sent, but Raft logs may hold it.
var createFirstRoot = store.NewCommand("ca.create", func(tx *store.Tx, root Root) (struct{}, error) {
	if roots.Len(tx.Snapshot) == 0 {
		root.Stamp = root.Next(tx)
		roots.Put(tx, &root)
	}
	return struct{}{}, nil
})

// A change is new settings and, if they call for one, a new root.
type change struct {
	Settings Settings
	Root     *Root
	Against  string // the ID of the root that was active when the change was worked out
}

var configure = store.NewCommand("ca.configure", func(tx *store.Tx, c change) (struct{}, error) {
	active := *cmp.Or(activeRoot(tx.Snapshot), new(Root))
	if active.ID != c.Against {
		return struct{}{}, wire.Conflict("The root was rotated meanwhile, and nothing was written: try again")
	}
	if old := storedSettings(tx.Snapshot); old.CreateIndex == 0 || !reflect.DeepEqual(old.Settings, c.Settings) {
		settingsTable.Put(tx, &settingsRow{c.Settings, old.Next(tx)})
	}
	if c.Root == nil {
		if active.LongestLeaf < c.Settings.leafTTL() {
			active.LongestLeaf, active.Stamp = c.Settings.leafTTL(), active.Next(tx)
			roots.Put(tx, &active)
		}
		return struct{}{}, nil
	}
	if active.ID != "" {
		active.Active, active.PrivateKey, active.Stamp = false, "", active.Next(tx)
		active.NeededUntil = wait.Sooner(tx.Now.Add(active.LongestLeaf+clockSkew), active.NotAfter)
		roots.Put(tx, &active)
	}
	// A retired root may be supplied again while leaves of its first term are about, and peers that need its first link.
	earlier := cmp.Or(roots.Get(tx.Snapshot, c.Root.ID), new(Root))
	c.Root.IntermediateCerts = append(c.Root.IntermediateCerts, earlier.IntermediateCerts[max(len(earlier.IntermediateCerts)-1, 0):]...)
	c.Root.LongestLeaf, c.Root.Stamp = max(c.Settings.leafTTL(), earlier.LongestLeaf), store.Stamp{}.Next(tx)
	roots.Put(tx, c.Root)
	return struct{}{}, nil
})

var prune = store.NewCommand("ca.prune", func(tx *store.Tx, now time.Time) (struct{}, error) {
	for _, root := range newestFirst(tx.Snapshot) {
		if !root.Active && !now.Before(root.NeededUntil) {
			roots.Delete(tx, root.ID)
		}
	}
	return struct{}{}, nil
})

// rotation says how a plan treats the active root.
type rotation struct {
	always bool // replace it even if the settings describe it
	forced bool // replace it even if it cannot vouch for its successor
}

// plan works out what it takes to move the CA to s.
func (ca *CA) plan(state *store.Snapshot, s Settings, how rotation, now time.Time) (c change, err error) {
	c = change{Settings: s}
	c.Settings.PrivateKey = ""
	active := activeRoot(state)
	if active == nil {
		c.Root, err = newRoot(cmp.Or(ca.ClusterID, uuid.NewString()), s, now)
		return c, err
	}
	c.Against = active.ID
	if how.always || !s.describes(active) {
		if s.PrivateKeyType == "" {
			s.PrivateKeyType, s.PrivateKeyBits = active.PrivateKeyType, active.PrivateKeyBits
		}
		if c.Root, err = newRoot(active.ExternalTrustDomain, s, now); err != nil {
			return c, err
		}
		if c.Root.ID == active.ID {
			return c, errors.New("RootCert is the active root already")
		}
		if err := c.Root.crossSign(active, now); err != nil && !how.forced {
			return c, fmt.Errorf("the active root cannot vouch for the new one (%w); ForceWithoutCrossSigning rotates anyway, "+
				"and connections then fail until every proxy has the new root", err)
		}
	}
	if s.RootCert != "" && !now.Before(s.replaceAt(cmp.Or(c.Root, active))) {
		return c, errors.New("RootCert expires within twice LeafCertTTL, and would be replaced at once")
	}
	return c, nil
}

// LeaderTask returns the leader's part: it creates the first root, replaces one that nears its end, and drops old ones.
func (ca *CA) LeaderTask() cluster.LeaderTask {
	if !ca.Enabled {
		return cluster.LeaderTask{Name: "keep the mesh CA"}
	} else if ca.Primary != nil {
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
	active, stored := activeRoot(state), settingsTable.Get(state, "")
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

// maintainRoots does what is due, and returns when to look again.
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
			if _, err = configure.Run(ctx, ca.Server, c); err == nil {
				ca.Logger.Warn("replaced the mesh's root, which was about to expire or is another datacenter's", "old", root.ID, "new", c.Root.ID, "cross_signed", c.Root.IntermediateCerts != nil)
			}
			return again, err
		}
	}
	return again, nil
}
