package route

import (
	"net/http"

	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/store"
)

const levelPath = "/v1/muster/node/level"

var levelRoute = Route{
	Pattern: "GET " + levelPath, Doc: "Read the cluster's feature level", For: AnyAgent,
	Handle: func(r *Request) (any, error) { return r.State.Level, nil },
}

// hasCAS reports whether the request is a check-and-set on a route with TakesCAS.
func (r *Request) hasCAS() bool { return r.route.TakesCAS && r.Query.Has("cas") }

// checkServersKnowCAS keeps a ?cas from servers at level 1, which would ignore it and write. A cluster's level never falls.
func (f forwarder) checkServersKnowCAS() error {
	if !f.hasCAS() {
		return nil
	}
	var level store.Level
	_, err := f.servers.Call(f.Context(), link.Call{Method: http.MethodGet, Path: levelPath, Token: f.token, Slot: f.slot}, &level)
	if err != nil && wire.StatusOf(err) != http.StatusNotFound { // a server at level 1 lacks the route
		return err
	}
	if level < store.Level2 {
		return wire.Conflict("The servers cannot check ?cas yet, so nothing was written\nbecause: it needs feature level %d\nto allow: finish upgrading the servers, or write without ?cas", store.Level2)
	}
	return nil
}
