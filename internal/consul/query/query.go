// Package query holds prepared queries: stored service look-ups that are run by
// name, over HTTP or DNS.
package query

import (
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/consul/session"
	"muster/internal/store"
)

// A Query is a stored look-up or, with a Template, a family of them.
type Query struct {
	ID       string
	Name     string
	Session  string     // if set, the query is deleted when this session ends
	Token    acl.Secret // stands in for the token of whoever executes the query
	Template Template
	Service  Selector
	DNS      DNS
	store.Stamp
}

// A Selector picks and orders the instances of one service.
type Selector struct {
	Service        string
	Failover       Failover
	OnlyPassing    bool
	IgnoreCheckIDs []string
	Near           string
	Tags           []string // an instance must have each, and none that follows a !
	NodeMeta       map[string]string
	ServiceMeta    map[string]string
	Connect        bool // pick among the instances that take the service's mesh traffic
}

// Failover says which other datacenters to try when this one has no instance: the nearest, and then the named.
type Failover struct {
	NearestN    int
	Datacenters []string
	Targets     []Target
}

// A Target is a place to fail over to.
type Target struct{ Datacenter string }

// DNS holds the settings for answers over DNS.
type DNS struct{ TTL string }

var (
	queries = store.NewTable("prepared-queries", func(q *Query) string { return q.ID })
	byName  = store.NewIndex(queries, func(q *Query) []string {
		if !q.named() {
			return nil
		}
		return []string{strings.ToLower(q.Name)}
	})
	bySession = store.NewIndex(queries, func(q *Query) []string { return []string{q.Session} })
)

func init() {
	session.Sessions.OnChange("20-delete-queries", func(tx *store.Tx, before, after *session.Session) {
		if after == nil {
			for _, q := range slices.Collect(bySession.Find(tx.Snapshot, before.ID)) {
				queries.Delete(tx, q.ID)
			}
		}
	})
}

// named reports whether q is found, and protected, by its name. A template's
// empty name is the prefix of all others.
func (q *Query) named() bool { return q.Name != "" || q.isTemplate() }

func get(s *store.Snapshot, id string) *Query { return queries.Get(s, strings.ToLower(id)) }

var errNotFound = wire.NotFound("Query not found")

// ownerNeeds returns what it takes to change q. No query rule covers a query without a name, so such
// a query belongs to whoever may write its session. stored says that q is a stored row, not the caller's input.
func (q *Query) ownerNeeds(s *store.Snapshot, stored bool) []acl.Need {
	switch bound := session.Get(s, q.Session); {
	case q.named() && stored:
		return []acl.Need{acl.QueryWrite.OnStored(q.Name)}
	case q.named():
		return []acl.Need{acl.QueryWrite.Over(acl.AnyCase, q.Name)}
	case bound != nil:
		return []acl.Need{acl.SessionWrite.OnStored(bound.Node)}
	}
	return nil
}

// A change stores Query or, if that is nil, deletes the query that it replaces.
type change struct {
	Query     *Query
	Replaces  string // the ID of a query that must exist, or empty
	Clearance acl.Clearance
}

// needs returns what the change takes, or why it cannot be made.
func (c change) needs(s *store.Snapshot) ([]acl.Need, error) {
	var needs []acl.Need
	stored := get(s, c.Replaces)
	if c.Replaces != "" && stored == nil {
		return nil, errNotFound
	}
	if q := c.Query; q != nil {
		if q.Session != "" && session.Get(s, q.Session) == nil {
			return nil, wire.BadRequest("invalid session %q: it does not exist", q.Session)
		}
		needs = q.ownerNeeds(s, false)
		if stored != nil && q.named() && stored.named() && q.Name == stored.Name {
			return needs, nil
		}
	}
	if stored != nil {
		needs = append(needs, stored.ownerNeeds(s, true)...)
	}
	return needs, nil
}

var applyChange = store.NewCommand("prepared-query", func(tx *store.Tx, c change) (struct{}, error) {
	needs, err := c.needs(tx.Snapshot)
	if err == nil {
		err = c.Clearance.Cover(needs...)
	}
	if err != nil {
		return struct{}{}, err
	}
	if c.Query == nil {
		queries.Delete(tx, c.Replaces)
		return struct{}{}, nil
	}
	return struct{}{}, put(tx, c.Query)
})

func put(tx *store.Tx, q *Query) error {
	if other := byName.First(tx.Snapshot, strings.ToLower(q.Name)); q.named() && other != nil && other.ID != q.ID {
		return wire.BadRequest("Invalid prepared query: name %q aliases an existing query name", q.Name)
	}
	if get(tx.Snapshot, q.Name) != nil {
		return wire.BadRequest("Invalid prepared query: name %q aliases an existing query ID", q.Name)
	}
	if stored := get(tx.Snapshot, q.ID); stored != nil {
		q.Stamp = stored.Stamp
	}
	q.Stamp = q.Next(tx)
	queries.Put(tx, q)
	return nil
}
