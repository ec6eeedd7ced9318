package quorum

import (
	"muster/internal/route"
)

// Routes returns the routes about Raft's peers and autopilot.
func (k *Keeper) Routes() []route.Route {
	return []route.Route{{
		Pattern: "GET " + statusPath, Doc: "Read one server's Raft state", Node: true, AnyServer: true,
		Handle: func(*route.Request) (any, error) { return k.status(), nil },
	}}
}
