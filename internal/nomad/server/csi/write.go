package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// This file creates, registers and changes volumes.

const maxVolumesPerRequest = 64

// A providerName is the name under which a plugin is asked to create a volume.
type providerName struct{ pluginID, name string }

// A write is one request to create or register volumes.
type write struct {
	*Service
	r        *route.Request
	creates  bool
	warnings []string
}

func (svc *Service) register(r *route.Request) (any, error) {
	return (&write{Service: svc, r: r}).run()
}

func (svc *Service) create(r *route.Request) (any, error) {
	return (&write{Service: svc, r: r, creates: true}).run()
}

func (w *write) run() (any, error) {
	volumes, err := w.decode()
	if err != nil {
		return nil, err
	}
	var reply api.CSIVolumeRegisterResponse
	for _, v := range volumes {
		if v, err = w.putOne(w.r.Context(), v); err != nil {
			return nil, err
		}
		reply.Volumes = append(reply.Volumes, viewOf(w.server.Store().Snapshot(), v))
	}
	reply.Warnings = strings.Join(w.warnings, "\n")
	return reply, nil
}

// decode returns the request's volumes, once all are known to be allowed and well formed.
func (w *write) decode() (volumes []*state.CSIVolume, err error) {
	r := w.r
	if !r.Allows(acl.CSIWriteVolume.Over(acl.Somewhere, "")) { // no body can help, so none is read
		return nil, r.Require(acl.CSIWriteVolume.On(r.Namespace()), acl.PluginRead.Need())
	}
	var body api.CSIVolumeRegisterRequest
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	if len(body.Volumes) == 0 || len(body.Volumes) > maxVolumesPerRequest {
		return nil, wire.BadRequest("a request must have from 1 to %d volumes", maxVolumesPerRequest)
	}
	for i, in := range body.Volumes {
		in = cmp.Or(in, new(api.CSIVolume))
		namespace := cmp.Or(in.Namespace, r.Query.Get("namespace"), body.Namespace, wire.DefaultNamespace)
		if err := r.Require(acl.CSIWriteVolume.On(namespace), acl.PluginRead.Need()); err != nil {
			return nil, err
		}
		if i == 0 && in.ID != r.PathValue("volume") {
			return nil, wire.BadRequest("the volume's ID does not match the request's path")
		}
		v, err := volumeFrom(namespace, in)
		if err != nil {
			return nil, err
		}
		volumes = append(volumes, v)
	}
	return volumes, nil
}

func (w *write) warn(v *state.CSIVolume, text string) {
	w.warnings = append(w.warnings, fmt.Sprintf("volume %q: %s", v.ID, text))
}

func (w *write) putOne(ctx context.Context, v *state.CSIVolume) (*state.CSIVolume, error) {
	unlock, err := w.changing.Lock(ctx, v.CSIRef)
	if err != nil {
		return nil, err
	}
	defer unlock()
	s := w.server.Store().Snapshot()
	old := state.CSIVolumes.Get(s, v.Key())
	if old != nil {
		if v, err = updated(old, v); err != nil {
			return nil, err
		}
	}
	v.Name = cmp.Or(v.Name, v.ID)
	if err := checkPut(s, v); err != nil {
		return nil, err
	}
	if old == nil && w.creates {
		unlockName, err := w.naming.Lock(ctx, providerName{v.PluginID, v.Name})
		if err != nil {
			return nil, err
		}
		defer unlockName()
	}
	switch {
	case old != nil:
		err = w.change(ctx, s, old, v)
	case w.creates:
		err = w.createAtProvider(ctx, v)
	default:
		err = w.findAtProvider(ctx, s, v)
	}
	if err != nil {
		return nil, err
	}
	// The provider has acted, so the volume is stored even if the caller has gone.
	return put.Run(context.WithoutCancel(ctx), w.r, *v)
}

func (w *write) createAtProvider(ctx context.Context, v *state.CSIVolume) error {
	if v.ExternalID != "" {
		w.warn(v, "external_id is ignored, since the provider chooses it; `volume register` takes a volume that exists")
	}
	if err := requireStorage(w.r, state.CSIStorage{PluginID: v.PluginID, ExternalID: v.CloneID}); err != nil {
		return err
	}
	if v.SnapshotID != "" {
		if err := w.requireSnapshot(w.r, v.PluginID, v.SnapshotID, reveal(v.Secrets)); err != nil {
			return err
		}
	}
	err := w.controllers.call(ctx, v.PluginID, func(u usable) error {
		switch {
		case !u.SupportsCreateDelete:
			return errCannot(v.PluginID, "create volumes: make one at the provider, and register it")
		case v.CloneID != "" && !u.SupportsClone:
			return errCannot(v.PluginID, "clone volumes")
		case v.SnapshotID != "" && !u.SupportsCreateDeleteSnapshot:
			return errCannot(v.PluginID, "create volumes from snapshots")
		}
		made, err := u.Create(ctx, forController(v))
		if err != nil {
			return err
		}
		v.ExternalID = made.ExternalID
		v.Bytes = made.Bytes
		v.Context = overlay(v.Context, made.Context)
		v.Attaches = u.SupportsAttachDetach
		for _, t := range made.Topologies {
			v.Topologies = append(v.Topologies, t)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := check(v); err != nil {
		return wire.Errorf(http.StatusBadGateway, "CSI plugin %q made a volume that cannot be registered: %v", v.PluginID, err)
	}
	// A provider answers a name that it knows with the volume that it has.
	if state.CSIVolumesByStorage.First(w.server.Store().Snapshot(), v.CSIStorage.Key()) != nil {
		return wire.Conflict("the provider has a volume named %q already, and that is registered under another id or namespace: choose another name", v.Name)
	}
	return nil
}

func (w *write) findAtProvider(ctx context.Context, s *store.Snapshot, v *state.CSIVolume) error {
	if v.SnapshotID != "" || v.CloneID != "" {
		w.warn(v, "snapshot_id and clone_id are ignored, since only `volume create` makes a volume")
	}
	v.ExternalID = cmp.Or(v.ExternalID, v.ID)
	v.Topologies = v.Required
	if err := requireStorage(w.r, v.CSIStorage); err != nil {
		return err
	}
	if state.CSIVolumesByStorage.First(s, v.CSIStorage.Key()) != nil {
		w.warn(v, "another volume has this external_id, so the two count as one: a single writer of either keeps out the users of both. "+
			"If they are different storage, give each its own external_id")
	}
	return w.validate(ctx, s, v)
}

// validate has the plugin's controller, if it is meant to have one, confirm the volume.
func (w *write) validate(ctx context.Context, s *store.Snapshot, v *state.CSIVolume) error {
	p := pluginOf(s, v.PluginID)
	if p == nil {
		return errNoPlugin(v.PluginID)
	}
	if !p.ControllerRequired {
		return nil
	}
	return w.controllers.call(ctx, v.PluginID, func(u usable) error {
		v.Attaches = u.SupportsAttachDetach
		return u.Validate(ctx, forController(v))
	})
}

// change has the provider grow a volume whose capacity_min has been raised above its size.
func (w *write) change(ctx context.Context, s *store.Snapshot, old, v *state.CSIVolume) error {
	if err := w.validate(ctx, s, v); err != nil || v.MinBytes <= max(old.Bytes, old.MinBytes) {
		return err
	}
	return w.controllers.call(ctx, v.PluginID, func(u usable) error {
		if !u.SupportsExpand {
			return errCannot(v.PluginID, "expand volumes")
		}
		bytes, onNodes, err := u.Expand(ctx, forController(v))
		v.Bytes = cmp.Or(bytes, v.MinBytes)
		v.ExpandsOnNodes = onNodes || old.ExpandsOnNodes
		return err
	})
}

func (svc *Service) deregister(r *route.Request) (any, error) {
	force, err := r.Bool("force")
	if err != nil {
		return nil, err
	}
	_, err = remove.Run(r.Context(), r, removal{refInPath(r), force})
	return nil, err
}

func (svc *Service) delete(r *route.Request) (any, error) {
	secrets, err := secretsInHeader(r)
	if err != nil {
		return nil, err
	}
	unlock, err := svc.changing.Lock(r.Context(), refInPath(r))
	if err != nil {
		return nil, err
	}
	defer unlock()
	v, err := beginDelete.Run(r.Context(), r, refInPath(r))
	if err != nil {
		return nil, err
	}
	ctx := context.WithoutCancel(r.Context())
	err = svc.controllers.call(ctx, v.PluginID, func(u usable) error {
		if !u.SupportsCreateDelete {
			return errCannot(v.PluginID, "delete volumes: deregister it, and delete it at the provider")
		}
		return u.Delete(ctx, v.ExternalID, overlay(reveal(v.Secrets), secrets))
	})
	if err != nil {
		kept := *v
		kept.Deleting = false
		_, notKept := put.Run(ctx, r, kept)
		return nil, errors.Join(err, notKept)
	}
	_, err = remove.Run(ctx, r, removal{Volume: v.CSIRef})
	return nil, err
}
