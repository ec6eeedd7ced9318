package entry

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"muster/internal/mesh/chain"
	"muster/internal/store"
)

// This file binds routes to the listeners of API gateways, and reports on that. A Status is worked out when it is read, and is not stored.

var routesByParent = store.NewIndex(entries, func(e *Entry) (names []string) {
	for _, parent := range e.parents() {
		names = append(names, parent.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
})

// A Status says whether an api-gateway or a route works.
type Status struct{ Conditions []StatusCondition }

// A StatusCondition is one finding, about the entry or about one that it names.
type StatusCondition struct {
	Type, Status, Reason, Message string
	Resource                      *Reference `json:",omitempty"`
}

// add notes a finding of that type. It is "True", for the reason that the type gives, unless there is a fault.
func (s *Status) add(conditionType string, about *Reference, reason string, fault error) {
	c := StatusCondition{Type: conditionType, Status: "True", Reason: conditionType, Resource: about}
	if fault != nil {
		c.Status = "False"
		c.Reason = reason
		c.Message = fault.Error()
	}
	s.Conditions = append(s.Conditions, c)
}

// BoundRoutes returns the routes that a listener serves, the oldest first. A listener for tcp serves only the first.
func (v *View) BoundRoutes(gateway string, l Listener) (routes []*Entry) {
	v.Watch(HTTPRoute.Topic())
	v.Watch(TCPRoute.Topic())
	for route := range routesByParent.Find(v.state, gateway) {
		named := func(r Reference) bool { return r.Name == gateway && (r.SectionName == "" || r.SectionName == l.Name) }
		if _, fault := v.routeFault(route); fault == nil && slices.ContainsFunc(route.parents(), named) && route.suits(l) {
			routes = append(routes, route)
		}
	}
	slices.SortStableFunc(routes, func(a, b *Entry) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
	return routes
}

func (e *Entry) suits(l Listener) bool {
	if e.TCPRoute != nil {
		return l.Protocol == chain.TCP
	}
	return chain.IsHTTP(l.Protocol) && len(e.HTTPRoute.HostsOn(l)) > 0
}

// HostsOn returns the host names that both the route and a listener take.
func (r *HTTPRules) HostsOn(l Listener) (hosts []string) {
	within := func(host, pattern string) bool {
		suffix, isWildcard := strings.CutPrefix(pattern, Wildcard)
		return host == pattern || isWildcard && strings.HasSuffix(host, suffix)
	}
	own := l.Hostname
	if own == "" {
		own = Wildcard
	}
	if len(r.Hostnames) == 0 {
		return []string{own}
	}
	for _, host := range r.Hostnames {
		if within(host, own) {
			hosts = append(hosts, host)
		} else if within(own, host) {
			hosts = append(hosts, own)
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// routeFault returns why no listener serves a route, with Consul's word for it.
func (v *View) routeFault(route *Entry) (reason string, _ error) {
	services := route.RoutedServices()
	if len(services) == 0 {
		return "NoUpstreamServicesTargeted", errors.New("the route has no service")
	}
	for _, name := range services {
		if protocol := v.Service(name).Protocol; chain.IsHTTP(protocol) != (route.Kind == HTTPRoute) {
			return "InvalidDiscoveryChain", fmt.Errorf("the protocol of %q is %s, which does not suit a %s: set Protocol in its service-defaults", name, protocol, route.Kind)
		}
	}
	return "", nil
}

func routeStatus(v *View, route *Entry) *Status {
	s := new(Status)
	reason, fault := v.routeFault(route)
	s.add("Accepted", nil, reason, fault)
	for _, parent := range route.parents() {
		gateway := v.Get(APIGateway, parent.Name)
		if gateway == nil {
			s.add("Bound", &parent, "GatewayNotFound", fmt.Errorf("there is no %s %q", APIGateway, parent.Name))
		} else {
			s.add("Bound", &parent, "FailedToBind", v.bindFault(route, parent, gateway))
		}
	}
	return s
}

func (v *View) bindFault(route *Entry, parent Reference, gateway *Entry) error {
	fault := errors.New("the route is not accepted, or no listener suits its SectionName, kind and host names")
	for _, l := range gateway.APIGateway.Listeners {
		if parent.SectionName != "" && parent.SectionName != l.Name {
			continue
		}
		bound := v.BoundRoutes(gateway.Name, l)
		place := slices.IndexFunc(bound, func(other *Entry) bool { return other.Name == route.Name && other.Kind == route.Kind })
		if place == 0 || place > 0 && route.Kind == HTTPRoute {
			return nil
		}
		if place > 0 {
			fault = fmt.Errorf("the listener %q serves the older %s %q", l.Name, TCPRoute, bound[0].Name)
		}
	}
	return fault
}

// CertificatesOf returns the entries of a listener's certificates. If one is missing, the listener is not opened.
func (v *View) CertificatesOf(l Listener) (found []*Entry, _ error) {
	for _, r := range l.TLS.Certificates {
		e := v.Get(Kind(r.Kind), r.Name)
		if e == nil {
			return nil, fmt.Errorf("the listener %q needs the %s %q, which does not exist", l.Name, r.Kind, r.Name)
		}
		found = append(found, e)
	}
	return found, nil
}

func gatewayStatus(v *View, gateway *Entry) *Status {
	listeners := new(Status)
	var firstFault error
	for _, l := range gateway.APIGateway.Listeners {
		about := &Reference{string(APIGateway), gateway.Name, l.Name}
		_, fault := v.CertificatesOf(l)
		listeners.add("ResolvedRefs", about, "InvalidCertificateRef", fault)
		if firstFault == nil {
			firstFault = fault
		}
		conflict := StatusCondition{Type: "Conflicted", Status: "False", Reason: "NoConflict", Resource: about}
		if bound := v.BoundRoutes(gateway.Name, l); l.Protocol == chain.TCP && len(bound) > 1 {
			conflict.Status = "True"
			conflict.Reason = "RouteConflict"
			conflict.Message = fmt.Sprintf("a listener for tcp serves one route, which is %q and not %q", bound[0].Name, bound[1].Name)
		}
		listeners.Conditions = append(listeners.Conditions, conflict)
	}
	s := new(Status)
	s.add("Accepted", nil, "InvalidCertificates", firstFault)
	s.Conditions = append(s.Conditions, listeners.Conditions...)
	return s
}
