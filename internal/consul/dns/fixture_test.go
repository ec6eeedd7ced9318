package dns

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/route/routetest"
	"muster/internal/auth/identity"
	"muster/internal/consul/catalog"
	"muster/internal/consul/query"
)

const (
	root     = routetest.Root
	readAll  = `node_prefix "" { policy = "read" } service_prefix "" { policy = "read" } `
	loopback = "127.0.0.1:0"
)

var defaults = Options{
	Domain:   "consul.",
	Settings: Settings{Freshness: Freshness{true, time.Hour}, UDPAnswerLimit: 3, NodeMetaTXT: true, RecursorTimeout: 10 * time.Second},
}

// A fixture is a default-deny server whose DNS token may read everything.
type fixture struct {
	*routetest.Server
	dns      *Server
	slots    *identity.Slots
	address  string
	t        testing.TB
	policies int
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// listen starts DNS on a server that does not lead yet.
func listen(t testing.TB) (*fixture, *identity.Service) {
	s := routetest.New(t)
	ids := must(identity.New(identity.Config{Link: s.Link, Enabled: true, Datacenter: routetest.Datacenter, InitialManagement: root, Logger: s.Logger}, s.Cluster))
	s.Resolver = ids
	server := New(NewLocal(LocalConfig{
		NodeName: routetest.NodeName, Server: s.Cluster, Resolver: ids, Recorder: s.Decisions,
		Caller: func(ctx context.Context) (guard.Caller, error) { return ids.ResolveSlot(ctx, identity.DNSSlot) },
	}), routetest.Datacenter, defaults, s.Logger)
	t.Cleanup(server.Close)
	return &fixture{Server: s, dns: server, slots: ids.Slots, address: must(server.Listen(netip.MustParseAddrPort(loopback))).String(), t: t}, ids
}

func start(t testing.TB) *fixture {
	f, ids := listen(t)
	f.Serve(slices.Concat(ids.Routes(), catalog.Routes(routetest.Datacenter, catalog.CentralConfig{}), query.Routes(routetest.Datacenter, ids, f.Decisions)), ids.LeaderTask())
	f.use(f.token(readAll))
	return f
}

func (f *fixture) token(rules string) *api.ACLToken {
	f.policies++
	name, token := fmt.Sprint("policy-", f.policies), new(api.ACLToken)
	f.Do(root, "PUT", "/v1/acl/policy", api.ACLPolicy{Name: name, Rules: rules}).Want(http.StatusOK)
	f.Do(root, "PUT", "/v1/acl/token", api.ACLToken{Policies: []*api.ACLLink{{Name: name}}}).Into(token)
	return token
}

func (f *fixture) use(token *api.ACLToken) {
	if err := f.slots.Set(identity.DNSSlot, acl.Secret(token.SecretID)); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) configure(change func(*Options)) {
	options := defaults
	change(&options)
	f.dns.Reload(options)
}

// register adds a node, with further fields of the request in JSON.
func (f *fixture) register(node, address, fields string) {
	f.t.Helper()
	body := strings.TrimSuffix(fmt.Sprintf(`{"Node": %q, "Address": %q, %s`, node, address, fields), ", ") + "}"
	f.Do(root, "PUT", "/v1/catalog/register", body).Want(http.StatusOK)
}

// dig asks as "[+tcp] [+edns] name [type]".
func (f *fixture) dig(question string) *dns.Msg {
	f.t.Helper()
	client, request, edns := dns.Client{Timeout: 20 * time.Second}, new(dns.Msg), false
	for word := range strings.FieldsSeq(question) {
		switch {
		case word == "+tcp":
			client.Net = "tcp"
		case word == "+edns":
			edns = true
		case request.Question == nil:
			request.SetQuestion(dns.Fqdn(word), dns.TypeA)
		default:
			request.Question[0].Qtype = dns.StringToType[word]
		}
	}
	if edns {
		request.SetEdns0(4096, false)
	}
	reply, _, err := client.Exchange(request, f.address)
	if err != nil {
		f.t.Fatalf("%s: %v", question, err)
	}
	return reply
}

// summary words a reply: the rcode unless it is NOERROR, then the sorted answers
// as "TTL TYPE data", then the additional records as "+owner TYPE data".
func summary(reply *dns.Msg) string {
	var answers, extras []string
	for _, record := range reply.Answer {
		parts := strings.SplitN(record.String(), "\t", 5)
		answers = append(answers, parts[1]+" "+parts[3]+" "+parts[4])
	}
	for _, record := range reply.Extra {
		if record.Header().Rrtype != dns.TypeOPT {
			parts := strings.SplitN(record.String(), "\t", 5)
			extras = append(extras, "+"+parts[0]+" "+parts[3]+" "+parts[4])
		}
	}
	if reply.Rcode != dns.RcodeSuccess {
		answers = append(answers, dns.RcodeToString[reply.Rcode])
	}
	slices.Sort(answers)
	slices.Sort(extras)
	return strings.Join(append(answers, extras...), "; ")
}

// want checks the summary of the reply to each question.
func (f *fixture) want(summaries map[string]string) {
	f.t.Helper()
	for question, want := range summaries {
		reply := f.dig(question)
		if got := summary(reply); got != want {
			f.t.Errorf("%s\n got: %s\nwant: %s", question, got, want)
		}
		if negative := want == "" || want == "NXDOMAIN"; negative && reply.Authoritative && (len(reply.Ns) != 1 || reply.Ns[0].Header().Rrtype != dns.TypeSOA) {
			f.t.Errorf("%s: the authority is %v, want an SOA", question, reply.Ns)
		}
	}
}
