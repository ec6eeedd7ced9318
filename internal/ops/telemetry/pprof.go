package telemetry

import (
	"net/http"
	"net/http/pprof"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
)

var errCommandLine = wire.NotFound("The command line is not served, because it may hold secrets")

// ProfileRoutes returns the Go profiler's routes, which answer only while enabled() holds.
func ProfileRoutes(enabled func() bool) []route.Route {
	special := map[string]http.HandlerFunc{"profile": pprof.Profile, "trace": pprof.Trace, "symbol": pprof.Symbol}
	return []route.Route{{
		Pattern: "GET /debug/pprof/{profile...}", Doc: "Take a Go profile, if `enable_debug` is set",
		Needs: []acl.Need{acl.OperatorRead.Need()}, Runs: route.OnAgent,
		Handle: func(r *route.Request) (any, error) {
			name := r.PathValue("profile")
			switch {
			case !enabled():
				return nil, wire.NotFound("Profiling is off: set enable_debug and reload")
			case name == "cmdline":
				return nil, errCommandLine
			case special[name] != nil:
				return handledBy(r, special[name]), nil
			}
			return handledBy(r, http.HandlerFunc(pprof.Index)), nil
		},
	}}
}
