package keyring

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
)

const (
	path       = "/v1/operator/keyring"
	remotePath = "/v1/muster/operator/keyring" // a server's part of the work: the WAN pool, and the other datacenters' LAN pools
)

// A Federated is the keyring of every pool: this agent's, the WAN's, and each other datacenter's.
type Federated struct {
	LAN  API
	WAN  *cluster.Pool // nil unless this is a server that gossips there
	Link *link.Link
}

// Routes returns the keyring routes. They go by gossip, and so work without a leader.
func (f Federated) Routes() (routes []route.Route) {
	wan := New(f.WAN, f.LAN.datacenter)
	for _, op := range operations {
		rt := op.route(path, f.inAllPools(op.op))
		rt.Runs = route.OnAgentOrDC
		remote := op.route(remotePath, inRemotePools(wan, op.op))
		remote.Doc += ", in the WAN pool and the other datacenters only"
		remote.Runs = route.OnAnyServer
		routes = append(routes, rt, remote)
	}
	return routes
}

// asCall returns r as a call of another path.
func asCall(r *route.Request, path string, query url.Values) (link.Call, error) {
	query.Set("relay-factor", r.Query.Get("relay-factor"))
	if query.Get("relay-factor") == "" {
		query.Del("relay-factor")
	}
	call := r.WithToken(link.Call{Method: r.Method, Path: path + "?" + query.Encode(), Target: cluster.Target{Any: true}})
	var body struct{ Key string }
	if r.Method != http.MethodGet {
		call.Body = &body
		return call, r.Decode(&body)
	}
	return call, nil
}

// target returns where to decode the reply to op, which only a list has.
func target(op cluster.KeyOp, listings *[]listing) any {
	if op == cluster.ListKeys {
		return listings
	}
	return nil
}

func replyBody(op cluster.KeyOp, listings []listing) any {
	if op == cluster.ListKeys {
		return listings
	}
	return nil
}

func (f Federated) inAllPools(op cluster.KeyOp) func(*route.Request) (any, error) {
	return func(r *route.Request) (any, error) {
		own, err := f.LAN.do(r, op)
		if localOnly, _ := r.Bool("local-only"); err != nil || localOnly || r.FromOtherDC() && r.Query.Has("lan") {
			return replyBody(op, own), err
		}
		var others []listing
		call, err := asCall(r, remotePath, url.Values{})
		if err == nil {
			_, err = f.Link.Call(r.Context(), call, target(op, &others))
		}
		if errors.Is(err, cluster.ErrNoServers) {
			r.Warn("this agent knows no server, so only its own pool was reached")
		} else if err != nil {
			return nil, wire.Errorf(http.StatusInternalServerError, "That worked in this datacenter's own pool, but not beyond it; mend the cause and repeat it: %v", err)
		}
		return replyBody(op, append(others, own...)), nil
	}
}

func inRemotePools(wan API, op cluster.KeyOp) func(*route.Request) (any, error) {
	return func(r *route.Request) (any, error) {
		if wan.pool == nil {
			return replyBody(op, []listing{}), nil
		}
		var all []listing // all datacenters share the WAN pool, so it comes last, once each has accepted the token
		for _, datacenter := range r.Datacenters()[1:] {
			var theirs []listing
			call, err := asCall(r, path, url.Values{"dc": {datacenter}, "lan": {""}})
			if err == nil {
				_, err = r.CallIn(r.Context(), datacenter, call, target(op, &theirs))
			}
			if err != nil {
				return nil, fmt.Errorf("in datacenter %s: %w", datacenter, err)
			}
			all = append(all, theirs...)
		}
		shared, err := wan.do(r, op)
		if err != nil {
			return nil, fmt.Errorf("in the WAN pool: %w", err)
		}
		for i := range shared {
			shared[i].WAN = true
		}
		return replyBody(op, append(shared, all...)), nil
	}
}
