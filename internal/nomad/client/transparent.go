package client

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	consul "github.com/hashicorp/consul/api"

	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/client/network"
	"muster/internal/nomad/jobspec"
)

// This file sets an allocation up for its transparent proxy.

// redirect returns what the allocation's network must send to its proxy, or nil. It needs the allocation's lock.
func (a *allocRunner) redirect() *network.Redirect {
	t := jobspec.TransparentProxy(a.group())
	if t == nil {
		return nil
	}
	r := &network.Redirect{
		UID: t.UID, InboundPort: uint16(a.listeningPort(t.ProxyPort)), OutboundPort: t.OutboundPort,
		ExcludedPorts: t.ExcludedPorts, ExcludedCIDRs: t.ExcludedCIDRs, ExcludedUIDs: t.ExcludedUIDs,
	}
	if t.DNS {
		r.DNSPort = jobspec.TransparentDNSPort
	}
	for _, label := range t.OpenPorts {
		r.OpenPorts = append(r.OpenPorts, uint16(a.listeningPort(label)))
	}
	return r
}

// makeTransparent makes a sidecar's registration that of a transparent proxy. It needs the allocation's lock.
func (a *allocRunner) makeTransparent(proxy *consul.AgentServiceConnectProxyConfig) {
	t := jobspec.TransparentProxy(a.group())
	proxy.Mode = consul.ProxyModeTransparent
	proxy.TransparentProxy = &consul.TransparentProxyConfig{OutboundListenerPort: int(t.OutboundPort)}
	if t.DNS {
		proxy.Config["transparent_dns_port"] = jobspec.TransparentDNSPort
	}
	if len(a.Recursors) > 0 {
		proxy.Config["transparent_dns_recursors"] = a.Recursors
	}
}

// redirectedServers returns the name servers that tasks are given in place of recursors.
// The proxy gets only the queries that are sent by IPv4, whatever their address.
func redirectedServers(recursors []string) []string {
	servers := slices.DeleteFunc(slices.Clone(recursors), func(text string) bool {
		address, _ := netip.ParseAddr(text)
		return !address.Is4()
	})
	if len(servers) == 0 {
		return []string{"127.0.0.1"}
	}
	return servers
}

// underTransparentProxy returns the user of a task, given the one that it would have without a transparent proxy.
// The rules know the proxy by its user, so no other task may have that.
func (t *taskRunner) underTransparentProxy(user *driver.User) (*driver.User, error) {
	var proxy *jobspec.Transparent
	t.alloc.locked(func() { proxy = jobspec.TransparentProxy(t.alloc.group()) })
	switch {
	case proxy == nil || user == nil:
		return user, nil
	case t.driver == jobspec.ProxyDriver:
		return &driver.User{Name: strconv.Itoa(int(proxy.UID)), Home: user.Home, UID: int(proxy.UID), GID: user.GID}, nil
	case user.UID == int(proxy.UID):
		return nil, fmt.Errorf("the user %q has the transparent proxy's uid %d, so the task's connections would not go to the proxy", user.Name, proxy.UID)
	}
	return user, nil
}
