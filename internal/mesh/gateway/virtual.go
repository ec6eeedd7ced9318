package gateway

import (
	"net/netip"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/mesh/entry"
)

// VirtualIPsPath is where a transparent proxy learns which addresses stand for services.
const VirtualIPsPath = "/v1/muster/virtual-ips"

const maxManualIPs = 256 // of one service

func listVirtualIPs(r *route.Request, v *entry.View, visible func(string) bool) (any, error) {
	all := []*catalog.VirtualIP{}
	for _, service := range reachable(v) {
		if found := catalog.FindVirtualIP(r.State, service); found != nil && found.Service == service && visible(service) {
			all = append(all, found)
		}
	}
	return all, nil
}

var assignRoute = route.Route{
	Pattern: "PUT /v1/internal/service-virtual-ip", Doc: "Give a service further virtual IPs", Needs: []acl.Need{acl.MeshWrite.Need()}, Handle: assign,
}

// A loser is a service that has lost an address, as Consul names it.
type loser struct{ ServiceName entry.ServiceName }

func assign(r *route.Request) (any, error) {
	var a catalog.VirtualIPAssignment
	if err := r.Decode(&a); err != nil {
		return nil, err
	}
	if a.Service == "" {
		return nil, wire.BadRequest("Service is missing")
	}
	if len(a.ManualVIPs) > maxManualIPs {
		return nil, wire.BadRequest("ManualVIPs has %d addresses, limit %d", len(a.ManualVIPs), maxManualIPs)
	}
	for _, text := range a.ManualVIPs {
		if address, _ := netip.ParseAddr(text); !address.Is4() || !address.IsGlobalUnicast() || catalog.VirtualRange.Contains(address) {
			return nil, wire.BadRequest("%.64q in ManualVIPs is not an IPv4 address of a host, outside %s", text, catalog.VirtualRange)
		}
	}
	slices.Sort(a.ManualVIPs)
	a.ManualVIPs = slices.Compact(a.ManualVIPs)
	result, err := catalog.AssignVirtualIPs.Run(r.Context(), r, a)
	reply := struct {
		Found          bool
		UnassignedFrom []loser
	}{Found: result.Found}
	for _, name := range result.Losers {
		reply.UnassignedFrom = append(reply.UnassignedFrom, loser{entry.ServiceName{Name: name}})
	}
	return reply, err
}
