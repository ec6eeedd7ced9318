package route

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"muster/internal/api/wire"
	"muster/internal/cluster"
)

// checkParams refuses parameters that could be read in two ways, or that seem to narrow a delete and would not.
func checkParams(r *Request) error {
	err := r.CheckRepeats(r.route.Repeats)
	if r.Method == http.MethodDelete {
		return cmp.Or(err, r.RefuseParameters("prefix", "filter"))
	}
	return err
}

// RefuseParameters returns an error if the request has one of the parameters, which its route would ignore.
func (r *Request) RefuseParameters(names ...string) error {
	if i := slices.IndexFunc(names, r.Query.Has); i >= 0 {
		return wire.BadRequest("Invalid query parameter %q: %s %s does not take it", names[i], r.Method, r.route.path)
	}
	return nil
}

// Bool returns a switch that is off when absent and on when given bare. It warns of one that is present and counts as off.
func (r *Request) Bool(name string) (bool, error) {
	on, ignored, err := r.Switch(r.Method, name)
	if ignored {
		r.Warn(fmt.Sprintf("?%s has no value, so it is off: write ?%[1]s=true to turn it on", name))
	}
	return on, err
}

// consistencyOf reads ?stale, ?max_stale, ?consistent and ?cached.
func consistencyOf(r *Request) (cluster.Consistency, error) {
	stale := r.Query.Has("stale")
	verified := r.Query.Has("consistent")
	reads := r.Method == http.MethodGet || r.route.MayRead
	switch {
	case verified && r.Query.Has("cached"):
		return 0, wire.BadRequest("Cannot specify ?cached with ?consistent, conflicting semantics.")
	case wantsCached(r):
		return cluster.Stale, nil
	case stale && verified:
		return 0, wire.BadRequest("Cannot specify ?stale with ?consistent, conflicting semantics.")
	case r.Query.Has("max_stale") && reads && !verified:
		limit, err := time.ParseDuration(r.Query.Get("max_stale"))
		if err != nil {
			return 0, wire.BadRequest("Invalid max_stale value %.64q: give a unit, as in 5s", r.Query.Get("max_stale"))
		}
		if server := r.router.config.Server; server != nil && limit > 0 && server.LastContact() > limit {
			return cluster.Leased, nil
		}
		return cluster.Stale, nil
	case stale && reads:
		return cluster.Stale, nil
	case verified:
		return cluster.Consistent, nil
	}
	return cluster.Leased, nil
}

// wantsCached reports whether the request may be answered from what the agent last knew.
func wantsCached(r *Request) bool {
	switch {
	case r.route.Cache == 0 || r.Query.Has("consistent") || r.Query.Has("max_stale"):
		return false
	case r.route.Cache == CacheAlways:
		return r.sender == nil || r.Query.Has("cached")
	}
	return r.Query.Has("cached")
}
