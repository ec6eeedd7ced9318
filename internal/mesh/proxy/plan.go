package proxy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"strconv"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/lib/proxyconf"
)

const (
	loopback = "127.0.0.1"

	defaultMaxInbound         = 10_000
	defaultHandshakeTimeoutMs = 10_000
	defaultLocalTimeoutMs     = 1000
	defaultConnectTimeoutMs   = 5000
)

// An endpoint is where to listen or to dial. The zero endpoint is nowhere.
type endpoint struct {
	network, address string
	mode             fs.FileMode // of a Unix socket to create
}

func tcp(host string, port int) endpoint {
	return endpoint{network: "tcp", address: net.JoinHostPort(host, strconv.Itoa(port))}
}

// A plan is what the proxy does with new connections. It is immutable.
type plan struct {
	credentials                    *credentials
	public, local                  endpoint
	handshakeTimeout, localTimeout time.Duration
	maxInbound                     int
	upstreams                      map[endpoint]upstream
}

type upstream struct {
	destination destination
	timeout     time.Duration // for each instance that is tried
	pool        *pool
}

// newPlan merges the settings: the registration's over service-defaults over
// proxy-defaults. It leaves the credentials and the pools to its caller.
func newPlan(registration *api.AgentService, service *api.ServiceConfigEntry, global proxyconf.Config) (*plan, error) {
	spec := registration.Proxy
	own, err := parseConfig(spec.Config)
	if err != nil {
		return nil, fmt.Errorf("in Proxy.Config, %w", err)
	}
	p := &plan{
		handshakeTimeout: milliseconds(own.HandshakeTimeoutMs, global.HandshakeTimeoutMs, defaultHandshakeTimeoutMs),
		localTimeout:     milliseconds(own.LocalConnectTimeoutMs, service.LocalConnectTimeoutMs, global.LocalConnectTimeoutMs, defaultLocalTimeoutMs),
		maxInbound:       cmp.Or(own.MaxInboundConnections, service.MaxInboundConnections, global.MaxInboundConnections, defaultMaxInbound),
		upstreams:        map[endpoint]upstream{},
	}
	if port := cmp.Or(own.BindPort, registration.Port); port != 0 {
		p.public = tcp(cmp.Or(own.BindAddress, global.BindAddress, registration.Address), port)
	}
	switch {
	case own.LocalServiceAddress != "":
		p.local = endpoint{network: "tcp", address: own.LocalServiceAddress}
	case spec.LocalServiceSocketPath != "":
		p.local = endpoint{network: "unix", address: spec.LocalServiceSocketPath}
	case spec.LocalServicePort != 0:
		p.local = tcp(cmp.Or(spec.LocalServiceAddress, loopback), spec.LocalServicePort)
	}
	for _, u := range spec.Upstreams {
		config, badConfig := parseConfig(u.Config)
		mode, badMode := strconv.ParseUint(cmp.Or(u.LocalBindSocketMode, "0"), 8, 9)
		if err := cmp.Or(badConfig, badMode); err != nil {
			return nil, fmt.Errorf("upstream %q: %w", u.DestinationName, err)
		}
		bound := tcp(cmp.Or(u.LocalBindAddress, loopback), u.LocalBindPort)
		if u.LocalBindSocketPath != "" {
			bound = endpoint{"unix", u.LocalBindSocketPath, fs.FileMode(mode)}
		} else if u.LocalBindPort == 0 { // in transparent mode, of which the agent has warned
			continue
		}
		d := destination{u.DestinationName, u.DestinationType == api.UpstreamDestTypePreparedQuery, u.Datacenter}
		central := centralTimeoutMs(service.UpstreamConfig, d)
		timeout := milliseconds(config.ConnectTimeoutMs, own.ConnectTimeoutMs, central, global.ConnectTimeoutMs, defaultConnectTimeoutMs)
		p.upstreams[bound] = upstream{destination: d, timeout: timeout}
	}
	return p, nil
}

func centralTimeoutMs(central *api.UpstreamConfiguration, d destination) int {
	if central == nil {
		return 0
	}
	for _, override := range central.Overrides {
		if override != nil && !d.isQuery && override.Name == d.name && override.ConnectTimeoutMs != 0 {
			return override.ConnectTimeoutMs
		}
	}
	return cmp.Or(central.Defaults, &api.UpstreamConfig{}).ConnectTimeoutMs
}

// milliseconds returns the first of counts that is set.
func milliseconds(counts ...int) time.Duration {
	return time.Duration(cmp.Or(counts...)) * time.Millisecond
}

func parseConfig(config map[string]any) (proxyconf.Config, error) {
	object, err := json.Marshal(config)
	if err != nil {
		return proxyconf.Config{}, err
	}
	parsed, _, err := proxyconf.Parse(object)
	return parsed, err
}
