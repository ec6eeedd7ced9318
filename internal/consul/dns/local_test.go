package dns

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	"muster/internal/api/guard"
)

func TestAnswersFollowEveryChange(t *testing.T) {
	f := withWeb(t)
	token := f.token(readAll)
	f.use(token)
	web := func(want string) { t.Helper(); f.want(map[string]string{"web.service.consul": want}) }
	web(both)
	f.register("n1", "10.0.0.9", "")
	web("0 A 10.0.0.9; " + green)
	f.register("n1", "10.0.0.1", `"Check": {"CheckID": "c", "Status": "critical"}`)
	web(green)
	f.register("n1", "10.0.0.1", `"Check": {"CheckID": "c", "Status": "passing"}`)
	web(both)
	policy := api.ACLPolicy{Name: "edited", Rules: readAll + `node "n2" { policy = "deny" }`}
	f.Do(root, "PUT", "/v1/acl/policy/"+token.Policies[0].ID, policy).Want(http.StatusOK)
	web(blue)
	f.Do(root, "PUT", "/v1/catalog/deregister", `{"Node": "n1"}`).Want(http.StatusOK)
	web("NXDOMAIN")
}

func TestWhatACLsHideIsRecorded(t *testing.T) {
	f := withWeb(t)
	token := f.token(`node "n1" { policy = "read" } service "web" { policy = "read" }`)
	f.use(token)
	for _, c := range []struct{ name, qtype, want string }{
		{"web.service.consul.", "A", blue},
		{"green.web.service.consul.", "A", "NXDOMAIN"},
		{"n2.node.consul.", "A", "NXDOMAIN"},
		{"2.0.0.10.in-addr.arpa.", "PTR", "SERVFAIL"},
		{"2.0.1.10.in-addr.arpa.", "PTR", "SERVFAIL"},
	} {
		f.want(map[string]string{c.name + " " + c.qtype: c.want})
		record := f.Decisions.Records("")[0]
		if record.Request != "DNS "+c.name || record.Effect != guard.Filtered || record.Slot != "dns" || record.Accessor != token.AccessorID || record.Checks[0].Name != "n2" {
			t.Errorf("%s is recorded as %+v", c.name, record)
		}
	}

	f.Do(root, "DELETE", "/v1/acl/token/"+token.AccessorID, nil).Want(http.StatusOK)
	f.want(map[string]string{"web.service.consul": "SERVFAIL"})
	if record := f.Decisions.Records("")[0]; record.Effect != guard.UnknownToken || record.Slot != "dns" {
		t.Errorf("a deleted token is recorded as %+v", record)
	}
	f.use(&api.ACLToken{})
	f.want(map[string]string{"web.service.consul": "NXDOMAIN"})
	if record := f.Decisions.Records("")[0]; !record.Anonymous {
		t.Errorf("an empty slot is recorded as %+v", record)
	}
}

func TestAHiddenAddressIsRecordedForItsFirstOwnerOnly(t *testing.T) {
	f := withWeb(t)
	f.register("n3", "10.0.0.2", "")
	f.use(f.token(`node "n1" { policy = "read" }`))
	f.want(map[string]string{"2.0.0.10.in-addr.arpa. PTR": "SERVFAIL"})
	if checks := f.Decisions.Records("")[0].Checks; len(checks) != 1 || checks[0].Name != "n2" {
		t.Errorf("the hidden address is recorded with the checks %+v, want only that of n2", checks)
	}
}

func TestAStateThatHasNotCaughtUpDeniesNothing(t *testing.T) {
	t.Parallel()
	f, _ := listen(t)
	f.want(map[string]string{"web.service.consul": "SERVFAIL"})
}

func TestWithoutALeaderOnlyKnownNamesAreAnswered(t *testing.T) {
	f := withWeb(t)
	if err := f.Cluster.Close(); err != nil {
		t.Fatal(err)
	}
	f.want(map[string]string{"nope.service.consul": "SERVFAIL", "nope.node.consul": "SERVFAIL", "nope.query.consul": "SERVFAIL"})
	f.want(map[string]string{"web.service.consul": both})
	for _, strict := range []Freshness{{AllowStale: false, MaxStale: time.Hour}, {AllowStale: true, MaxStale: time.Nanosecond}} {
		f.configure(func(o *Options) { o.Freshness = strict })
		f.want(map[string]string{"web.service.consul": "SERVFAIL"})
	}
}

func BenchmarkService(b *testing.B) {
	const services, instances = 200, 50
	f := start(b)
	rules := readAll
	for n := range 300 {
		rules += fmt.Sprintf("service \"other-%d\" { policy = \"write\" }\n", n)
	}
	for n := range services * instances {
		f.register(fmt.Sprint("n", n/10), fmt.Sprintf("10.0.%d.%d", n/2500, n/10%250),
			fmt.Sprintf(`"Service": {"Service": "svc-%d"}, "Check": {"CheckID": "c%[1]d", "ServiceID": "svc-%[1]d", "Status": "passing"}`, n%services))
	}
	requests := make([]*dns.Msg, services)
	for n := range requests {
		requests[n] = new(dns.Msg).SetQuestion(fmt.Sprintf("svc-%d.service.consul.", n), dns.TypeA)
	}
	run := func(name, rules string, req func(*dns.Msg)) {
		f.use(f.token(rules))
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for n := 0; b.Loop(); n++ {
				req(requests[n%services])
			}
		})
	}
	pack := func(request *dns.Msg) {
		if packet := must(f.dns.pack(request, false)); packet[7] != 3 {
			b.Fatalf("%d answers", packet[7])
		}
	}
	run("answer", rules, pack)
	run("answer-shortened-by-ACLs", rules+`node_prefix "n1" { policy = "deny" }`, pack)
	conn := must(dns.Dial("udp", f.address))
	defer conn.Close()
	run("UDP-round-trip", rules, func(request *dns.Msg) {
		if err := conn.WriteMsg(request); err != nil || len(must(conn.ReadMsg()).Answer) != 3 {
			b.Fatal("no answer: ", err)
		}
	})
}
