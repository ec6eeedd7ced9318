package snapshot

import (
	"net/http"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
)

// Routes returns the routes that save and restore. A snapshot holds every
// token's secret, so both need acl:write. restored is called after each restore.
func Routes(server *cluster.Server, restored func()) []route.Route {
	manage := []acl.Need{acl.ACLWrite.Need()}
	return []route.Route{{
		Pattern: "GET /v1/snapshot", Doc: "Save the whole state", Needs: manage,
		Handle: func(r *route.Request) (any, error) {
			return route.Stream(func(w http.ResponseWriter) error {
				w.Header().Set("Content-Type", "application/x-gzip")
				return Write(w, r.State, server.Term())
			}), nil
		},
	}, {
		Pattern: "PUT /v1/snapshot", Doc: "Replace the whole state", Needs: manage, MaxBody: MaxSize,
		Handle: restore(server, restored),
	}}
}

func restore(server *cluster.Server, restored func()) func(*route.Request) (any, error) {
	return func(r *route.Request) (any, error) {
		r.AllowUpload()
		_, state, err := Read(r.Body)
		if err != nil {
			return nil, wire.BadRequest("Nothing was restored: %v", err)
		}
		if err := server.Restore(r.Context(), state); err != nil {
			return nil, err
		}
		restored()
		return nil, nil
	}
}
