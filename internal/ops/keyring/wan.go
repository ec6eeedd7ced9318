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
	beyondPath = "/v1/muster/operator/keyring" // a server's share: the WAN pool, and the other datacenters' own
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
		rt := op.route(path, f.everywhere(op.op))
		rt.Runs = route.OnAgentOrDC
		beyond := op.route(beyondPath, beyond(wan, op.op))
		beyond.Doc += ", in the WAN pool and the other datacenters only"
		beyond.Runs = route.OnAnyServer
		routes = append(routes, rt, beyond)
	}
	return routes
}

// repeat returns r as a call of another path.
func repeat(r *route.Request, path string, query url.Values) (link.Call, error) {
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

func outcome(op cluster.KeyOp, listings []listing) any {
	if op == cluster.ListKeys {
		return listings
	}
	return nil
}

func (f Federated) everywhere(op cluster.KeyOp) func(*route.Request) (any, error) {
	return func(r *route.Request) (any, error) {
		own, err := f.LAN.do(r, op)
		if localOnly, _ := r.Bool("local-only"); err != nil || localOnly || r.FromOtherDC() && r.Query.Has("lan") {
			return outcome(op, own), err
		}
		var others []listing
		call, err := repeat(r, beyondPath, url.Values{})
		if err == nil {
			_, err = f.Link.Call(r.Context(), call, target(op, &others))
		}
		if errors.Is(err, cluster.ErrNoServers) {
			r.Warn("this agent knows no server, so only its own pool was reached")
		} else if err != nil {
			return nil, wire.Errorf(http.StatusInternalServerError, "That worked in this datacenter's own pool, but not beyond it; mend the cause and repeat it: %v", err)
		}
		return outcome(op, append(others, own...)), nil
	}
}

func beyond(wan API, op cluster.KeyOp) func(*route.Request) (any, error) {
	return func(r *route.Request) (any, error) {
		if wan.pool == nil {
			return outcome(op, []listing{}), nil
		}
		var all []listing // the WAN pool is everyone's, so it comes last, when each has accepted the token
		for _, datacenter := range r.Datacenters()[1:] {
			var theirs []listing
			call, err := repeat(r, path, url.Values{"dc": {datacenter}, "lan": {""}})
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
		return outcome(op, append(shared, all...)), nil
	}
}
