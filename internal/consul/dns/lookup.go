package dns

import (
	"cmp"
	"context"
	"errors"
	"math"
	"strings"
	"time"

	wire "github.com/miekg/dns"

	"muster/internal/consul/catalog"
)

const (
	// maxChases bounds the host names resolved for one answer, in a chain or side by side.
	maxChases      = 8
	maxNameServers = 3
	// smallestRecord is the size of an A record with a compressed owner.
	smallestRecord = 16
)

// errNoName is NXDOMAIN.
var errNoName = errors.New("no such name")

// A lookup is the work on one message.
type lookup struct {
	*Server
	*settings
	ctx    context.Context
	ask    Ask
	tcp    bool
	size   int  // the longest reply that the client takes
	chases int  // so far
	cut    bool // there are more instances than the transport carries
}

// A question is about a name in one of our zones.
type question struct {
	owner string // as asked
	qtype uint16
	zone  zone
}

// find returns the zone that labels lie in, and the labels before it.
func (s *settings) find(labels []string) (zone, []string, bool) {
	for _, z := range s.zones {
		if before, inside := z.cut(labels); inside {
			return z, before, true
		}
	}
	return zone{}, nil, false
}

func (l *lookup) answer(q question, labels []string) ([]item, error) {
	n, ok := parseName(labels)
	if l.ask.Datacenter = n.datacenter; n.datacenter == l.datacenter {
		l.ask.Datacenter = ""
	}
	switch {
	case !ok || n.subject == "" && l.ask.Datacenter != "" && !l.source.Knows(l.ctx, l.ask.Datacenter):
		return nil, errNoName
	case len(labels) == 0:
		return l.apex(q)
	case n.subject == "": // NXDOMAIN would deny all the names below it (RFC 8020)
		return nil, nil
	case n.kind == serviceKind || n.kind == connectKind:
		return l.service(q, n)
	case n.kind == queryKind:
		return l.query(q, n)
	case n.kind == nodeKind:
		return l.node(q, n)
	}
	address, ok := parseHex(n.subject)
	if !ok {
		return nil, errNoName
	}
	return items(only(address).records(q.owner, q.qtype, l.NodeTTL)), nil
}

// absent is the error for a name that the source lacks.
func (l *lookup) absent() error {
	if err := l.source.Vouch(); err != nil {
		return err
	}
	return errNoName
}

func (l *lookup) service(q question, n name) ([]item, error) {
	ask := l.ask
	ask.Mesh = n.kind == connectKind
	pool, err := l.source.Service(l.ctx, ask, n.subject)
	if err != nil {
		return nil, err
	}
	g := pool.working
	if l.OnlyPassing {
		g = pool.passing
	}
	return l.instances(q, g.narrow(n.tag, n.port), n.port, l.serviceTTL(n.subject))
}

func (l *lookup) query(q question, n name) ([]item, error) {
	result, err := l.source.Query(l.ctx, l.ask, n.subject)
	if err != nil {
		return nil, err
	}
	if result == nil {
		return nil, l.absent()
	}
	l.ask.Datacenter = cmp.Or(result.Datacenter, l.ask.Datacenter) // the targets are named for it
	ttl, err := time.ParseDuration(result.DNS.TTL)
	if err != nil { // it is unset
		ttl = l.serviceTTL(strings.ToLower(result.Service))
	}
	g := newGroup(endpoints(result.Instances), func(*endpoint) bool { return true })
	g.ordered = true
	return l.instances(q, g.narrow("", n.port), n.port, ttl)
}

// carried returns how many of n records are worth building.
func (l *lookup) carried(n int) int {
	limit := l.size / smallestRecord
	if !l.tcp && l.size == wire.MinMsgSize && l.UDPAnswerLimit > 0 {
		limit = min(limit, l.UDPAnswerLimit)
	}
	l.cut = l.cut || n > limit
	return min(n, limit)
}

func (l *lookup) instances(q question, g group, port string, ttl time.Duration) ([]item, error) {
	addresses := g.v4
	switch {
	case len(g.all) == 0:
		return nil, l.absent()
	case q.qtype == wire.TypeSRV:
		return l.services(q, pick(g.all, l.carried(len(g.all)), g.ordered), port, ttl), nil
	case q.qtype == wire.TypeAAAA:
		addresses = g.v6
	case q.qtype == wire.TypeANY:
		addresses = append(g.v4[:len(g.v4):len(g.v4)], g.v6...)
	case q.qtype != wire.TypeA:
		addresses = nil
	}
	// A name can be an alias of one host only, and then has no addresses of its own.
	if len(addresses) == 0 && len(g.hosts) > 0 && (wantsAddress(q.qtype) || q.qtype == wire.TypeCNAME) {
		return l.alias(q, pick(g.hosts, 1, g.ordered)[0].host, ttl), nil
	}
	n := len(addresses)
	if l.ARecordLimit > 0 {
		n = min(n, l.ARecordLimit)
	}
	answers := make([]item, l.carried(n))
	for i, address := range pick(addresses, len(answers), g.ordered) {
		answers[i].answer = addressRecord(q.owner, address, ttl)
	}
	return answers, nil
}

func wantsAddress(qtype uint16) bool { return asks(qtype, wire.TypeA) || qtype == wire.TypeAAAA }

// target returns the name of an endpoint, and the addresses of that name if they are ours to give.
func (l *lookup) target(e *endpoint, z zone, ttl time.Duration) (string, []wire.RR) {
	if e.host != "" {
		return e.host, nil
	}
	label, at := e.target()
	target := label + "." + cmp.Or(l.ask.Datacenter, l.datacenter) + "." + z.name
	return target, at.records(target, wire.TypeANY, ttl)
}

// services returns SRV records. The first one for each target brings its additional records.
func (l *lookup) services(q question, picked []*endpoint, portName string, ttl time.Duration) []item {
	type hostPort struct {
		target string
		port   int
	}
	answers, listed, glued := make([]item, 0, len(picked)), map[hostPort]bool{}, map[string]bool{}
	for _, e := range picked {
		target, glue := l.target(e, q.zone, ttl)
		port, _ := e.port(portName)
		if listed[hostPort{target, port}] {
			continue
		}
		weight := e.Service.Weights.Passing
		if e.status == catalog.Warning {
			weight = e.Service.Weights.Warning
		}
		next := item{answer: &wire.SRV{
			Hdr: header(q.owner, wire.TypeSRV, ttl), Priority: 1, Weight: uint16(min(weight, math.MaxUint16)), Port: uint16(port), Target: target,
		}}
		if !glued[target] {
			if next.glue = glue; e.host != "" {
				next.glue = l.chase(e.host, wire.TypeA)
			} else if l.NodeMetaTXT && e.Service.Address == "" {
				next.meta = metaRecords(target, e.Node, ttl)
			}
		}
		answers, listed[hostPort{target, port}], glued[target] = append(answers, next), true, true
	}
	return answers
}

func (l *lookup) node(q question, n name) ([]item, error) {
	node, err := l.source.Node(l.ctx, l.ask, n.subject)
	if err != nil {
		return nil, err
	}
	if node == nil {
		return nil, l.absent()
	}
	at := locateNode(node)
	answers := items(at.records(q.owner, q.qtype, l.NodeTTL))
	if at.host != "" && (wantsAddress(q.qtype) || q.qtype == wire.TypeCNAME) {
		answers = l.alias(q, at.host, l.NodeTTL)
	}
	if asks(q.qtype, wire.TypeTXT) {
		answers = append(answers, items(metaRecords(q.owner, node, l.NodeTTL))...)
	} else if l.NodeMetaTXT && len(answers) > 0 {
		answers[0].meta = metaRecords(q.owner, node, l.NodeTTL)
	}
	return answers, nil
}

// alias returns a CNAME record, followed by what its target resolves to.
func (l *lookup) alias(q question, host string, ttl time.Duration) []item {
	records := []wire.RR{&wire.CNAME{Hdr: header(q.owner, wire.TypeCNAME, ttl), Target: host}}
	switch q.qtype {
	case wire.TypeA, wire.TypeAAAA:
		records = append(records, l.chase(host, q.qtype)...)
	case wire.TypeANY:
		records = append(records, l.chase(host, wire.TypeA)...)
	}
	return items(wire.Dedup(records, nil)) // a loop repeats itself
}

// chase resolves a host name as far as it can. The client can always do the rest.
func (l *lookup) chase(host string, qtype uint16) []wire.RR {
	if l.chases++; l.chases > maxChases {
		return nil
	}
	if z, labels, ours := l.find(labelsOf(host)); ours {
		asked := l.ask
		answers, _ := l.answer(question{host, qtype, z}, labels)
		l.ask = asked // the host may be in another datacenter than the records still to come
		records := make([]wire.RR, len(answers))
		for i, a := range answers {
			records[i] = a.answer
		}
		return records
	}
	reply := l.recurse(new(wire.Msg).SetQuestion(host, qtype).SetEdns0(wire.DefaultMsgSize, false))
	if reply == nil {
		l.chases = maxChases // do not wait for dead recursors again
		return nil
	}
	return reply.Answer
}

// apex answers for the domain itself. Its name servers are some of the cluster's servers.
func (l *lookup) apex(q question) ([]item, error) {
	var answers []item
	if asks(q.qtype, wire.TypeSOA) {
		answers = append(answers, item{answer: q.zone.soa(l.SOA)})
	}
	if !asks(q.qtype, wire.TypeNS) {
		return answers, nil
	}
	pool, err := l.source.Service(l.ctx, l.ask, catalog.ServerService)
	if err != nil {
		return nil, err
	}
	for _, e := range pick(pool.working.all, maxNameServers, false) {
		target, glue := l.target(e, q.zone, l.NodeTTL)
		answers = append(answers, item{answer: &wire.NS{Hdr: header(q.zone.name, wire.TypeNS, l.NodeTTL), Ns: target}, glue: glue})
	}
	return answers, nil
}

// pointer returns the PTR record for a reverse name, if the address is one of ours.
func (l *lookup) pointer(owner string, labels []string) ([]item, error) {
	address, ok := parseReverse(labels)
	if !ok {
		return nil, nil
	}
	found, err := l.source.Reverse(l.ctx, l.ask, address.Unmap())
	target := found.Node + ".node."
	if found.Node == "" {
		target = found.Service + ".service."
	}
	if target += l.datacenter + "." + l.Domain; found == (Owner{}) || !isHostName(target) {
		return nil, err
	}
	return []item{{answer: &wire.PTR{Hdr: header(owner, wire.TypePTR, 0), Ptr: target}}}, nil
}
