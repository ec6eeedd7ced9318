package enrol

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"net/http"

	"muster/internal/api/wire"
	"muster/internal/cluster"
)

// Handler serves the callers of the cluster port that have proved only a key. Anybody may be one.
func (s *Service) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("PUT "+previewPath, onLeader(s.Server, s.preview))
	mux.Handle("PUT "+joinPath, onLeader(s.Server, s.join))
	mux.Handle("PUT "+bundlePath, onLeader(s.Server, s.sendUpdate))
	return mux
}

// onLeader serves a request with handle, which gets the caller's certificate. Only the key in that is proved.
func onLeader[In, Out any](server *cluster.Server, handle func(context.Context, *x509.Certificate, In) (Out, error)) http.Handler {
	answer := func(w http.ResponseWriter, r *http.Request) error {
		peer := cluster.PeerCertificate(r.Context())
		if peer == nil {
			return wire.Errorf(http.StatusForbidden, "the caller showed no key")
		}
		var in In
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest)).Decode(&in); err != nil {
			return wire.BadRequest("the request is not valid")
		}
		if err := server.Await(r.Context(), cluster.Leased); err != nil {
			return err
		}
		out, err := handle(r.Context(), peer, in)
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(out)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch err := answer(w, r); {
		case errors.Is(err, cluster.ErrNotLeader), errors.Is(err, cluster.ErrNoLeader), errors.Is(err, cluster.ErrStopped):
			w.Header().Set(cluster.LeaderHeader, server.Leader())
			http.Error(w, err.Error(), http.StatusMisdirectedRequest)
		case err != nil:
			http.Error(w, err.Error(), cmp.Or(wire.StatusOf(err), http.StatusInternalServerError))
		}
	})
}
