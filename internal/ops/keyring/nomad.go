package keyring

import (
	"net/http"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
)

// NomadRoutes returns the scheduler API's keyring routes, all of which require need, since even the list shows the keys.
func (a API) NomadRoutes(need acl.Need) []route.Route {
	rt := func(pattern, doc string, op cluster.KeyOp) route.Route {
		return route.Route{Pattern: pattern, Doc: doc, Needs: []acl.Need{need}, Runs: route.OnAgent, MaxBody: maxBody, Handle: a.serveNomad(op)}
	}
	return []route.Route{
		rt("GET /v1/agent/keyring/list", "List the gossip keys, with how many agents hold each", cluster.ListKeys),
		rt("PUT /v1/agent/keyring/install", "Install a gossip key on every agent", cluster.InstallKey),
		rt("PUT /v1/agent/keyring/use", "Make an installed gossip key the primary", cluster.UseKey),
		rt("PUT /v1/agent/keyring/remove", "Remove a gossip key from every agent", cluster.RemoveKey),
	}
}

func (a API) serveNomad(op cluster.KeyOp) func(*route.Request) (any, error) {
	return func(r *route.Request) (any, error) {
		if a.pool == nil {
			return nil, wire.Errorf(http.StatusNotImplemented, "This agent does not gossip: send the request to a server")
		}
		listings, err := a.do(r, op)
		if listings != nil {
			return listings[0], err
		}
		return struct{ NumNodes int }{a.pool.Memberlist().NumMembers()}, err
	}
}
