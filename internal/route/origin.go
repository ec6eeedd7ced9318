package route

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"muster/internal/acl"
	"muster/internal/cluster"
)

// Headers between agents. The first four are URL-escaped.
const (
	agentHeader   = "X-Muster-Agent"
	tokenHeader   = "X-Muster-Token"
	slotHeader    = "X-Muster-Slot"    // the slot that the token came from
	purposeHeader = "X-Muster-Purpose" // what to call the request in logs
	secretHeader  = "X-Muster-Node-Secret"
	rightsHeader  = "X-Muster-Rights" // in replies: the index of the Rights topic
)

// An origin is what the agent that sent a request says of it. Only verified is
// proof of anything: the token is authorised afresh, and the slot can only
// make the reply say less.
type origin struct {
	agent, slot, purpose string
	token                acl.Secret
	verified             bool // it showed that node's secret
}

type originKey struct{}

// Forwarded returns the handler of a server's cluster port. It serves the same
// table, without this agent's own routes and token slots.
func (router *Router) Forwarded() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := func(name string) string {
			value, _ := url.QueryUnescape(r.Header.Get(name))
			return value
		}
		from := &origin{agent: header(agentHeader), slot: header(slotHeader), token: acl.Secret(header(tokenHeader))}
		if secret := r.Header.Get(secretHeader); secret != "" && router.config.VerifyNode(from.agent, acl.Secret(secret)) {
			from.verified, from.purpose = true, header(purposeHeader)
		}
		router.route(w, r.WithContext(context.WithValue(r.Context(), originKey{}, from)))
	})
}

// checkOrigin keeps each kind of route to its port.
func (r *Request) checkOrigin() error {
	switch forwarded := r.origin != nil; {
	case r.route.Node && !forwarded, r.route.Local && !r.route.AnyServer && forwarded:
		return noRoute(r.Request)
	case r.route.Node && !r.origin.verified: // gossip may not have brought its digest yet, so the sender tries again
		return unverifiedError{r.origin.agent}
	}
	return nil
}

type unverifiedError struct{ agent string }

func (e unverifiedError) Error() string {
	return fmt.Sprintf("gossip knows no node %.200q with that node secret", e.agent)
}

func (unverifiedError) Unwrap() error { return cluster.ErrNotLeader }

const indexPath = "/v1/muster/node/index"

var indexRoute = Route{
	Pattern: "GET " + indexPath, Doc: "Read the leader's index", Node: true,
	Handle: func(r *Request) (any, error) { return r.State.Index, nil },
}
