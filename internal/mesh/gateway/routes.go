package gateway

import (
	"cmp"
	"fmt"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/mesh/chain"
	"muster/internal/mesh/entry"
	"muster/internal/store"
)

// A reader builds a reply from a view. It passes the name of each service that it lists unasked to visible.
type reader func(r *route.Request, v *entry.View, visible func(service string) bool) (any, error)

// watched completes a route that is a blocking query on all that read looks at.
func watched(rt route.Route, read reader) route.Route {
	rt.Filters = []acl.Permission{acl.ServiceRead}
	rt.Shared = true
	rt.Cache = route.CacheRefreshed
	rt.Watch = route.Watching(entry.ProxyDefaults.Topic())
	rt.AlsoWatch = func(r *route.Request) []store.Topic {
		v := entry.NewView(r.State)
		_, _ = read(r, v, func(string) bool { return true }) // the handler reports any error
		return v.Topics()
	}
	rt.Handle = func(r *route.Request) (any, error) {
		if err := r.Require(); err != nil { // the reply may hold no row
			return nil, err
		}
		return read(r, entry.NewView(r.State), func(service string) bool { return r.FilterRow(acl.ServiceRead.OnStored(service)) })
	}
	return rt
}

// Routes returns the routes about gateways and virtual IPs, for a server of that datacenter.
func Routes(datacenter string) []route.Route {
	return []route.Route{
		watched(route.Route{
			Pattern: "GET " + ConfigPath + "{kind}/{name}", Doc: "Read what a gateway is to do, with the keys of its certificates",
			Needs: []acl.Need{acl.ServiceWrite.Over(acl.AnyCase, "{name}")},
		}, func(r *route.Request, v *entry.View, visible func(string) bool) (any, error) {
			return configOf(v, catalog.ServiceKind(r.PathValue("kind")), r.PathValue("name"), datacenter, visible)
		}),
		watched(route.Route{
			Pattern: "GET /v1/catalog/gateway-services/{gateway...}", Doc: "List the services that a gateway stands for",
			Needs: []acl.Need{acl.ServiceRead.On("{gateway...}")},
		}, listLinks),
		watched(route.Route{Pattern: "GET " + VirtualIPsPath, Doc: "List the services' virtual IPs"}, listVirtualIPs),
		assignRoute,
	}
}

func configOf(v *entry.View, kind catalog.ServiceKind, name, datacenter string, visible func(string) bool) (c Config, _ error) {
	if !kind.IsGateway() {
		return c, wire.BadRequest("The kind %.64q is none of %s", kind, catalog.GatewayKinds)
	}
	if kind == catalog.MeshGatewayKind {
		for _, service := range reachable(v) {
			if visible(service) {
				c.Services = append(c.Services, withSubsets(v, entry.LinkedService{Name: service}))
			}
		}
		return c, nil
	}
	e := v.Get(entry.Kind(kind), name)
	switch {
	case e == nil:
		return Config{Faults: []string{fmt.Sprintf("there is no %s entry named %q", kind, name)}}, nil
	case e.APIGateway != nil:
		return apiConfig(v, e), nil
	}
	links := slices.DeleteFunc(v.Links(e), func(l entry.Link) bool { return l.FromWildcard && !visible(l.Service.Name) })
	if e.Ingress != nil {
		return Config{Listeners: ingressListeners(e.Ingress, links, datacenter)}, nil
	}
	for _, link := range links {
		linked := *link.Linked
		linked.Name = link.Service.Name
		c.Services = append(c.Services, withSubsets(v, linked))
	}
	return c, nil
}

func withSubsets(v *entry.View, s entry.LinkedService) Service {
	resolver := cmp.Or(v.Get(entry.ServiceResolver, s.Name), &entry.Entry{Resolver: new(chain.Resolver)}).Resolver
	return Service{s, resolver.Subsets}
}

// reachable returns, in order, the services that the mesh can reach in this datacenter.
func reachable(v *entry.View) []string {
	names := v.MeshNames()
	for _, e := range v.All(entry.TerminatingGateway) {
		for _, link := range v.Links(e) {
			names = append(names, link.Service.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func listLinks(r *route.Request, v *entry.View, visible func(string) bool) (any, error) {
	name := r.PathValue("gateway")
	if name == "" {
		return nil, wire.BadRequest("Missing gateway name")
	}
	links := []entry.Link{}
	for _, kind := range []entry.Kind{entry.IngressGateway, entry.TerminatingGateway} {
		if e := v.Get(kind, name); e != nil {
			links = append(links, v.Links(e)...)
		}
	}
	if e := v.Get(entry.APIGateway, name); e != nil {
		links = append(links, apiLinks(v, e)...)
	}
	return slices.DeleteFunc(links, func(l entry.Link) bool { return !visible(l.Service.Name) }), nil
}

func apiLinks(v *entry.View, e *entry.Entry) (links []entry.Link) {
	for _, l := range e.APIGateway.Listeners {
		var services []string
		for _, route := range v.BoundRoutes(e.Name, l) {
			services = append(services, route.RoutedServices()...)
		}
		slices.Sort(services)
		for _, service := range slices.Compact(services) {
			links = append(links, entry.Link{
				Gateway: entry.ServiceName{Name: e.Name}, Service: entry.ServiceName{Name: service}, GatewayKind: e.Kind, Port: l.Port, Protocol: l.Protocol,
			})
		}
	}
	return links
}
