package pool

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/server/state"
)

// Routes returns the routes for node pools.
func Routes() []route.Route {
	write := []acl.Permission{acl.NodePoolWrite}
	watch := route.Watching(state.NodePools.Topic())
	return []route.Route{{
		Pattern: "GET /v1/node/pools", Doc: "List node pools", Filters: []acl.Permission{acl.NodePoolRead}, Watch: watch, Handle: list,
	}, {
		Pattern: "GET /v1/node/pool/{name}", Doc: "Read a node pool", Needs: []acl.Need{acl.NodePoolRead.On("{name}")}, Watch: watch,
		Handle: func(r *route.Request) (any, error) {
			if p := state.GetNodePool(r.State, r.PathValue("name")); p != nil {
				return p, nil
			}
			return nil, wire.NotFound("node pool not found")
		},
	}, {
		Pattern: "PUT /v1/node/pools", Doc: "Create or replace a node pool", Checks: write, Handle: apply,
	}, {
		Pattern: "PUT /v1/node/pool/{name}", Doc: "Create or replace a node pool", Checks: write, Handle: apply,
	}, {
		Pattern: "DELETE /v1/node/pool/{name}", Doc: "Delete a node pool that holds no node and no live job", Needs: []acl.Need{acl.NodePoolDelete.On("{name}")},
		Handle: func(r *route.Request) (any, error) {
			_, err := remove.Run(r.Context(), r, r.PathValue("name"))
			return nil, err
		},
	}}
}

func list(r *route.Request) (any, error) {
	rows := slices.DeleteFunc(state.ListNodePools(r.State), func(p *api.NodePool) bool {
		return !r.FilterRow(acl.NodePoolRead.OnStored(p.Name)) || !strings.HasPrefix(p.Name, r.Query.Get("prefix"))
	})
	return route.FilteredPage(r, rows, func(p *api.NodePool) string { return p.Name })
}

func apply(r *route.Request) (any, error) {
	if err := r.Require(acl.NodePoolWrite.Over(acl.Somewhere, "")); err != nil {
		return nil, err
	}
	p := new(api.NodePool)
	if err := r.Decode(p); err != nil {
		return nil, err
	}
	named := r.PathValue("name")
	p.Name = cmp.Or(p.Name, named)
	if named != "" && p.Name != named {
		return nil, wire.BadRequest("Node pool name does not match request path")
	}
	if err := r.Require(acl.NodePoolWrite.On(p.Name)); err != nil {
		return nil, err
	}
	if err := validate(p); err != nil {
		return nil, err
	}
	if p.NodeIdentityTTL != 0 {
		r.Warn("node_identity_ttl has no effect: a node proves itself with a secret that does not expire")
	}
	_, err := put.Run(r.Context(), r, p)
	return nil, err
}
