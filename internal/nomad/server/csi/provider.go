package csi

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/csiplugin"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// This file has the routes that only pass a request on to the storage provider: its lists, and snapshots.

const secretsHeader = "X-Nomad-CSI-Secrets"

var providerWriteNeeds = []acl.Need{acl.CSIWriteVolume.On(route.Namespace), acl.PluginRead.Need()}

func (svc *Service) providerRoutes() []route.Route {
	// A provider's lists have no namespaces, so they leave out what belongs to volumes that the caller may not list.
	listing := func(pattern, doc string, handle func(*route.Request) (any, error)) route.Route {
		return authz.AnyOf(ListPermissions, route.Route{Pattern: pattern, Doc: doc, Filters: ListPermissions, Handle: handle})
	}
	return []route.Route{
		listing("GET /v1/volumes/external", "List the volumes that a `?plugin_id`'s provider has", svc.listExternal),
		listing("GET /v1/volumes/snapshot", "List the snapshots that a `?plugin_id`'s provider has", svc.listSnapshots),
		{Pattern: "PUT /v1/volumes/snapshot", Doc: "Take snapshots of CSI volumes", Needs: providerWriteNeeds, Handle: svc.createSnapshots},
		{
			Pattern: "DELETE /v1/volumes/snapshot", Doc: "Delete a `?plugin_id`'s `?snapshot_id`", Needs: providerWriteNeeds,
			MayCheck: []acl.Permission{acl.CSIWriteVolume}, Handle: svc.deleteSnapshot,
		},
	}
}

// secretsInHeader reads the pairs that Nomad's client sends as key=value,key=value.
func secretsInHeader(r *route.Request) (map[string]string, error) {
	secrets := map[string]string{}
	for pair := range strings.FieldsFuncSeq(r.Header.Get(secretsHeader), func(r rune) bool { return r == ',' }) {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, wire.BadRequest("%s must hold key=value pairs with commas between them, so no value can have a comma", secretsHeader)
		}
		secrets[key] = value
	}
	return secrets, nil
}

func pageOf(r *route.Request) (csiplugin.Page, error) {
	size, err := r.Uint("per_page")
	return csiplugin.Page{Size: int32(min(size, math.MaxInt32)), Token: r.Query.Get("next_token")}, err
}

// mayList reports whether the caller may list a volume that has the storage, or none has it.
func mayList(r *route.Request, storage state.CSIStorage) bool {
	registered := state.CSIVolumesByStorage.First(r.State, storage.Key())
	if registered == nil {
		return true
	}
	for v := range state.CSIVolumesByStorage.Find(r.State, storage.Key()) {
		for _, p := range ListPermissions {
			if r.Uses(p.On(v.Namespace)) {
				return true
			}
		}
	}
	return r.FilterRow(acl.CSIListVolume.OnStored(registered.Namespace))
}

func (svc *Service) listExternal(r *route.Request) (any, error) {
	pluginID := r.Query.Get("plugin_id")
	page, err := pageOf(r)
	if err != nil {
		return nil, err
	}
	var list api.CSIVolumeListExternalResponse
	err = svc.controllers.call(r.Context(), pluginID, func(u usable) (err error) {
		if !u.SupportsListVolumes {
			return errCannot(pluginID, "list volumes (unimplemented)") // Nomad's CLI looks for that word
		}
		list, err = u.Volumes(r.Context(), page)
		return err
	})
	list.Volumes = slices.DeleteFunc(list.Volumes, func(v *api.CSIVolumeExternalStub) bool {
		return !mayList(r, state.CSIStorage{PluginID: pluginID, ExternalID: v.ExternalID})
	})
	return list, err
}

func (svc *Service) listSnapshots(r *route.Request) (any, error) {
	pluginID := r.Query.Get("plugin_id")
	page, badPage := pageOf(r)
	secrets, badSecrets := secretsInHeader(r)
	if err := cmp.Or(badPage, badSecrets); err != nil {
		return nil, err
	}
	list := api.CSISnapshotListResponse{Snapshots: []*api.CSISnapshot{}}
	var all []*api.CSISnapshot
	err := svc.controllers.call(r.Context(), pluginID, func(u usable) (err error) {
		if !u.SupportsListSnapshots {
			return errCannot(pluginID, "list snapshots")
		}
		all, list.NextToken, err = u.Snapshots(r.Context(), "", page, secrets)
		return err
	})
	for _, snapshot := range all {
		snapshot.PluginID = pluginID
		if mayList(r, state.CSIStorage{PluginID: pluginID, ExternalID: snapshot.ExternalSourceVolumeID}) {
			list.Snapshots = append(list.Snapshots, snapshot)
		}
	}
	return list, err
}

func (svc *Service) createSnapshots(r *route.Request) (any, error) {
	var body api.CSISnapshotCreateRequest
	secrets, badSecrets := secretsInHeader(r)
	if err := cmp.Or(badSecrets, r.Decode(&body)); err != nil {
		return nil, err
	}
	if len(body.Snapshots) == 0 || len(body.Snapshots) > maxVolumesPerRequest || slices.Contains(body.Snapshots, nil) {
		return nil, wire.BadRequest("a request must have from 1 to %d snapshots", maxVolumesPerRequest)
	}
	var reply api.CSISnapshotCreateResponse
	for _, asked := range body.Snapshots {
		made, err := svc.createSnapshot(r, asked, secrets)
		if err != nil {
			return nil, err
		}
		reply.Snapshots = append(reply.Snapshots, made)
	}
	return reply, nil
}

func (svc *Service) createSnapshot(r *route.Request, asked *api.CSISnapshot, secrets map[string]string) (made *api.CSISnapshot, err error) {
	v := state.CSIVolumes.Get(r.State, store.Key(r.Namespace(), asked.SourceVolumeID))
	switch {
	case v == nil:
		return nil, wire.NotFound("no such volume %.128q", asked.SourceVolumeID)
	case asked.PluginID != "" && asked.PluginID != v.PluginID:
		return nil, wire.BadRequest("volume %q has the plugin %q", v.ID, v.PluginID)
	case asked.Name == "" || !isText(asked.Name, maxID):
		return nil, wire.BadRequest("a snapshot needs a name of up to %d printable bytes", maxID)
	}
	secrets = overlay(overlay(reveal(v.Secrets), asked.Secrets), secrets)
	err = svc.controllers.call(r.Context(), v.PluginID, func(u usable) (err error) {
		if !u.SupportsCreateDeleteSnapshot {
			return errCannot(v.PluginID, "take snapshots")
		}
		made, err = u.CreateSnapshot(r.Context(), v.ExternalID, asked.Name, secrets, asked.Parameters)
		return err
	})
	if err != nil {
		return nil, err
	}
	made.SourceVolumeID = v.ID
	made.PluginID = v.PluginID
	made.Name = asked.Name
	return made, nil
}

func (svc *Service) deleteSnapshot(r *route.Request) (any, error) {
	pluginID := r.Query.Get("plugin_id")
	id := r.Query.Get("snapshot_id")
	secrets, err := secretsInHeader(r)
	if err != nil {
		return nil, err
	}
	if id == "" {
		return nil, wire.BadRequest("?snapshot_id is missing")
	}
	if err := svc.requireSnapshot(r, pluginID, id, secrets); err != nil {
		return nil, err
	}
	return nil, svc.controllers.call(r.Context(), pluginID, func(u usable) error {
		if !u.SupportsCreateDeleteSnapshot {
			return errCannot(pluginID, "delete snapshots")
		}
		return u.DeleteSnapshot(r.Context(), id, secrets)
	})
}

// requireSnapshot refuses a caller that names a snapshot of another namespace's volume, and may not
// write volumes there. A plugin that cannot list snapshots cannot say whose one is, so then all pass.
func (svc *Service) requireSnapshot(r *route.Request, pluginID, id string, secrets map[string]string) error {
	if r.Allows(acl.CSIWriteVolume.Over(acl.Tree, "")) {
		return nil
	}
	var found []*api.CSISnapshot
	err := svc.controllers.call(r.Context(), pluginID, func(u usable) (err error) {
		if u.SupportsListSnapshots {
			found, _, err = u.Snapshots(r.Context(), id, csiplugin.Page{}, secrets)
		}
		return err
	})
	for _, snapshot := range found {
		if snapshot.ID == id {
			return requireStorage(r, state.CSIStorage{PluginID: pluginID, ExternalID: snapshot.ExternalSourceVolumeID})
		}
	}
	return err
}

// requireStorage refuses a caller that names the storage of another namespace's volume, and may not write volumes there.
func requireStorage(r *route.Request, storage state.CSIStorage) error {
	for other := range state.CSIVolumesByStorage.Find(r.State, storage.Key()) {
		if err := r.Require(acl.CSIWriteVolume.OnStored(other.Namespace)); err != nil {
			return fmt.Errorf("%w\nThe provider's volume is registered in that namespace", err)
		}
	}
	return nil
}
