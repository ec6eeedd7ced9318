package gateway

import (
	"net"
	"slices"
	"strings"

	"muster/internal/lib/proxyconf"
	"muster/internal/mesh/chain"
	"muster/internal/mesh/entry"
	"muster/internal/store"
)

// ingressListeners takes the gateway's links, with any "*" written out.
func ingressListeners(in *entry.Ingress, links []entry.Link, datacenter string) (listeners []Listener) {
	for _, written := range in.Listeners {
		l := Listener{Port: written.Port, Protocol: written.Protocol}
		if tls := in.TLSOf(written); tls.Enabled {
			l.TLS = &TLS{TLSVersions: tls.TLSVersions, SignedHosts: signedHosts(in, datacenter)}
		}
		for _, link := range links {
			if link.Port == l.Port {
				l.Hosts = append(l.Hosts, ingressHost(in, link))
			}
		}
		listeners = append(listeners, l)
	}
	return listeners
}

func ingressHost(in *entry.Ingress, link entry.Link) Host {
	b := Backend{
		Service: link.Service.Name, Limits: proxyconf.MergeLimits(&link.Ingress.Limits, in.Defaults),
		RequestHeaders: listOf(link.Ingress.RequestHeaders), ResponseHeaders: listOf(link.Ingress.ResponseHeaders),
	}
	if len(link.Hosts) > 0 {
		return only(b, link.Hosts...)
	}
	return only(b, strings.ToLower(b.Service)+".ingress.*")
}

func listOf(changes *chain.HeaderChanges) []chain.HeaderChanges {
	if changes == nil {
		return nil
	}
	return []chain.HeaderChanges{*changes}
}

// signedHosts returns, in order, the names for the certificate of an ingress gateway. There are none if it has no TLS.
func signedHosts(in *entry.Ingress, datacenter string) (hosts []string) {
	for _, l := range in.Listeners {
		if !in.TLSOf(l).Enabled {
			continue
		}
		hosts = append(hosts, "*.ingress.consul", "*.ingress."+datacenter+".consul")
		for _, s := range l.Services {
			for _, host := range s.Hosts {
				if bare, _, err := net.SplitHostPort(host); err == nil {
					host = bare
				}
				hosts = append(hosts, host)
			}
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// SignedHosts returns the names that the CA may put in the certificate of the ingress gateway with that name.
func SignedHosts(s *store.Snapshot, name, datacenter string) []string {
	if e := entry.IngressGateway.Get(s, name); e != nil {
		return signedHosts(e.Ingress, datacenter)
	}
	return nil
}
