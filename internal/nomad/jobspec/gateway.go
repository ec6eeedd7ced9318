package jobspec

import (
	"cmp"
	"iter"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/proxyconf"
	"muster/internal/store"
)

// A GatewayKind is the name of a block in a gateway block.
type GatewayKind string

// The kinds of gateway.
const (
	IngressGateway     GatewayKind = "ingress"
	TerminatingGateway GatewayKind = "terminating"
	MeshGateway        GatewayKind = "mesh"
)

var gatewayKinds = []GatewayKind{IngressGateway, TerminatingGateway, MeshGateway}

const (
	maxGateways = 100 // in a job
	// ServicesPort stands for the service's port in a gateway's bind address.
	ServicesPort          = -1
	firstUnprivilegedPort = 1024
)

func init() {
	store.NewFeature(store.Level2, "a gateway block", func(c api.ConsulConnect) bool { return c.Gateway != nil })
}

// Gateway returns a service's gateway block, or nil.
func Gateway(s *api.Service) *api.ConsulGateway { return value(s.Connect).Gateway }

// KindOfGateway returns the kind of a gateway that has been checked.
func KindOfGateway(g *api.ConsulGateway) GatewayKind {
	switch {
	case g.Ingress != nil:
		return IngressGateway
	case g.Terminating != nil:
		return TerminatingGateway
	}
	return MeshGateway
}

// Gateways yields the services of a job that are gateways.
func Gateways(job *api.Job) iter.Seq[*api.Service] {
	var all []*api.Service
	for _, group := range job.TaskGroups {
		all = append(all, group.Services...)
	}
	return slices.Values(slices.DeleteFunc(all, func(s *api.Service) bool { return Gateway(s) == nil }))
}

// HasGateway reports whether one of a group's services is a gateway.
func HasGateway(group *api.TaskGroup) bool {
	return slices.ContainsFunc(group.Services, func(s *api.Service) bool { return Gateway(s) != nil })
}

// GatewayServices returns the names in a gateway's ingress or terminating block. "*" stands for all services.
func GatewayServices(g *api.ConsulGateway) (names []string) {
	for _, listener := range value(g.Ingress).Listeners {
		for _, s := range listener.Services {
			names = append(names, s.Name)
		}
	}
	for _, s := range value(g.Terminating).Services {
		names = append(names, s.Name)
	}
	return names
}

// taskKind is the start of the Kind of the gateway's task.
func (k GatewayKind) taskKind() string { return "connect-" + string(k) + ":" }

// fillGateways adds the gateways' tasks, and a port for each whose service names none. fillSidecars has removed the earlier tasks.
func fillGateways(job *api.Job, group *api.TaskGroup) {
	for _, s := range group.Services {
		if Gateway(s) == nil {
			continue
		}
		kind := KindOfGateway(Gateway(s))
		name := "connect-" + string(kind) + "-" + s.Name
		s.PortLabel = cmp.Or(s.PortLabel, name)
		if _, present := groupPort(group, name); s.PortLabel == name && !present {
			setDefaultMode(group, HostMode)
			group.Networks[0].DynamicPorts = append(group.Networks[0].DynamicPorts, api.Port{Label: name})
		}
		task := proxyTask(s, name)
		task.Kind = kind.taskKind() + s.Name
		task.Config = map[string]any{"proxy_id": groupServiceID(group, s)}
		task.Canonicalize(group, job)
		group.Tasks = append(group.Tasks, task)
	}
}

// gatewayEntries refuses a job that would write one config entry in two ways, or too many of them.
func (p checker) gatewayEntries(job *api.Job) {
	all := slices.Collect(Gateways(job))
	if len(all) > maxGateways {
		p.fail("a job may have at most %d gateways", maxGateways)
		return
	}
	first := map[string]*api.ConsulGateway{}
	for _, s := range all {
		g := Gateway(s)
		key := KindOfGateway(g).taskKind() + s.Name
		first[key] = cmp.Or(first[key], g)
		if !equal(first[key].Ingress, g.Ingress) || !equal(first[key].Terminating, g.Terminating) {
			p.fail("two gateways named %q have different %s blocks, and there is one config entry for both", s.Name, KindOfGateway(g))
		}
	}
}

// gateway checks a gateway block. Consul checks the rest of its config entry when that is written.
func (p checker) gateway(group *api.TaskGroup, s *api.Service) {
	g := Gateway(s)
	if countTrue(g.Ingress != nil, g.Terminating != nil, g.Mesh != nil) != 1 {
		p.fail("it needs exactly one of ingress, terminating and mesh")
	}
	if interpolation.MatchString(s.Name) {
		p.fail("a gateway needs a name that is known when the job is submitted")
	}
	if Network(group).Mode == NoneMode {
		p.fail(`a gateway does not go with the network mode "none"`)
	}
	for _, name := range GatewayServices(g) {
		p.need(name == "*" || plainName.MatchString(name), "service", `%q must be "*", or 1 to 128 letters, digits, dashes and underscores`, name)
	}
	if g.Ingress != nil {
		p.in("ingress").ingress(group, g.Ingress)
	}
	if g.Proxy != nil {
		p.in("proxy").gatewayProxy(group, g.Proxy)
	}
}

func (p checker) ingress(group *api.TaskGroup, ingress *api.ConsulIngressConfigEntry) {
	p.need(len(ingress.Listeners) > 0, "listener", "is missing")
	for i, listener := range ingress.Listeners {
		at := p.nth("listener", i)
		within(at, "port", listener.Port, 1, 65535, "")
		at.oneOf("protocol", strings.ToLower(listener.Protocol), proxyconf.Protocols...)
		at.need(len(listener.Services) > 0, "service", "is missing")
		if listener.Port < firstUnprivilegedPort && !HasOwnNetwork(group) {
			at.in("port").warn(`the gateway does not run as root, so most nodes will not let it listen on port %d: use the network mode "bridge", and map the port`, listener.Port)
		}
	}
}

func (p checker) gatewayProxy(group *api.TaskGroup, proxy *api.ConsulGatewayProxy) {
	within(p, "connect_timeout", *proxy.ConnectTimeout, time.Millisecond, 24*time.Hour, "")
	for _, name := range slices.Sorted(maps.Keys(proxy.EnvoyGatewayBindAddresses)) {
		bind := proxy.EnvoyGatewayBindAddresses[name]
		at := p.in("envoy_gateway_bind_addresses", name)
		_, err := netip.ParseAddr(bind.Address)
		at.need(err == nil || interpolation.MatchString(bind.Address), "address", "must be an IP address")
		within(at, "port", bind.Port, ServicesPort, 65535, "")
	}
	if HasOwnNetwork(group) && proxy.EnvoyGatewayBindTaggedAddresses {
		const name = "envoy_gateway_bind_tagged_addresses"
		ignored("the group's own network does not have those addresses").report(p.in(name), name)
	}
	listens := HasOwnNetwork(group) || proxy.EnvoyGatewayBindTaggedAddresses || len(proxy.EnvoyGatewayBindAddresses) > 0
	p.need(listens || !proxy.EnvoyGatewayNoDefaultBind, "envoy_gateway_no_default_bind", "leaves the gateway no address: add envoy_gateway_bind_addresses")
	p.proxyConfig(proxy.Config, readProxyKey)
}

func countTrue(conditions ...bool) int {
	return len(slices.DeleteFunc(conditions, func(holds bool) bool { return !holds }))
}
