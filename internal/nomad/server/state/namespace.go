package state

import (
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/store"
)

// Namespaces holds the namespaces. The default one has no row until it is changed: use GetNamespace and ListNamespaces.
var Namespaces = store.NewTable("namespaces", func(n *api.Namespace) string { return n.Name })

var defaultNamespace = &api.Namespace{Name: wire.DefaultNamespace, Description: "Default shared namespace", CreateIndex: 1, ModifyIndex: 1}

// GetNamespace returns the namespace with that name, or nil.
func GetNamespace(s *store.Snapshot, name string) *api.Namespace {
	n := Namespaces.Get(s, name)
	if n == nil && name == defaultNamespace.Name {
		return defaultNamespace
	}
	return n
}

// ListNamespaces returns the namespaces, in no order.
func ListNamespaces(s *store.Snapshot) []*api.Namespace {
	all := slices.Collect(Namespaces.Scan(s, ""))
	if Namespaces.Get(s, defaultNamespace.Name) == nil {
		all = append(all, defaultNamespace)
	}
	return all
}

// CheckNamespace refuses a write into a namespace that does not exist.
func CheckNamespace(s *store.Snapshot, name string) error {
	if GetNamespace(s, name) == nil {
		return wire.BadRequest("nonexistent namespace %.128q: create it with `namespace apply`", name)
	}
	return nil
}
