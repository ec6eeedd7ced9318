package keys

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/alloc"
	"muster/internal/store"
)

const (
	maxKeys      = 1000
	tendInterval = 10 * time.Minute // at most, between looks for keys that nothing uses
	firstKeyWait = 10 * time.Second
)

// SigningSettings are those of the keys that sign workload identities.
type SigningSettings struct {
	// Issuer is named in each identity. Without one there is no OIDC discovery.
	Issuer string `key:"oidc_issuer" json:"OIDCIssuer"`
	// Rotation is how long a key is active before the leader replaces it.
	Rotation time.Duration `key:"root_key_rotation_threshold" json:"RootKeyRotationThreshold"`
}

// DefaultSettings are Nomad's.
var DefaultSettings = SigningSettings{Rotation: 720 * time.Hour}

// A Ring is one agent's part in the keyring.
type Ring struct {
	Server *cluster.Server // nil on a client agent
	Region string
	SigningSettings
	Consul nodeapi.ConsulDefaults
}

// Ready returns r's state, or the first later one that has a key. The first key
// is made after the leader has begun to serve, so that start-up does not wait for it.
func (ring *Ring) Ready(r *route.Request) (*store.Snapshot, error) {
	ctx, cancel := context.WithTimeout(r.Context(), firstKeyWait)
	defer cancel()
	s := r.State
	for ; Active(s) == nil; s = ring.Server.Store().Snapshot() {
		if ring.Server.Store().Wait(ctx, s, Table.Topic()) != nil {
			return nil, wire.Errorf(http.StatusServiceUnavailable, "the keyring has not been initialized yet")
		}
	}
	return s, nil
}

var encrypts = func(*store.Snapshot, string) bool { return false }

// Encrypts tells the keyring how to find whether any variable needs a key. Call it only from init.
func Encrypts(uses func(s *store.Snapshot, keyID string) bool) { encrypts = uses }

// user says what still needs a key, or nothing. Signing is not recorded, so any
// allocation that was there while the key was active counts.
func user(s *store.Snapshot, k *Key) string {
	if encrypts(s, k.KeyID) {
		return "it encrypts variables: rotate with ?full=true first"
	}
	for a := range alloc.Table.Scan(s, "") {
		if !a.Ended() && a.CreateIndex < k.RetireIndex {
			return "it may have signed the identity of an allocation that has not ended"
		}
	}
	return ""
}

func save(tx *store.Tx, k Key, state api.RootKeyState) {
	k.State, k.ModifyIndex = state, tx.Index
	Table.Put(tx, &k)
}

type addition struct {
	Key Key
	// IfIndex, if set, is the index that Table's topic must still have.
	IfIndex uint64
}

// add prepublishes a key. Even one that is due at once takes both steps, because
// clients wait for the list's index to pass the new key's CreateIndex.
var add = store.NewCommand("root-key-add", func(tx *store.Tx, c addition) (struct{}, error) {
	if c.IfIndex != 0 && c.IfIndex != tx.IndexOf(Table.Topic()) {
		return struct{}{}, nil
	}
	for _, waiting := range slices.Collect(byState.Find(tx.Snapshot, string(api.RootKeyStatePrepublished))) {
		if waiting.PublishTime != 0 { // it has been used for nothing, and the new key takes its place
			Table.Delete(tx, waiting.KeyID)
		}
	}
	if Table.Len(tx.Snapshot) >= maxKeys {
		return struct{}{}, wire.Errorf(http.StatusTooManyRequests, "the keyring has %d keys already: remove some that are inactive", maxKeys)
	}
	c.Key.CreateIndex, c.Key.CreateTime = tx.Index, tx.Now.UnixNano()
	save(tx, c.Key, api.RootKeyStatePrepublished)
	return struct{}{}, nil
})

type promotion struct {
	ID   string
	Full bool
}

// promote makes a key the active one, unless it has been that already.
var promote = store.NewCommand("root-key-promote", func(tx *store.Tx, c promotion) (struct{}, error) {
	if k := Table.Get(tx.Snapshot, c.ID); k != nil && k.State == api.RootKeyStatePrepublished {
		if old := Active(tx.Snapshot); old != nil {
			retired := *old
			retired.RetireIndex, retired.RetireTime = tx.Index, tx.Now.UnixNano()
			save(tx, retired, api.RootKeyStateInactive)
		}
		save(tx, *k, api.RootKeyStateActive)
	}
	if c.Full {
		for _, old := range slices.Collect(byState.Find(tx.Snapshot, string(api.RootKeyStateInactive))) {
			save(tx, *old, api.RootKeyStateRekeying)
		}
	}
	return struct{}{}, nil
})

// Rekeyed ends a key's part in a full rotation, once what could be moved from it has been.
func Rekeyed(tx *store.Tx, id string) {
	if k := Table.Get(tx.Snapshot, id); k != nil && k.State == api.RootKeyStateRekeying {
		save(tx, *k, api.RootKeyStateInactive)
	}
}

type removal struct {
	ID    string
	Force bool
}

var remove = store.NewCommand("root-key-delete", func(tx *store.Tx, c removal) (struct{}, error) {
	k := Table.Delete(tx, c.ID)
	switch {
	case k == nil:
		return struct{}{}, wire.NotFound("root key not found")
	case k.State == api.RootKeyStateActive:
		return struct{}{}, wire.BadRequest("active root key cannot be deleted - call rotate first")
	case !c.Force:
		if why := user(tx.Snapshot, k); why != "" {
			return struct{}{}, wire.Conflict("root key in use, cannot delete: %s", why)
		}
	}
	return struct{}{}, nil
})

// LeaderTask makes the first key, replaces the active one when it is old, and removes
// those that have been inactive for as long again and that nothing uses.
func (ring *Ring) LeaderTask() cluster.LeaderTask {
	return cluster.LeaderTask{Name: "root keys", Run: func(ctx context.Context) error {
		for {
			s := ring.Server.Store().Snapshot()
			pause, err := ring.tend(ctx, s, time.Now())
			if err != nil {
				return err
			}
			wait, cancel := context.WithTimeout(ctx, min(pause, tendInterval))
			err = ring.Server.Store().Wait(wait, s, Table.Topic())
			if cancel(); err != nil && !errors.Is(err, context.DeadlineExceeded) {
				return err
			}
		}
	}}
}

// tend does what is due, and returns the time until more is. A key's successor
// is published halfway through its life, so that those who cache the public keys know it in time.
func (ring *Ring) tend(ctx context.Context, s *store.Snapshot, now time.Time) (time.Duration, error) {
	life := ring.Rotation
	for k := range byState.Find(s, string(api.RootKeyStateInactive)) {
		if now.Sub(time.Unix(0, k.RetireTime)) > life && user(s, k) == "" {
			_, err := remove.Run(ctx, ring.Server, removal{ID: k.KeyID})
			return 0, err
		}
	}
	if waiting := slices.Collect(byState.Find(s, string(api.RootKeyStatePrepublished))); len(waiting) > 0 {
		next := slices.MinFunc(waiting, func(a, b *Key) int { return cmp.Compare(a.PublishTime, b.PublishTime) })
		if pause := time.Unix(0, next.PublishTime).Sub(now); pause > 0 {
			return pause, nil
		}
		_, err := promote.Run(ctx, ring.Server, promotion{ID: next.KeyID})
		return 0, err
	}
	var publishTime int64
	if active := Active(s); active != nil {
		if pause := time.Unix(0, max(active.CreateTime, active.PublishTime)).Add(life / 2).Sub(now); pause > 0 {
			return pause, nil
		}
		publishTime = now.Add(life / 2).UnixNano()
	}
	k, err := generate()
	if err == nil {
		k.PublishTime = publishTime
		_, err = add.Run(ctx, ring.Server, addition{Key: k, IfIndex: s.IndexOf(Table.Topic())})
	}
	return 0, err
}
