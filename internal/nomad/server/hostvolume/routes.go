package hostvolume

import (
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

const maxBody = 128 << 10

var (
	mayRead   = []acl.Need{acl.HostVolumeRead.On(route.Namespace)}
	mayDelete = []acl.Need{acl.HostVolumeDelete.On(route.Namespace)}
	readable  = []acl.Permission{acl.HostVolumeRead}
)

// Routes returns the routes for dynamic host volumes and their claims. server is nil on a client agent.
func Routes(server *cluster.Server) []route.Route {
	w := writer{server}
	return []route.Route{watchRoute, reportRoute, {
		Pattern: "GET /v1/volumes?type=host", Doc: "List dynamic host volumes (`?node_id`, `?node_pool`, `?prefix`)",
		Filters: readable, Watch: route.Watching(state.HostVolumes.Topic()), Handle: list,
	}, {
		Pattern: "PUT /v1/volume/host/create", Doc: "Create or update a dynamic host volume with a plugin",
		Checks: []acl.Permission{acl.HostVolumeCreate}, MaxBody: maxBody, Handle: w.create,
	}, {
		Pattern: "PUT /v1/volume/host/register", Doc: "Register or update a path of a node as a dynamic host volume",
		Checks: []acl.Permission{acl.HostVolumeRegister}, MaxBody: maxBody, Handle: w.register,
	}, {
		Pattern: "GET /v1/volume/host/{id}", Doc: "Read a dynamic host volume", Needs: mayRead, RevealsMore: []acl.Permission{acl.ReadJob},
		Watch: func(r *route.Request) store.Topic { return state.HostVolumeTopic(strings.ToLower(r.PathValue("id"))) }, Handle: read,
	}, {
		Pattern: "DELETE /v1/volume/host/{id}", Doc: "Delete a dynamic host volume that is not in use (`?force`)", Needs: mayDelete, Handle: w.delete,
	}, {
		Pattern: "GET /v1/volumes/claims", Doc: "List the claims on sticky host volumes (`?job_id`, `?task_group`, `?volume_name`, `?prefix`)",
		Filters: readable, Watch: route.Watching(state.HostVolumeClaims.Topic()), Handle: listClaims,
	}, {
		Pattern: "DELETE /v1/volumes/claim/{id}", Doc: "Delete a claim on a sticky host volume", Needs: mayDelete, Handle: deleteClaim,
	}}
}

// find returns the volume in the path, if it is in the request's namespace.
func find(r *route.Request) (*state.HostVolume, error) {
	v := state.HostVolumes.Get(r.State, strings.ToLower(r.PathValue("id")))
	if v == nil || v.Namespace != r.Namespace() {
		return nil, errNotFound
	}
	return v, nil
}

func read(r *route.Request) (any, error) {
	v, err := find(r)
	if err != nil {
		return nil, err
	}
	view := v.View()
	if r.Allows(acl.ReadJob.On(v.Namespace)) {
		for _, a := range v.Users(r.State) {
			view.Allocations = append(view.Allocations, a.Stub())
		}
	}
	return view, nil
}

// matches reports whether a row's value is what a parameter asks for, if it asks.
func matches(r *route.Request, parameter, value string) bool {
	asked := r.Query.Get(parameter)
	return asked == "" || asked == value
}

func list(r *route.Request) (any, error) {
	scope, err := authz.ListScope(r, acl.HostVolumeRead)
	if err != nil {
		return nil, err
	}
	prefix := r.Query.Get("prefix")
	var stubs []*api.HostVolumeStub
	for v := range state.HostVolumes.Scan(r.State, "") {
		if !scope.Includes(v.Namespace) || !matches(r, "node_id", v.NodeID) || !matches(r, "node_pool", v.NodePool) {
			continue
		}
		if strings.HasPrefix(v.ID, strings.ToLower(prefix)) || strings.HasPrefix(v.Name, prefix) {
			stubs = append(stubs, &api.HostVolumeStub{
				Namespace: v.Namespace, ID: v.ID, Name: v.Name, PluginID: v.PluginID, NodePool: v.NodePool, NodeID: v.NodeID, CapacityBytes: v.Bytes,
				State: v.State(), CreateIndex: v.CreateIndex, CreateTime: v.CreateTime, ModifyIndex: v.ModifyIndex, ModifyTime: v.ModifyTime,
			})
		}
	}
	return route.FilteredPage(r, stubs, func(v *api.HostVolumeStub) string { return v.ID })
}

func listClaims(r *route.Request) (any, error) {
	scope, err := authz.ListScope(r, acl.HostVolumeRead)
	if err != nil {
		return nil, err
	}
	prefix := strings.ToLower(r.Query.Get("prefix"))
	var claims []*api.TaskGroupHostVolumeClaim
	for c := range state.HostVolumeClaims.Scan(r.State, scope.IDPrefix(prefix)) {
		if !scope.Includes(c.Job.Namespace) || !strings.HasPrefix(c.ID, prefix) {
			continue
		}
		if matches(r, "job_id", c.Job.ID) && matches(r, "task_group", c.Group) && matches(r, "volume_name", c.VolumeName) {
			claims = append(claims, &api.TaskGroupHostVolumeClaim{
				ID: c.ID, Namespace: c.Job.Namespace, JobID: c.Job.ID, TaskGroupName: c.Group, AllocID: c.AllocID,
				VolumeID: c.VolumeID, VolumeName: c.VolumeName, CreateIndex: c.CreateIndex, ModifyIndex: c.ModifyIndex,
			})
		}
	}
	return route.FilteredPage(r, claims, func(c *api.TaskGroupHostVolumeClaim) string { return c.ID })
}

func deleteClaim(r *route.Request) (any, error) {
	c := state.HostVolumeClaims.Get(r.State, strings.ToLower(r.PathValue("id")))
	if c == nil || c.Job.Namespace != r.Namespace() {
		return nil, wire.NotFound("volume claim not found")
	}
	_, err := removeClaim.Run(r.Context(), r, c.ID)
	return nil, err
}
