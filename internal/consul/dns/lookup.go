package dns

import (
	"cmp"
	"context"
	"errors"
	"math"
	"strings"
	"time"

	"github.com/miekg/dns"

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
	ctx        context.Context
	req        Request
	tcp        bool
	size       int  // the longest reply that the client takes
	chases     int  // so far
	incomplete bool // there are more instances than the transport carries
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
	l.req.Datacenter = n.datacenter
	if n.datacenter == l.datacenter {
		l.req.Datacenter = ""
	}
	switch {
	case !ok || n.subject == "" && l.req.Datacenter != "" && !l.source.HasDatacenter(l.ctx, l.req.Datacenter):
		return nil, errNoName
	case len(labels) == 0:
		return l.apex(q)
	case n.subject == "": // NXDOMAIN would deny all the names below it (RFC 8020)
		return nil, nil
	case n.kind.listsInstances():
		return l.service(q, n)
	case n.kind == virtualKind:
		return l.virtual(q, n)
	case n.kind == queryKind:
		return l.query(q, n)
	case n.kind == nodeKind:
		return l.node(q, n)
	}
	address, ok := parseHex(n.subject)
	if !ok {
		return nil, errNoName
	}
	return items(locationOf(address).records(q.owner, q.qtype, l.NodeTTL)), nil
}

// absent returns the error for a name that the source lacks: NXDOMAIN, unless the source may be out of date.
func (l *lookup) absent() error {
	if err := l.source.CheckAuthoritative(); err != nil {
		return err
	}
	return errNoName
}

func (l *lookup) service(q question, n name) ([]item, error) {
	req := l.req
	req.Lookup = catalog.Lookup(n.kind)
	pool, err := l.source.Service(l.ctx, req, n.subject)
	if err != nil {
		return nil, err
	}
	g := pool.working
	if l.OnlyPassing {
		g = pool.passing
	}
	return l.instances(q, g.narrow(n.tag, n.port), n.port, l.serviceTTL(n.subject))
}

func (l *lookup) virtual(q question, n name) ([]item, error) {
	if l.req.Datacenter != "" { // a proxy knows the addresses of its own datacenter
		return nil, errNoName
	}
	address, err := l.source.Virtual(l.ctx, l.req, n.subject)
	if err != nil {
		return nil, err
	}
	if !address.IsValid() {
		return nil, l.absent()
	}
	return items(locationOf(address).records(q.owner, q.qtype, l.serviceTTL(n.subject))), nil
}

func (l *lookup) query(q question, n name) ([]item, error) {
	result, err := l.source.Query(l.ctx, l.req, n.subject)
	if err != nil {
		return nil, err
	}
	if result == nil {
		return nil, l.absent()
	}
	l.req.Datacenter = cmp.Or(result.Datacenter, l.req.Datacenter) // the targets are named for it
	ttl, err := time.ParseDuration(result.DNS.TTL)
	if err != nil { // it is unset
		ttl = l.serviceTTL(strings.ToLower(result.Service))
	}
	g := newGroup(endpoints(result.Instances), func(*endpoint) bool { return true })
	g.ordered = true
	return l.instances(q, g.narrow("", n.port), n.port, ttl)
}

// limitRecords returns how many of n records the reply could carry, and notes whether that is fewer than n.
func (l *lookup) limitRecords(n int) int {
	limit := l.size / smallestRecord
	if !l.tcp && l.size == dns.MinMsgSize && l.UDPAnswerLimit > 0 {
		limit = min(limit, l.UDPAnswerLimit)
	}
	l.incomplete = l.incomplete || n > limit
	return min(n, limit)
}

func (l *lookup) instances(q question, g group, port string, ttl time.Duration) ([]item, error) {
	addresses := g.v4
	switch {
	case len(g.all) == 0:
		return nil, l.absent()
	case q.qtype == dns.TypeSRV:
		return l.srvRecords(q, pick(g.all, l.limitRecords(len(g.all)), g.ordered), port, ttl), nil
	case q.qtype == dns.TypeAAAA:
		addresses = g.v6
	case q.qtype == dns.TypeANY:
		addresses = append(g.v4[:len(g.v4):len(g.v4)], g.v6...)
	case q.qtype != dns.TypeA:
		addresses = nil
	}
	// A name can be an alias of one host only, and then has no addresses of its own.
	if len(addresses) == 0 && len(g.hosts) > 0 && (wantsAddress(q.qtype) || q.qtype == dns.TypeCNAME) {
		return l.alias(q, pick(g.hosts, 1, g.ordered)[0].host, ttl), nil
	}
	n := len(addresses)
	if l.ARecordLimit > 0 {
		n = min(n, l.ARecordLimit)
	}
	answers := make([]item, l.limitRecords(n))
	for i, address := range pick(addresses, len(answers), g.ordered) {
		answers[i].answer = addressRecord(q.owner, address, ttl)
	}
	return answers, nil
}

func wantsAddress(qtype uint16) bool { return answersType(qtype, dns.TypeA) || qtype == dns.TypeAAAA }

// target returns the host name of an endpoint and, if that name is in our zone, its address records.
func (l *lookup) target(e *endpoint, z zone, ttl time.Duration) (string, []dns.RR) {
	if e.host != "" {
		return e.host, nil
	}
	label, at := e.target()
	target := label + "." + cmp.Or(l.req.Datacenter, l.datacenter) + "." + z.name
	return target, at.records(target, dns.TypeANY, ttl)
}

// srvRecords returns SRV records. The first one for each target brings its additional records.
func (l *lookup) srvRecords(q question, picked []*endpoint, portName string, ttl time.Duration) []item {
	type hostPort struct {
		target string
		port   int
	}
	answers := make([]item, 0, len(picked))
	listed := map[hostPort]bool{}
	glued := map[string]bool{}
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
		next := item{answer: &dns.SRV{
			Hdr: header(q.owner, dns.TypeSRV, ttl), Priority: 1, Weight: uint16(min(weight, math.MaxUint16)), Port: uint16(port), Target: target,
		}}
		if !glued[target] {
			next.glue = glue
			if e.host != "" {
				next.glue = l.chase(e.host, dns.TypeA)
			} else if l.NodeMetaTXT && e.Service.Address == "" {
				next.meta = metaRecords(target, e.Node, ttl)
			}
		}
		answers = append(answers, next)
		listed[hostPort{target, port}] = true
		glued[target] = true
	}
	return answers
}

func (l *lookup) node(q question, n name) ([]item, error) {
	node, err := l.source.Node(l.ctx, l.req, n.subject)
	if err != nil {
		return nil, err
	}
	if node == nil {
		return nil, l.absent()
	}
	at := locateNode(node)
	answers := items(at.records(q.owner, q.qtype, l.NodeTTL))
	if at.host != "" && (wantsAddress(q.qtype) || q.qtype == dns.TypeCNAME) {
		answers = l.alias(q, at.host, l.NodeTTL)
	}
	if answersType(q.qtype, dns.TypeTXT) {
		answers = append(answers, items(metaRecords(q.owner, node, l.NodeTTL))...)
	} else if l.NodeMetaTXT && len(answers) > 0 {
		answers[0].meta = metaRecords(q.owner, node, l.NodeTTL)
	}
	return answers, nil
}

// alias returns a CNAME record, followed by what its target resolves to.
func (l *lookup) alias(q question, host string, ttl time.Duration) []item {
	records := []dns.RR{&dns.CNAME{Hdr: header(q.owner, dns.TypeCNAME, ttl), Target: host}}
	switch q.qtype {
	case dns.TypeA, dns.TypeAAAA:
		records = append(records, l.chase(host, q.qtype)...)
	case dns.TypeANY:
		records = append(records, l.chase(host, dns.TypeA)...)
	}
	return items(dns.Dedup(records, nil)) // a loop repeats itself
}

// chase resolves a host name as far as it can. The client can always do the rest.
func (l *lookup) chase(host string, qtype uint16) []dns.RR {
	l.chases++
	if l.chases > maxChases {
		return nil
	}
	if z, labels, ours := l.find(labelsOf(host)); ours {
		asked := l.req
		answers, _ := l.answer(question{host, qtype, z}, labels)
		l.req = asked // the host may be in another datacenter than the records still to come
		records := make([]dns.RR, len(answers))
		for i, a := range answers {
			records[i] = a.answer
		}
		return records
	}
	reply := l.recurse(new(dns.Msg).SetQuestion(host, qtype).SetEdns0(dns.DefaultMsgSize, false))
	if reply == nil {
		l.chases = maxChases // do not wait for dead recursors again
		return nil
	}
	return reply.Answer
}

// apex answers for the domain itself. Its name servers are some of the cluster's servers.
func (l *lookup) apex(q question) ([]item, error) {
	var answers []item
	if answersType(q.qtype, dns.TypeSOA) {
		answers = append(answers, item{answer: q.zone.soa(l.SOA)})
	}
	if !answersType(q.qtype, dns.TypeNS) {
		return answers, nil
	}
	req := l.req
	req.Lookup = catalog.ByName
	pool, err := l.source.Service(l.ctx, req, catalog.ServerService)
	if err != nil {
		return nil, err
	}
	for _, e := range pick(pool.working.all, maxNameServers, false) {
		target, glue := l.target(e, q.zone, l.NodeTTL)
		answers = append(answers, item{answer: &dns.NS{Hdr: header(q.zone.name, dns.TypeNS, l.NodeTTL), Ns: target}, glue: glue})
	}
	return answers, nil
}

// ptrRecord returns the PTR record for a reverse name, if the address is one of ours.
func (l *lookup) ptrRecord(owner string, labels []string) ([]item, error) {
	address, ok := parseReverse(labels)
	if !ok {
		return nil, nil
	}
	found, err := l.source.Reverse(l.ctx, l.req, address.Unmap())
	target := found.Node + ".node."
	if found.Node == "" {
		target = found.Service + ".service."
	}
	target += l.datacenter + "." + l.Domain
	if found == (Owner{}) || !isHostName(target) {
		return nil, err
	}
	return []item{{answer: &dns.PTR{Hdr: header(owner, dns.TypePTR, 0), Ptr: target}}}, nil
}
