// Package session holds Consul's sessions: leases that end with their node, their checks or their TTL.
//
// It is a small example of how a feature is laid out:
//
//   - session.go has the row type and its table.
//   - commands.go has all that changes the table: the Raft commands, and the hooks on the catalog's tables.
//     That code runs on every server, so it is deterministic and knows nothing of the router.
//   - routes.go has the routes and their handlers, which check permissions and then read a snapshot or run a command.
//     request.go reads the body of a create.
//   - expiry.go has the leader task, which destroys the sessions whose TTL has run out.
//
// consul.New adds the routes and the leader task to the agent. Packages kv and query hook onto
// the table, to release a session's locks and delete its prepared queries when it ends.
package session

import (
	"slices"
	"strings"
	"time"

	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/store"
)

// A Behavior is what happens to a session's locked keys when it ends.
type Behavior string

// The behaviors.
const (
	Release Behavior = "release" // the keys are unlocked
	Delete  Behavior = "delete"  // the keys are deleted
)

func init() { store.Enum(store.Level1, Release, Delete) }

// MaxLockDelay is the longest that the keys of an ended session cannot be locked again.
const MaxLockDelay = time.Minute

// A Session is a lease on behalf of a node. It ends when it is destroyed, when its TTL runs out,
// when its node is deregistered, or when one of its checks turns critical or is deregistered.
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

// ValidateID refuses text that cannot be a session's ID.
func ValidateID(id string) error {
	if !catalog.IsUUID(id) {
		return wire.BadRequest("invalid session %.64q: a session ID is a UUID", id)
	}
	return nil
}

func sessionsOn(s *store.Snapshot, node string) []*Session {
	return slices.Collect(byNode.Find(s, strings.ToLower(node)))
}
