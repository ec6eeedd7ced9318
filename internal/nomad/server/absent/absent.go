// Package absent answers the routes of Nomad's features that Muster lacks, so
// that a client learns which one it is.
package absent

import (
	"net/http"
	"strings"

	"muster/internal/api/route"
	"muster/internal/api/wire"
)

// features have their paths under /v1. One that ends in a slash stands for all below it.
var features = []struct{ name, paths string }{
	{"quotas", "quotas quota-usages quota quota/"},
	{"Sentinel policies", "sentinel/"},
	{"recommendations", "recommendations recommendations/ recommendation recommendation/"},
	{"license or utilization reports", "operator/license operator/utilization"},
	{"scheduler workers to list or tune", "agent/schedulers agent/schedulers/config"},
	{"reports on the host or exports of its logs", "agent/host agent/monitor/export"},
	{"upgrade checks", "operator/upgrade-check/"},
}

// Routes returns a 501 for each method on those paths.
func Routes() []route.Route {
	var routes []route.Route
	for _, feature := range features {
		lacking := wire.Errorf(http.StatusNotImplemented, "Muster has no %s", feature.name)
		for path := range strings.FieldsSeq(feature.paths) {
			if strings.HasSuffix(path, "/") {
				path += "{rest...}"
			}
			for _, method := range []string{http.MethodGet, http.MethodPut, http.MethodDelete} {
				routes = append(routes, route.Route{
					Pattern: method + " /v1/" + path, Doc: lacking.Error(), Public: Reason, Runs: route.OnAgent,
					Handle: func(*route.Request) (any, error) { return nil, lacking },
				})
			}
		}
	}
	return routes
}

// Reason is why these routes are public, and tells them from the others in a table.
const Reason = "it only says that the feature is absent"
