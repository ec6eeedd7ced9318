package session

import (
	"slices"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/store"
)

// createArgs carry the whole session, with the ID that the handler chose, so that every server stores the same row.
type createArgs struct {
	Session Session
	// Clearance holds the needs that the handler checked. The node may have changed since then.
	Clearance acl.Clearance
}

// create stores a new session, if its node exists and none of its checks is missing or critical.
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
		check := catalog.GetCheck(tx.Snapshot, node.Node, id)
		if check == nil {
			return struct{}{}, wire.BadRequest("Missing check '%s' registration", id)
		}
		if check.Status == catalog.Critical {
			return struct{}{}, wire.Conflict("Check '%s' is in critical state", id)
		}
	}

	session.Node = node.Node // in the catalog's letter case
	session.Stamp = store.Stamp{}.Next(tx)
	Sessions.Put(tx, &session)
	return struct{}{}, nil
})

// createNeed returns what it takes to create a session on the node with that name.
// If the catalog has the node in another letter case, the need is on that spelling.
func createNeed(s *store.Snapshot, name string) acl.Need {
	if node := catalog.GetNode(s, name); node != nil && node.Node != name {
		return acl.SessionWrite.OnStored(node.Node)
	}
	return acl.SessionWrite.On(name)
}

// destroy deletes sessions. It needs no Clearance: a session's node never changes and its ID
// is never reused, so the ID alone identifies the row that the sender was authorised against.
var destroy = store.NewCommand("session.destroy", func(tx *store.Tx, ids []string) (struct{}, error) {
	for _, id := range ids {
		Sessions.Delete(tx, id)
	}
	return struct{}{}, nil
})

// A hook runs within the command that changes the catalog. Its before is nil for a new row, and its after for a deleted one.
func init() {
	catalog.Nodes.OnChange("30-end-sessions", endSessionsOfNode)
	catalog.Checks.OnChange("20-end-sessions", endSessionsOfCheck)
}

// endSessionsOfNode ends the sessions of a node that was deleted.
func endSessionsOfNode(tx *store.Tx, before, after *catalog.Node) {
	if after != nil {
		return
	}
	for _, session := range sessionsOn(tx.Snapshot, before.Node) {
		Sessions.Delete(tx, session.ID)
	}
}

// endSessionsOfCheck ends the sessions that depend on a check that was deleted or is critical.
func endSessionsOfCheck(tx *store.Tx, before, after *catalog.Check) {
	failed := after == nil || after.Status == catalog.Critical
	if before == nil || !failed {
		return
	}
	for _, session := range sessionsOn(tx.Snapshot, before.Node) {
		if slices.Contains(session.checkIDs(), before.CheckID) {
			Sessions.Delete(tx, session.ID)
		}
	}
}
