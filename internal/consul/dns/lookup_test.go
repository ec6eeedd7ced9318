package dns

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
)

const (
	blue  = "0 A 10.0.0.1"
	green = "0 A 10.1.0.2"
	both  = blue + "; " + green
)

// withWeb adds web on n1 (passing, at the node's address), n2 (warning, at its own) and n3 (critical).
func withWeb(t *testing.T) *fixture {
	f := start(t)
	f.register("n1", "10.0.0.1", `"NodeMeta": {"rack": "r1"}, "Service": {"Service": "web", "Port": 80, "Tags": ["blue", "v1.2", "two words"]}`)
	f.register("n2", "10.0.0.2", `"Check": {"CheckID": "c", "Status": "warning"}, "Service": {"Service": "web", "Address": "10.1.0.2", "Tags": ["green"],
		"Weights": {"Passing": 5, "Warning": 2}, "Ports": [{"Name": "http", "Port": 81, "Default": true}, {"Name": "admin", "Port": 90}]}`)
	f.register("n3", "10.0.0.3", `"Check": {"CheckID": "c", "Status": "critical"}, "Service": {"Service": "web", "Tags": ["red"]}`)
	return f
}

func TestServices(t *testing.T) {
	const glue = "; +0a010002.addr.dc1.consul. A 10.1.0.2"
	withWeb(t).want(map[string]string{
		"web.service.consul":                   both,
		"+tcp WeB.Service.DC1.CONSUL ANY":      both,
		"web.service.default.ns.dc1.dc.consul": both,
		"_web._tcp.consul":                     both,
		"_web._tcp.service.dc1.consul":         both,
		"v1.2.web.service.consul":              blue,
		`two\032words.web.service.consul`:      blue,
		"_web._green.service.consul SRV":       "0 SRV 1 2 81 0a010002.addr.dc1.consul." + glue,
		"web.service.admin.port.consul SRV":    "0 SRV 1 2 90 0a010002.addr.dc1.consul." + glue,
		"blue.web.service.consul SRV":          `0 SRV 1 1 80 n1.node.dc1.consul.; +n1.node.dc1.consul. A 10.0.0.1; +n1.node.dc1.consul. TXT "rack=r1"`,
		"0a010002.addr.dc1.consul":             green,
		"0a010002.addr.consul AAAA":            "",
		"web.service.consul AAAA":              "",
		"web.service.consul MX":                "",
		"service.dc1.consul":                   "",
		"consul":                               "",
		"red.web.service.consul":               "NXDOMAIN",
		"web.service.nameless.port.consul SRV": "NXDOMAIN",
		"nope.service.consul":                  "NXDOMAIN",
		"web.service.dc2.consul":               "NXDOMAIN",
		"web.service.other.ns.consul":          "NXDOMAIN",
		"web.connect.consul":                   "NXDOMAIN",
		"zz.addr.consul":                       "NXDOMAIN",
		"+tcp consul AXFR":                     "NOTIMP",
		"web.service.notconsul":                "REFUSED",
	})
}

func TestNodesAndReverseNames(t *testing.T) {
	f := withWeb(t)
	long := strings.Repeat("x", 300)
	f.register("Dual.Stack", "2001:db8::1", `"TaggedAddresses": {"lan_ipv4": "10.0.0.4"}, "Service": {"Service": "six", "Address": "2001:db8::2", "Port": 1}`)
	f.register("texts", "10.0.0.5", `"NodeMeta": {"rfc1035-a": "bare\\", "long": "`+long+`"}`)
	f.register("no name", "10.0.0.6", `"Service": {"Service": "odd", "Port": 1}`)
	f.register("nowhere", "not a host", `"Service": {"Service": "odd", "Port": 1}`)
	const hex = "20010db8000000000000000000000002.addr.dc1.consul."
	f.want(map[string]string{
		"n1.node.consul":                              blue + `; +n1.node.consul. TXT "rack=r1"`,
		"n1.node.consul ANY":                          blue + `; 0 TXT "rack=r1"`,
		"n1.node.consul SRV":                          "",
		"n3.node.dc1.consul":                          "0 A 10.0.0.3",
		"nope.node.consul":                            "NXDOMAIN",
		"texts.node.consul TXT":                       `0 TXT "bare\\"; 0 TXT "long=` + long[:250] + `" "` + long[250:] + `"`,
		"dual.stack.node.consul ANY":                  "0 A 10.0.0.4; 0 AAAA 2001:db8::1",
		"six.service.consul SRV":                      "0 SRV 1 1 1 " + hex + "; +" + hex + " AAAA 2001:db8::2",
		hex + " AAAA":                                 "0 AAAA 2001:db8::2",
		"odd.service.consul SRV":                      "0 SRV 1 1 1 0a000006.addr.dc1.consul.; +0a000006.addr.dc1.consul. A 10.0.0.6",
		"1.0.0.10.in-addr.arpa PTR":                   "0 PTR n1.node.dc1.consul.",
		"2.0.1.10.IN-ADDR.arpa PTR":                   "0 PTR web.service.dc1.consul.",
		"9.9.9.10.in-addr.arpa PTR":                   "SERVFAIL",
		must(dns.ReverseAddr("2001:db8::1")) + " PTR": "0 PTR Dual.Stack.node.dc1.consul.",
	})
}

func TestOptionsApplyOnReload(t *testing.T) {
	f := withWeb(t)
	f.register("n1", "10.0.0.1", `"SkipNodeUpdate": true, "Service": {"Service": "consul", "Port": 8300}`)
	f.register("n4", "10.0.0.4", `"Service": {"Service": "webhook"}`)
	f.configure(func(o *Options) {
		o.Domain, o.AltDomain, o.OnlyPassing, o.NodeMetaTXT, o.NodeTTL = "Example", "alt.example.", true, false, 7*time.Second
		o.ServiceTTL = map[string]time.Duration{"*": time.Second, "w*": 2 * time.Second, "WEB*": 3 * time.Second, "web": 4 * time.Second}
		o.SOA = SOA{Refresh: 10, Retry: 20, Expire: 30, MinTTL: 40}
	})
	f.want(map[string]string{
		"web.service.example":         "4 A 10.0.0.1",
		"webhook.service.example":     "3 A 10.0.0.4",
		"consul.service.example":      "1 A 10.0.0.1",
		"n1.node.example":             "7 A 10.0.0.1",
		"web.service.alt.example SRV": "4 SRV 1 1 80 n1.node.dc1.alt.example.; +n1.node.dc1.alt.example. A 10.0.0.1",
		"example NS":                  "7 NS n1.node.dc1.example.; +n1.node.dc1.example. A 10.0.0.1",
		"web.service.consul":          "REFUSED",
	})
	if got := summary(f.dig("example SOA")); !strings.HasPrefix(got, "40 SOA ns.example. hostmaster.example. ") || !strings.HasSuffix(got, " 10 20 30 40") {
		t.Errorf("SOA: %s", got)
	}
}

func TestPreparedQueries(t *testing.T) {
	f := withWeb(t)
	captured := f.token(`node "n2" { policy = "read" } service "web" { policy = "read" }`)
	for _, definition := range []string{
		`{"Name": "canary", "DNS": {"TTL": "9s"}, "Service": {"Service": "web", "Tags": ["!blue"]}}`,
		`{"Name": "near", "Service": {"Service": "web", "Near": "n2"}}`,
		`{"Name": "via.", "Token": "` + captured.SecretID + `", "Template": {"Type": "name_prefix_match"}, "Service": {"Service": "${name.suffix}"}}`,
	} {
		f.Do(root, "POST", "/v1/query", definition).Want(http.StatusOK)
	}
	f.configure(func(o *Options) { o.UDPAnswerLimit = 1 })
	for range 20 {
		f.want(map[string]string{"near.query.consul": green})
	}
	f.want(map[string]string{"canary.query.consul": "9 A 10.1.0.2", "_canary._tcp.query.consul": "9 A 10.1.0.2", "nope.query.consul": "NXDOMAIN"})
	f.use(f.token(""))
	f.want(map[string]string{"canary.query.consul": "NXDOMAIN", "+tcp via.web.query.consul": green})
	f.Do(root, "DELETE", "/v1/acl/token/"+captured.AccessorID, nil).Want(http.StatusOK)
	f.want(map[string]string{"via.web.query.consul": "SERVFAIL"})
}

func TestLargeAnswers(t *testing.T) {
	f := start(t)
	for n := range 120 {
		f.register(fmt.Sprint("n", n), fmt.Sprint("10.2.0.", n/2), `"NodeMeta": {"a": "b"}, "Service": {"Service": "big", "Port": 80}`)
	}
	count := func(question string, answers, extras int, truncated bool) {
		t.Helper()
		if reply := f.dig(question); len(reply.Answer) != answers || len(reply.Extra) != extras || reply.Truncated != truncated {
			t.Errorf("%s: %d answers, %d additional, truncated %v", question, len(reply.Answer), len(reply.Extra), reply.Truncated)
		}
	}
	count("big.service.consul", 3, 0, false)
	count("+edns big.service.consul", 60, 1, false)
	count("+tcp big.service.consul SRV", 120, 240, false)

	firsts := map[string]bool{}
	for range 40 {
		firsts[f.dig("big.service.consul").Answer[0].String()] = true
	}
	if len(firsts) < 5 {
		t.Errorf("only %d addresses came first", len(firsts))
	}

	f.configure(func(o *Options) { o.EnableTruncate = true })
	count("big.service.consul", 3, 0, true)
	compressed := f.dig("+edns big.service.consul SRV")
	if n := len(compressed.Answer); n < 50 || n == 120 || len(compressed.Extra) != n+1 || !compressed.Truncated {
		t.Errorf("each SRV record that fits must keep its address: %d answers, %d additional", n, len(compressed.Extra))
	}
	f.configure(func(o *Options) { o.EnableTruncate, o.ARecordLimit, o.DisableCompression = true, 2, true })
	count("big.service.consul", 2, 0, false)
	count("+tcp big.service.consul", 2, 0, false)
	if n := len(f.dig("+edns big.service.consul SRV").Answer); n >= len(compressed.Answer) {
		t.Errorf("%d answers fit without compression, and %d with it", n, len(compressed.Answer))
	}
}
