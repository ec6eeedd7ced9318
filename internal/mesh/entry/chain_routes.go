package entry

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/lib/proxyconf"
	"muster/internal/mesh/ca"
	"muster/internal/mesh/chain"
	"muster/internal/store"
)

// ChainPath is where a service's discovery chain is served.
const ChainPath = "/v1/discovery-chain/"

// A ChainReply is what is served there.
type ChainReply struct{ Chain *chain.Chain }

// ChainRoutes returns the routes under ChainPath, for a server of that datacenter.
func ChainRoutes(datacenter string) []route.Route {
	needs := []acl.Need{acl.ServiceRead.On("{service...}")}
	compile := func(r *route.Request, v *View, overrides chain.Overrides) (*chain.Chain, error) {
		request := chain.Request{Service: r.PathValue("service"), TrustDomain: ca.TrustDomain(r.State), Overrides: overrides}
		request.Datacenter = cmp.Or(strings.ToLower(r.Query.Get("compile-dc")), datacenter)
		return chain.Compile(request, v.Service)
	}
	serve := func(r *route.Request, overrides chain.Overrides) (any, error) {
		switch {
		case r.PathValue("service") == "":
			return nil, wire.BadRequest("Missing chain name")
		case ca.TrustDomain(r.State) == "":
			return nil, wire.Errorf(http.StatusInternalServerError, "The mesh has no certificate authority yet, and a chain's targets are named for its trust domain")
		}
		compiled, err := compile(r, NewView(r.State), overrides)
		if err != nil {
			return nil, wire.Conflict("The discovery chain cannot be compiled: %v", err)
		}
		return ChainReply{compiled}, nil
	}
	return []route.Route{{
		Pattern: "GET " + ChainPath + "{service...}", Doc: "Compile a service's discovery chain (`?compile-dc`)",
		Needs: needs, Shared: true, Cache: route.CacheRefreshed, Watch: route.Watching(ca.RootsTopic()),
		AlsoWatch: func(r *route.Request) []store.Topic {
			v := NewView(r.State)
			_, _ = compile(r, v, chain.Overrides{}) // one that fails has read the entries that could mend it
			return v.Topics()
		},
		Handle: func(r *route.Request) (any, error) { return serve(r, chain.Overrides{}) },
	}, {
		Pattern: "POST " + ChainPath + "{service...}", Doc: "Compile a service's discovery chain, with the overrides in the body", Needs: needs,
		Handle: func(r *route.Request) (any, error) {
			overrides, err := readOverrides(r)
			if err != nil {
				return nil, err
			}
			r.SetQueryHeaders(r.State.Index)
			return serve(r, overrides)
		},
	}}
}

func readOverrides(r *route.Request) (o chain.Overrides, _ error) {
	if err := r.Decode(&o); err != nil {
		return o, err
	}
	switch {
	case o.OverrideProtocol != "" && !slices.Contains(proxyconf.Protocols, o.OverrideProtocol):
		return o, wire.BadRequest("OverrideProtocol must be one of %s", strings.Join(proxyconf.Protocols, ", "))
	case o.OverrideMeshGateway.Mode != "" && !slices.Contains(gatewayModes, o.OverrideMeshGateway.Mode):
		return o, wire.BadRequest("OverrideMeshGateway.Mode must be one of %s", strings.Join(gatewayModes, ", "))
	}
	return o, nil
}
