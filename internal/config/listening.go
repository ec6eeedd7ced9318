package config

import (
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"muster/internal/cluster"
)

// This file decides where a port listens if the configuration does not say, and refuses what would be unsafe.

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// GossipDir returns where gossip keeps its members and keys, which is empty if it keeps none.
func (c *Config) GossipDir() string {
	if c.DataDir == "" || c.Dev {
		return ""
	}
	return filepath.Join(c.DataDir, "serf")
}

// findGossipKey also counts a saved keyring, which takes the place of encrypt after the first start.
func (b *builder) findGossipKey() {
	b.HasGossipKey = b.Encrypt != "" || b.Membership.Managed || !b.DisableKeyringFile && cluster.HasKeyring(b.GossipDir())
}

func (b *builder) gossipGuarded() bool { return b.HasGossipKey && b.EncryptVerifyIncoming }

// clusterPortGuarded reports whether a stranger can do nothing there. A scheduler's
// nodes have no gossip key, so only ACLs or certificates keep a stranger from running jobs.
func (b *builder) clusterPortGuarded() bool {
	return b.TLS.Cluster.VerifyIncoming || b.gossipGuarded() && (b.ACL.Enabled || !b.hasScheduler)
}

// chooseBind returns where a port listens for which the configuration names no address to listen on. advertised is the host
// that it gives for others to use, if any. confined is true if the result is loopback for want of a guard and an address.
func chooseBind(guarded bool, advertised string) (bind netip.Addr, confined bool) {
	addr, _ := netip.ParseAddr(advertised)
	switch {
	case addr.IsLoopback():
		return addr, false
	case guarded:
		return netip.IPv4Unspecified(), false
	case IsOwnAddr(addr):
		return addr, false
	}
	return loopback, true
}

// bindForPeers is chooseBind for a port that other agents use. It refuses an address under key that leads here only through NAT.
func (b *builder) bindForPeers(guarded bool, key, advertised string) (bind netip.Addr, confined bool) {
	bind, confined = chooseBind(guarded, advertised)
	if confined && advertised != "" {
		b.require(key, false, "is not an address of this machine, and nothing guards its port: set bind_addr to the address to listen on, or set %s", b.guards())
		return bind, false
	}
	if !bind.IsUnspecified() && !bind.IsLoopback() {
		b.notice("The cluster port and gossip listen only on the address that is advertised for them, because bind_addr is not set and nothing guards them.")
	}
	return bind, confined
}

// IsOwnAddr reports whether one of this machine's interfaces has addr.
func IsOwnAddr(addr netip.Addr) bool {
	own, _ := net.InterfaceAddrs()
	return slices.ContainsFunc(own, func(a net.Addr) bool {
		prefix, err := netip.ParsePrefix(a.String())
		return err == nil && prefix.Addr() == addr
	})
}

func isLoopbackHost(hostAndPort string) bool {
	host, _, err := net.SplitHostPort(hostAndPort)
	if err != nil {
		host = strings.Trim(hostAndPort, "[]")
	}
	addr, _ := netip.ParseAddr(host)
	return addr.IsLoopback() || strings.EqualFold(host, "localhost")
}

func isRemoteHost(host string) bool { return !isLoopbackHost(host) }

// reasonForPeers says what shows that the agent must gossip with other machines. It is empty if nothing does.
func (b *builder) reasonForPeers() string {
	switch {
	case b.RetryJoinLookups != nil || slices.ContainsFunc(b.RetryJoin, isRemoteHost):
		return b.spell("retry_join") + " names other machines"
	case b.RetryJoinWANLookups != nil || slices.ContainsFunc(b.RetryJoinWAN, isRemoteHost):
		return "retry_join_wan names other machines"
	case b.Server && !b.NomadOnly && (b.AdvertiseWAN != "" || b.BindWAN != "") && !b.WAN.Advertise.Addr().IsLoopback():
		return "it has an address for the WAN"
	case b.RetryJoin == nil && !b.Server:
		return "it is a client agent"
	case b.RetryJoin == nil && !b.Bootstrap:
		return "it waits for other servers"
	}
	remembered, err := cluster.PreviousAddressesIn(b.GossipDir(), b.NodeName, b.NodeName+"."+b.Datacenter)
	if err != nil {
		b.warn(b.origin("data_dir"), "cannot tell whether this agent had peers in its last run: %v", err)
	}
	if i := slices.IndexFunc(remembered, isRemoteHost); i >= 0 {
		return "its last run gossiped with " + remembered[i]
	}
	return ""
}

// guards names the settings that would let the agent listen on every address.
func (b *builder) guards() string {
	more := "acl.enabled or tls.internal_rpc.verify_incoming"
	if b.NomadOnly {
		more = "acl.enabled or tls.rpc"
	}
	key := b.spell("encrypt") + " (`muster keygen` makes a key)"
	if b.HasGossipKey {
		key = b.spell("encrypt_verify_incoming")
	}
	switch needsMore := b.Server && b.hasScheduler && !b.ACL.Enabled && !b.TLS.Cluster.VerifyIncoming; {
	case needsMore && b.gossipGuarded():
		return more
	case needsMore:
		return key + " together with " + more
	}
	return key
}

// keepToLoopback is for ports that listen on loopback because nothing guards them. It refuses if the agent evidently needs peers.
func (b *builder) keepToLoopback(ports string) {
	remedies := fmt.Sprintf("set bind_addr to the address to listen on, or set %s", b.guards())
	if why := b.reasonForPeers(); why != "" {
		b.fail(origin{}, "this agent needs peers, since %s, but %s would listen on loopback, because no address is set and nothing guards them: %s", why, ports, remedies)
		return
	}
	b.notice("%s listen on loopback, because no address is set and nothing guards them. If other machines must reach them, %s.", ports, remedies)
}

// checkListening comes after the addresses and the joins of an agent with the Consul API.
func (b *builder) checkListening() {
	switch {
	case b.faults != nil:
	case b.LoopbackOnly && b.Server:
		b.keepToLoopback("the cluster port and gossip")
	case b.LoopbackOnly:
		b.keepToLoopback("the gossip ports")
	case b.Bind == "" && !b.BindAddr.IsUnspecified() && b.Server && b.Ports.SerfWAN >= 0 && b.AdvertiseAddrWAN != b.AdvertiseAddr:
		b.fail(b.origin("advertise_addr"), "this server has two addresses, and nothing guards its ports: set bind_addr, to 0.0.0.0 for both, or set %s", b.guards())
	}
	b.checkClusterPort()
	b.noteBootstrap(slices.Concat(b.HTTPAddrs, b.HTTPSAddrs))
}

func (b *builder) notice(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(b.Notices, text) {
		b.Notices = append(b.Notices, text)
	}
}

// checkClusterPort refuses a port on which anybody could speak Raft, whatever ACLs say.
func (b *builder) checkClusterPort() {
	if !b.Server || !b.ACL.Enabled || b.Cluster.Bind.Addr().IsLoopback() || b.TLS.Guarded() || b.faults != nil {
		return
	}
	certificates := "tls.internal_rpc.verify_incoming and verify_outgoing"
	if b.NomadOnly {
		certificates = "tls.rpc"
	}
	if !b.HasGossipKey {
		b.fail(b.origin("acl.enabled"), "ACLs are on, but whoever reaches the cluster port at %s could get round them: set %s to one key from `muster keygen` on every agent that gossips, "+
			"or give the agents certificates and set %s, or set bind_addr to 127.0.0.1. "+
			"To add the key to a running cluster without an outage, set %s and %s to false at first", b.Cluster.Bind, b.spell("encrypt"), certificates,
			b.spell("encrypt_verify_incoming"), b.spell("encrypt_verify_outgoing"))
	} else if !b.EncryptVerifyIncoming {
		key := b.spell("encrypt_verify_incoming")
		b.warn(b.origin(key), "%s is false, so the gossip key guards nothing, and whoever reaches the cluster port can get round ACLs: "+
			"remove it once every agent has the key", key)
	}
}

// noteBootstrap tells a new server, whose API other machines can reach, that they cannot bootstrap its ACLs.
func (b *builder) noteBootstrap(api []netip.AddrPort) {
	exposed := slices.ContainsFunc(api, func(at netip.AddrPort) bool { return !at.Addr().IsLoopback() })
	wanted := b.Server && b.ACL.Enabled && !b.Membership.Managed && b.ACL.Tokens.InitialManagement == "" && b.PrimaryDatacenter == b.Datacenter
	if _, hasRun := cluster.FormatIn(b.DataDir); exposed && wanted && !hasRun && b.Snapshots.RestoreFile == "" {
		b.notice("`acl bootstrap` is granted only over loopback or a Unix socket, or to a client certificate.")
	}
}
