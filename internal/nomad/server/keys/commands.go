package keys

import (
	"net/http"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/store"
)

const maxKeys = 1000

func save(tx *store.Tx, k Key, keyState api.RootKeyState) {
	k.State = keyState
	k.ModifyIndex = tx.Index
	Table.Put(tx, &k)
}

// An AddRequest is the argument of Add.
type AddRequest struct {
	Key Key
	// IfIndex, if set, is the index that Table's topic must still have.
	IfIndex uint64
}

// Add prepublishes a key. Even a key that is due at once takes both Add and Promote, because
// clients wait for the list's index to pass the new key's CreateIndex.
var Add = store.NewCommand("root-key-add", func(tx *store.Tx, c AddRequest) (struct{}, error) {
	if c.IfIndex != 0 && c.IfIndex != tx.IndexOf(Table.Topic()) {
		return struct{}{}, nil
	}
	for _, waiting := range slices.Collect(ByState.Find(tx.Snapshot, string(api.RootKeyStatePrepublished))) {
		if waiting.PublishTime != 0 { // it has been used for nothing, and the new key takes its place
			Table.Delete(tx, waiting.KeyID)
		}
	}
	if Table.Len(tx.Snapshot) >= maxKeys {
		return struct{}{}, wire.Errorf(http.StatusTooManyRequests, "the keyring has %d keys already: remove some that are inactive", maxKeys)
	}
	c.Key.CreateIndex = tx.Index
	c.Key.CreateTime = tx.Now.UnixNano()
	save(tx, c.Key, api.RootKeyStatePrepublished)
	return struct{}{}, nil
})

// A PromoteRequest is the argument of Promote. Full has the variables of all inactive keys encrypted again.
type PromoteRequest struct {
	ID   string
	Full bool
}

// Promote makes a key the active one, unless it has been that already.
var Promote = store.NewCommand("root-key-promote", func(tx *store.Tx, c PromoteRequest) (struct{}, error) {
	if k := Table.Get(tx.Snapshot, c.ID); k != nil && k.State == api.RootKeyStatePrepublished {
		if old := Active(tx.Snapshot); old != nil {
			retired := *old
			retired.RetireIndex = tx.Index
			retired.RetireTime = tx.Now.UnixNano()
			save(tx, retired, api.RootKeyStateInactive)
		}
		save(tx, *k, api.RootKeyStateActive)
	}
	if c.Full {
		for _, old := range slices.Collect(ByState.Find(tx.Snapshot, string(api.RootKeyStateInactive))) {
			save(tx, *old, api.RootKeyStateRekeying)
		}
	}
	return struct{}{}, nil
})

// Rekeyed makes a key inactive again after a full rotation has encrypted its variables with the active key.
func Rekeyed(tx *store.Tx, id string) {
	if k := Table.Get(tx.Snapshot, id); k != nil && k.State == api.RootKeyStateRekeying {
		save(tx, *k, api.RootKeyStateInactive)
	}
}
