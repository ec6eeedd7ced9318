// Package catalog holds the cluster's nodes, service instances and health checks.
//
// node.go, service.go and check.go have the tables, and the functions by which commands change them.
// register.go has the commands, needs.go says which permissions each row takes, and routes.go lists the routes.
package catalog

import (
	"cmp"
	"maps"
	"strings"

	"github.com/google/uuid"

	"muster/internal/api/wire"
	"muster/internal/store"
)

// A Node is a machine. Its name is looked up in any letter case and authorised as stored.
type Node struct {
	ID              string
	Node            string
	Address         string
	Datacenter      string
	TaggedAddresses map[string]string
	Meta            map[string]string `key:"meta,node_meta"`
	Locality        *Locality         `json:",omitempty"`
	store.Stamp
}

// A Locality is where a node or an instance runs.
type Locality struct{ Region, Zone string }

// Nodes is keyed by lower-case name. Other packages only read it and hook onto it.
var Nodes = store.NewTable("nodes", func(n *Node) string { return fold(n.Node) })

var nodesByID = store.NewIndex(Nodes, func(n *Node) []string {
	if n.ID == "" {
		return nil
	}
	return []string{fold(n.ID)}
})

func fold(name string) string { return strings.ToLower(name) }

// GetNode returns the node with that name, or nil.
func GetNode(s *store.Snapshot, name string) *Node { return Nodes.Get(s, fold(name)) }

// FindNode returns the node with that name or else that ID, or nil.
func FindNode(s *store.Snapshot, nameOrID string) *Node {
	return cmp.Or(GetNode(s, nameOrID), nodesByID.First(s, fold(nameOrID)))
}

// HasMeta reports whether the node has all those metadata pairs.
func (n *Node) HasMeta(pairs map[string]string) bool { return hasPairs(n.Meta, pairs) }

func hasPairs(meta, pairs map[string]string) bool {
	for key, want := range pairs {
		if got, ok := meta[key]; !ok || got != want {
			return false
		}
	}
	return true
}

// Validate refuses a node that cannot be stored.
func (n *Node) Validate() error {
	if n.Node == "" {
		return wire.BadRequest("Must provide node")
	}
	if n.ID != "" && !IsUUID(n.ID) {
		return wire.BadRequest("Bad node ID %.64q: it must be a UUID", n.ID)
	}
	return cmp.Or(ValidateName("node name", n.Node), ValidateName("node address", n.Address), ValidateMeta("node", n.Meta))
}

// IsUUID reports whether id is a UUID in the usual form.
func IsUUID(id string) bool { return len(id) == 36 && uuid.Validate(id) == nil }

// Same reports whether storing n over stored would change nothing. An omitted ID keeps the stored one.
func (n *Node) Same(stored *Node) bool {
	return stored != nil && (n.ID == "" || n.ID == stored.ID) && n.Node == stored.Node && n.Address == stored.Address &&
		n.Datacenter == stored.Datacenter && maps.Equal(n.TaggedAddresses, stored.TaggedAddresses) &&
		maps.Equal(n.Meta, stored.Meta) && sameLocality(n.Locality, stored.Locality)
}

func sameLocality(a, b *Locality) bool { return a == b || a != nil && b != nil && *a == *b }

// PutNode stores a validated node and returns its row. If another node has the
// same ID, the machine has been renamed, and its old node is deleted.
func PutNode(tx *store.Tx, n Node) (*Node, error) {
	stored := GetNode(tx.Snapshot, n.Node)
	if n.Same(stored) {
		return stored, nil
	}
	n.Stamp = store.Stamp{}
	if stored != nil {
		n.ID = cmp.Or(n.ID, stored.ID)
		n.Stamp = stored.Stamp
		serfCheck := GetCheck(tx.Snapshot, n.Node, SerfCheckID)
		alive := serfCheck != nil && serfCheck.Status == Passing
		if alive && stored.ID != "" && fold(stored.ID) != fold(n.ID) {
			return nil, wire.Conflict("Node name %q is reserved by a live agent with another ID", n.Node)
		}
	}
	if renamed := nodesByID.First(tx.Snapshot, fold(n.ID)); renamed != nil && renamed != stored {
		DeleteNode(tx, renamed.Node)
	}
	n.Stamp = n.Next(tx)
	Nodes.Put(tx, &n)
	return &n, nil
}

// DeleteNode removes a node with its instances and checks.
func DeleteNode(tx *store.Tx, name string) {
	for _, service := range ServicesOn(tx.Snapshot, name) {
		DeleteService(tx, name, service.ID)
	}
	for _, check := range ChecksOn(tx.Snapshot, name) {
		DeleteCheck(tx, name, check.CheckID)
	}
	Nodes.Delete(tx, fold(name))
}
