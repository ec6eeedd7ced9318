package client

import (
	"cmp"
	"maps"

	consul "github.com/hashicorp/consul/api"
	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/proxyconf"
	"muster/internal/nomad/client/taskenv"
	"muster/internal/nomad/jobspec"
)

// makeGateway makes a service's registration that of its gateway.
func (a *allocRunner) makeGateway(r *consul.AgentServiceRegistration, s *api.Service, env taskenv.Env) {
	gateway := jobspec.Gateway(s)
	given := cmp.Or(gateway.Proxy, new(api.ConsulGatewayProxy))
	own := jobspec.HasOwnNetwork(a.group())
	port := a.listeningPort(env.Expand(s.PortLabel))
	addresses := map[string]proxyconf.Address{}
	for name, bind := range given.EnvoyGatewayBindAddresses {
		address := proxyconf.Address{Address: env.Expand(bind.Address), Port: bind.Port}
		if bind.Port == 0 || bind.Port == jobspec.ServicesPort {
			address.Port = port
		}
		addresses[name] = address
	}
	if own && len(addresses) == 0 {
		addresses["default"] = proxyconf.Address{Address: "0.0.0.0", Port: port}
	}
	config := map[string]any{
		// The registered addresses are the node's, which the allocation's own network does not have.
		"envoy_gateway_no_default_bind":       own || given.EnvoyGatewayNoDefaultBind,
		"envoy_gateway_bind_tagged_addresses": !own && given.EnvoyGatewayBindTaggedAddresses,
	}
	if len(addresses) > 0 {
		config["envoy_gateway_bind_addresses"] = addresses
	}
	if given.ConnectTimeout != nil {
		config["connect_timeout_ms"] = given.ConnectTimeout.Milliseconds()
	}
	maps.Copy(config, env.ExpandConfig(given.Config))
	r.Kind = consul.ServiceKind(jobspec.KindOfGateway(gateway) + "-gateway")
	r.Proxy = &consul.AgentServiceConnectProxyConfig{Config: config}
}
