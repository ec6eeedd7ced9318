package entry

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"muster/internal/mesh/chain"
	"muster/internal/store"
)

const (
	allHTTP  = `Kind = "proxy-defaults", Config { protocol = "http" }`
	resolver = "Kind = \"service-resolver\"\nName = \"db\"\n"
	router   = "Kind = \"service-router\"\nName = \"web\"\n"
	splitter = "Kind = \"service-splitter\"\nName = \"web\"\n"
	ingress  = "Kind = \"ingress-gateway\"\nName = \"edge\"\n"
)

func TestRoutingEntriesAreChecked(t *testing.T) {
	for text, want := range map[string]string{
		router + "Routes = [{},\n{ Match { HTTP { PathRegex = \"(\" } } }]":                                                   "line 4: error parsing regexp",
		router + `Routes = [{ Match { HTTP { PathPrefix = "/a" } }, Destination { PrefixRewrite = "/b/%2e." } }]`:             "as a segment",
		`Kind = "http-route", Name = "r", Parents = [{ Name = "g" }], Rules = [{ Filters { URLRewrite { Path = "../b" } } }]`: "as a segment",
		router + `Routes = [{ Destination { PrefixRewrite = "/" } }]`:                                                         "needs a match with PathPrefix",
		router + `Routes = [{ Destination { RetryOn = ["always"] } }]`:                                                        "RetryOn has",
		router + `Routes = [{ Destination { RequestHeaders { Set { content-length = "1" } } } }]`:                             "cannot be changed",
		router + `Routes = [{ Destination { RequestHeaders { Set { a = "b\r\nc: d" } } } }]`:                                  "does not allow",
		router + `Routes = [{ Destination { RequestHeaders { Set { a = "%REQ(x)%" } } } }]`:                                   "Envoy's variable",
		router + strings.Repeat("Routes { Match { HTTP { PathRegex = \"/a{999}\" } } }\n", 60):                                "instructions together",
		splitter + `Splits = [{ Weight = 60 }, { Weight = 30, Service = "db" }]`:                                              "add up to 100, not 90",
		splitter + `Splits = [{ Weight = 50 }, { Weight = 50, Service = "web" }]`:                                             "same service",
		resolver + `DefaultSubset = "v1"`:                                                                                     "not among Subsets",
		resolver + "Subsets = {\nv1 = { Filter = \"Service.Nothing == 1\" } }":                                                "line 4: the Filter",
		resolver + `Failover = { "*" = { Targets = [{ Peer = "p" }] } }`:                                                      "Peer is not supported",
		resolver + `LoadBalancer { HashPolicies = [{ SourceIP = true }] }`:                                                    "need the Policy",
		ingress + `TLS { SDS { ClusterName = "a" } }`:                                                                         "SDS is not supported",
		ingress + `Listeners = [{ Port = 1, Services = [{ Name = "a" }, { Name = "b" }] }]`:                                   "only one service",
		`Kind = "terminating-gateway", Name = "g", Services = [{ Name = "a", SNI = "a.example" }]`:                            "in plain text",
		`Kind = "inline-certificate", Name = "c", Certificate = "a", PrivateKey = "<hidden>"`:                                 "give the key itself",
		`Kind = "http-route", Name = "r", Rules = [{ Filters { JWT { Providers = [{}] } } }]`:                                 "JWT is not supported",
		`Kind = "jwt-provider", Name = "p", JSONWebKeySet { Remote { URI = "file:///keys" } }`:                                "https or http URL",
	} {
		if _, _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.300s\ngot %v, want %s", text, err, want)
		}
	}
}

func TestACertificateMayNotHoldAKeyInAnyForm(t *testing.T) {
	for _, indent := range []string{"", "  ", "# "} {
		key := fmt.Sprintf("%[1]s-----BEGIN EC PRIVATE KEY-----\n%[1]sAAAA\n%[1]s-----END EC PRIVATE KEY-----\n", indent)
		_, _, err := Parse(fmt.Appendf(nil, `Kind = "inline-certificate", Name = "c", Certificate = %q, PrivateKey = "a"`, key))
		if err == nil || !strings.Contains(err.Error(), "holds a private key") {
			t.Errorf("after %q: got %v", indent, err)
		}
	}
}

func TestAWriteThatWouldBreakAChainNamesTheEntryInConflict(t *testing.T) {
	s := serve(t)
	put := func(text string, status int, want ...string) {
		t.Helper()
		s.Do(root, "PUT", "/v1/config", text).Want(status, want...)
	}
	toV1 := router + `Routes = [{ Destination { Service = "alias" } }]`
	put(toV1, 400, `service-router "web" needs the protocol http`)
	put(allHTTP, 200)
	put(toV1, 200)
	redirect := `Kind = "service-resolver", Name = "alias", Redirect { Service = "db", ServiceSubset = "v1" }`
	put(redirect, 400, `names the subset "v1", which service-resolver "db" does not define`)
	put(resolver+`Subsets = { v1 = { OnlyPassing = true } }`, 200)
	put(redirect, 200)
	put(ingress+`Listeners = [{ Port = 1, Protocol = "http", Services = [{ Name = "shop" }] }]`, 200)

	put(resolver, 400, `would break service-resolver "alias"`)
	s.Do(root, "DELETE", "/v1/config/service-resolver/db", nil).Want(400, `would break service-resolver "alias"`)
	put(resolver+`Redirect { Service = "alias" }`, 400, "circle of redirects")
	put(`Kind = "service-defaults", Name = "db", Protocol = "grpc"`, 400, `leads to "db", whose protocol is grpc`)
	put(`Kind = "service-defaults", Name = "shop", Protocol = "tcp"`, 400, `would break ingress-gateway "edge"`)
	s.Do(root, "DELETE", "/v1/config/proxy-defaults/global", nil).Want(400, `would break service-router "web"`)
	put(splitter+`Splits = [{ Weight = 100, Service = "shop" }]`, 200)
	put(`Kind = "service-splitter", Name = "shop", Splits = [{ Weight = 100, Service = "web" }]`, 400, "circle of splitters: shop -> web -> shop")

	s.Do(s.Token(`service "web" { policy = "write" }`), "PUT", "/v1/config", toV1).Want(403, "alias")
}

// A directLog applies each command at once, without Raft.
type directLog struct{ *store.Store }

func (l directLog) Append(_ context.Context, call store.Call) (any, error) {
	encoded, err := l.Snapshot().EncodeEntry(time.Now(), 1, []store.Call{call})
	if err != nil {
		return nil, err
	}
	outcomes, err := l.Apply(encoded, 1)
	if err != nil {
		return nil, err
	}
	return outcomes[0].Result, outcomes[0].Err
}

// Whatever is written and deleted, every chain compiles and its splits add up.
func TestNoOrderOfWritesLeavesABrokenChain(t *testing.T) {
	names := []string{"a", "b", "c"}
	name := rapid.SampledFrom(names)
	subset := rapid.SampledFrom([]string{"", "", "v1"})
	protocol := rapid.SampledFrom([]string{"http", "http", "http", "tcp"})
	routed := 0
	rapid.Check(t, func(r *rapid.T) {
		log := directLog{store.New()}
		if err := store.RaiseLevel(t.Context(), log, store.MaxLevel); err != nil {
			r.Fatal(err)
		}
		for range 30 {
			to := fmt.Sprintf("Service = %q, ServiceSubset = %q", name.Draw(r, "to"), subset.Draw(r, "subset"))
			own := fmt.Sprintf("Name = %q, ", name.Draw(r, "name"))
			e, _, err := Parse([]byte(rapid.SampledFrom([]string{
				fmt.Sprintf(`Kind = "proxy-defaults", Config { protocol = %q }`, protocol.Draw(r, "global")),
				own + fmt.Sprintf(`Kind = "service-defaults", Protocol = %q`, protocol.Draw(r, "protocol")),
				own + `Kind = "service-router", Routes = [{ Destination { ` + to + ` } }]`,
				own + `Kind = "service-splitter", Splits = [{ Weight = 30 }, { Weight = 70, ` + to + ` }]`,
				own + `Kind = "service-resolver", Redirect { ` + to + ` }`,
				own + `Kind = "service-resolver", Subsets = { v1 = { OnlyPassing = true } }, Failover = { "*" = { ` + to + ` } }`,
			}).Draw(r, "entry")))
			if err != nil {
				continue
			}
			_, _ = rapid.SampledFrom([]store.Command[writeArgs, bool]{put, put, put, remove}).Draw(r, "command").Run(t.Context(), log, writeArgs{Entry: e})
			for _, service := range names {
				compiled, err := chain.Compile(chain.Request{Service: service}, NewView(log.Snapshot()).Service)
				if err != nil {
					r.Fatal(err)
				}
				for _, node := range compiled.Nodes {
					var total float32
					for _, split := range node.Splits {
						total += split.Weight
						routed++
					}
					if len(node.Splits) > 0 && math.Abs(float64(total)-100) > 0.01 {
						r.Fatalf("the splits of %s add up to %v", node.Name, total)
					}
				}
			}
		}
	})
	if routed == 0 {
		t.Error("no splitter was ever accepted")
	}
}
