package dns

import (
	"errors"
	"sort"

	"github.com/miekg/dns"
)

// maxUDPSize is the largest payload of a UDP packet over IPv4.
const maxUDPSize = 65507

// An item is one answer with the additional records that go, and are dropped, with it.
type item struct {
	answer dns.RR
	glue   []dns.RR
	meta   []dns.RR // the first to go when room is short
}

func items(records []dns.RR) []item {
	list := make([]item, len(records))
	for i, record := range records {
		list[i].answer = record
	}
	return list
}

// newReply returns an empty reply to request, and sets l.size to the longest that the reply may be.
func (l *lookup) newReply(request *dns.Msg) *dns.Msg {
	reply := new(dns.Msg).SetReply(request)
	reply.RecursionAvailable = len(l.Recursors) > 0
	l.size = dns.MinMsgSize
	if edns := request.IsEdns0(); edns != nil {
		l.size = min(max(int(edns.UDPSize()), dns.MinMsgSize), maxUDPSize)
		reply.SetEdns0(dns.DefaultMsgSize, false)
		if edns.Version() != 0 {
			reply.Rcode = dns.RcodeBadVers
		}
	}
	if l.tcp {
		l.size = dns.MaxMsgSize
	}
	return reply
}

// respond returns the reply to a request that has one question.
func (l *lookup) respond(request *dns.Msg) *dns.Msg {
	reply := l.newReply(request)
	q := request.Question[0]
	labels := labelsOf(q.Name)
	z, before, ours := l.find(labels)
	switch {
	case reply.Rcode != dns.RcodeSuccess:
	case request.Opcode != dns.OpcodeQuery || q.Qtype == dns.TypeAXFR || q.Qtype == dns.TypeIXFR:
		reply.Rcode = dns.RcodeNotImplemented
	case q.Qclass != dns.ClassINET && q.Qclass != dns.ClassANY:
		reply.Rcode = dns.RcodeRefused
	case !ours:
		return l.respondOutsideZones(request, reply, labels)
	default:
		answers, err := l.answer(question{q.Name, q.Qtype, z}, before)
		if errors.Is(err, errNoName) {
			reply.Rcode = dns.RcodeNameError
		} else if err != nil {
			return l.fail(reply, err)
		}
		if len(answers) == 0 {
			reply.Ns = []dns.RR{z.soa(l.SOA)}
		}
		l.fill(reply, answers)
	}
	return reply
}

func (l *lookup) fail(reply *dns.Msg, err error) *dns.Msg {
	l.logger.Debug("query failed", "name", l.req.Name, "error", err)
	reply.Rcode = dns.RcodeServerFailure
	return reply
}

// respondOutsideZones answers for a name outside our zones: from the catalog if it is the
// reverse name of an address there, and otherwise through the recursors.
func (l *lookup) respondOutsideZones(request, reply *dns.Msg, labels []string) *dns.Msg {
	q := request.Question[0]
	if answersType(q.Qtype, dns.TypePTR) {
		answers, err := l.ptrRecord(q.Name, labels)
		if err != nil {
			return l.fail(reply, err)
		}
		if len(answers) > 0 {
			l.fill(reply, answers)
			return reply
		}
	}
	if forwarded := l.recurse(request); forwarded != nil {
		forwarded.Id = request.Id
		forwarded.Truncate(l.size) // which turns compression on if that is what it takes
		forwarded.Compress = forwarded.Compress || !l.DisableCompression
		return forwarded
	}
	reply.Rcode = dns.RcodeServerFailure
	if _, isReverse := parseReverse(labels); len(l.Recursors) == 0 && !isReverse {
		reply.Rcode = dns.RcodeRefused
	}
	return reply
}

// fill makes reply authoritative, and puts as many of answers into it as fit.
func (l *lookup) fill(reply *dns.Msg, answers []item) {
	edns := reply.Extra
	reply.Authoritative = true
	reply.Answer = make([]dns.RR, 0, len(answers))

	// put makes the first n answers the reply's content, and reports whether they fit.
	put := func(n int, withMeta bool) bool {
		reply.Answer = reply.Answer[:0]
		reply.Extra = nil
		for _, a := range answers[:n] {
			reply.Answer = append(reply.Answer, a.answer)
			reply.Extra = append(reply.Extra, a.glue...)
			if withMeta {
				reply.Extra = append(reply.Extra, a.meta...)
			}
		}
		reply.Extra = append(reply.Extra, edns...)
		// Most replies fit even without compression, and the compressed length costs more to work out.
		reply.Compress = false
		fitsUncompressed := reply.Len() <= l.size
		reply.Compress = !l.DisableCompression
		return fitsUncompressed || reply.Len() <= l.size
	}

	fits := put(len(answers), true)
	if !fits {
		fits = put(len(answers), false)
	}
	if !fits {
		n := sort.Search(len(answers), func(n int) bool { return !put(n+1, false) })
		put(n, false)
		l.incomplete = true
		// Some of a service's instances are a usable answer. No records, or only some of a node's TXT records, are not.
		reply.Truncated = n == 0 || answers[n].answer.Header().Rrtype == dns.TypeTXT
	}
	reply.Truncated = !l.tcp && (reply.Truncated || l.incomplete && l.EnableTruncate)
}
