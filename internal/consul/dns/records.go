package dns

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	wire "github.com/miekg/dns"

	"muster/internal/consul/catalog"
)

func header(owner string, rrtype uint16, ttl time.Duration) wire.RR_Header {
	return wire.RR_Header{Name: owner, Rrtype: rrtype, Class: wire.ClassINET, Ttl: seconds(ttl)}
}

func addressRecord(owner string, address netip.Addr, ttl time.Duration) wire.RR {
	if address.Is4() {
		return &wire.A{Hdr: header(owner, wire.TypeA, ttl), A: address.AsSlice()}
	}
	return &wire.AAAA{Hdr: header(owner, wire.TypeAAAA, ttl), AAAA: address.AsSlice()}
}

// asks reports whether a question of type qtype is answered by records of type rrtype.
func asks(qtype, rrtype uint16) bool { return qtype == rrtype || qtype == wire.TypeANY }

// records returns the A and AAAA records that answer qtype.
func (l location) records(owner string, qtype uint16, ttl time.Duration) []wire.RR {
	var records []wire.RR
	if l.v4.IsValid() && asks(qtype, wire.TypeA) {
		records = append(records, addressRecord(owner, l.v4, ttl))
	}
	if l.v6.IsValid() && asks(qtype, wire.TypeAAAA) {
		records = append(records, addressRecord(owner, l.v6, ttl))
	}
	return records
}

// maxTXTString is the longest string in a TXT record (RFC 1035 section 3.3).
const maxTXTString = 255

// metaRecords returns a node's metadata as key=value or, for a key that starts with rfc1035-, as the bare value.
func metaRecords(owner string, node *catalog.Node, ttl time.Duration) []wire.RR {
	var records []wire.RR
	for _, key := range slices.Sorted(maps.Keys(node.Meta)) {
		text := node.Meta[key]
		if !strings.HasPrefix(strings.ToLower(key), "rfc1035-") {
			text = key + "=" + text
		}
		record := &wire.TXT{Hdr: header(owner, wire.TypeTXT, ttl)}
		for first := true; first || text != ""; first = false {
			n := min(len(text), maxTXTString)
			record.Txt, text = append(record.Txt, strings.ReplaceAll(text[:n], `\`, `\\`)), text[n:]
		}
		records = append(records, record)
	}
	return records
}

func (z zone) soa(times SOA) wire.RR {
	return &wire.SOA{
		Hdr: header(z.name, wire.TypeSOA, time.Duration(times.MinTTL)*time.Second), Ns: "ns." + z.name, Mbox: "hostmaster." + z.name,
		Serial: uint32(time.Now().Unix()), Refresh: times.Refresh, Retry: times.Retry, Expire: times.Expire, Minttl: times.MinTTL,
	}
}
