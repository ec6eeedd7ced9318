package explain

import (
	"cmp"
	"net/http"
	"strings"

	"muster/internal/acl"
	"muster/internal/cluster"
	"muster/internal/route"
)

const defaultListLength = 100

// Routes returns the routes that read l. A request that this agent passed on was
// decided by a server: findServer gives the address of one by its node ID, and link asks it.
// An agent that does not gossip has no findServer, and lets any server do the finding.
func Routes(l *Log, link *route.Link, findServer func(func(nodeID string) bool) string) []route.Route {
	aclRead := []acl.Need{acl.ACLRead.Need()}
	return []route.Route{{
		Pattern: "GET /v1/muster/decisions", Doc: "List this agent's recent refusals and shortened lists, newest first (`?limit`, `?filter`)",
		Needs: aclRead, Local: true,
		Handle: func(r *route.Request) (any, error) {
			limit, err := r.Uint("limit")
			if err != nil {
				return nil, err
			}
			records, err := route.Filter(r, l.Records())
			return records[:min(uint64(len(records)), cmp.Or(limit, defaultListLength))], err
		},
	}, {
		Pattern: "GET /v1/muster/decision/{id}", Doc: "Read one decision, with the rule as it stood then",
		Needs: aclRead, Local: true, AnyServer: true,
		Handle: func(r *route.Request) (any, error) {
			id := r.PathValue("id")
			record := l.Get(id)
			if record != nil {
				return record, nil
			}
			call := route.Call{Method: http.MethodGet, Path: r.URL.EscapedPath(), Token: r.Secret()}
			if findServer == nil {
				call.Path, call.Target = call.Path+"?find", cluster.Target{Any: true}
			} else {
				call.Target.Address = findServer(func(nodeID string) bool { return strings.HasSuffix(id, suffix(nodeID)) })
				if call.Target.Address == "" || r.Forwarded() && !r.Query.Has("find") {
					return nil, route.NotFound("No such decision: a log keeps only the latest ones, none from before a restart, and a client agent's is on that agent")
				}
			}
			_, err := link.Call(r.Context(), call, &record)
			return record, err
		},
	}}
}
