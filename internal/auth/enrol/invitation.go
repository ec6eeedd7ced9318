package enrol

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"slices"
	"time"

	"muster/internal/api/wire"
	"muster/internal/store"
)

// Limits on invitations.
const (
	DefaultInvitationTTL = time.Hour
	maxInvitationTTL     = 366 * 24 * time.Hour
	maxUses              = maxMachines
	maxInvitations       = 10_000
	maxDescription       = 512
)

// An Invitation lets machines join. Its JSON holds no secret.
type Invitation struct {
	ID           string
	SecretDigest string `json:"-" cbor:"SecretDigest"`
	Server       bool
	Description  string
	Uses         int
	UsesLeft     int
	Expires      time.Time
	CreatedBy    string // an AccessorID
}

var (
	invitations         = store.NewTable("cluster-invitations", func(i *Invitation) string { return i.ID }).Since(store.Level2)
	invitationsBySecret = store.NewIndex(invitations, func(i *Invitation) []string { return []string{i.SecretDigest} })
)

func digest(secret []byte) string {
	sum := sha256.Sum256(secret)
	return hex.EncodeToString(sum[:])
}

func (i *Invitation) usable(now time.Time) bool { return i != nil && now.Before(i.Expires) }

var invite = store.NewCommand("cluster-invite", func(tx *store.Tx, i Invitation) (struct{}, error) {
	if invitations.Len(tx.Snapshot) >= maxInvitations {
		dropExpired(tx)
	}
	if invitations.Len(tx.Snapshot) >= maxInvitations {
		return struct{}{}, wire.Conflict("There are %d invitations, which is the limit: revoke some", maxInvitations)
	}
	invitations.Put(tx, &i)
	return struct{}{}, nil
}).Since(store.Level2)

var errNoInvitation = wire.NotFound("There is no such invitation: it may have expired, or been used up or revoked")

var revoke = store.NewCommand("cluster-revoke", func(tx *store.Tx, id string) (bool, error) {
	if !invitations.Delete(tx, id).usable(tx.Now) {
		return false, errNoInvitation
	}
	return true, nil
}).Since(store.Level2)

func revokeAll(tx *store.Tx) {
	for _, i := range slices.Collect(invitations.Scan(tx.Snapshot, "")) {
		invitations.Delete(tx, i.ID)
	}
}

func dropExpired(tx *store.Tx) {
	for _, i := range slices.Collect(invitations.Scan(tx.Snapshot, "")) {
		if !i.usable(tx.Now) {
			invitations.Delete(tx, i.ID)
		}
	}
}

// An admission is a machine's request to join.
type admission struct {
	SecretDigest string
	Machine      Machine // the invitation decides whether it is a server
}

// check returns the invitation, and the machine as it would be added.
func (a admission) check(s *store.Snapshot, now time.Time) (*Invitation, Machine, error) {
	const again = "Run `muster cluster invite` on a machine of the cluster for a new one"
	i := invitationsBySecret.First(s, a.SecretDigest)
	switch {
	case i == nil:
		return nil, Machine{}, wire.Errorf(http.StatusForbidden, "The invitation has been used or revoked, or has expired. %s", again)
	case !i.usable(now):
		return nil, Machine{}, wire.Errorf(http.StatusForbidden, "The invitation expired at %s. %s", i.Expires.UTC().Format(time.RFC3339), again)
	case Machines.Get(s, string(a.Machine.Key)) != nil:
		return nil, Machine{}, wire.Conflict("That key has joined before")
	}
	m := a.Machine
	m.Server = i.Server
	m.Invitation = i.ID
	return i, m, checkNew(s, &m)
}

var admit = store.NewCommand("cluster-admit", func(tx *store.Tx, a admission) (struct{}, error) {
	if m := Machines.Get(tx.Snapshot, string(a.Machine.Key)); m != nil && !m.IsEvicted() {
		return struct{}{}, nil // the reply to its first request was lost
	}
	stored, m, err := a.check(tx.Snapshot, tx.Now)
	if err != nil {
		return struct{}{}, err
	}
	i := *stored
	i.UsesLeft--
	if i.UsesLeft == 0 {
		invitations.Delete(tx, i.ID)
	} else {
		invitations.Put(tx, &i)
	}
	return struct{}{}, addMachine(tx, m)
}).Since(store.Level2)
