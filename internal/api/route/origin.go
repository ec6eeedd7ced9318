package route

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"muster/internal/acl"
	"muster/internal/cluster"
	"muster/internal/store"
)

// Headers between agents. The first four are URL-escaped.
const (
	agentHeader   = "X-Muster-Agent"
	tokenHeader   = "X-Muster-Token"
	slotHeader    = "X-Muster-Slot"    // the slot that the token came from
	purposeHeader = "X-Muster-Purpose" // what to call the request in logs; on every Call, if only empty
	secretHeader  = "X-Muster-Node-Secret"
	apiHeader     = "X-Muster-Api"    // present on requests of the Nomad API
	levelHeader   = "X-Muster-Level"  // the highest feature level that the sender knows
	rightsHeader  = "X-Muster-Rights" // in replies: the index of the Rights topic
	callerHeader  = "X-Muster-Caller" // in a request, asks for the reply to carry an Identity in it
)

// An origin is what the agent that sent a request says of it. The agent has
// shown its node's secret. The token is authorised afresh, and the slot can only
// make the reply say less.
type origin struct {
	agent, slot, purpose string
	token, secret        acl.Secret
	crossings            int // of the WAN; if any, agent is a server of another datacenter
	level                store.Level
	own                  bool // the agent acts on the reply itself, and does not just pass it on
}

type originKey struct{}

// Forwarded returns the handler of a server's cluster port. It serves the
// routers' tables, without this agent's own routes and token slots.
func Forwarded(routers ...*Router) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		api := Consul
		if r.Header.Get(apiHeader) != "" {
			api = Nomad
		}
		i := slices.IndexFunc(routers, func(router *Router) bool { return router.config.API == api })
		if i < 0 {
			http.Error(w, "this server does not serve that API", http.StatusMisdirectedRequest)
			return
		}
		router := routers[i]
		header := func(name string) string {
			value, _ := url.QueryUnescape(r.Header.Get(name))
			return value
		}
		from := &origin{
			agent: header(agentHeader), slot: header(slotHeader), purpose: header(purposeHeader),
			token: acl.Secret(header(tokenHeader)), secret: acl.Secret(r.Header.Get(secretHeader)),
			level: store.ParseLevel(r.Header.Get(levelHeader)), own: r.Header[purposeHeader] != nil,
		}
		from.crossings, _ = strconv.Atoi(r.Header.Get(crossingsHeader))
		if router.config.AdmitNode == nil && cluster.LacksKey(r.Context()) { // only a scheduler's node does without
			router.reject(w, r, Errorf(http.StatusMisdirectedRequest, "the agent %.200q has not proved the gossip key", from.agent))
			return
		}
		if !router.admits(from) {
			// Gossip may not have brought its digest yet, so the sender is to try again.
			router.reject(w, r, Errorf(http.StatusMisdirectedRequest, unknownNode+" %.200q with that node secret", from.agent))
			return
		}
		if err := router.checkKeptOut(from); err != nil {
			router.reject(w, r, err)
			return
		}
		r = r.WithContext(context.WithValue(r.Context(), originKey{}, from))
		if asked := r.Header[callerHeader] != nil; asked || router.config.Auditor != nil {
			router.follow(&trail{ResponseWriter: w, router: router, request: r, origin: from, asked: asked})
			return
		}
		router.route(w, r)
	})
}

func (router *Router) admits(from *origin) bool {
	if from.crossings != 0 {
		return from.crossings > 0 && router.config.Federation != nil && router.config.Federation.Verify(from.agent, from.secret)
	}
	return router.config.AdmitNode != nil || router.config.VerifyNode(from.agent, from.secret)
}

// checkOrigin keeps each kind of route to its port.
func (r *Request) checkOrigin() error {
	forwarded, rt := r.origin != nil, r.route
	// One that roams arrives from abroad, or from a client agent on its way there.
	roaming := rt.Roams && (r.Abroad() || r.CheckDatacenter(r.Query.Get("dc")) != nil)
	if rt.Node && (!forwarded || r.Abroad() && !rt.Federal) || rt.Local && !rt.AnyServer && forwarded && !roaming {
		return noRoute(r.Request)
	}
	return nil
}

const indexPath = "/v1/muster/node/index"

var indexRoute = Route{
	Pattern: "GET " + indexPath, Doc: "Read the leader's index", Node: true, Federal: true,
	Enrols: true, // a Nomad server that is no client has no row, and every reply shows an index anyway
	Handle: func(r *Request) (any, error) { return r.State.Index, nil },
}
