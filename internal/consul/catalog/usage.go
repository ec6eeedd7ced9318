package catalog

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/store"
)

const (
	usagePath    = "/v1/operator/usage"
	usageTimeout = 10 * time.Second // for each other datacenter
)

// A Usage counts a datacenter's catalog.
type Usage struct {
	Nodes, Services, ServiceInstances int
	ConnectServiceInstances           map[string]int // by kind
	// BillableServiceInstances leaves out proxies, and the servers' own service.
	BillableServiceInstances int
}

func (a api) usageRoute() route.Route {
	return route.Route{
		Pattern: "GET " + usagePath, Doc: "Count the datacenter's nodes, services and instances, or with `?global` those of each",
		Needs: []acl.Need{acl.OperatorRead.Need()}, Watch: route.Watching(Services.Topic()), Handle: a.usage,
		AlsoWatch: func(*route.Request) []store.Topic { return []store.Topic{Nodes.Topic()} },
	}
}

// A usageReply has the counts by datacenter.
type usageReply struct{ Usage map[string]Usage }

func (a api) usage(r *route.Request) (any, error) {
	global, err := r.Bool("global")
	if err != nil {
		return nil, err
	}
	reply := usageReply{map[string]Usage{a.datacenter: countUsage(r.State)}}
	if !global {
		return reply, nil
	}
	for _, datacenter := range r.Datacenters()[1:] {
		if reply.Usage[datacenter], err = usageIn(r, datacenter); err != nil {
			return nil, fmt.Errorf("in datacenter %s: %w", datacenter, err)
		}
	}
	return reply, nil
}

// usageIn asks another datacenter, with the caller's token.
func usageIn(r *route.Request, datacenter string) (Usage, error) {
	ctx, cancel := context.WithTimeout(r.Context(), usageTimeout)
	defer cancel()
	call := link.Call{Method: http.MethodGet, Path: usagePath}
	if r.Query.Has("stale") {
		call.Path += "?stale"
	}
	var theirs usageReply
	_, err := r.CallIn(ctx, datacenter, r.WithToken(call), &theirs)
	return theirs.Usage[datacenter], err
}

func countUsage(state *store.Snapshot) Usage {
	const native = "connect-native"
	counts := Usage{Nodes: Nodes.Len(state), ConnectServiceInstances: map[string]int{native: 0, string(ProxyKind): 0}}
	for _, kind := range GatewayKinds {
		counts.ConnectServiceInstances[string(kind)] = 0
	}
	names := map[string]bool{}
	for s := range Services.Scan(state, "") {
		names[fold(s.Service)] = true
		counts.ServiceInstances++
		if s.Kind != "" {
			counts.ConnectServiceInstances[string(s.Kind)]++
		} else if s.Service != "consul" {
			counts.BillableServiceInstances++
		}
		if s.Connect.Native {
			counts.ConnectServiceInstances[native]++
		}
	}
	counts.Services = len(names)
	return counts
}
