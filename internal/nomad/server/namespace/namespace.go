// Package namespace keeps Nomad's namespaces, and decides which of the rows in them a caller sees.
package namespace

import (
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/lib/pattern"
	"muster/internal/store"
)

const maxDescription = 256

// Table holds the namespaces. The default one has no row until it is changed: use Get and All.
var Table = store.NewTable("namespaces", func(n *api.Namespace) string { return n.Name })

var builtin = &api.Namespace{Name: wire.DefaultNamespace, Description: "Default shared namespace", CreateIndex: 1, ModifyIndex: 1}

// Get returns the namespace with that name, or nil.
func Get(s *store.Snapshot, name string) *api.Namespace {
	n := Table.Get(s, name)
	if n == nil && name == builtin.Name {
		return builtin
	}
	return n
}

// All returns the namespaces, in no order.
func All(s *store.Snapshot) []*api.Namespace {
	all := slices.Collect(Table.Scan(s, ""))
	if Table.Get(s, builtin.Name) == nil {
		all = append(all, builtin)
	}
	return all
}

// Exists is the error for a write into a namespace that is not there.
func Exists(s *store.Snapshot, name string) error {
	if Get(s, name) == nil {
		return wire.BadRequest("nonexistent namespace %.128q: create it with `namespace apply`", name)
	}
	return nil
}

type occupant struct {
	what   string
	exists func(s *store.Snapshot, namespace string) bool
}

var occupants []occupant

// Holds keeps a namespace from being deleted while exists reports that it has
// what, such as "variables". Call it only from init.
func Holds(what string, exists func(s *store.Snapshot, namespace string) bool) {
	occupants = append(occupants, occupant{what, exists})
}

var validName = pattern.New(`^[a-zA-Z0-9-]{1,128}$`)

func validate(n *api.Namespace) error {
	lacks := func(what string) error { return wire.BadRequest("Muster lacks a namespace's %s", what) }
	switch {
	case !validName.MatchString(n.Name):
		return wire.BadRequest("invalid name %.200q. It must be 1 to 128 letters, digits and dashes", n.Name)
	case len(n.Description) > maxDescription:
		return wire.BadRequest("the description is longer than %d bytes", maxDescription)
	case n.Quota != "":
		return lacks("quota")
	case n.NodePoolConfiguration != nil:
		return lacks("node_pool_config")
	case n.VaultConfiguration != nil:
		return lacks("vault block")
	case n.ConsulConfiguration != nil:
		return lacks("consul block")
	case len(n.RequiredExtraClaims)+len(n.OptionalExtraClaims) > 0:
		return lacks("extra claims")
	}
	return nil
}

var put = store.NewCommand("namespace-put", func(tx *store.Tx, n api.Namespace) (struct{}, error) {
	n.CreateIndex, n.ModifyIndex = tx.Index, tx.Index
	if old := Get(tx.Snapshot, n.Name); old != nil {
		n.CreateIndex = old.CreateIndex
	}
	Table.Put(tx, &n)
	return struct{}{}, nil
})

var remove = store.NewCommand("namespace-delete", func(tx *store.Tx, name string) (struct{}, error) {
	if name == builtin.Name {
		return struct{}{}, wire.BadRequest("can not delete default namespace")
	}
	if Table.Delete(tx, name) == nil {
		return struct{}{}, wire.NotFound("namespace not found")
	}
	for _, o := range occupants {
		if o.exists(tx.Snapshot, name) {
			return struct{}{}, wire.BadRequest("namespace %q still has %s", name, o.what)
		}
	}
	return struct{}{}, nil
})
