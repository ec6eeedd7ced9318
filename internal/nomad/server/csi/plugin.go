package csi

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

func pluginRoutes() []route.Route {
	nodes := route.Watching(state.Nodes.Topic())
	more := func(*route.Request) []store.Topic { return []store.Topic{state.Jobs.Topic(), state.CSIVolumes.Topic()} }
	return []route.Route{{
		Pattern: "GET /v1/plugins", Doc: "List CSI plugins (`?type=csi`, `?prefix`)", Needs: []acl.Need{acl.PluginList.Need()}, Watch: nodes, AlsoWatch: more, Handle: listPlugins,
	}, {
		Pattern: "GET /v1/plugin/csi/{plugin}", Doc: "Read a CSI plugin", Needs: []acl.Need{acl.PluginRead.Need()}, Filters: []acl.Permission{acl.ReadJob},
		Watch: nodes, AlsoWatch: more, Handle: readPlugin,
	}}
}

func errNoPlugin(id string) error {
	return wire.NotFound("no CSI plugin named %.128q: run a job that has its csi_plugin block", id)
}

// runsAs reports whether a group has a plugin that serves as a controller, or as a node plugin.
func runsAs(group *api.TaskGroup, pluginID string, role api.CSIPluginType) bool {
	return slices.ContainsFunc(group.Tasks, func(task *api.Task) bool {
		c := task.CSIPluginConfig
		return c != nil && c.ID == pluginID && (c.Type == role || c.Type == api.CSIPluginTypeMonolith)
	})
}

// A plugin is a CSI plugin as its jobs and nodes make it up.
type plugin struct {
	api.CSIPlugin
	allocs []*state.Alloc // those that are active
}

// pluginOf returns the plugin with that ID, or nil if no job, node or volume names it.
func pluginOf(s *store.Snapshot, id string) *plugin {
	p := &plugin{CSIPlugin: api.CSIPlugin{ID: id, Controllers: map[string]*api.CSIInfo{}, Nodes: map[string]*api.CSIInfo{}}}
	for n := range state.NodesByCSIPlugin.Find(s, id) {
		if n.Up() {
			p.addNode(n)
		}
	}
	jobs := state.CSIPluginJobs(s, id)
	for _, spec := range jobs {
		p.addJob(s, spec)
	}
	p.ControllerRequired = p.ControllersExpected+len(p.Controllers) > 0
	if len(jobs)+len(p.Controllers)+len(p.Nodes) > 0 {
		return p
	}
	for range state.CSIVolumesByStorage.Scan(s, store.Key(id, "")) {
		return p
	}
	return nil
}

func (p *plugin) addNode(n *state.Node) {
	if info := n.CSIControllerPlugins[p.ID]; info != nil {
		p.Controllers[n.ID] = info
		if info.Healthy {
			p.ControllersHealthy++
		}
	}
	if info := n.CSINodePlugins[p.ID]; info != nil {
		p.Nodes[n.ID] = info
		if info.Healthy {
			p.NodesHealthy++
		}
	}
	p.Provider = cmp.Or(p.Provider, n.Attributes[jobspec.CSIProviderAttribute(p.ID)])
	p.Version = cmp.Or(p.Version, n.Attributes[jobspec.CSIVersionAttribute(p.ID)])
	p.ModifyIndex = max(p.ModifyIndex, n.ModifyIndex)
}

func (p *plugin) addJob(s *store.Snapshot, spec *api.Job) {
	for _, group := range spec.TaskGroups {
		isController := runsAs(group, p.ID, api.CSIPluginTypeController)
		isNode := runsAs(group, p.ID, api.CSIPluginTypeNode)
		if !isController && !isNode {
			continue
		}
		before := len(p.allocs)
		for a := range state.AllocsByJob.Find(s, state.JobRefOf(spec).Key()) {
			if a.Active() && a.Group == *group.Name {
				p.allocs = append(p.allocs, a)
			}
		}
		expected := *group.Count
		if jobspec.IsSystem(*spec.Type) {
			expected = len(p.allocs) - before
		}
		if isController {
			p.ControllersExpected += expected
		}
		if isNode {
			p.NodesExpected += expected
		}
	}
	p.CreateIndex = min(cmp.Or(p.CreateIndex, *spec.CreateIndex), *spec.CreateIndex)
	p.CreateTime = min(cmp.Or(p.CreateTime, *spec.SubmitTime), *spec.SubmitTime)
	p.ModifyIndex = max(p.ModifyIndex, *spec.JobModifyIndex)
	p.ModifyTime = max(p.ModifyTime, *spec.SubmitTime)
}

// attaches reports whether a controller of the plugin says that it attaches volumes to nodes.
func attaches(s *store.Snapshot, pluginID string) bool {
	for n := range state.NodesByCSIPlugin.Find(s, pluginID) {
		if info := n.CSIControllerPlugins[pluginID]; info != nil && info.ControllerInfo.SupportsAttachDetach {
			return true
		}
	}
	return false
}

// PluginIDs returns the IDs of the plugins that start with prefix, in order.
func PluginIDs(s *store.Snapshot, prefix string) []string {
	named := map[string]bool{}
	for n := range state.NodesByCSIPlugin.Scan(s, prefix) {
		for _, plugins := range []map[string]*api.CSIInfo{n.CSIControllerPlugins, n.CSINodePlugins} {
			for id := range plugins {
				named[id] = true
			}
		}
	}
	for v := range state.VersionsByCSIPlugin.Scan(s, prefix) {
		for _, id := range state.CSIPluginIDs(v.Spec) {
			named[id] = true
		}
	}
	for v := range state.CSIVolumesByStorage.Scan(s, prefix) {
		named[v.PluginID] = true
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(named)), func(id string) bool { return !strings.HasPrefix(id, prefix) || pluginOf(s, id) == nil })
}

func listPlugins(r *route.Request) (any, error) {
	if kind := r.Query.Get("type"); kind != "" && kind != jobspec.CSIVolume {
		return nil, wire.BadRequest(`the only type of plugin is "csi", not %.64q`, kind)
	}
	var stubs []*api.CSIPluginListStub
	for _, id := range PluginIDs(r.State, r.Query.Get("prefix")) {
		p := pluginOf(r.State, id)
		stubs = append(stubs, &api.CSIPluginListStub{
			ID: id, Provider: p.Provider, ControllerRequired: p.ControllerRequired, ControllersHealthy: p.ControllersHealthy, ControllersExpected: p.ControllersExpected,
			NodesHealthy: p.NodesHealthy, NodesExpected: p.NodesExpected, CreateIndex: p.CreateIndex, ModifyIndex: p.ModifyIndex,
		})
	}
	return route.FilteredPage(r, stubs, func(p *api.CSIPluginListStub) string { return p.ID })
}

func readPlugin(r *route.Request) (any, error) {
	p := pluginOf(r.State, r.PathValue("plugin"))
	if p == nil {
		return nil, wire.NotFound("plugin not found")
	}
	p.Allocations = readableStubs(r, p.allocs)
	return p.CSIPlugin, r.Require() // it may have no allocation to ask about
}

func readableStubs(r *route.Request, allocs []*state.Alloc) []*api.AllocationListStub {
	stubs := []*api.AllocationListStub{}
	for _, a := range allocs {
		if r.FilterRow(acl.ReadJob.OnStored(a.Job.Namespace)) {
			stubs = append(stubs, a.Stub())
		}
	}
	return stubs
}
