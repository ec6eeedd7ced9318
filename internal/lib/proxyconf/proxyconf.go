// Package proxyconf reads the free-form Config of a proxy, of an upstream or of
// proxy-defaults. The agent checks it at registration, and the proxy acts on it.
package proxyconf

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"

	"muster/internal/lib/hcltree"
)

const (
	// maxTimeout bounds the timeouts, in milliseconds.
	maxTimeout = 24 * 60 * 60 * 1000
	// MaxHeadersKB is the most that the limit on a request's headers may be raised to.
	MaxHeadersKB = 1024
)

// Protocols are those that a service may have.
var Protocols = []string{"tcp", "http", "http2", "grpc"}

// Config holds the keys of a proxy that have an effect. Zero means unset.
type Config struct {
	Protocol              string
	BindAddress           string `key:"bind_address"`
	BindPort              int    `key:"bind_port"`
	LocalServiceAddress   string `key:"local_service_address"` // with its port
	LocalConnectTimeoutMs int    `key:"local_connect_timeout_ms"`
	LocalRequestTimeoutMs int    `key:"local_request_timeout_ms"`
	LocalIdleTimeoutMs    int    `key:"local_idle_timeout_ms"`
	HandshakeTimeoutMs    int    `key:"handshake_timeout_ms"`
	MaxInboundConnections int    `key:"max_inbound_connections"`
	MaxRequestHeadersKB   int    `key:"max_request_headers_kb"`
	ConnectTimeoutMs      int    `key:"connect_timeout_ms"`
	MetricsAddress        string `key:"envoy_prometheus_bind_addr,prometheus_bind_addr"`

	// These say where a gateway listens.
	GatewayBindAddresses       map[string]Address `key:"envoy_gateway_bind_addresses,envoy_mesh_gateway_bind_addresses"`
	GatewayBindTaggedAddresses bool               `key:"envoy_gateway_bind_tagged_addresses,envoy_mesh_gateway_bind_tagged_addresses"`
	GatewayNoDefaultBind       bool               `key:"envoy_gateway_no_default_bind,envoy_mesh_gateway_no_default_bind"`

	// A transparent proxy answers DNS on this port of loopback, and asks the recursors about all but virtual names.
	DNSPort      int      `key:"transparent_dns_port"`
	DNSRecursors []string `key:"transparent_dns_recursors"`
}

// An Address is where a gateway listens.
type Address struct {
	Address string
	Port    int
}

// Upstream holds the keys of an upstream that have an effect. Zero means unset.
type Upstream struct {
	Protocol           string
	ConnectTimeoutMs   int                 `key:"connect_timeout_ms"`
	Limits             *Limits             `key:"limits"`
	PassiveHealthCheck *PassiveHealthCheck `key:"passive_health_check"`
}

// Parse reads a JSON object, or nothing, and also returns the keys that have no effect.
func Parse(object []byte) (c Config, ignored []string, err error) {
	ignored, err = decode(object, &c)
	c.Protocol = strings.ToLower(c.Protocol)
	if err := cmp.Or(err, c.validate()); err != nil {
		return Config{}, nil, err
	}
	if !isProtocol(c.Protocol) { // as in Consul, it then counts as tcp
		c.Protocol = "tcp"
		ignored = append(ignored, "protocol")
	}
	return c, ignored, nil
}

// ParseUpstream is Parse for the Config of an upstream.
func ParseUpstream(object []byte) (u Upstream, ignored []string, err error) {
	ignored, err = decode(object, &u)
	u.Protocol = strings.ToLower(u.Protocol)
	if err := cmp.Or(err, checkTimeouts(u.ConnectTimeoutMs), u.Limits.Validate(), u.PassiveHealthCheck.Validate()); err != nil {
		return Upstream{}, nil, err
	}
	if !isProtocol(u.Protocol) {
		u.Protocol = "tcp"
		ignored = append(ignored, "protocol")
	}
	return u, ignored, nil
}

func isProtocol(name string) bool { return name == "" || slices.Contains(Protocols, name) }

func decode(object []byte, into any) (ignored []string, err error) {
	if len(object) == 0 || string(object) == "null" {
		return nil, nil
	}
	tree, err := hcltree.Parse(object)
	if err == nil {
		note := func(key string, _ hcltree.Field, _ []string) { ignored = append(ignored, key) }
		err = hcltree.Decoder{Unknown: note, Nanoseconds: true}.Decode(tree, into)
	}
	if treeErr, ok := errors.AsType[*hcltree.Error](err); ok {
		return nil, errors.New(treeErr.Cause) // the line number is of no file that the user wrote
	}
	return ignored, err
}

func checkTimeouts(all ...int) error {
	if slices.Min(all) < 0 || slices.Max(all) > maxTimeout {
		return fmt.Errorf("each timeout in milliseconds must be from 0 to %d", maxTimeout)
	}
	return nil
}

func isPort(port int) bool { return 0 <= port && port <= math.MaxUint16 }

func isIP(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil
}

func isHostAndPort(text string) bool {
	_, _, err := net.SplitHostPort(text)
	return err == nil
}

func (c Config) validate() error {
	switch {
	case c.BindAddress != "" && !isIP(c.BindAddress):
		return errors.New("bind_address must be an IP address")
	case c.LocalServiceAddress != "" && !isHostAndPort(c.LocalServiceAddress):
		return errors.New("local_service_address must be a host and a port")
	case c.MetricsAddress != "" && !isHostAndPort(c.MetricsAddress):
		return errors.New("envoy_prometheus_bind_addr must be a host and a port")
	case !isPort(c.BindPort) || !isPort(c.DNSPort):
		return fmt.Errorf("bind_port and transparent_dns_port must be from 0 to %d", math.MaxUint16)
	case c.MaxInboundConnections < 0:
		return errors.New("max_inbound_connections cannot be negative")
	case c.MaxRequestHeadersKB < 0 || c.MaxRequestHeadersKB > MaxHeadersKB:
		return fmt.Errorf("max_request_headers_kb must be from 0 to %d", MaxHeadersKB)
	case slices.ContainsFunc(c.DNSRecursors, func(text string) bool { return !isIP(text) }):
		return errors.New("transparent_dns_recursors must be IP addresses")
	}
	for _, a := range c.GatewayBindAddresses {
		if !isIP(a.Address) || !isPort(a.Port) {
			return errors.New("each of envoy_gateway_bind_addresses needs an IP address and a port")
		}
	}
	return checkTimeouts(c.LocalConnectTimeoutMs, c.LocalRequestTimeoutMs, c.LocalIdleTimeoutMs, c.HandshakeTimeoutMs, c.ConnectTimeoutMs)
}
