package csi

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// detachWait is how long a request waits for the controller to detach a volume. The leader then goes on alone.
const detachWait = 20 * time.Second

// Any one of each list is enough, as in Nomad.
var (
	ListPermissions = []acl.Permission{acl.CSIListVolume, acl.CSIReadVolume, acl.CSIMountVolume, acl.ListJobs}
	readPermissions = []acl.Permission{acl.CSIReadVolume, acl.CSIMountVolume, acl.ReadJob}
)

func refInPath(r *route.Request) state.CSIRef {
	return state.CSIRef{Namespace: r.Namespace(), ID: r.PathValue("volume")}
}

func watchClaimsAndPlugins(*route.Request) []store.Topic {
	return []store.Topic{claims.Topic(), state.Nodes.Topic()}
}

func (svc *Service) volumeRoutes() []route.Route {
	writing := []acl.Permission{acl.CSIWriteVolume, acl.PluginRead}
	const maxBody = 512 << 10
	return []route.Route{
		{
			Pattern: "GET /v1/volumes", Doc: "List CSI volumes (`?type=csi`, `?prefix`, `?plugin_id`, `?node_id`); any one permission will do", Filters: ListPermissions,
			Watch: route.Watching(state.CSIVolumes.Topic()), AlsoWatch: watchClaimsAndPlugins, Handle: list,
		},
		authz.AnyOf(readPermissions, route.Route{
			Pattern: "GET /v1/volume/csi/{volume}", Doc: "Read a CSI volume and its claims", Filters: []acl.Permission{acl.ReadJob},
			Watch: route.Watching(state.CSIVolumes.Topic()), AlsoWatch: watchClaimsAndPlugins, Handle: read,
		}),
		{Pattern: "PUT /v1/volume/csi/{volume}", Doc: "Register a provider's volume, or change or expand one", Checks: writing, MaxBody: maxBody, Handle: svc.register},
		{Pattern: "PUT /v1/volume/csi/{volume}/create", Doc: "Create a CSI volume, or change or expand one", Checks: writing, MaxBody: maxBody, Handle: svc.create},
		{
			Pattern: "DELETE /v1/volume/csi/{volume}", Doc: "Forget a CSI volume, and keep its data (`?force`)",
			Needs: []acl.Need{acl.CSIWriteVolume.On(route.Namespace)}, Handle: svc.deregister,
		},
		{Pattern: "DELETE /v1/volume/csi/{volume}/delete", Doc: "Delete a CSI volume and its data", Needs: providerWriteNeeds, Handle: svc.delete},
		{
			Pattern: "DELETE /v1/volume/csi/{volume}/detach", Doc: "End a `?node`'s claims on a CSI volume (`?force`); without force, csi-mount-volume with plugin:read will do too",
			Checks: []acl.Permission{acl.CSIWriteVolume}, MayCheck: []acl.Permission{acl.CSIMountVolume, acl.PluginRead}, Handle: svc.detach,
		},
	}
}

func list(r *route.Request) (any, error) {
	scope, err := authz.ListScope(r, ListPermissions[0], ListPermissions[1:]...)
	if err != nil {
		return nil, err
	}
	if kind := r.Query.Get("type"); kind != "" && kind != jobspec.CSIVolume {
		return nil, wire.BadRequest(`?type must be "csi" or "host", not %.64q`, kind)
	}
	prefix := r.Query.Get("prefix")
	nodeID := strings.ToLower(r.Query.Get("node_id"))
	onNode := func(c *claim) bool { return strings.HasPrefix(c.NodeID, nodeID) }
	plugins := map[string]*plugin{}
	var stubs []*api.CSIVolumeListStub
	for v := range state.CSIVolumes.Scan(r.State, scope.Prefix(prefix)) {
		if !scope.Includes(v.Namespace) || !strings.HasPrefix(v.ID, prefix) || !strings.HasPrefix(v.PluginID, r.Query.Get("plugin_id")) {
			continue
		}
		held := slices.Collect(claimsByVolume.Find(r.State, v.Key()))
		if nodeID != "" && !slices.ContainsFunc(held, onNode) {
			continue
		}
		if plugins[v.PluginID] == nil {
			plugins[v.PluginID] = pluginOf(r.State, v.PluginID)
		}
		stubs = append(stubs, stubOf(v, plugins[v.PluginID], held))
	}
	return route.FilteredPage(r, stubs, func(v *api.CSIVolumeListStub) string { return v.Namespace + "." + v.ID })
}

func read(r *route.Request) (any, error) {
	v := state.CSIVolumes.Get(r.State, refInPath(r).Key())
	if v == nil {
		return nil, errNoVolume
	}
	return detailOf(r, v), nil
}

func (svc *Service) detach(r *route.Request) (any, error) {
	force, badForce := r.Bool("force")
	o := detachOrder{refInPath(r), strings.ToLower(r.Query.Get("node")), force}
	needs := []acl.Need{acl.CSIWriteVolume.On(r.Namespace())}
	if mounting := acl.CSIMountVolume.On(r.Namespace()); !force && !r.Allows(needs[0]) && r.Allows(mounting) {
		needs = []acl.Need{mounting, acl.PluginRead.Need()}
	}
	if err := r.Require(needs...); err != nil {
		return nil, err
	}
	switch {
	case badForce != nil:
		return nil, badForce
	case state.CSIVolumes.Get(r.State, o.Volume.Key()) == nil:
		return nil, errNoVolume
	case len(o.claims(r.State)) == 0 && state.Nodes.Get(r.State, o.NodeID) == nil:
		return nil, wire.NotFound("?node must be the whole ID of a node, or of one that has a claim on the volume")
	}
	if _, err := detachByOrder.Run(r.Context(), r, o); err != nil {
		return nil, err
	}
	var failure error
	err := svc.await(r.Context(), detachWait, nodeTopic(o.NodeID), func(s *store.Snapshot) error {
		for _, c := range o.claims(s) {
			if c.State != detaching {
				continue
			}
			why := wire.Conflict("volume %q is not detached yet: %s", o.Volume.ID, c.explain(s))
			if c.Fault == "" {
				return why
			}
			failure = why
		}
		return nil
	})
	return nil, cmp.Or(err, failure)
}
