package dns

import (
	"encoding/hex"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// labelsOf returns a name's labels in lower case and without escapes, or nil if it is not a name.
func labelsOf(fqdn string) []string {
	var buffer [256]byte
	end, err := dns.PackDomainName(strings.ToLower(fqdn), buffer[:], 0, nil, false)
	if err != nil {
		return nil
	}
	labels := make([]string, 0, 8)
	rest := string(buffer[:end]) // each label follows a byte that gives its length
	for len(rest) > 1 {
		next := 1 + int(rest[0])
		labels = append(labels, rest[1:next])
		rest = rest[next:]
	}
	return labels
}

// A zone is a domain that the server answers for.
type zone struct {
	name   string
	labels []string
}

func newZone(domain string) zone {
	name := dns.CanonicalName(domain)
	return zone{name, labelsOf(name)}
}

// cut returns the labels before the zone's own.
func (z zone) cut(labels []string) (before []string, inside bool) {
	n := len(labels) - len(z.labels)
	if n < 0 || !slices.Equal(labels[n:], z.labels) {
		return nil, false
	}
	return labels[:n], true
}

// A kind is the label that says what is being looked up.
type kind string

const (
	serviceKind kind = "service"
	connectKind kind = "connect"
	ingressKind kind = "ingress"
	virtualKind kind = "virtual"
	nodeKind    kind = "node"
	queryKind   kind = "query"
	addrKind    kind = "addr"
)

// listsInstances reports whether the kind is a catalog.Lookup.
func (k kind) listsInstances() bool { return k == serviceKind || k == connectKind || k == ingressKind }

// A name is what the labels before the domain ask for:
//
//	[<tag>.]<service>.service   _<service>._<tag>[.service]
//	<query>.query               _<query>._<any>.query
//	<node>.node                 <hex>.addr
//	<service>.connect           <service>.ingress
//	<service>.virtual
//
// Each may be followed by <port>.port, <datacenter>.dc, default.ns and
// default.ap, and last by a bare <datacenter>.
type name struct {
	kind       kind
	subject    string // empty for a name that only has names below it, such as service.consul
	tag        string
	port       string
	datacenter string
}

func parseName(labels []string) (name, bool) {
	if len(labels) == 0 {
		return name{}, true
	}
	if n, ok := (name{}).qualified(labels); ok {
		return n, true
	}
	rest := labels[:len(labels)-1]
	n := name{datacenter: labels[len(labels)-1]}
	if len(rest) == 0 {
		return n, true
	}
	return n.qualified(rest)
}

// qualified reads the <value>.<key> pairs at the end of labels, and then the rest.
func (n name) qualified(labels []string) (name, bool) {
	for ; len(labels) > 2; labels = labels[:len(labels)-2] {
		switch value, key := labels[len(labels)-2], labels[len(labels)-1]; {
		case key == "dc" && n.datacenter == "":
			n.datacenter = value
		case key == "port" && n.port == "":
			n.port = value
		case (key == "ns" || key == "ap") && value == "default":
		default:
			return n.plain(labels)
		}
	}
	return n.plain(labels)
}

func (n name) plain(labels []string) (name, bool) {
	subject := labels[:len(labels)-1]
	n.kind = kind(labels[len(labels)-1])
	if isRFC2782(labels) {
		n.kind = serviceKind
		subject = labels
	}
	switch {
	case n.kind == serviceKind && isRFC2782(subject):
		n.subject = subject[0][1:]
		n.tag = subject[1][1:]
		if n.tag == "tcp" {
			n.tag = ""
		}
	case n.kind.listsInstances() && len(subject) > 0:
		n.subject = subject[len(subject)-1]
		n.tag = strings.Join(subject[:len(subject)-1], ".")
	case n.kind == queryKind && isRFC2782(subject):
		n.subject = subject[0][1:]
	case n.kind.listsInstances() || n.kind == virtualKind || n.kind == queryKind || n.kind == nodeKind || n.kind == addrKind:
		n.subject = strings.Join(subject, ".")
	default:
		return name{}, false
	}
	return n, n.port == "" || n.kind == serviceKind || n.kind == queryKind
}

func isRFC2782(labels []string) bool {
	marked := func(label string) bool { return len(label) > 1 && label[0] == '_' }
	return len(labels) == 2 && marked(labels[0]) && marked(labels[1])
}

// parseHex reads an address written as 8 or 32 hex digits.
func parseHex(digits string) (netip.Addr, bool) {
	raw, err := hex.DecodeString(digits)
	if err != nil {
		return netip.Addr{}, false
	}
	return netip.AddrFromSlice(raw)
}

var reverse4, reverse6 = newZone("in-addr.arpa"), newZone("ip6.arpa")

// parseReverse returns the address that a name for reverse look-ups stands for.
func parseReverse(labels []string) (netip.Addr, bool) {
	forward := func(parts []string, separator string) string {
		parts = slices.Clone(parts)
		slices.Reverse(parts)
		return strings.Join(parts, separator)
	}
	if octets, ok := reverse4.cut(labels); ok && len(octets) == 4 {
		address, err := netip.ParseAddr(forward(octets, "."))
		return address, err == nil && address.Is4()
	}
	if nibbles, ok := reverse6.cut(labels); ok && len(nibbles) == 32 {
		return parseHex(forward(nibbles, ""))
	}
	return netip.Addr{}, false
}

// isHostName reports whether text can stand in a record as it is.
func isHostName(text string) bool {
	_, ok := dns.IsDomainName(text)
	return ok && text != "." && !strings.ContainsFunc(text, func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '-' && c != '_' && c != '.'
	})
}
