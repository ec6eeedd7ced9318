package diagnose

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/consul/catalog"
	services "muster/internal/consul/diagnose"
	"muster/internal/lib/hcltree"
	"muster/internal/lib/proxyconf"
	"muster/internal/mesh/gateway"
	"muster/internal/ops/why"
)

const partUpstream = "upstream"

// An upstream is a way by which the source asks for a discovery chain.
type upstream struct {
	name, datacenter string
	protocol         string // empty for the chain's
	gatewayMode      string
}

// upstreams returns the source's ways to the destination. If it has none, they are the way that it would have.
func (q *inquiry) upstreams(source *end) (all []upstream) {
	plain := upstream{name: q.destination, datacenter: q.agent.Datacenter}
	if kind := source.kind(); kind == catalog.IngressKind || kind == catalog.APIGatewayKind {
		all = q.gatewayUpstreams(kind)
	}
	for _, sidecar := range source.ofKind(catalog.ProxyKind) {
		for _, u := range q.sidecarUpstreams(sidecar) {
			if !slices.Contains(all, u) {
				all = append(all, u)
			}
		}
	}
	if len(source.ofKind("")) > 0 {
		q.Note("%q is Connect-native, so it finds %q itself, and needs no upstream.", q.source, q.destination)
	}
	if !source.whole() {
		q.Skip(why.Gap{Part: partUpstream, Reason: "not all of the source's sidecars were seen"})
	} else if len(source.mesh.Instances) > 0 {
		q.Saw(partUpstream)
	}
	if len(all) == 0 {
		return []upstream{plain}
	}
	return all
}

func (q *inquiry) sidecarUpstreams(sidecar catalog.Instance) []upstream {
	p := sidecar.Service.Proxy
	transparent := p.Mode == "transparent"
	var listening []upstream
	var names, portless, queries []string
	for _, given := range p.Upstreams {
		config, _, _ := proxyconf.ParseUpstream(given.Config) // it was checked when it was registered
		switch {
		case given.DestinationType == "prepared_query":
			queries = append(queries, given.DestinationName)
		case given.LocalBindPort == 0 && given.LocalBindSocketPath == "" && !transparent:
			portless = append(portless, given.DestinationName)
		default:
			names = append(names, given.DestinationName)
			listening = append(listening, upstream{given.DestinationName, strings.ToLower(cmp.Or(given.Datacenter, q.agent.Datacenter)), config.Protocol, given.MeshGateway.Mode})
		}
	}
	if transparent && !slices.Contains(names, q.destination) {
		return []upstream{{name: q.destination, datacenter: q.agent.Datacenter, gatewayMode: p.MeshGateway.Mode}}
	}
	found, certain := q.leadingToDestination(listening)
	if len(found) > 0 || !certain {
		return found
	}
	if len(queries) > 0 {
		q.Skip(why.Gap{Part: partUpstream, Reason: fmt.Sprintf("no upstream names %q, and prepared queries are not followed: %s", q.destination, why.List(queries))})
		return nil
	}
	f := why.Finding{
		Cause: NoUpstream, Problem: fmt.Sprintf("A sidecar of %q has no upstream that leads to %q.", q.source, q.destination),
		Evidence: []string{fmt.Sprintf("%s has upstreams to: %s", services.Describe(sidecar), cmp.Or(why.List(names), "nothing"))},
		Fix:      fmt.Sprintf("Add upstreams { destination_name = %q, local_bind_port = PORT } to the sidecar's proxy block, register it again, and have %q dial 127.0.0.1:PORT.", q.destination, q.source),
	}
	if slices.Contains(portless, q.destination) {
		f.Evidence = append(f.Evidence, fmt.Sprintf("its upstream to %q has no local_bind_port, and the proxy is not transparent", q.destination))
	} else if len(names) > 0 {
		f.Evidence = append(f.Evidence, fmt.Sprintf("the nearest of those is %q, in case it is misspelt", hcltree.Nearest(q.destination, names)))
	}
	q.Find(f)
	return nil
}

// leadingToDestination returns the upstreams that name the destination or, failing that, whose chains lead to it.
// It also reports whether it has seen all of those chains.
func (q *inquiry) leadingToDestination(all []upstream) (found []upstream, certain bool) {
	found = slices.DeleteFunc(slices.Clone(all), func(u upstream) bool { return u.name != q.destination })
	if len(found) > 0 {
		return found, true
	}
	certain = true
	for _, u := range all {
		compiled := q.chain(u)
		if compiled == nil {
			certain = false
			continue
		}
		if slices.ContainsFunc(pathsOf(compiled), func(p path) bool { return p.leadsTo(q.destination) }) {
			found = append(found, u)
		}
	}
	if !certain && len(found) == 0 {
		q.Skip(why.Gap{Part: partUpstream, Reason: fmt.Sprintf("no upstream names %q, and the routes of some could not be read", q.destination)})
	}
	return found, certain
}

// gatewayUpstreams returns the routes of an ingress or API gateway that lead to the destination.
func (q *inquiry) gatewayUpstreams(kind catalog.ServiceKind) []upstream {
	// This leaves out the keys that the reply may hold.
	var config struct {
		Listeners []struct{ Hosts []gateway.Host }
		Faults    []string
	}
	path := gateway.ConfigPath + string(kind) + "/" + url.PathEscape(q.source)
	if !q.Sees(partUpstream, acl.ServiceWrite.On(q.source)) || q.Read(partUpstream, path, nil, &config) != nil {
		return nil
	}
	var all []upstream
	var names []string
	for _, listener := range config.Listeners {
		for _, host := range listener.Hosts {
			for _, rule := range host.Rules {
				for _, backend := range rule.Backends {
					names = append(names, backend.Service)
				}
			}
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	for _, name := range names {
		all = append(all, upstream{name: name, datacenter: q.agent.Datacenter})
	}
	found, certain := q.leadingToDestination(all)
	if len(found) > 0 || !certain {
		return found
	}
	fix := "Add it to the Services of a listener in the gateway's ingress-gateway entry"
	if kind == catalog.APIGatewayKind {
		fix = "Name it in an http-route or tcp-route entry whose Parents has the gateway"
	}
	q.Find(why.Finding{
		Cause: GatewayRoute, Problem: fmt.Sprintf("The gateway %q has no listener that leads to %q.", q.source, q.destination),
		Evidence: append([]string{"it leads to: " + cmp.Or(why.List(names), "nothing")}, config.Faults...), Fix: fix + ", and store that with `muster config write`.",
	})
	return nil
}

// configOf returns a proxy's settings, which were checked when it was registered.
func configOf(proxy catalog.Instance) proxyconf.Config {
	config, _, _ := proxyconf.Parse(proxy.Service.Proxy.Config)
	return config
}
