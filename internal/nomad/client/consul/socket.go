package consul

import (
	"context"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"

	"muster/internal/acl"
)

// This file serves the sockets through which tasks reach the agent.

// A TokenSource returns a workload's token, which is empty without ACLs.
type TokenSource func(context.Context) (acl.Secret, error)

// ForProxy passes on what a mesh proxy asks, under a token that the proxy never sees.
func (a *Agent) ForProxy(token TokenSource) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		posts := r.URL.Path == "/v1/agent/connect/authorize" || r.URL.Path == "/v1/muster/agent/refusals"
		if !posts && (r.Method != http.MethodGet || !proxyReads(r.URL.Path)) {
			http.Error(w, "This socket serves only what a proxy needs", http.StatusForbidden)
			return
		}
		a.forward(w, r, token, dropDefaultPolicy)
	})
}

// dropDefaultPolicy keeps a proxy, which sends no token itself, from blaming an empty list on the lack of one.
func dropDefaultPolicy(reply *http.Response) error {
	reply.Header.Del("X-Consul-Default-ACL-Policy")
	return nil
}

func proxyReads(path string) bool {
	return isUnder(path, "agent/service", "agent/connect/ca/", "health/connect/", "health/service/", "config/", "query/", "discovery-chain/",
		"catalog/datacenters", "muster/agent/intentions/", "muster/gateway/", "muster/health/mesh-gateways", "muster/virtual-ips")
}

// ForNative passes on what a Connect-native task asks, under its service's token. It is for a task that cannot
// reach the agent's port, and so lets it read and authorize, and change nothing.
func (a *Agent) ForNative(token TokenSource) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reads := r.Method == http.MethodGet && (proxyReads(r.URL.Path) ||
			isUnder(r.URL.Path, "agent/self", "catalog/", "health/", "connect/", "kv/", "status/"))
		if !reads && r.URL.Path != "/v1/agent/connect/authorize" {
			http.Error(w, "This socket serves only discovery, keys and certificates, for reading", http.StatusForbidden)
			return
		}
		a.forward(w, r, token, nil)
	})
}

func isUnder(path string, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if strings.HasPrefix(path, "/v1/"+prefix) {
			return !strings.Contains(path, "/../")
		}
	}
	return false
}

func (a *Agent) forward(w http.ResponseWriter, r *http.Request, token TokenSource, modify func(*http.Response) error) {
	fail := func(w http.ResponseWriter, _ *http.Request, err error) {
		http.Error(w, err.Error(), http.StatusBadGateway)
	}
	secret, err := token(r.Context())
	if err != nil {
		fail(w, r, err)
		return
	}
	base, err := url.Parse(a.client.Base)
	if err != nil {
		fail(w, r, err)
		return
	}
	rewrite := func(p *httputil.ProxyRequest) {
		p.SetURL(base)
		a.withToken(secret).Authorize(p.Out)
	}
	(&httputil.ReverseProxy{Transport: a.client.HTTP.Transport, Rewrite: rewrite, ModifyResponse: modify, ErrorHandler: fail}).ServeHTTP(w, r)
}
