package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-sockaddr/template"

	"muster/internal/cli/command"
	"muster/internal/mesh/proxy"
)

// defaultGatewayPort is that of a gateway which is registered without -address.
const defaultGatewayPort = 8443

var gatewayKinds = map[string]api.ServiceKind{
	"ingress": api.ServiceKindIngressGateway, "api": api.ServiceKindAPIGateway, "terminating": api.ServiceKindTerminatingGateway, "mesh": api.ServiceKindMeshGateway,
}

// envoyFlags are those of `consul connect envoy` that only concern Envoy's process. A gateway's command line can keep them.
var envoyFlags = []string{"admin-bind", "grpc-addr", "grpc-ca-file", "envoy-binary", "envoy-version"}

// gatewayFlags are the options of `consul connect envoy` that describe a gateway.
type gatewayFlags struct {
	kind, address, wanAddress string
	bindAddresses             map[string]string
}

func (g *gatewayFlags) declare(f *command.Flags, config *proxy.Config) {
	f.StringVar(&g.kind, "gateway", "", "Run a gateway of this kind: `ingress|api|terminating|mesh`")
	f.StringVar(&g.address, "address", "", "With -gateway and -register, its `address`, which may be a go-sockaddr template; by default the node's, at port 8443")
	f.StringVar(&g.wanAddress, "wan-address", "", "With -gateway and -register, the `address` at which other datacenters reach it")
	g.bindAddresses = f.Map("bind-address", "With -gateway and -register, `NAME=ADDRESS:PORT` on which to listen in place of -address")
	f.DurationVar(&config.DeregisterAfter, "deregister-after-critical", 0, "With -register, how long after the proxy has died its registration is removed")
	for _, name := range envoyFlags {
		f.String(name, "", "Ignored, with a warning: it is Envoy's")
	}
}

// apply completes config for the gateway with that name, which is its kind's by default.
func (g *gatewayFlags) apply(f *command.Flags, config *proxy.Config, name string) (err error) {
	config.Gateway = gatewayKinds[g.kind]
	switch {
	case config.Gateway == "":
		return errors.New("-gateway must be ingress, api, terminating or mesh")
	case f.Given("sidecar-for", "upstream", "listen", "service-addr", "register-id"):
		return errors.New("-sidecar-for, -upstream, -listen, -service-addr and -register-id do not go with -gateway")
	case !config.Register && f.Given("address", "wan-address", "bind-address"):
		return errors.New("-address, -wan-address and -bind-address need -register: a registered gateway takes them from its registration")
	}
	name = cmp.Or(name, string(config.Gateway))
	config.ProxyID = cmp.Or(config.ProxyID, name)
	if !config.Register {
		return nil
	}
	config.Static = &api.AgentService{Kind: config.Gateway, ID: config.ProxyID, Service: name, Proxy: new(api.AgentServiceConnectProxyConfig)}
	config.ProxyID = ""
	return g.describe(config.Static)
}

func (g *gatewayFlags) describe(static *api.AgentService) error {
	own, err := gatewayAddress(g.address)
	if err != nil {
		return fmt.Errorf("-address: %w", err)
	}
	static.Address = own.Address
	static.Port = own.Port
	if g.wanAddress != "" {
		wan, err := gatewayAddress(g.wanAddress)
		if err != nil {
			return fmt.Errorf("-wan-address: %w", err)
		}
		static.TaggedAddresses = map[string]api.ServiceAddress{"wan": wan}
	}
	bound := map[string]api.ServiceAddress{}
	for name, text := range g.bindAddresses {
		address, err := gatewayAddress(text)
		if address.Address = cmp.Or(address.Address, "0.0.0.0"); err != nil || net.ParseIP(address.Address) == nil {
			return fmt.Errorf("-bind-address %s needs an IP address and a port", name)
		}
		bound[name] = address
	}
	if len(bound) > 0 {
		static.Proxy.Config = map[string]any{"envoy_gateway_no_default_bind": true, "envoy_gateway_bind_addresses": bound}
	}
	return nil
}

// gatewayAddress reads HOST, HOST:PORT or :PORT, or a template for one of them.
func gatewayAddress(text string) (a api.ServiceAddress, err error) {
	if text, err = template.Parse(text); err != nil {
		return a, err
	}
	if !strings.Contains(text, ":") || net.ParseIP(text) != nil {
		return api.ServiceAddress{Address: text, Port: defaultGatewayPort}, nil
	}
	a.Address, a.Port, err = hostAndPort(text)
	return a, err
}
