package enrol

import (
	"bytes"
	"crypto/rand"
	"slices"
	"time"

	"muster/internal/api/wire"
	"muster/internal/store"
)

const (
	// maxGossipKeys bounds the old keys that rotations in quick succession leave behind.
	maxGossipKeys = 8
	// maxEvictions is how many of the latest evictions every agent is told of. Servers find the others in their state.
	maxEvictions = 256
)

// Trust is the cluster's keys, in the one row of its table.
type Trust struct {
	Version    uint64 // rises with each change
	Datacenter string
	CA         CA
	GossipKeys [][]byte // the first encrypts
	// NextGossipKey is accepted, and will encrypt once the agents have it.
	NextGossipKey []byte `cbor:",omitempty"`
	// StepsLeft counts down to the end of a rotation.
	StepsLeft int `cbor:",omitempty"`
	// These are set from an eviction until the rotation that it calls for has begun.
	CAExposed, GossipKeyExposed bool `cbor:",omitempty"`
	Servers                     []KeyID
	Evicted                     []Eviction `cbor:",omitempty"`

	CAMade, GossipKeyMade time.Time
}

// An Eviction names a machine that is shut out.
type Eviction struct {
	NodeID string
	Key    KeyID
}

var trusts = store.NewTable("cluster-trust", func(*Trust) string { return "" }).Since(store.Level2)

// TrustIn returns the keys that a state holds, or nil if `cluster init` did not make its cluster.
func TrustIn(s *store.Snapshot) *Trust { return trusts.Get(s, "") }

func (t *Trust) isRotating() bool { return t.StepsLeft > 0 || t.CAExposed || t.GossipKeyExposed }

func changeTrust(tx *store.Tx, change func(*Trust)) {
	next := *TrustIn(tx.Snapshot)
	change(&next)
	next.Version++
	trusts.Put(tx, &next)
}

func newGossipKey() []byte {
	key := make([]byte, 32)
	rand.Read(key)
	return key
}

// A rotation holds the new keys. Either may be absent.
type rotation struct {
	CA *CA `cbor:",omitempty"`
	// Replaces is the root that has signed CA.
	Replaces  []byte `cbor:",omitempty"`
	GossipKey []byte `cbor:",omitempty"`
}

const rotationSteps = 2 // after the first

var rotate = store.NewCommand("cluster-rotate", func(tx *store.Tx, r rotation) (struct{}, error) {
	if r.CA != nil && !bytes.Equal(r.Replaces, TrustIn(tx.Snapshot).CA.Root) {
		return struct{}{}, wire.Conflict("The CA was replaced meanwhile, and nothing more was changed: try again")
	}
	changeTrust(tx, func(t *Trust) {
		t.StepsLeft = rotationSteps
		if r.CA != nil {
			t.CA = *r.CA
			t.CAMade = tx.Now
			if t.CAExposed {
				t.CA.Former = nil
			}
			t.CAExposed = false
		}
		if r.GossipKey != nil {
			t.NextGossipKey = r.GossipKey
			t.GossipKeyMade = tx.Now
			t.GossipKeyExposed = false
		}
	})
	return struct{}{}, nil
}).Since(store.Level2)

// advanceRotation takes the next step, unless the keys have changed since the version that the agents were waited for.
var advanceRotation = store.NewCommand("cluster-rotate-step", func(tx *store.Tx, version uint64) (struct{}, error) {
	if t := TrustIn(tx.Snapshot); t.Version != version || t.StepsLeft == 0 {
		return struct{}{}, nil
	}
	changeTrust(tx, func(t *Trust) {
		t.StepsLeft--
		if t.NextGossipKey != nil {
			keys := slices.Concat([][]byte{t.NextGossipKey}, t.GossipKeys)
			t.GossipKeys = keys[:min(len(keys), maxGossipKeys)]
			t.NextGossipKey = nil
		}
		if t.StepsLeft == 0 {
			t.GossipKeys = t.GossipKeys[:1]
			t.CA.Former = nil
		}
	})
	return struct{}{}, nil
}).Since(store.Level2)

type founding struct {
	Trust Trust
	First Machine
}

// found stores the first server and its keys. A state that came from a snapshot has keys already, and servers that are lost.
var found = store.NewCommand("cluster-found", func(tx *store.Tx, f founding) (struct{}, error) {
	if Machines.Get(tx.Snapshot, string(f.First.Key)) != nil {
		return struct{}{}, nil
	}
	if TrustIn(tx.Snapshot) == nil {
		f.Trust.CAMade = tx.Now
		f.Trust.GossipKeyMade = tx.Now
		trusts.Put(tx, &f.Trust)
	}
	for _, m := range slices.Collect(Machines.Scan(tx.Snapshot, "")) {
		if m.Server && !m.IsEvicted() {
			markEvicted(tx, *m)
		}
	}
	revokeAll(tx)
	return struct{}{}, addMachine(tx, f.First)
}).Since(store.Level2)
