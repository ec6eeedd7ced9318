package route

import (
	"net/http"
	"slices"

	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/stack"
)

// ClusterPortHandler returns the handler of a server's cluster port. It serves the
// routers' tables, without this agent's own routes and token slots.
func ClusterPortHandler(routers ...*Router) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == link.BatchPath {
			stack.Grow()
		}
		sender := link.SenderOf(r.Header)
		i := slices.IndexFunc(routers, func(router *Router) bool { return router.config.API == sender.API })
		if i < 0 {
			http.Error(w, "this server does not serve that API", http.StatusMisdirectedRequest)
			return
		}
		router := routers[i]
		if err := router.checkSender(r, sender); err != nil {
			router.reject(w, r, err)
			return
		}
		router.routeSent(w, r, sender)
	})
}

// routeSent serves a request whose sender has been checked.
func (router *Router) routeSent(w http.ResponseWriter, r *http.Request, sender *link.Sender) {
	if sender.WantsCaller || router.config.Auditor != nil {
		router.routeAudited(w, r, sender)
		return
	}
	router.route(w, r, sender)
}

// checkSender refuses an agent that is not part of the cluster, or is a server too old for it.
func (router *Router) checkSender(r *http.Request, sender *link.Sender) error {
	if router.config.CheckNodeSecret == nil && cluster.LacksKey(r.Context()) { // only a scheduler's node does without
		return wire.Errorf(http.StatusMisdirectedRequest, "the agent %.200q has not proved the gossip key", sender.Agent)
	}
	if !router.knows(sender) {
		return sender.Unknown()
	}
	return router.checkServerLevel(sender)
}

// knows reports whether gossip vouches for the sender's node secret. A router with CheckNodeSecret checks that for each route instead.
func (router *Router) knows(sender *link.Sender) bool {
	config := router.config
	if sender.WANHops != 0 {
		return sender.WANHops > 0 && config.Federation != nil && config.Federation.Verify(sender.Agent, sender.NodeSecret)
	}
	return config.CheckNodeSecret != nil || config.VerifyNode(sender.Agent, sender.NodeSecret)
}

// checkPort answers as if the route did not exist, unless it is served on the port that the request came to.
func checkPort(r *Request) error {
	if !servedOnPort(r) {
		return noRoute(r.Request)
	}
	return nil
}

func servedOnPort(r *Request) bool {
	switch {
	case r.sender == nil:
		return r.route.For == Users
	case r.route.For != Users:
		return !r.FromOtherDC() || r.route.For.includeWAN()
	case r.route.Runs == OnAgentOrDC: // it has come from another datacenter, or from a client agent on its way to one
		return r.FromOtherDC() || r.CheckDatacenter(r.Query.Get("dc")) != nil
	}
	return r.route.Runs != OnAgent
}

// A Nomad server that is no client has no node's row, and may call this too. Every reply shows an index anyway.
var indexRoute = Route{
	Pattern: "GET " + link.IndexPath, Doc: "Read the leader's index", For: AnyAgent,
	Handle: func(r *Request) (any, error) { return r.State.Index, nil },
}
