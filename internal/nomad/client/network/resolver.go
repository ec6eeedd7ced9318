package network

import (
	"cmp"
	"net/netip"
	"os"
	"slices"
	"strings"

	"muster/internal/nomad/nodeapi"
)

// The node's own files.
const (
	ResolvConfPath = "/etc/resolv.conf"
	HostsPath      = "/etc/hosts"
	// upstreamResolvConf lists the servers behind systemd-resolved's stub on 127.0.0.53.
	upstreamResolvConf = "/run/systemd/resolve/resolv.conf"
)

// ResolvConf returns an allocation's resolv.conf, or "" if the node's own will do.
// ownNetwork says that the allocation cannot reach the servers on the node's loopback.
func ResolvConf(dns nodeapi.DNS, ownNetwork bool) string {
	node, _ := os.ReadFile(ResolvConfPath) // a node without them has no servers to pass on
	upstream, _ := os.ReadFile(upstreamResolvConf)
	return mergeResolvConf(string(node), string(upstream), dns, ownNetwork)
}

// NameServers returns the servers of an allocation that has a network of its own.
func NameServers(dns nodeapi.DNS) []string {
	node, _ := os.ReadFile(ResolvConfPath)
	servers := parseResolvConf(cmp.Or(ResolvConf(dns, true), string(node))).Servers
	return slices.DeleteFunc(servers, func(server string) bool {
		_, err := netip.ParseAddr(server)
		return err != nil
	})
}

func mergeResolvConf(node, upstream string, dns nodeapi.DNS, ownNetwork bool) string {
	own := parseResolvConf(node)
	unreachable := ownNetwork && slices.ContainsFunc(own.Servers, isLoopback)
	if dns.Empty() && !unreachable {
		return ""
	}
	if unreachable {
		own.Servers = firstOf(slices.DeleteFunc(own.Servers, isLoopback), slices.DeleteFunc(parseResolvConf(upstream).Servers, isLoopback))
	}
	var text strings.Builder
	line := func(keyword string, words ...string) {
		if len(words) > 0 {
			text.WriteString(keyword + " " + strings.Join(words, " ") + "\n")
		}
	}
	text.WriteString("# Muster wrote this file for the allocation.\n")
	for _, server := range firstOf(dns.Servers, own.Servers) {
		line("nameserver", server)
	}
	line("search", firstOf(dns.Searches, own.Searches)...)
	line("options", firstOf(dns.Options, own.Options)...)
	return text.String()
}

func parseResolvConf(text string) (dns nodeapi.DNS) {
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		switch words[0] {
		case "nameserver":
			dns.Servers = append(dns.Servers, words[1])
		case "search", "domain": // the last one counts
			dns.Searches = words[1:]
		case "options":
			dns.Options = append(dns.Options, words[1:]...)
		}
	}
	return dns
}

func isLoopback(server string) bool {
	address, _ := netip.ParseAddr(server)
	return address.IsLoopback()
}

func firstOf(preferred, fallback []string) []string {
	if len(preferred) > 0 {
		return preferred
	}
	return fallback
}

// Hosts returns the node's hosts file, after a line for the allocation's own name.
func Hosts(hostname string, status nodeapi.NetworkStatus) string {
	node, _ := os.ReadFile(HostsPath)
	return OwnAddress(status) + " " + hostname + "\n" + string(node)
}

// OwnAddress returns the address that an allocation's host name stands for.
func OwnAddress(status nodeapi.NetworkStatus) string {
	if status.Address == "" {
		return "127.0.0.1"
	}
	return status.Address
}
