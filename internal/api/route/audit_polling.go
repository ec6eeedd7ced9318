package route

import (
	"context"
	"crypto/subtle"
	"net/http"
	"strings"
)

type ownRequestKey struct{}

// OwnRequests returns the router for a listener in memory that only the agent's own code dials. The audit log leaves
// out the polling that comes that way. Nothing in a request can have the same effect.
func (router *Router) OwnRequests() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		router.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), ownRequestKey{}, true)))
	})
}

// isOwnPolling reports whether the agent itself has made the request, and only to look again: at its own
// services and checks, or at something that an earlier request, which was audited, has read.
func isOwnPolling(r *Request) bool {
	if r.Method != http.MethodGet || !isOwn(r) {
		return false
	}
	index := r.Query.Get("index")
	repeated := index != "" && index != "0" || r.Query.Get("hash") != ""
	path := r.route.path
	return repeated || path == "/v1/agent/services" || path == "/v1/agent/checks" || strings.HasPrefix(path, "/v1/agent/health/service/")
}

// isOwn reports whether the request came through OwnRequests, or is a call of this server to its own cluster port.
// Another agent's word that it asks for itself does not count.
func isOwn(r *Request) bool {
	if r.sender == nil {
		return r.Context().Value(ownRequestKey{}) != nil
	}
	own := r.router.config.Link
	if own == nil || own.NodeSecret == "" || !r.sender.ForItself {
		return false
	}
	return subtle.ConstantTimeCompare([]byte(r.sender.NodeSecret.Reveal()), []byte(own.NodeSecret.Reveal())) == 1
}
