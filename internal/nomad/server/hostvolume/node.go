package hostvolume

import (
	"net/http"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

const maxReport = 32 << 10

var watchRoute = route.Route{
	Pattern: "GET " + nodeapi.HostVolumesPath, Doc: "Wait for a change to this node's dynamic host volumes", For: route.Nodes,
	Watch: func(r *route.Request) store.Topic { return state.NodeHostVolumesTopic(r.AgentName()) },
	Handle: func(r *route.Request) (any, error) {
		since, err := r.Index()
		if err != nil {
			return nil, err
		} else if since > r.State.Index {
			return nil, wire.Errorf(http.StatusPreconditionFailed, "the index is not of this state: ask again with none")
		}
		all := []nodeapi.HostVolume{}
		for v := range state.HostVolumesOn(r.State, r.AgentName()) {
			told := nodeapi.HostVolume{
				ID: v.ID, Namespace: v.Namespace, Name: v.Name, NodePool: v.NodePool, PluginID: v.PluginID,
				HostVolumeParameters: v.Asked, Path: v.Path, Ready: v.Ready, ModifyIndex: v.ModifyIndex,
			}
			if v.Order != nil {
				told.Order = v.Order.Index
				told.Delete = v.Order.Delete
				told.HostVolumeParameters = v.Order.Spec.Asked
			}
			all = append(all, told)
		}
		return all, nil
	},
}

var reportRoute = route.Route{
	Pattern: "PUT " + nodeapi.HostVolumesPath, Doc: "Report on one of this node's dynamic host volumes", For: route.Nodes, MaxBody: maxReport,
	Handle: func(r *route.Request) (any, error) {
		report := nodeReport{NodeID: r.AgentName()}
		if err := r.Decode(&report.Report); err != nil {
			return nil, err
		}
		_, err := applyReport.Run(r.Context(), r, report)
		return nil, err
	},
}
