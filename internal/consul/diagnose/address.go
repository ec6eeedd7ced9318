package diagnose

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"muster/internal/consul/catalog"
	"muster/internal/ops/why"
)

// addresses finds the instances that nobody can dial. One behind a sidecar is meant to be so.
func (q *Inquiry) addresses(name string, instances []catalog.Instance) {
	odd := slices.DeleteFunc(slices.Clone(instances), func(i catalog.Instance) bool { return !onLoopback(i) && !lacksPort(i) })
	if len(odd) == 0 {
		return
	}
	proxies := q.List("addresses", catalog.ForMesh, name, nil)
	for _, i := range odd {
		if proxies.Whole && !HasSidecar(i, proxies.Instances) {
			q.Address(i)
		}
	}
}

// HasSidecar reports whether one of proxies stands in front of an instance.
func HasSidecar(i catalog.Instance, proxies []catalog.Instance) bool {
	return slices.ContainsFunc(proxies, func(p catalog.Instance) bool {
		if p.Service.Kind != catalog.ProxyKind || p.Node.Node != i.Node.Node {
			return false
		}
		return p.Service.Proxy.DestinationServiceID == "" || p.Service.Proxy.DestinationServiceID == i.Service.ID
	})
}

// Address adds a finding if other machines cannot dial an instance at its registered address.
func (q *Inquiry) Address(i catalog.Instance) {
	name := i.Service.Service
	if onLoopback(i) {
		q.Find(why.Finding{
			Cause: Loopback, Problem: fmt.Sprintf("%q is registered at a loopback address, which other machines cannot reach.", name),
			Evidence: []string{fmt.Sprintf("%s has the address %s, and the node has %s", Describe(i), i.Service.Address, i.Node.Address)},
			Fix:      "Register it without an address, so that it has its node's, and have the program listen there.",
		})
	}
	if lacksPort(i) {
		q.Find(why.Finding{
			Cause: NoPort, Problem: fmt.Sprintf("%q is registered without a port, so SRV records and the catalog give port 0.", name),
			Evidence: []string{Describe(i)}, Fix: "Set port in its registration, or in the job's service block.",
		})
	}
}

// onLoopback is false where the node is on loopback too, since the whole cluster is then on one machine.
func onLoopback(i catalog.Instance) bool {
	return isLoopback(i.Service.Address) && !isLoopback(i.Node.Address)
}

func isLoopback(host string) bool {
	address, _ := netip.ParseAddr(strings.Trim(host, "[]"))
	return address.IsLoopback() || strings.EqualFold(host, "localhost")
}

// lacksPort is false for a gateway, whose ports may be those of its config entry.
func lacksPort(i catalog.Instance) bool {
	return i.Service.DefaultPort() == 0 && i.Service.SocketPath == "" && !i.Service.Kind.IsGateway()
}
