package rotation

import (
	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/nomad/server/keys"
	"muster/internal/nomad/server/state"
	"muster/internal/nomad/server/variable"
	"muster/internal/store"
)

type removal struct {
	ID    string
	Force bool
}

var remove = store.NewCommand("root-key-delete", func(tx *store.Tx, c removal) (struct{}, error) {
	k := keys.Table.Delete(tx, c.ID)
	switch {
	case k == nil:
		return struct{}{}, wire.NotFound("root key not found")
	case k.State == api.RootKeyStateActive:
		return struct{}{}, wire.BadRequest("active root key cannot be deleted - call rotate first")
	case !c.Force:
		if why := whyInUse(tx.Snapshot, k); why != "" {
			return struct{}{}, wire.Conflict("root key in use, cannot delete: %s", why)
		}
	}
	return struct{}{}, nil
})

// whyInUse says what still needs a key, or returns "". Signing is not recorded, so any
// allocation that was there while the key was active counts.
func whyInUse(s *store.Snapshot, k *keys.Key) string {
	if variable.UsesKey(s, k.KeyID) {
		return "it encrypts variables: rotate with ?full=true first"
	}
	for a := range state.Allocs.Scan(s, "") {
		if !a.Ended() && a.CreateIndex < k.RetireIndex {
			return "it may have signed the identity of an allocation that has not ended"
		}
	}
	return ""
}
