package dns

import (
	"errors"
	"sort"

	wire "github.com/miekg/dns"
)

// maxUDPSize is the largest payload of a UDP packet over IPv4.
const maxUDPSize = 65507

// An item is one answer with the additional records that go, and are dropped, with it.
type item struct {
	answer wire.RR
	glue   []wire.RR
	meta   []wire.RR // the first to go when room is short
}

func items(records []wire.RR) []item {
	list := make([]item, len(records))
	for i, record := range records {
		list[i].answer = record
	}
	return list
}

// newReply returns an empty reply to request, and learns how long it may be.
func (l *lookup) newReply(request *wire.Msg) *wire.Msg {
	reply := new(wire.Msg).SetReply(request)
	reply.RecursionAvailable = len(l.Recursors) > 0
	l.size = wire.MinMsgSize
	if edns := request.IsEdns0(); edns != nil {
		l.size = min(max(int(edns.UDPSize()), wire.MinMsgSize), maxUDPSize)
		if reply.SetEdns0(wire.DefaultMsgSize, false); edns.Version() != 0 {
			reply.Rcode = wire.RcodeBadVers
		}
	}
	if l.tcp {
		l.size = wire.MaxMsgSize
	}
	return reply
}

// respond returns the reply to a request that has one question.
func (l *lookup) respond(request *wire.Msg) *wire.Msg {
	reply, q := l.newReply(request), request.Question[0]
	labels := labelsOf(q.Name)
	z, before, ours := l.find(labels)
	switch {
	case reply.Rcode != wire.RcodeSuccess:
	case request.Opcode != wire.OpcodeQuery || q.Qtype == wire.TypeAXFR || q.Qtype == wire.TypeIXFR:
		reply.Rcode = wire.RcodeNotImplemented
	case q.Qclass != wire.ClassINET && q.Qclass != wire.ClassANY:
		reply.Rcode = wire.RcodeRefused
	case !ours:
		return l.foreign(request, reply, labels)
	default:
		answers, err := l.answer(question{q.Name, q.Qtype, z}, before)
		if errors.Is(err, errNoName) {
			reply.Rcode = wire.RcodeNameError
		} else if err != nil {
			return l.fail(reply, err)
		}
		if len(answers) == 0 {
			reply.Ns = []wire.RR{z.soa(l.SOA)}
		}
		l.fill(reply, answers)
	}
	return reply
}

func (l *lookup) fail(reply *wire.Msg, err error) *wire.Msg {
	l.logger.Debug("query failed", "name", l.ask.Name, "error", err)
	reply.Rcode = wire.RcodeServerFailure
	return reply
}

// foreign answers for a name outside our zones: from the catalog if it is the
// reverse name of an address there, and otherwise through the recursors.
func (l *lookup) foreign(request, reply *wire.Msg, labels []string) *wire.Msg {
	q := request.Question[0]
	if asks(q.Qtype, wire.TypePTR) {
		answers, err := l.pointer(q.Name, labels)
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
	reply.Rcode = wire.RcodeServerFailure
	if _, isReverse := parseReverse(labels); len(l.Recursors) == 0 && !isReverse {
		reply.Rcode = wire.RcodeRefused
	}
	return reply
}

// fill makes reply authoritative, and puts as many of answers into it as fit.
func (l *lookup) fill(reply *wire.Msg, answers []item) {
	edns := reply.Extra
	reply.Authoritative, reply.Answer = true, make([]wire.RR, 0, len(answers))
	fits := func(n int, withMeta bool) bool {
		reply.Answer, reply.Extra = reply.Answer[:0], nil
		for _, a := range answers[:n] {
			if reply.Answer, reply.Extra = append(reply.Answer, a.answer), append(reply.Extra, a.glue...); withMeta {
				reply.Extra = append(reply.Extra, a.meta...)
			}
		}
		// Most replies fit even without compression, whose length is dearer to work out.
		reply.Extra, reply.Compress = append(reply.Extra, edns...), false
		roomy := reply.Len() <= l.size
		reply.Compress = !l.DisableCompression
		return roomy || reply.Len() <= l.size
	}
	if !fits(len(answers), true) && !fits(len(answers), false) {
		n := sort.Search(len(answers), func(n int) bool { return !fits(n+1, false) })
		fits(n, false)
		// Some of a service's instances are an answer. No records, or some of a node's texts, are not.
		l.cut, reply.Truncated = true, n == 0 || answers[n].answer.Header().Rrtype == wire.TypeTXT
	}
	reply.Truncated = !l.tcp && (reply.Truncated || l.cut && l.EnableTruncate)
}
