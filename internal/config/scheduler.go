package config

import (
	"net/netip"
	"time"

	"muster/internal/nomad/client"
	"muster/internal/nomad/server"
	"muster/internal/ops/telemetry"
)

// Scheduler is the settings that only an agent with the scheduler has. Its JSON holds no secret.
type Scheduler struct {
	Region, Datacenter string
	Name               string // of the node; a server's name in gossip is Config.NodeName

	HTTPAddrs     []netip.AddrPort
	HTTPAdvertise string // a host and a port
	HTTPS         bool   // HTTPAddrs speak TLS, by Config.TLS.HTTPS
	// PlainAddrs take plain HTTP although HTTPS is set. Only an agent of a managed cluster has any.
	PlainAddrs []netip.AddrPort
	// WritesFrom is Consul's allow_write_http_from, if HTTPAddrs are Consul's too.
	WritesFrom []netip.Prefix
	// The four settings below are those of the Nomad port, which may differ from Consul's.
	Console               bool
	ResponseHeaders       map[string]string
	HTTPMaxConnsPerClient int
	Telemetry             telemetry.NomadSettings

	TokenMinTTL, TokenMaxTTL time.Duration // the bounds on a new token's expiry

	Server server.Settings
	Client client.Settings
	Consul client.ConsulSettings
	Vault  Vault
}
