package relay

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
)

// A Relay passes the requests that an agent takes for another node on to the leader's Exchange.
type Relay struct {
	Link *link.Link
	// Has reports whether an allocation is on this agent's own node.
	Has func(allocID string) bool
}

// Wrap returns routes in which a node's own routes pass on the requests that are for another
// node: those for an allocation that is not here, and those with another node's ?node_id.
func (rl Relay) Wrap(routes []route.Route) []route.Route {
	routes = slices.Clone(routes)
	for i, rt := range routes {
		if _, path, _ := rt.Parts(); nodeapi.IsRelayable(path) {
			routes[i].Handle = func(r *route.Request) (any, error) {
				if to := rl.destination(r, &rt); to != nil && !nodeapi.IsRelayed(r.Context()) {
					return rl.forward(r, to)
				}
				return rt.Handle(r)
			}
		}
	}
	return routes
}

// destination returns what to ask the leader for, or nil if the request is this agent's own.
func (rl Relay) destination(r *route.Request, rt *route.Route) url.Values {
	ask := func(key, id string, among []acl.Permission, otherwise acl.Permission) url.Values {
		declared := rt.Permissions()
		if i := slices.IndexFunc(among, func(p acl.Permission) bool { return slices.Contains(declared, p) }); i >= 0 {
			otherwise = among[i]
		}
		return url.Values{key: {id}, "permission": {string(otherwise)}}
	}
	if id := cmp.Or(r.PathValue("id"), r.Query.Get("allocID")); id != "" {
		if rl.Has(id) {
			return nil
		}
		return ask("alloc", id, allocPermissions, acl.ReadJob)
	}
	var named struct{ NodeID string }
	if body, err := r.Bytes(); err == nil {
		_ = json.Unmarshal(body, &named) // if it is not JSON, the handler says so
	}
	if id := cmp.Or(r.Query.Get("node_id"), named.NodeID); id != "" && id != rl.Link.NodeName && !r.Query.Has("server_id") {
		return ask("node", id, nodePermissions, acl.NomadAgentWrite)
	}
	return nil
}

func (rl Relay) forward(r *route.Request, to url.Values) (any, error) {
	body, err := r.Bytes()
	if err != nil {
		return nil, err
	}
	tunnel, header, err := rl.Link.OpenTunnel(r.Context(), link.Call{Path: tunnelPath + "?" + to.Encode(), Token: r.Secret()})
	if err != nil {
		for _, name := range []string{wire.DecisionHeader, wire.MissingHeader, wire.NomadFilteredHeader} {
			if value := header.Get(name); value != "" {
				r.ReplyHeader().Set(name, value)
			}
		}
		return nil, err
	}
	proxy := &httputil.ReverseProxy{
		FlushInterval: -1,
		Transport: &http.Transport{
			DisableKeepAlives: true, DisableCompression: true,
			DialContext: func(context.Context, string, string) (net.Conn, error) { return tunnel, nil },
		},
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme = "http"
			p.Out.URL.Host = "node"
			p.Out.Body = nil
			p.Out.ContentLength = int64(len(body))
			if len(body) > 0 {
				p.Out.Body = io.NopCloser(bytes.NewReader(body))
			}
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, "No path to node: "+err.Error(), http.StatusBadGateway)
		},
	}
	return route.Stream(func(w http.ResponseWriter) error {
		defer tunnel.Close()
		// The node sends its own headers, but it is this agent that chooses a websocket's subprotocol.
		maps.DeleteFunc(w.Header(), func(name string, _ []string) bool { return name != "Sec-Websocket-Protocol" })
		proxy.ServeHTTP(w, r.Request)
		return nil
	}), r.Require() // the leader has checked the token, and the node will
}
