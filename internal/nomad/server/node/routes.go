package node

import (
	"net"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// Routes returns the routes that read nodes.
func Routes() []route.Route {
	read := acl.NomadNodeRead.Need()
	watch := route.Watching(state.Nodes.Topic())
	return []route.Route{{
		Pattern: "GET /v1/nodes", Doc: "List nodes (`?prefix`, `?resources`, `?os`)", Needs: []acl.Need{read}, Watch: watch,
		Handle: func(r *route.Request) (any, error) { return list(r, api.NodePoolAll) },
	}, {
		Pattern: "GET /v1/node/pool/{name}/nodes", Doc: "List the nodes of a pool", Needs: []acl.Need{read, acl.NodePoolRead.On("{name}")}, Watch: watch,
		Handle: func(r *route.Request) (any, error) { return list(r, r.PathValue("name")) },
	}, {
		Pattern: "GET /v1/node/{id}", Doc: "Read a node", Needs: []acl.Need{read},
		Watch: func(r *route.Request) store.Topic { return state.NodeTopic(r.PathValue("id")) },
		Handle: func(r *route.Request) (any, error) {
			if n := state.Nodes.Get(r.State, r.PathValue("id")); n != nil {
				return struct {
					*api.Node
					SecretID string // always empty, as in Nomad
				}{Node: n.WithHostVolumes(r.State)}, nil
			}
			return nil, state.ErrNodeNotFound
		},
	}, vaultCheckRoute()}
}

func list(r *route.Request, inPool string) (any, error) {
	resources, err := r.Bool("resources")
	if err != nil {
		return nil, err
	}
	os, err := r.Bool("os")
	if err != nil {
		return nil, err
	}
	var rows []*api.Node
	for n := range state.Nodes.Scan(r.State, strings.ToLower(r.Query.Get("prefix"))) {
		if state.PoolCovers(inPool, n.NodePool) {
			rows = append(rows, &n.Node)
		}
	}
	if rows, err = route.Filter(r, rows); err != nil {
		return nil, err
	}
	rows, err = route.Page(r, rows, func(n *api.Node) string { return n.ID })
	stubs := make([]*api.NodeListStub, len(rows))
	for i, n := range rows {
		stubs[i] = stub(n)
		if resources {
			stubs[i].NodeResources = n.NodeResources
			stubs[i].ReservedResources = n.ReservedResources
		}
		if os {
			stubs[i].Attributes = map[string]string{"os.name": n.Attributes["os.name"]}
		}
	}
	return stubs, err
}

func stub(n *api.Node) *api.NodeListStub {
	host, _, _ := net.SplitHostPort(n.HTTPAddr)
	return &api.NodeListStub{
		ID: n.ID, Name: n.Name, Address: host, Datacenter: n.Datacenter, NodeClass: n.NodeClass, NodePool: n.NodePool,
		Version: n.Attributes["nomad.version"], Drain: n.Drain, SchedulingEligibility: n.SchedulingEligibility, LastDrain: n.LastDrain,
		Status: n.Status, StatusDescription: n.StatusDescription, Drivers: n.Drivers, CreateIndex: n.CreateIndex, ModifyIndex: n.ModifyIndex,
	}
}
