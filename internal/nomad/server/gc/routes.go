package gc

import (
	"time"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/nomad/server/state"
)

// Routes returns the routes for housekeeping on demand.
func Routes() []route.Route {
	manage := []acl.Need{acl.ACLWrite.Need()}
	return []route.Route{{
		Pattern: "PUT /v1/system/gc", Doc: "Collect everything that has ended, however lately", Needs: manage,
		Handle: func(r *route.Request) (any, error) {
			now := time.Now().UnixNano()
			return nil, cutoffs{now, now, now, now, now}.collect(r.Context(), r, r.State)
		},
	}, {
		Pattern: "PUT /v1/system/reconcile/summaries", Doc: "Count each job's allocations afresh, without those that were collected", Needs: manage,
		Handle: func(r *route.Request) (any, error) {
			_, err := state.RecountSummaries.Run(r.Context(), r, struct{}{})
			return nil, err
		},
	}}
}
