package namespace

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

// Routes returns the routes for namespaces.
func Routes() []route.Route {
	manage := []acl.Need{acl.ACLWrite.Need()}
	watch := route.Watching(state.Namespaces.Topic())
	return []route.Route{{
		Pattern: "GET /v1/namespaces", Doc: "List the namespaces in which the token has any capability",
		Filters: []acl.Permission{acl.SeeNamespace}, Watch: watch, Handle: list,
	}, {
		Pattern: "GET /v1/namespace/{name}", Doc: "Read a namespace", Needs: []acl.Need{acl.SeeNamespace.On("{name}")}, Watch: watch,
		Handle: func(r *route.Request) (any, error) {
			if n := state.GetNamespace(r.State, r.PathValue("name")); n != nil {
				return n, nil
			}
			return nil, wire.NotFound("Namespace not found")
		},
	}, {
		Pattern: "PUT /v1/namespace", Doc: "Create or replace a namespace", Needs: manage, Handle: apply,
	}, {
		Pattern: "PUT /v1/namespace/{name}", Doc: "Create or replace a namespace", Needs: manage, Handle: apply,
	}, {
		Pattern: "DELETE /v1/namespace/{name}", Doc: "Delete a namespace that holds no live job, volume or variable", Needs: manage,
		Handle: func(r *route.Request) (any, error) {
			_, err := remove.Run(r.Context(), r, r.PathValue("name"))
			return nil, err
		},
	}}
}

func list(r *route.Request) (any, error) {
	rows := slices.DeleteFunc(state.ListNamespaces(r.State), func(n *api.Namespace) bool {
		return !r.FilterRow(acl.SeeNamespace.OnStored(n.Name)) || !strings.HasPrefix(n.Name, r.Query.Get("prefix"))
	})
	return route.FilteredPage(r, rows, func(n *api.Namespace) string { return n.Name })
}

func apply(r *route.Request) (any, error) {
	var n api.Namespace
	if err := r.Decode(&n); err != nil {
		return nil, err
	}
	named := r.PathValue("name")
	n.Name = cmp.Or(n.Name, named)
	if named != "" && n.Name != named {
		return nil, wire.BadRequest("Namespace name does not match request path")
	}
	if err := validate(&n); err != nil {
		return nil, err
	}
	_, err := put.Run(r.Context(), r, n)
	return nil, err
}
