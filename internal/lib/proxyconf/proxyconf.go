// Package proxyconf reads the free-form Config of a proxy, of an upstream or of
// proxy-defaults. The agent checks it at registration, and the proxy acts on it.
package proxyconf

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"strings"

	"muster/internal/lib/hcltree"
)

// maxTimeout bounds the timeouts, in milliseconds.
const maxTimeout = 24 * 60 * 60 * 1000

// Config holds the keys that have an effect. Zero means unset.
type Config struct {
	BindAddress           string `key:"bind_address"`
	BindPort              int    `key:"bind_port"`
	LocalServiceAddress   string `key:"local_service_address"` // with its port
	LocalConnectTimeoutMs int    `key:"local_connect_timeout_ms"`
	HandshakeTimeoutMs    int    `key:"handshake_timeout_ms"`
	MaxInboundConnections int    `key:"max_inbound_connections"`
	ConnectTimeoutMs      int    `key:"connect_timeout_ms"` // the only key that an upstream has
}

// Parse reads a JSON object, or nothing, and also returns the keys that have no effect.
func Parse(object []byte) (c Config, ignored []string, err error) {
	if len(object) == 0 || string(object) == "null" {
		return c, nil, nil
	}
	tree, err := hcltree.Parse(object)
	if err == nil {
		err = hcltree.Decoder{Unknown: func(key string, member hcltree.Field, _ []string) {
			if !strings.EqualFold(key, "protocol") || !strings.EqualFold(member.Value.Text, "tcp") {
				ignored = append(ignored, key)
			}
		}}.Decode(tree, &c)
	}
	if treeErr, ok := errors.AsType[*hcltree.Error](err); ok {
		return Config{}, nil, errors.New(treeErr.Cause) // the line number is of no file that the user wrote
	}
	if err := c.validate(); err != nil {
		return Config{}, nil, err
	}
	return c, ignored, nil
}

func (c Config) validate() error {
	if _, err := netip.ParseAddr(c.BindAddress); c.BindAddress != "" && err != nil {
		return errors.New("bind_address must be an IP address")
	}
	if _, _, err := net.SplitHostPort(c.LocalServiceAddress); c.LocalServiceAddress != "" && err != nil {
		return errors.New("local_service_address must be a host and a port")
	}
	switch {
	case c.BindPort < 0 || c.BindPort > math.MaxUint16:
		return fmt.Errorf("bind_port must be from 0 to %d", math.MaxUint16)
	case c.MaxInboundConnections < 0:
		return errors.New("max_inbound_connections cannot be negative")
	case min(c.LocalConnectTimeoutMs, c.HandshakeTimeoutMs, c.ConnectTimeoutMs) < 0,
		max(c.LocalConnectTimeoutMs, c.HandshakeTimeoutMs, c.ConnectTimeoutMs) > maxTimeout:
		return fmt.Errorf("local_connect_timeout_ms, handshake_timeout_ms and connect_timeout_ms must be from 0 to %d", maxTimeout)
	}
	return nil
}
