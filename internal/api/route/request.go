package route

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/cluster"
	"muster/internal/store"
)

// A Request is one call of a route. It is also the store.Log through which its
// handler runs commands. A blocking query runs its handler again after each
// change, with State and Caller renewed.
type Request struct {
	*http.Request
	Query  url.Values
	State  *store.Snapshot
	Caller Caller

	w      http.ResponseWriter
	router *Router
	route  *entry
	view   view
	origin *origin // nil unless another agent sent the request
	trail  *trail  // nil unless an audit log, here or on that agent, wants it
	body   requestBody

	wildcards []string // the values of route.wildcards

	deadline time.Time // of a blocking query, wherever it waits

	values [2]string // room for the reply's index and length
	// reusable is set once an Appender's reply is sent.
	reusable bool
}

// ReplyHeader returns the headers of the reply.
func (r *Request) ReplyHeader() http.Header { return r.w.Header() }

// Warn tells the client of something harmless that had no effect.
func (r *Request) Warn(warning string) {
	if header := r.w.Header(); !slices.Contains(header[WarningHeader], warning) { // a blocking query runs its handler again
		header.Add(WarningHeader, warning)
	}
}

// AgentName returns the node name of the agent that the client is talking to.
func (r *Request) AgentName() string {
	if r.origin != nil {
		return r.origin.agent
	}
	return r.router.config.NodeName
}

// NodeSecret returns the secret that the sending node showed, for a route that Enrols.
func (r *Request) NodeSecret() acl.Secret { return r.origin.secret }

// Forwarded reports whether another agent sent the request.
func (r *Request) Forwarded() bool { return r.origin != nil }

// Secret returns the token that the client sent, if any.
func (r *Request) Secret() acl.Secret {
	if r.origin != nil && r.origin.slot != "" {
		return ""
	} else if r.origin != nil {
		return r.origin.token
	}
	if token := r.Query.Get("token"); token != "" && r.API() == Consul {
		return acl.Secret(token)
	}
	if token := r.Header.Get(r.dialect().token); token != "" {
		return acl.Secret(token)
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "bearer") {
		return acl.Secret(strings.TrimSpace(token))
	}
	return ""
}

// Identify sets r.Caller. Only the handler of a Public route needs to call it.
func (r *Request) Identify() error {
	err := r.resolve()
	if r.trail != nil {
		r.trail.identified(&r.Caller, err)
	}
	return err
}

func (r *Request) resolve() (err error) {
	if r.origin == nil {
		r.Caller, err = r.router.config.Resolver.Resolve(r.Context(), r.Secret())
		return err
	}
	// The first agent has applied its slots. A server never lends its own.
	r.Caller, err = r.router.config.Resolver.Resolve(r.Context(), cmp.Or(r.origin.token, AnonymousSecret))
	if r.Caller.Recovery {
		r.Caller, err = Caller{}, &UnknownTokenError{Reason: "an agent_recovery token works only on its own agent"}
	}
	if unknown, ok := errors.AsType[*UnknownTokenError](err); ok {
		unknown.Slot = r.origin.slot
	} else if r.Caller.Accessor != "" {
		r.Caller.Slot = r.origin.slot
	}
	return err
}

// Append implements store.Log. It refuses a write for which nothing was checked.
func (r *Request) Append(ctx context.Context, call store.Call) (any, error) {
	if !r.route.unguarded() && !r.view.checked {
		return nil, errUnguarded
	}
	result, err := r.router.config.Server.Append(ctx, call)
	if err == nil && r.API() == Nomad { // its writes carry an index too
		r.w.Header().Set(r.dialect().index, strconv.FormatUint(r.router.config.Server.Store().Snapshot().Index, 10))
	}
	return result, err
}

// describe returns the method and path, for logs.
func (r *Request) describe() string {
	if r.origin != nil && r.origin.purpose != "" {
		return Redact(r.origin.purpose)
	}
	path := r.URL.Path
	if r.route != nil && strings.Contains(r.route.path, "/acl/") { // its wildcards hold secrets, by design or by mistake
		path = r.route.path
	}
	if r.route != nil && r.route.flag != "" {
		path += "?" + r.route.flag
	}
	return Redact(r.Method + " " + path)
}

func (r *Request) consistency() (cluster.Consistency, error) {
	stale, verified := r.Query.Has("stale"), r.Query.Has("consistent")
	reads := r.Method == http.MethodGet || r.route.MayRead
	switch {
	case verified && r.Query.Has("cached"):
		return 0, BadRequest("Cannot specify ?cached with ?consistent, conflicting semantics.")
	case r.wantsCached():
		return cluster.Stale, nil
	case stale && verified:
		return 0, BadRequest("Cannot specify ?stale with ?consistent, conflicting semantics.")
	case r.Query.Has("max_stale") && reads && !verified:
		limit, err := time.ParseDuration(r.Query.Get("max_stale"))
		if err != nil {
			return 0, BadRequest("Invalid max_stale value %.64q: give a unit, as in 5s", r.Query.Get("max_stale"))
		}
		if server := r.router.config.Server; server != nil && limit > 0 && server.LastContact() > limit {
			return cluster.Leased, nil
		}
		return cluster.Stale, nil
	case stale && reads:
		return cluster.Stale, nil
	case verified:
		return cluster.Verified, nil
	}
	return cluster.Leased, nil
}
