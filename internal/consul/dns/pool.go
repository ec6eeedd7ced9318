package dns

import (
	"cmp"
	"encoding/hex"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"muster/internal/consul/catalog"
)

// maxNodeLabel is the longest node name that leaves room for a datacenter and a domain.
const maxNodeLabel = 128

// A location is where a node or an instance is reached: at a host name, or at one address or one of each family.
type location struct {
	v4, v6 netip.Addr
	host   string
}

func parseAddress(text string) netip.Addr {
	address, _ := netip.ParseAddr(strings.Trim(text, "[]"))
	return address.Unmap().WithZone("")
}

// locate returns the location of an address. The tagged addresses lan4 and lan6 may add the other family.
func locate(address, lan4, lan6 string) location {
	var l location
	if !parseAddress(address).IsValid() {
		if isHostName(address) {
			l.host = dns.Fqdn(address)
		}
		return l
	}
	for _, text := range [...]string{lan4, lan6, address} {
		if parsed := parseAddress(text); parsed.Is4() {
			l.v4 = parsed
		} else if parsed.Is6() {
			l.v6 = parsed
		}
	}
	return l
}

func locateNode(n *catalog.Node) location {
	return locate(n.Address, n.TaggedAddresses["lan_ipv4"], n.TaggedAddresses["lan_ipv6"])
}

// An endpoint is an instance, with what its records are made of.
type endpoint struct {
	catalog.Instance
	location
	status catalog.Status
}

func newEndpoint(i catalog.Instance) *endpoint {
	e := &endpoint{Instance: i, status: i.Status()}
	if s := i.Service; s.Address != "" {
		e.location = locate(s.Address, s.TaggedAddresses["lan_ipv4"].Address, s.TaggedAddresses["lan_ipv6"].Address)
	} else {
		e.location = locateNode(i.Node)
	}
	return e
}

// target returns the host name of an endpoint that has an IP address, without the datacenter and the domain, and what that name resolves to.
func (e *endpoint) target() (string, location) {
	node := e.Node.Node
	if e.Service.Address == "" && len(node) <= maxNodeLabel && isHostName(node+".node") {
		return node + ".node", e.location
	}
	address := parseAddress(cmp.Or(e.Service.Address, e.Node.Address))
	return hex.EncodeToString(address.AsSlice()) + ".addr", locationOf(address)
}

func locationOf(address netip.Addr) location {
	if address.Is4() {
		return location{v4: address}
	}
	return location{v6: address}
}

// port returns the port with that name, or the default one for no name.
func (e *endpoint) port(name string) (int, bool) {
	if name == "" {
		return e.Service.DefaultPort(), true
	}
	for _, port := range e.Service.Ports {
		if strings.EqualFold(port.Name, name) {
			return port.Port, true
		}
	}
	return 0, false
}

// A group is the endpoints that one name stands for, sorted by the records that they can give.
type group struct {
	all, hosts []*endpoint
	v4, v6     []netip.Addr // without repeats
	ordered    bool         // answers keep this order, and are otherwise drawn at random
}

func newGroup(endpoints []*endpoint, keep func(*endpoint) bool) group {
	var g group
	seen := map[netip.Addr]bool{{}: true}
	add := func(list *[]netip.Addr, address netip.Addr) {
		if !seen[address] {
			*list = append(*list, address)
			seen[address] = true
		}
	}
	for _, e := range endpoints {
		if e.location == (location{}) || !keep(e) {
			continue
		}
		g.all = append(g.all, e)
		if e.host != "" {
			g.hosts = append(g.hosts, e)
		}
		add(&g.v4, e.v4)
		add(&g.v6, e.v6)
	}
	return g
}

// narrow returns the part of g that has a tag and a named port. Either may be empty.
func (g group) narrow(tag, port string) group {
	if tag == "" && port == "" {
		return g
	}
	part := newGroup(g.all, func(e *endpoint) bool {
		_, hasPort := e.port(port)
		return hasPort && (tag == "" || e.Service.HasTag(tag))
	})
	part.ordered = g.ordered
	return part
}

func endpoints(instances []catalog.Instance) []*endpoint {
	list := make([]*endpoint, len(instances))
	for i, instance := range instances {
		list[i] = newEndpoint(instance)
	}
	return list
}

// A Pool is the instances of a service, prepared so that an answer costs only as
// much as the records in it. It is immutable.
type Pool struct {
	instances        []catalog.Instance
	working, passing group
}

// NewPool prepares instances. Call it once for each change of them, not for each query.
func NewPool(instances []catalog.Instance) *Pool {
	all := endpoints(instances)
	p := &Pool{instances: instances, working: newGroup(all, func(e *endpoint) bool { return e.status != catalog.Critical })}
	p.passing = p.working
	if slices.ContainsFunc(all, func(e *endpoint) bool { return e.status == catalog.Warning }) {
		p.passing = newGroup(all, func(e *endpoint) bool { return e.status == catalog.Passing })
	}
	return p
}

// pick returns up to n items: the first ones if ordered, else any, in random order.
func pick[T any](items []T, n int, ordered bool) []T {
	const few = 8
	n = min(n, len(items))
	if ordered {
		return items[:n]
	}
	if n > few {
		items = slices.Clone(items)
		rand.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
		return items[:n]
	}
	picked := make([]T, 0, n)
	taken := make([]int, 0, few)
	for len(picked) < n {
		if i := rand.N(len(items)); !slices.Contains(taken, i) {
			picked = append(picked, items[i])
			taken = append(taken, i)
		}
	}
	return picked
}
