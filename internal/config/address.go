package config

import (
	"cmp"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/go-sockaddr"
	"github.com/hashicorp/go-sockaddr/template"

	"muster/internal/nomad/client/network"
)

func (b *builder) resolveAddresses() {
	b.within("ports.http", b.Ports.HTTP, -1, math.MaxUint16)
	b.within("ports.https", b.Ports.HTTPS, -1, math.MaxUint16)
	b.within("ports.dns", b.Ports.DNS, -1, math.MaxUint16)
	b.within("ports.serf_lan", b.Ports.SerfLAN, 0, math.MaxUint16)
	b.within("ports.server", b.Ports.Server, 0, math.MaxUint16)
	b.within("ports.expose_min_port", b.Ports.ExposeMin, 0, math.MaxUint16)
	b.within("ports.expose_max_port", b.Ports.ExposeMax, b.Ports.ExposeMin, math.MaxUint16)
	b.within("ports.sidecar_min_port", b.Ports.SidecarMin, 0, math.MaxUint16)
	b.within("ports.sidecar_max_port", b.Ports.SidecarMax, b.Ports.SidecarMin, math.MaxUint16)

	b.resolveBind()
	b.AdvertiseAddrWAN = b.advertised("advertise_addr_wan", b.AdvertiseWAN, b.AdvertiseAddr)
	b.Cluster = b.endpointAt(b.Ports.Server)
	b.Gossip = b.endpointAt(b.Ports.SerfLAN)
	b.HTTPAddrs, b.HTTPSockets = b.listeners("addresses.http", b.Addresses.HTTP, b.Ports.HTTP)
	b.DNSAddrs, _ = b.listeners("addresses.dns", b.Addresses.DNS, b.Ports.DNS)

	if b.TaggedAddresses == nil {
		b.TaggedAddresses = map[string]string{}
	}
	for tag, addr := range map[string]netip.Addr{"lan": b.AdvertiseAddr, "wan": b.AdvertiseAddrWAN} {
		family := "_ipv4"
		if addr.Is6() {
			family = "_ipv6"
		}
		for _, tag := range []string{tag, tag + family} {
			b.TaggedAddresses[tag] = cmp.Or(b.TaggedAddresses[tag], addr.String())
		}
	}
	written := b.Recursors
	b.Recursors = nil
	for i, text := range written {
		b.Recursors = b.addHosts(b.Recursors, b.origins["recursors"][i], "recursors", text, "53")
	}
}

func (b *builder) resolveBind() {
	guarded := b.gossipGuarded() && (!b.Server || b.clusterPortGuarded())
	switch {
	case b.Bind != "":
		b.BindAddr = b.oneAddr("bind_addr", b.Bind)
		b.AdvertiseAddr = b.advertised("advertise_addr", b.Advertise, b.BindAddr)
	case b.Advertise != "":
		b.AdvertiseAddr = b.advertised("advertise_addr", b.Advertise, netip.Addr{})
		b.BindAddr, _ = b.bindForPeers(guarded, "advertise_addr", b.AdvertiseAddr.String())
	case guarded:
		b.BindAddr = netip.IPv4Unspecified()
		b.AdvertiseAddr = b.advertised("advertise_addr", "", b.BindAddr)
	default:
		b.BindAddr = loopback
		b.AdvertiseAddr = loopback
		b.LoopbackOnly = true
		// The node's services need not be on loopback too, and DNS and HTTP may have callers elsewhere.
		if private := privateAddrs(true); len(private) == 1 {
			b.AdvertiseAddr = private[0]
		}
	}
}

func (b *builder) endpointAt(port int) Endpoint {
	advertise := b.AdvertiseAddr
	if b.LoopbackOnly {
		advertise = loopback
	}
	return Endpoint{netip.AddrPortFrom(b.BindAddr, uint16(port)), netip.AddrPortFrom(advertise, uint16(port))}
}

// expand returns the words of a go-sockaddr template, or of plain text.
func (b *builder) expand(at origin, key, text string) []string {
	if strings.Contains(text, "{{") {
		var err error
		if text, err = template.Parse(text); err != nil {
			b.fail(at, "%s: %v", key, err)
			return nil
		}
	}
	words := strings.Fields(text)
	if len(words) == 0 {
		b.fail(at, "%s yields no address", key)
	}
	return words
}

func (b *builder) addr(key, word string) netip.Addr {
	addr, err := netip.ParseAddr(strings.Trim(word, "[]"))
	b.require(key, err == nil, "must be an IP address with no port, not %.100q", word)
	return addr.Unmap()
}

func (b *builder) oneAddr(key, text string) netip.Addr {
	words := b.expand(b.origin(key), key, text)
	if len(words) == 0 {
		return netip.Addr{}
	}
	b.require(key, len(words) == 1, "must be one address, not %.200q", words)
	return b.addr(key, words[0])
}

// advertised returns the address written, else the usual one. For a wildcard,
// that is the machine's only private IPv4 or global IPv6 address.
func (b *builder) advertised(key, text string, usual netip.Addr) netip.Addr {
	if text != "" {
		addr := b.oneAddr(key, text)
		b.require(key, !addr.IsUnspecified(), "cannot be %s: nobody can connect to it", addr)
		return addr
	}
	if !usual.IsUnspecified() {
		return usual
	}
	found := privateAddrs(usual.Is4())
	if len(found) != 1 {
		b.fail(b.origin("bind_addr"), "cannot choose an address to advertise, since this machine has %d private ones %v: set bind_addr or advertise_addr", len(found), found)
		return netip.Addr{}
	}
	return found[0]
}

// privateAddrs returns this machine's private IPv4 addresses, or its global IPv6 ones.
func privateAddrs(v4 bool) (found []netip.Addr) {
	private, _ := sockaddr.GetPrivateIPs()
	public, _ := sockaddr.GetPublicIPs()
	for _, word := range strings.Fields(private + " " + public) {
		addr, _ := netip.ParseAddr(word)
		if addr.IsGlobalUnicast() && addr.Is4() == v4 && (addr.Is6() || strings.Contains(" "+private+" ", " "+word+" ")) {
			found = append(found, addr)
		}
	}
	return slices.DeleteFunc(found, isOnBridge)
}

// isOnBridge reports whether an address is that of the allocations' usual bridge, which
// an agent must not advertise, nor be kept from starting again by.
func isOnBridge(addr netip.Addr) bool {
	bridge, err := net.InterfaceByName(network.DefaultSettings.BridgeName)
	if err != nil {
		return false
	}
	listed, _ := bridge.Addrs()
	return slices.ContainsFunc(listed, func(own net.Addr) bool { return strings.HasPrefix(own.String(), addr.String()+"/") })
}

// listeners returns where one protocol listens: at its own addresses, else at client_addr.
func (b *builder) listeners(key, text string, port int) (addrs []netip.AddrPort, sockets []string) {
	if port <= 0 {
		return nil, nil
	}
	if text == "" {
		key = "client_addr"
		text = cmp.Or(b.Client, "127.0.0.1")
	}
	for _, word := range b.expand(b.origin(key), key, text) {
		if path, ok := strings.CutPrefix(word, "unix://"); ok && path != "" && key == "addresses.http" {
			sockets = append(sockets, path)
		} else if addr := netip.AddrPortFrom(b.addr(key, word), uint16(port)); !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	return addrs, sockets
}

// addHosts adds the hosts that text expands to, and gives port, if any, to those that have none.
func (b *builder) addHosts(hosts []string, at origin, key, text, port string) []string {
	for _, host := range b.expand(at, key, text) {
		if _, given, err := net.SplitHostPort(host); err == nil {
			if _, err := strconv.ParseUint(given, 10, 16); err != nil {
				b.fail(at, "%s: %.100q is not a host and a port", key, host)
			}
		} else if port != "" {
			host = net.JoinHostPort(strings.Trim(host, "[]"), port)
		}
		if !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}
