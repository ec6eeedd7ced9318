package config

import (
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/hashicorp/go-sockaddr"
)

// binding returns the key and the text that say where a protocol listens. The text is empty if nothing does.
func (b *nomadBuilder) binding(protocol, address string) (key, text string) {
	if address != "" {
		return "addresses." + protocol, address
	}
	return "bind_addr", b.nomad.Bind
}

// resolveEndpoints places the cluster port and gossip of a server without the Consul API.
func (b *nomadBuilder) resolveEndpoints() {
	d := &b.nomad
	var gossipConfined bool
	b.Cluster, b.LoopbackOnly = b.endpoint("rpc", d.Addresses.RPC, d.Advertise.RPC, d.Ports.RPC, b.clusterPortGuarded())
	// Other servers find the cluster port at the address of gossip, so that is of no use beyond the cluster port's reach.
	guarded := b.gossipGuarded() && !b.LoopbackOnly
	b.Gossip, gossipConfined = b.endpoint("serf", d.Addresses.Serf, d.Advertise.Serf, d.Ports.Serf, guarded)
	switch {
	case b.LoopbackOnly && !b.Gossip.Bind.Addr().IsLoopback():
		b.fail(origin{}, "gossip has an address and the cluster port has none: set addresses.rpc or bind_addr")
	case b.LoopbackOnly:
		b.keepToLoopback("the cluster port and gossip")
	case gossipConfined && !b.Cluster.Advertise.Addr().IsLoopback():
		b.require(serverJoinKey+".retry_join", b.RetryJoin == nil || b.reasonForPeers() != "", "needs addresses.serf or bind_addr")
		b.Gossip.Advertise = netip.AddrPortFrom(b.Cluster.Advertise.Addr(), b.Gossip.Advertise.Port())
		b.keepToLoopback("the gossip ports")
	}
	b.checkClusterPort()
}

// endpoint also reports whether the port listens on loopback for want of an address and a guard.
func (b *nomadBuilder) endpoint(protocol, address, advertise string, port int, guarded bool) (_ Endpoint, confined bool) {
	b.within("ports."+protocol, port, 1, math.MaxUint16)
	key := "advertise." + protocol
	host, advertisedPort := b.writtenHost(key, advertise, port)
	var advertised netip.Addr
	if host != "" {
		advertised = b.lookUp(key, host)
		host = advertised.String()
	}
	var bind netip.Addr
	if bindKey, text := b.binding(protocol, address); text != "" {
		bind = b.oneAddr(bindKey, text)
	} else {
		bind, confined = b.bindForPeers(guarded, key, host)
	}
	if host == "" {
		advertised = b.reachableAt(key, bind)
	}
	return Endpoint{netip.AddrPortFrom(bind, uint16(port)), netip.AddrPortFrom(advertised, advertisedPort)}, confined
}

func (b *nomadBuilder) lookUp(key, host string) netip.Addr {
	addr, err := netip.ParseAddr(host)
	if err != nil && b.faults == nil {
		found, err := net.ResolveIPAddr("ip", host)
		b.valid(key, err)
		if err == nil {
			addr, _ = netip.AddrFromSlice(found.IP)
		}
	}
	return addr.Unmap()
}

// reachableAt returns the bound address or, for a wildcard, this machine's first private one.
func (b *nomadBuilder) reachableAt(key string, bind netip.Addr) netip.Addr {
	if !bind.IsUnspecified() {
		return bind
	} else if b.besideConsul {
		return b.AdvertiseAddr
	}
	host, _ := sockaddr.GetPrivateIP()
	addr, err := netip.ParseAddr(host)
	b.require(key, err == nil, "or bind_addr is needed, since this machine has no private address")
	return addr
}

// writtenHost reads a key of the advertise block. The host is empty if that is not set.
func (b *nomadBuilder) writtenHost(key, text string, usualPort int) (host string, port uint16) {
	if text == "" {
		return "", uint16(usualPort)
	}
	hosts := b.addHosts(nil, b.origin(key), key, text, strconv.Itoa(usualPort))
	if len(hosts) != 1 {
		b.require(key, false, "must be one address, not %.200q", hosts)
		return "", 0
	}
	host, written, _ := net.SplitHostPort(hosts[0])
	addr, _ := netip.ParseAddr(host)
	b.require(key, host != "" && !addr.IsUnspecified(), "cannot be %.100q: nobody can connect to it", hosts[0])
	number, _ := strconv.ParseUint(written, 10, 16)
	return host, uint16(number)
}

func (b *nomadBuilder) resolveHTTP() {
	d, s := &b.nomad, b.Scheduler
	b.within("ports.http", d.Ports.HTTP, 1, math.MaxUint16)
	if b.besideConsul && !b.isSet("tls.http") && b.HTTPSAddrs != nil {
		s.HTTPS = true
		if !b.Membership.Managed {
			b.notice("The scheduler's API speaks HTTPS, as Consul's does. Give its clients an https:// address, or set tls.http = false in the scheduler's configuration.")
		}
	}
	host, port := b.writtenHost("advertise.http", d.Advertise.HTTP, d.Ports.HTTP)
	for _, addr := range b.httpBinds(host) {
		if at := netip.AddrPortFrom(addr, uint16(d.Ports.HTTP)); !slices.Contains(s.HTTPAddrs, at) {
			s.HTTPAddrs = append(s.HTTPAddrs, at)
		}
	}
	if s.HTTPAddrs == nil {
		return
	}
	b.addPlainOnLoopback()
	if host == "" {
		host = b.reachableAt("advertise.http", s.HTTPAddrs[0].Addr()).String()
	}
	s.HTTPAdvertise = net.JoinHostPort(host, strconv.Itoa(int(port)))
	b.noteBootstrap(s.HTTPAddrs)
}

// addPlainOnLoopback gives a managed agent's scheduler plain HTTP at each loopback address where Consul's API has it, and HTTPS leaves the port free.
func (b *nomadBuilder) addPlainOnLoopback() {
	s := b.Scheduler
	if !b.Membership.Managed || !s.HTTPS || b.isSet("tls.http") {
		return
	}
	for _, theirs := range b.HTTPAddrs {
		taken := slices.ContainsFunc(s.HTTPAddrs, func(at netip.AddrPort) bool { return at.Addr() == theirs.Addr() || at.Addr().IsUnspecified() })
		if theirs.Addr().IsLoopback() && !taken {
			s.PlainAddrs = append(s.PlainAddrs, netip.AddrPortFrom(theirs.Addr(), uint16(b.nomad.Ports.HTTP)))
		}
	}
}

func (b *nomadBuilder) httpBinds(advertised string) (addrs []netip.Addr) {
	if key, text := b.binding("http", b.nomad.Addresses.HTTP); text != "" {
		for _, word := range b.expand(b.origin(key), key, text) {
			addrs = append(addrs, b.addr(key, word))
		}
		return addrs
	}
	if b.besideConsul {
		addrs = b.consulBinds()
		b.Scheduler.WritesFrom = b.HTTP.AllowWriteHTTPFrom
		if !b.Membership.Managed {
			b.notice("The scheduler's API listens on %v, as Consul's does. To have it elsewhere, set addresses.http in the scheduler's configuration.", addrs)
		}
		return addrs
	}
	guarded := b.ACL.Enabled || b.TLS.HTTPS.VerifyIncoming
	bind, confined := chooseBind(guarded, advertised)
	if confined {
		b.notice("The HTTP API listens on loopback, because no address of this machine is set and nothing guards it. " +
			"If other machines must reach it, set addresses.http or bind_addr, or set acl.enabled or tls.verify_https_client.")
	}
	if bind.IsUnspecified() || bind.IsLoopback() {
		return []netip.Addr{bind}
	}
	b.notice("The HTTP API listens on loopback and on %s, which advertise.http names. Nothing guards it.", bind)
	return []netip.Addr{bind, loopback}
}

// consulBinds returns where Consul's API speaks the protocol of the scheduler's. Plain HTTP never takes an address of HTTPS.
func (b *nomadBuilder) consulBinds() (addrs []netip.Addr) {
	theirs := b.HTTPAddrs
	if b.Scheduler.HTTPS && b.HTTPSAddrs != nil {
		theirs = b.HTTPSAddrs
	}
	for _, at := range theirs {
		addrs = append(addrs, at.Addr())
	}
	if addrs == nil {
		return []netip.Addr{loopback}
	}
	return addrs
}

// noteKeyless tells a scheduler's server whom the credentials that it has do not keep out.
func (b *nomadBuilder) noteKeyless() {
	switch local := b.Cluster.Bind.Addr().IsLoopback(); {
	case !b.Server || b.Dev || b.TLS.Guarded():
	case !local && b.HasGossipKey && !b.ACL.Enabled:
		b.notice("Nodes have no gossip key, so whoever reaches the cluster port can run jobs. To prevent that, set acl.enabled or give the agents certificates.")
	case local && !b.HasGossipKey && b.ACL.Enabled && b.nomad.Client.Enabled:
		b.notice("This server runs tasks, which can reach its cluster port on loopback and so get round ACLs. To prevent that, set %s.", b.spell("encrypt"))
	}
}
