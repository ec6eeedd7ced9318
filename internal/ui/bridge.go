package ui

import (
	"fmt"
	"net/http"
	"net/netip"
	"path"
	"slices"
	"strings"

	"muster/internal/api/guard"
	"muster/internal/api/wire"
	"muster/internal/lib/listener"
)

const (
	bridgePath = root + "other"
	// refusalHeader tells the pages that the bridge refused, and not the API.
	refusalHeader = "X-Muster-Bridge"
)

// A Port is where an agent serves one API over TCP.
type Port struct {
	API           wire.API
	Handler       http.Handler // with the port's own restrictions
	Plain, Secure []netip.AddrPort
}

// acceptsTransport reports whether r came with all the TLS that p would ask of its sender. Both ports have one set of TLS settings.
func (p Port) acceptsTransport(r *http.Request) bool {
	if len(p.Secure) == 0 {
		return len(p.Plain) > 0
	}
	// HTTPS for the network is often paired with plain HTTP on loopback.
	return r.TLS != nil || slices.ContainsFunc(p.Plain, isPublic) || len(p.Plain) > 0 && isLocal(r)
}

// refusal says why p would not admit the sender of r, apart from its token. Both are empty if it would.
func (p Port) refusal(r *http.Request, acls bool) (kind, why string) {
	switch {
	case !p.acceptsTransport(r):
		return "tls", "that API is not served to you over plain HTTP"
	case !listener.FromLoopback(r) && !slices.ContainsFunc(slices.Concat(p.Plain, p.Secure), isPublic):
		return "remote", "that API listens only on its machine's loopback address"
	case !acls && !isLocal(r):
		return "remote", "ACLs are off, and the request came from another machine"
	}
	return "", ""
}

// Admits reports whether a request to the agent's other port may be passed to p's API, apart from its token.
func (p Port) Admits(r *http.Request, acls bool) bool {
	kind, _ := p.refusal(r, acls)
	return kind == ""
}

func isPublic(at netip.AddrPort) bool { return !at.Addr().IsLoopback() }

// A Bridge lets the pages on one port call the agent's other API, whose port is another origin.
// Operators may restrict the two ports differently, so it admits only a caller that the other port would identify:
// by the caller's own token or, with ACLs off, by its being on this machine.
type Bridge struct {
	to   Port
	acls bool
	mux  *http.ServeMux // only to match: serving through it would leave its own wildcards in the request
}

// NewBridge returns a Bridge to a port.
func NewBridge(to Port, acls bool) *Bridge {
	b := &Bridge{to: to, acls: acls, mux: http.NewServeMux()}
	for _, pattern := range slices.Concat(bridgedRoutes[to.API], sharedRoutes) {
		b.mux.Handle(pattern, to.Handler)
	}
	return b
}

func (b *Bridge) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	http.StripPrefix(bridgePath, http.HandlerFunc(b.forward)).ServeHTTP(w, r)
}

func (b *Bridge) forward(w http.ResponseWriter, r *http.Request) {
	kind, why := b.to.refusal(r, b.acls)
	switch _, pattern := b.mux.Handler(r); {
	case kind != "":
		b.refuse(w, kind, why)
	case b.acls && !hasOwnToken(r):
		b.refuse(w, "token", "the request carried no token")
	case pattern == "" || path.Clean(r.URL.Path) != strings.TrimSuffix(r.URL.Path, "/"):
		b.refuse(w, "route", "the console does not use that route")
	default:
		b.to.Handler.ServeHTTP(w, r)
	}
}

// hasOwnToken is false for a request that the API would run with the anonymous token or with one of the agent's tokens.
func hasOwnToken(r *http.Request) bool {
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	secret = strings.TrimSpace(secret)
	overridden := r.URL.Query().Has("token") || r.Header.Get("X-Consul-Token") != "" || r.Header.Get("X-Nomad-Token") != ""
	return scheme == "Bearer" && secret != "" && !strings.EqualFold(secret, string(guard.AnonymousSecret)) && !overridden
}

// isLocal is true of a request from loopback, except for what a proxy on this machine has passed on.
func isLocal(r *http.Request) bool { return listener.FromLoopback(r) && !listener.Proxied(r) }

func (b *Bridge) refuse(w http.ResponseWriter, kind, why string) {
	own := "That API has no TCP port."
	if addrs := slices.Concat(b.to.Plain, b.to.Secure); len(addrs) > 0 {
		own = fmt.Sprintf("That API's own port is %d.", addrs[0].Port())
	}
	w.Header().Set(refusalHeader, kind)
	http.Error(w, fmt.Sprintf("This port did not pass the request to the agent's other API: %s. %s", why, own), http.StatusForbidden)
}
