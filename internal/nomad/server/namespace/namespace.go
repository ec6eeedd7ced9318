// Package namespace serves Nomad's namespaces.
package namespace

import (
	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/lib/pattern"
	"muster/internal/nomad/server/state"
	"muster/internal/nomad/server/variable"
	"muster/internal/store"
)

const maxDescription = 256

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
	n.CreateIndex = tx.Index
	n.ModifyIndex = tx.Index
	if old := state.GetNamespace(tx.Snapshot, n.Name); old != nil {
		n.CreateIndex = old.CreateIndex
	}
	state.Namespaces.Put(tx, &n)
	return struct{}{}, nil
})

var remove = store.NewCommand("namespace-delete", func(tx *store.Tx, name string) (struct{}, error) {
	if name == wire.DefaultNamespace {
		return struct{}{}, wire.BadRequest("can not delete default namespace")
	}
	deleted := state.Namespaces.Delete(tx, name)
	if deleted == nil {
		return struct{}{}, wire.NotFound("namespace not found")
	}
	for j := range state.Jobs.Scan(tx.Snapshot, store.Key(name, "")) {
		if j.Status != state.JobDead {
			return struct{}{}, wire.BadRequest("namespace %q still has non-terminal jobs", name)
		}
	}
	if state.HasCSIVolumes(tx.Snapshot, name) {
		return struct{}{}, wire.BadRequest("namespace %q still has CSI volumes", name)
	}
	if state.HostVolumesByNamespace.First(tx.Snapshot, name) != nil {
		return struct{}{}, wire.BadRequest("namespace %q still has dynamic host volumes", name)
	}
	if variable.AnyIn(tx.Snapshot, name) {
		return struct{}{}, wire.BadRequest("namespace %q still has variables", name)
	}
	return struct{}{}, nil
})
