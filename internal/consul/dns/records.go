package dns

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"muster/internal/consul/catalog"
)

func header(owner string, rrtype uint16, ttl time.Duration) dns.RR_Header {
	return dns.RR_Header{Name: owner, Rrtype: rrtype, Class: dns.ClassINET, Ttl: seconds(ttl)}
}

func addressRecord(owner string, address netip.Addr, ttl time.Duration) dns.RR {
	if address.Is4() {
		return &dns.A{Hdr: header(owner, dns.TypeA, ttl), A: address.AsSlice()}
	}
	return &dns.AAAA{Hdr: header(owner, dns.TypeAAAA, ttl), AAAA: address.AsSlice()}
}

// answersType reports whether a question of type qtype is answered by records of type rrtype.
func answersType(qtype, rrtype uint16) bool { return qtype == rrtype || qtype == dns.TypeANY }

// records returns the A and AAAA records that answer qtype.
func (l location) records(owner string, qtype uint16, ttl time.Duration) []dns.RR {
	var records []dns.RR
	if l.v4.IsValid() && answersType(qtype, dns.TypeA) {
		records = append(records, addressRecord(owner, l.v4, ttl))
	}
	if l.v6.IsValid() && answersType(qtype, dns.TypeAAAA) {
		records = append(records, addressRecord(owner, l.v6, ttl))
	}
	return records
}

// maxTXTString is the longest string in a TXT record (RFC 1035 section 3.3).
const maxTXTString = 255

// metaRecords returns a node's metadata as key=value or, for a key that starts with rfc1035-, as the bare value.
func metaRecords(owner string, node *catalog.Node, ttl time.Duration) []dns.RR {
	var records []dns.RR
	for _, key := range slices.Sorted(maps.Keys(node.Meta)) {
		text := node.Meta[key]
		if !strings.HasPrefix(strings.ToLower(key), "rfc1035-") {
			text = key + "=" + text
		}
		record := &dns.TXT{Hdr: header(owner, dns.TypeTXT, ttl)}
		for first := true; first || text != ""; first = false {
			n := min(len(text), maxTXTString)
			record.Txt = append(record.Txt, strings.ReplaceAll(text[:n], `\`, `\\`))
			text = text[n:]
		}
		records = append(records, record)
	}
	return records
}

func (z zone) soa(times SOA) dns.RR {
	return &dns.SOA{
		Hdr: header(z.name, dns.TypeSOA, time.Duration(times.MinTTL)*time.Second), Ns: "ns." + z.name, Mbox: "hostmaster." + z.name,
		Serial: uint32(time.Now().Unix()), Refresh: times.Refresh, Retry: times.Retry, Expire: times.Expire, Minttl: times.MinTTL,
	}
}
