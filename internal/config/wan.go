package config

import (
	"cmp"
	"math"
	"net/netip"

	"muster/internal/mesh"
)

// checkWAN comes after the addresses are resolved.
func (b *builder) checkWAN() {
	b.within("ports.serf_wan", b.Ports.SerfWAN, -1, math.MaxUint16)
	b.positive("retry_interval_wan", b.RetryIntervalWAN)
	b.within("retry_max_wan", b.RetryMaxWAN, 0, math.MaxInt32)
	b.ReconnectTimeoutWAN = cmp.Or(b.ReconnectTimeoutWAN, defaultReconnectTimeout)
	b.checkPool("gossip_wan", b.GossipWAN, "serf_wan_allowed_cidrs", b.SerfWANAllowedCIDRs)

	key := b.spell("retry_join_wan")
	b.require(key, len(b.RetryJoinWAN) == 0 || b.Server && b.Ports.SerfWAN >= 0, "is for a server with ports.serf_wan on: only those gossip on the WAN")
	b.RetryJoinWAN, b.RetryJoinWANLookups = b.joinEntries(key, b.RetryJoinWAN)

	bind := b.BindAddr
	port := uint16(max(b.Ports.SerfWAN, 0))
	if b.BindWAN != "" {
		bind = b.oneAddr("serf_wan", b.BindWAN)
		if b.AdvertiseWAN == "" && !bind.IsUnspecified() {
			b.AdvertiseAddrWAN = bind
		}
	}
	advertise := b.AdvertiseAddrWAN
	if b.LoopbackOnly && b.AdvertiseWAN == "" && b.BindWAN == "" {
		advertise = loopback
	}
	b.WAN = Endpoint{netip.AddrPortFrom(bind, port), netip.AddrPortFrom(advertise, port)}

	if b.Server && b.PrimaryDatacenter != b.Datacenter {
		b.require("primary_datacenter", b.Ports.SerfWAN >= 0, "cannot be reached with ports.serf_wan = -1")
		b.leaveToPrimary()
	}
}

// leaveToPrimary drops the settings that would make what a secondary only copies.
func (b *builder) leaveToPrimary() {
	ignore := func(key string, set bool) {
		if set {
			b.warn(b.origin(key), "%s is ignored in a secondary datacenter, which copies that from the primary", key)
		}
	}
	ignore("acl.tokens.initial_management", b.ACL.Tokens.InitialManagement != "")
	ignore("config_entries.bootstrap", len(b.BootstrapEntries) > 0)
	ignore("connect.ca_config", b.Connect.CAConfig != (mesh.Settings{}).CAConfig)
	b.ACL.Tokens.InitialManagement = ""
	b.BootstrapEntries = nil
	b.Connect.CAConfig = mesh.Settings{}.CAConfig
}
