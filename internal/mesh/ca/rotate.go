package ca

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/google/uuid"

	"muster/internal/api/wire"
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
			active.LongestLeaf = c.Settings.leafTTL()
			active.Stamp = active.Next(tx)
			roots.Put(tx, &active)
		}
		return struct{}{}, nil
	}
	if active.ID != "" {
		active.Active = false
		active.PrivateKey = ""
		active.Stamp = active.Next(tx)
		active.NeededUntil = wait.Sooner(tx.Now.Add(active.LongestLeaf+clockSkew), active.NotAfter)
		roots.Put(tx, &active)
	}
	// A retired root may be supplied again while leaves from its first time as the active root
	// are still valid, and while peers still need the cross-signed certificate that it had then.
	earlier := cmp.Or(roots.Get(tx.Snapshot, c.Root.ID), new(Root))
	c.Root.IntermediateCerts = append(c.Root.IntermediateCerts, earlier.IntermediateCerts[max(len(earlier.IntermediateCerts)-1, 0):]...)
	c.Root.LongestLeaf = max(c.Settings.leafTTL(), earlier.LongestLeaf)
	c.Root.Stamp = store.Stamp{}.Next(tx)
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
	forced bool // replace it even if it cannot cross-sign its successor
}

// plan works out the change that gives the CA the settings s.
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
			s.PrivateKeyType = active.PrivateKeyType
			s.PrivateKeyBits = active.PrivateKeyBits
		}
		c.Root, err = newRoot(active.ExternalTrustDomain, s, now)
		if err != nil {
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
