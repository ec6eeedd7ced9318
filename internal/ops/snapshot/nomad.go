package snapshot

import (
	"crypto/sha256"
	"encoding/base64"
	"io"
	"net/http"
	"os"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/cluster"
)

// NomadRoutes returns the scheduler API's routes that save and restore. toSave and toRestore are the permissions that they need.
func NomadRoutes(server *cluster.Server, restored func(), toSave, toRestore acl.Need) []route.Route {
	return []route.Route{{
		Pattern: "GET /v1/operator/snapshot", Doc: "Save the whole state", Needs: []acl.Need{toSave},
		Handle: func(r *route.Request) (any, error) {
			return route.Stream(func(w http.ResponseWriter) error { return sendWithDigest(w, r, server.Term()) }), nil
		},
	}, {
		Pattern: "PUT /v1/operator/snapshot", Doc: "Replace the whole state", Needs: []acl.Need{toRestore}, MaxBody: MaxSize,
		Handle: restore(server, restored),
	}}
}

// sendWithDigest spools the archive, because Nomad's client wants its digest in a header.
func sendWithDigest(w http.ResponseWriter, r *route.Request, term uint64) error {
	spool, err := os.CreateTemp("", "muster-snapshot-")
	if err != nil {
		return err
	}
	if err := os.Remove(spool.Name()); err != nil { // Windows removes no open file
		defer os.Remove(spool.Name())
	}
	defer spool.Close()
	digest := sha256.New()
	if err := Write(io.MultiWriter(spool, digest), r.State, term); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/x-gzip")
	w.Header().Set("Digest", "sha-256="+base64.StdEncoding.EncodeToString(digest.Sum(nil)))
	_, err = io.Copy(w, io.NewSectionReader(spool, 0, MaxSize))
	return err
}
