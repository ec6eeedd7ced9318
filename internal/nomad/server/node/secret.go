package node

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"net/http"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

func digest(secret acl.Secret) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

var (
	errUnknown     = wire.Errorf(http.StatusGone, "the servers do not know this node: it must register")
	errWrongSecret = wire.Errorf(http.StatusForbidden, "Permission denied: another node secret is registered for this node ID\n"+
		"to allow: if the node has lost its state, purge it with PUT /v1/node/ID/purge")
)

// CheckSecret refuses a node that is unknown or shows the wrong secret. It is the Nomad router's CheckNodeSecret.
func CheckSecret(s *store.Snapshot, id string, secret acl.Secret) error {
	n := state.Nodes.Get(s, id)
	if n == nil {
		return errUnknown
	}
	if subtle.ConstantTimeCompare([]byte(n.SecretDigest), []byte(digest(secret))) != 1 {
		return errWrongSecret
	}
	return nil
}
