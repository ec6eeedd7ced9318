package hostvolume

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/nomad/volumespec"
)

const (
	// orderTimeout is longer than a plugin may run.
	orderTimeout = 75 * time.Second
	// maxPlacements is how often a volume is placed again because a concurrent request has taken its node.
	maxPlacements = 100
)

// A writer answers the requests that give a node an order.
type writer struct{ server *cluster.Server }

type writeReply struct {
	Volume   *state.HostVolumeView
	Warnings string
	Index    uint64
}

func (w writer) create(r *route.Request) (any, error) {
	return w.write(r, acl.HostVolumeCreate, volumespec.PrepareHostCreate)
}

func (w writer) register(r *route.Request) (any, error) {
	return w.write(r, acl.HostVolumeRegister, volumespec.PrepareHostRegister)
}

func (w writer) write(r *route.Request, permission acl.Permission, prepare func(*api.HostVolume) ([]string, error)) (any, error) {
	var body api.HostVolumeCreateRequest
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	asked := cmp.Or(body.Volume, new(api.HostVolume))
	asked.Namespace = cmp.Or(asked.Namespace, r.Namespace())
	if err := r.Require(permission.On(asked.Namespace)); err != nil {
		return nil, err
	}
	old := state.HostVolumes.Get(r.State, strings.ToLower(asked.ID))
	if asked.ID != "" && (old == nil || old.Namespace != asked.Namespace) {
		return nil, wire.NotFound("cannot update volume %.64q: the namespace %.128q has none with that ID", asked.ID, asked.Namespace)
	}
	if old != nil {
		if registered := old.PluginID == ""; registered != (permission == acl.HostVolumeRegister) {
			return nil, wire.BadRequest("a volume is updated in the way that it was made: by create, or by register")
		}
		asked.Name = cmp.Or(asked.Name, old.Name)
		asked.NodeID = cmp.Or(asked.NodeID, old.NodeID)
		asked.PluginID = cmp.Or(asked.PluginID, old.PluginID)
	}
	warnings, err := prepare(asked)
	if err != nil {
		return nil, wire.BadRequest("invalid volume: %v", err)
	}
	if body.PolicyOverride {
		warnings = append(warnings, "PolicyOverride is ignored: Muster has no Sentinel policies")
	}
	done, err := r.CountBlocked()
	if err != nil {
		return nil, err
	}
	defer done()
	v := rowOf(asked)
	if old == nil {
		v, err = w.add(r, v)
	} else {
		v, err = w.update(r, old, v)
	}
	if err != nil {
		return nil, err
	} else if v == nil {
		return nil, wire.Conflict("the volume was deleted meanwhile")
	}
	return writeReply{v.View(), strings.Join(warnings, "\n"), v.ModifyIndex}, nil
}

// rowOf converts a prepared volume.
func rowOf(asked *api.HostVolume) *state.HostVolume {
	v := &state.HostVolume{
		ID: strings.ToLower(asked.ID), Namespace: asked.Namespace, Name: asked.Name, PluginID: asked.PluginID,
		NodeID: strings.ToLower(asked.NodeID), NodePool: asked.NodePool,
	}
	v.Asked = nodeapi.HostVolumeParameters{
		MinBytes: asked.RequestedCapacityMinBytes, MaxBytes: asked.RequestedCapacityMaxBytes, Parameters: asked.Parameters,
		RegisteredPath: asked.HostPath, RegisteredBytes: asked.CapacityBytes,
	}
	for _, c := range asked.RequestedCapabilities {
		v.Capabilities = append(v.Capabilities, state.HostVolumeCapability{AccessMode: string(c.AccessMode), AttachmentMode: string(c.AttachmentMode)})
	}
	for _, c := range asked.Constraints {
		v.Constraints = append(v.Constraints, state.HostVolumeConstraint{Attribute: c.LTarget, Operator: c.Operand, Value: c.RTarget})
	}
	return v
}

func (w writer) add(r *route.Request, v *state.HostVolume) (ordered *state.HostVolume, err error) {
	v.ID = uuid.NewString()
	for range maxPlacements {
		placed := *v
		if placed.NodeID, err = place(w.server.Store().Snapshot(), v); err != nil {
			return nil, err
		}
		ordered, err = add.Run(r.Context(), r, placed)
		if !errors.Is(err, errNameTaken) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	now, err := w.await(r, ordered)
	if err != nil && now != nil && now.Order == nil && now.Path == "" {
		_, _ = remove.Run(r.Context(), r, deleteRequest{ID: v.ID}) // if this fails, the volume stays listed as unavailable
	}
	return now, err
}

func (w writer) update(r *route.Request, old, v *state.HostVolume) (*state.HostVolume, error) {
	if v.Name != old.Name || v.NodeID != old.NodeID || v.PluginID != old.PluginID {
		return nil, wire.BadRequest("an update cannot change a volume's name, node_id or plugin_id")
	}
	if limit := v.Asked.MaxBytes; v.PluginID != "" && limit > 0 && limit < old.Bytes {
		return nil, wire.BadRequest("capacity_max (%d) cannot be less than the volume's capacity (%d)", limit, old.Bytes)
	}
	if _, err := place(r.State, v); err != nil {
		return nil, err
	}
	ordered, err := update.Run(r.Context(), r, updateRequest{v.ID, v.HostVolumeSpec})
	if err != nil {
		return nil, err
	}
	return w.await(r, ordered)
}

func (w writer) delete(r *route.Request) (any, error) {
	force, err := r.Bool("force")
	if err != nil {
		return nil, err
	}
	v, err := find(r)
	if err != nil {
		return nil, err
	}
	n := state.Nodes.Get(r.State, v.NodeID)
	reachable := n.Up() && n.Attributes[nodeapi.HostVolumePluginAttribute(v.PluginID)] != ""
	if !reachable && !force && v.PluginID != "" {
		return nil, wire.Conflict("the volume's data cannot be deleted, because its node is down, is gone or lacks the plugin %q: "+
			"force forgets the volume and leaves the data", v.PluginID)
	}
	done, err := r.CountBlocked()
	if err != nil {
		return nil, err
	}
	defer done()
	ordered, err := remove.Run(r.Context(), r, deleteRequest{ID: v.ID, Forget: !reachable})
	if err != nil || ordered == nil {
		return struct{}{}, err
	}
	_, err = w.await(r, ordered)
	if err != nil && force {
		r.Warn("the volume was forgotten, and its data may be left on its node")
		_, err = remove.Run(r.Context(), r, deleteRequest{ID: v.ID, Forget: true})
	}
	return struct{}{}, err
}

// await waits until a volume's node has carried out its order. It returns the volume as it is then, or nil if it is gone.
func (w writer) await(r *route.Request, ordered *state.HostVolume) (*state.HostVolume, error) {
	ctx, cancel := context.WithTimeout(r.Context(), orderTimeout)
	defer cancel()
	for {
		s := w.server.Store().Snapshot()
		v := state.HostVolumes.Get(s, ordered.ID)
		switch {
		case v != nil && v.FailedOrder == ordered.Order.Index:
			return v, wire.Errorf(http.StatusUnprocessableEntity, "host volume %q on node %.8s: %s", v.Name, v.NodeID, v.Failure)
		case v == nil || orderIndex(v) != ordered.Order.Index:
			return v, nil
		case ctx.Err() != nil || !state.Nodes.Get(s, v.NodeID).Up():
			return v, wire.Errorf(http.StatusGatewayTimeout, "node %.8s has not answered. It will carry out the request when it can: see volume %s", v.NodeID, v.ID)
		}
		_ = w.server.Store().Wait(ctx, s, state.HostVolumeTopic(v.ID), state.NodeTopic(v.NodeID)) // ctx is checked above
	}
}
