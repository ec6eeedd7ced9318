package entry

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/consul/catalog"
	"muster/internal/lib/proxyconf"
	"muster/internal/store"
)

// CentralConfig merges the service-defaults and proxy-defaults entries into what the catalog lists.
var CentralConfig = catalog.CentralConfig{Merge: merge, Topics: []store.Topic{ServiceDefaults.Topic(), ProxyDefaults.Topic()}}

// merge returns a proxy's own settings, completed by its service's service-defaults and then by proxy-defaults.
func merge(r *route.Request, own *catalog.Proxy) *catalog.Proxy {
	global := new(ProxySettings)
	if e := ProxyDefaults.Get(r.State, "global"); e != nil {
		global = e.Proxy
	}
	service := visibleDefaults(r, own.DestinationServiceName)

	p := *own
	p.Mode = cmp.Or(own.Mode, service.Mode, global.Mode)
	p.MeshGateway.Mode = cmp.Or(own.MeshGateway.Mode, service.MeshGateway.Mode, global.MeshGateway.Mode)
	for _, t := range []*catalog.TransparentProxy{global.TransparentProxy, service.TransparentProxy, own.TransparentProxy} {
		if t != nil && *t != (catalog.TransparentProxy{}) {
			p.TransparentProxy = t
		}
	}
	p.Config = overlay(global.Config, configKeys{
		Protocol: service.Protocol, MaxInboundConnections: service.MaxInboundConnections, BalanceInboundConnections: service.BalanceInboundConnections,
		LocalConnectTimeoutMs: service.LocalConnectTimeoutMs, LocalRequestTimeoutMs: service.LocalRequestTimeoutMs,
	}.json(), own.Config)

	globalConfig, _, _ := proxyconf.Parse(global.Config) // it was checked when it was stored
	p.Upstreams = slices.Clone(own.Upstreams)
	for i := range p.Upstreams {
		u := &p.Upstreams[i]
		if cmp.Or(u.DestinationType, "service") != "service" {
			continue
		}
		central := service.Upstream(u.DestinationName)
		protocol := cmp.Or(central.Protocol, visibleDefaults(r, u.DestinationName).Protocol, globalConfig.Protocol)
		u.Config = overlay(configKeys{Protocol: protocol, ConnectTimeoutMs: central.ConnectTimeoutMs}.json(), u.Config)
		u.MeshGateway.Mode = cmp.Or(u.MeshGateway.Mode, central.MeshGateway.Mode, p.MeshGateway.Mode)
	}
	return &p
}

// visibleDefaults returns a service's settings, which are empty if it has none or the caller may not read them.
func visibleDefaults(r *route.Request, service string) *ServiceSettings {
	if e := ServiceDefaults.Get(r.State, service); e != nil && r.FilterRow(acl.ServiceRead.OnStored(service)) {
		return e.Service
	}
	return new(ServiceSettings)
}

// Upstream returns the override for an upstream, with the defaults where that says nothing.
func (s *ServiceSettings) Upstream(name string) Upstream {
	config := cmp.Or(s.UpstreamConfig, new(UpstreamConfig))
	u := *cmp.Or(config.Defaults, new(Upstream))
	for _, override := range config.Overrides {
		if override.Name == name {
			u.Protocol = cmp.Or(override.Protocol, u.Protocol)
			u.ConnectTimeoutMs = cmp.Or(override.ConnectTimeoutMs, u.ConnectTimeoutMs)
			u.MeshGateway = cmp.Or(override.MeshGateway, u.MeshGateway)
			u.PassiveHealthCheck = cmp.Or(override.PassiveHealthCheck, u.PassiveHealthCheck)
			u.Limits = new(proxyconf.MergeLimits(override.Limits, u.Limits))
		}
	}
	return u
}

// configKeys holds settings under the keys that they have in a proxy's or an upstream's Config.
type configKeys struct {
	Protocol                  string `json:"protocol,omitempty"`
	MaxInboundConnections     int    `json:"max_inbound_connections,omitempty"`
	BalanceInboundConnections string `json:"balance_inbound_connections,omitempty"`
	LocalConnectTimeoutMs     int    `json:"local_connect_timeout_ms,omitempty"`
	LocalRequestTimeoutMs     int    `json:"local_request_timeout_ms,omitempty"`
	ConnectTimeoutMs          int    `json:"connect_timeout_ms,omitempty"`
}

func (f configKeys) json() json.RawMessage {
	object, _ := json.Marshal(f) // strings and numbers
	return object
}

// overlay merges JSON objects. A later object's member replaces an earlier one's. It returns nil if there are no members.
func overlay(objects ...json.RawMessage) json.RawMessage {
	all := map[string]json.RawMessage{}
	for _, object := range objects {
		var members map[string]json.RawMessage
		_ = json.Unmarshal(object, &members) // what is absent, or no object, adds nothing
		maps.Copy(all, members)
	}
	if len(all) == 0 {
		return nil
	}
	merged, _ := json.Marshal(all) // its parts are valid JSON
	return merged
}
