package agent

import (
	"net/http"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/config"
	"muster/internal/lib/listener"
	"muster/internal/nomad/client/consul"
	"muster/internal/nomad/server/diagnose"
	"muster/internal/ops/why"
)

// openWhy gives the routes of `muster why` their way to this agent's own APIs.
func (a *Agent) openWhy(c *config.Config) {
	inProcess := func(handler http.Handler) http.RoundTripper {
		own, serve := consul.InProcess(handler)
		a.essential(serve)
		return own.Transport()
	}
	a.why = &why.Agent{ACLs: c.ACL.Enabled}
	if !c.NomadOnly {
		port := listener.Config{BlockedPaths: c.HTTP.BlockEndpoints}
		a.why.Consul = inProcess(port.Restrict(a.router))
	}
	if a.nomad != nil {
		a.why.Nomad = inProcess(a.nomad.router)
	}
}

// addWhy adds routes of `muster why` to the API that owns them and, if the agent has both, to the other.
func (a *Agent) addWhy(owner wire.API, routes []route.Route) {
	routers := map[wire.API]*route.Router{}
	if a.why.Serves(wire.Consul) {
		routers[wire.Consul] = a.router
	}
	if a.why.Serves(wire.Nomad) {
		routers[wire.Nomad] = a.nomad.router
	}
	for api, router := range routers {
		for _, rt := range routes {
			if api != owner {
				rt = a.why.PassOn(owner, rt)
			}
			router.Add(rt)
		}
	}
}

// addWhyNode adds the route about nodes, which asks both APIs itself, to each.
func (a *Agent) addWhyNode() {
	if a.why.Serves(wire.Consul) {
		a.router.Add(diagnose.NodeRoute(a.why))
	}
	if a.why.Serves(wire.Nomad) {
		a.nomad.router.Add(diagnose.NodeRoute(a.why))
	}
}
