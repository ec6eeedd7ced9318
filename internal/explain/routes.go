package explain

import (
	"cmp"

	"muster/internal/acl"
	"muster/internal/route"
)

const defaultListLength = 100

// Routes returns the routes that read l.
func Routes(l *Log) []route.Route {
	aclRead := []acl.Need{acl.ACLRead.Need()}
	return []route.Route{{
		Pattern: "GET /v1/muster/decisions", Doc: "List recent refusals and shortened lists, newest first (`?limit`, `?filter`)",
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
		Needs: aclRead, Local: true,
		Handle: func(r *route.Request) (any, error) {
			if record := l.Get(r.PathValue("id")); record != nil {
				return record, nil
			}
			return nil, route.NotFound("No such decision: the log keeps only the latest ones, and none from before a restart")
		},
	}}
}
