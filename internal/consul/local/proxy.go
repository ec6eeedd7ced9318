package local

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"

	"muster/internal/consul/catalog"
	"muster/internal/lib/proxyconf"
)

const (
	maxUpstreams = 1024
	maxWarnings  = 16 // about one definition; each is a header of the reply
	loopback     = "127.0.0.1"
	transparent  = "transparent"
)

// normalizeProxy fills in defaults, and refuses what the built-in proxy could not run as written.
func normalizeProxy(p *catalog.Proxy) error {
	switch {
	case p.Mode != "" && p.Mode != "direct" && p.Mode != transparent:
		return errors.New("its Mode must be direct or transparent")
	case p.TransparentProxy != nil && (p.TransparentProxy.OutboundListenerPort < 0 || p.TransparentProxy.OutboundListenerPort > math.MaxUint16):
		return fmt.Errorf("OutboundListenerPort must be from 0 to %d", math.MaxUint16)
	case p.LocalServicePort < 0 || p.LocalServicePort > math.MaxUint16:
		return fmt.Errorf("LocalServicePort must be from 0 to %d", math.MaxUint16)
	case p.LocalServiceSocketPath != "" && (p.LocalServiceAddress != "" || p.LocalServicePort != 0):
		return errors.New("it has either a LocalServiceSocketPath or a LocalServiceAddress and LocalServicePort")
	case len(p.Upstreams) > maxUpstreams:
		return fmt.Errorf("it has %d upstreams, limit %d", len(p.Upstreams), maxUpstreams)
	}
	bound := map[string]bool{}
	for i := range p.Upstreams {
		u := &p.Upstreams[i]
		u.DestinationType = cmp.Or(u.DestinationType, "service")
		if err := checkUpstream(u, p.Mode); err != nil {
			return fmt.Errorf("upstream %.200q: %w", u.DestinationName, err)
		}
		address := cmp.Or(u.LocalBindSocketPath, net.JoinHostPort(cmp.Or(u.LocalBindAddress, loopback), strconv.Itoa(u.LocalBindPort)))
		if bound[address] && listens(u) {
			return fmt.Errorf("two upstreams listen on %.200q", address)
		}
		bound[address] = true
	}
	_, ignored, err := proxyconf.Parse(p.Config)
	return cmp.Or(checkConfig(ignored, err), checkGatewayMode(p.MeshGateway), catalog.ValidateName("destination service ID", p.DestinationServiceID))
}

func listens(u *catalog.Upstream) bool { return u.LocalBindPort != 0 || u.LocalBindSocketPath != "" }

func checkUpstream(u *catalog.Upstream, mode string) error {
	_, badMode := strconv.ParseUint(cmp.Or(u.LocalBindSocketMode, "0"), 8, 9)
	switch {
	case u.DestinationType != "service" && u.DestinationType != "prepared_query":
		return errors.New("DestinationType must be service or prepared_query")
	case u.DestinationName == "" || u.DestinationName == "*":
		return errors.New("DestinationName must name one service or query")
	case u.DestinationPeer != "":
		return errors.New("DestinationPeer is set, and Muster has no peers")
	case u.DestinationPort != "":
		return errors.New("DestinationPort is set, and a proxy reaches only a service's default port")
	case cmp.Or(u.DestinationNamespace, "default") != "default" || cmp.Or(u.DestinationPartition, "default") != "default":
		return errors.New("DestinationNamespace or DestinationPartition is set, and Muster's Consul API has neither")
	case u.LocalBindPort < 0 || u.LocalBindPort > math.MaxUint16:
		return fmt.Errorf("LocalBindPort must be from 1 to %d", math.MaxUint16)
	case !listens(u) && mode != transparent:
		return errors.New("it needs a LocalBindPort or a LocalBindSocketPath")
	case u.LocalBindSocketPath != "" && (u.LocalBindPort != 0 || u.LocalBindAddress != ""):
		return errors.New("it has either a LocalBindSocketPath or a LocalBindAddress and LocalBindPort")
	case badMode != nil || u.LocalBindSocketMode != "" && u.LocalBindSocketPath == "":
		return errors.New(`LocalBindSocketMode must be in octal, such as "0660", and goes with LocalBindSocketPath`)
	}
	_, ignored, err := proxyconf.ParseUpstream(u.Config)
	return cmp.Or(checkConfig(ignored, err), checkGatewayMode(u.MeshGateway), catalog.ValidateName("upstream name", u.DestinationName))
}

func checkGatewayMode(g catalog.MeshGateway) error {
	if !slices.Contains([]string{"", "none", "local", "remote"}, strings.ToLower(g.Mode)) {
		return errors.New("MeshGateway.Mode must be none, local or remote")
	}
	return nil
}

// checkConfig refuses a Config that is not valid, or that only Envoy could enforce.
func checkConfig(ignored []string, err error) error {
	if err != nil {
		return fmt.Errorf("in Config, %w", err)
	}
	for _, key := range ignored {
		if catalog.IsEnvoyOverride(key) {
			return fmt.Errorf("its Config sets %.64q: Muster does not configure Envoy", key)
		}
	}
	return nil
}

// Warnings names the settings of a normalized definition that are stored and have no effect.
func (d *Definition) Warnings() (warnings []string) {
	for _, part := range d.Parts() {
		ignored := func(setting, reason string) {
			warning := fmt.Sprintf("proxy %.200q: %s has no effect: %s", part.ID, setting, reason)
			if len(warnings) < maxWarnings && !slices.Contains(warnings, warning) {
				warnings = append(warnings, warning)
			}
		}
		unknown := func(keys []string, of string) {
			for _, key := range keys {
				ignored(fmt.Sprintf("Config %.64q", key), "Muster's proxy has no such setting or value for "+of)
			}
		}
		named := func(setting, service string) {
			if warning := catalog.MeshNameWarning(service); warning != "" {
				ignored(setting, warning)
			}
		}
		p := &part.Proxy
		if p.DestinationServiceName != "" {
			named("DestinationServiceName", p.DestinationServiceName)
		}
		_, keys, _ := proxyconf.Parse(p.Config)
		unknown(keys, "itself")
		if p.TransparentProxy != nil && p.TransparentProxy.DialedDirectly {
			ignored("TransparentProxy.DialedDirectly", "a transparent proxy reaches the mesh only by virtual IPs")
		}
		for _, u := range p.Upstreams {
			if u.DestinationType == "service" {
				named("an upstream", u.DestinationName)
			}
			_, keys, _ := proxyconf.ParseUpstream(u.Config)
			unknown(keys, "an upstream")
		}
	}
	return warnings
}
