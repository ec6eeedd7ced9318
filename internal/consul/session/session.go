// Package session holds sessions: leases that end with their node, their checks or their TTL.
package session

import (
	"slices"
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/store"
)

// A Behavior is what happens to a session's locked keys when it ends.
type Behavior string

// The behaviors.
const (
	Release Behavior = "release"
	Delete  Behavior = "delete"
)

// MaxLockDelay is the longest that an ended session keeps others from its locks.
const MaxLockDelay = time.Minute

// A Session is a lease on behalf of a node.
type Session struct {
	ID            string
	Name          string
	Node          string
	LockDelay     time.Duration
	Behavior      Behavior
	TTL           string        // as the client wrote it
	Lifetime      time.Duration `json:"-" cbor:"Lifetime"` // TTL, parsed; 0 for none
	NodeChecks    []string
	ServiceChecks []ServiceCheck
	store.Stamp
}

// A ServiceCheck names a check of an instance on the session's node.
type ServiceCheck struct{ ID string }

func (s *Session) checkIDs() []string {
	ids := slices.Clone(s.NodeChecks)
	for _, check := range s.ServiceChecks {
		ids = append(ids, check.ID)
	}
	return ids
}

// Sessions is keyed by ID. Other packages only read it and hook onto it.
var Sessions = store.NewTable("sessions", func(s *Session) string { return s.ID })

var byNode = store.NewIndex(Sessions, func(s *Session) []string { return []string{strings.ToLower(s.Node)} })

// Get returns the session with that ID, or nil.
func Get(s *store.Snapshot, id string) *Session { return Sessions.Get(s, strings.ToLower(id)) }

// ValidateID refuses what cannot be a session's ID.
func ValidateID(id string) error {
	if !catalog.IsUUID(id) {
		return wire.BadRequest("invalid session %.64q: a session ID is a UUID", id)
	}
	return nil
}

func on(s *store.Snapshot, node string) []*Session {
	return slices.Collect(byNode.Find(s, strings.ToLower(node)))
}

func init() {
	store.Enum(store.Level1, Release, Delete)
	catalog.Nodes.OnChange("30-end-sessions", func(tx *store.Tx, before, after *catalog.Node) {
		if after == nil {
			for _, session := range on(tx.Snapshot, before.Node) {
				Sessions.Delete(tx, session.ID)
			}
		}
	})
	catalog.Checks.OnChange("20-end-sessions", func(tx *store.Tx, before, after *catalog.Check) {
		if before == nil || after != nil && after.Status != catalog.Critical {
			return
		}
		for _, session := range on(tx.Snapshot, before.Node) {
			if slices.Contains(session.checkIDs(), before.CheckID) {
				Sessions.Delete(tx, session.ID)
			}
		}
	})
}

func createNeed(s *store.Snapshot, name string) acl.Need {
	if node := catalog.GetNode(s, name); node != nil && node.Node != name {
		return acl.SessionWrite.OnStored(node.Node)
	}
	return acl.SessionWrite.On(name)
}

type createArgs struct {
	Session   Session
	Clearance acl.Clearance
}

var create = store.NewCommand("session.create", func(tx *store.Tx, args createArgs) (struct{}, error) {
	session := args.Session
	if err := args.Clearance.Cover(createNeed(tx.Snapshot, session.Node)); err != nil {
		return struct{}{}, err
	}
	node := catalog.GetNode(tx.Snapshot, session.Node)
	if node == nil {
		return struct{}{}, wire.BadRequest("Missing node registration: there is no node %q", session.Node)
	}
	for _, id := range session.checkIDs() {
		switch check := catalog.GetCheck(tx.Snapshot, node.Node, id); {
		case check == nil:
			return struct{}{}, wire.BadRequest("Missing check '%s' registration", id)
		case check.Status == catalog.Critical:
			return struct{}{}, wire.Conflict("Check '%s' is in critical state", id)
		}
	}
	session.Node, session.Stamp = node.Node, store.Stamp{}.Next(tx)
	Sessions.Put(tx, &session)
	return struct{}{}, nil
})

// A session's node never changes and its ID is never reused, so the ID alone
// identifies the row that the sender was authorised against.
var destroy = store.NewCommand("session.destroy", func(tx *store.Tx, ids []string) (struct{}, error) {
	for _, id := range ids {
		Sessions.Delete(tx, id)
	}
	return struct{}{}, nil
})
