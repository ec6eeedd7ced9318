package entry

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/api/route/routetest"
	"muster/internal/lib/hcltree"
)

const root = routetest.Root

func serve(t *testing.T) *routetest.Server { return routetest.New(t).Serve(Routes()) }

func mustParse(t *testing.T, text string) *Entry {
	t.Helper()
	e, _, err := Parse([]byte(text))
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return e
}

var spellings = []string{
	`{"Kind": "service-defaults", "Name": "web", "MaxInboundConnections": 5, "Meta": {"a_b": "1", "AB": "2"}, "Namespace": "default", "Future": null,
	  "UpstreamConfig": {"Defaults": {"ConnectTimeoutMs": 7, "Limits": {"MaxConnections": null}}, "Overrides": [{"Name": "db", "ConnectTimeoutMs": 9}]}}`,
	`{"kind": "service-defaults", "name": "web", "max_inbound_connections": "5", "meta": [{"a_b": "1", "AB": "2"}],
	  "upstream_config": [{"defaults": [{"connect_timeout_ms": 7}], "overrides": {"name": "db", "connect_timeout_ms": 9}}]}`,
	"\ufeff# web\r\nKind = \"Service-Defaults\"\r\nname = \"web\"\r\nmax_inbound_connections = 5\r\nMeta { a_b = \"1\", AB = \"2\" }\r\n" +
		"UpstreamConfig = {\r\n Defaults { ConnectTimeoutMs = 7 }\r\n Overrides = [{ Name = \"db\", ConnectTimeoutMs = 9 },]\r\n}",
}

func TestEverySpellingGivesTheSameEntry(t *testing.T) {
	want := mustParse(t, spellings[0])
	if want.Service.MaxInboundConnections != 5 || want.Service.UpstreamConfig.Overrides[0].ConnectTimeoutMs != 9 || len(want.Meta) != 2 {
		t.Fatalf("got %+v", want.Service)
	}
	for _, text := range spellings[1:] {
		if got := mustParse(t, text); !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives %+v", text, got)
		}
	}
}

const (
	service    = "Kind = \"service-defaults\"\nName = \"web\"\n"
	intentions = "Kind = \"service-intentions\"\nName = \"db\"\n"
)

var refusals = map[string]string{
	`Name = "web"`:                                   "line 1: the entry has no Kind",
	"\nKind = \"rate-limit\"":                        "line 2: the kind rate-limit is not supported",
	`Kind = "exported-services"`:                     "no peers",
	`Kind = "nonsense"`:                              "invalid config entry kind",
	`Kind = "service-defaults"`:                      "Name must be set",
	`Kind = "proxy-defaults", Name = "web"`:          "use global",
	service + `Protocol = "udp"`:                     "line 3: Protocol cannot be",
	service + `Protoco = "http"`:                     `line 3: unknown key "Protoco"; the nearest known key is "protocol"`,
	service + `MutualTLSMode = "permissive"`:         "permissive is not supported",
	service + `MeshGateway { Mode = "near" }`:        "use none or local or remote",
	service + `Expose { Paths = [{ Path = "/a" }] }`: "needs a ListenerPort",
	service + `EnvoyExtensions = [{ Name = "lua" }]`: "EnvoyExtensions is not supported",
	service + `MaxInboundConnections = -1`:           "must be from 0",
	service + `Partition = "blue"`:                   "Partition is not supported",
	service + `name = "db"`:                          `line 3: "name" is set already, on line 2`,

	service + `UpstreamConfig { Defaults { PassiveHealthCheck { MaxEjectionPercent = 101 } } }`: "from 0 to 100",
	`Kind = "proxy-defaults", Config { handshake_timeout_ms = "soon" }`:                         "whole number",
	`Kind = "mesh", TLS { Incoming { CipherSuites = ["x"] } }`:                                  "CipherSuites is not supported",
	`Kind = "mesh", TLS { Incoming { TLSMaxVersion = "TLSv1_1" } }`:                             "no version",
	`Kind = "proxy-defaults", Config { envoy_public_listener_json = "{}" }`:                     "does not configure Envoy",
	`Kind = "proxy-defaults", Config { bind_port = 1 }`:                                         "bind_port is not supported",
	intentions + `Sources = [{ Name = "a", Action = "allow", Peer = "p" }]`:                     "Peer is not supported",
	intentions + `Sources { Name = "a", Action = "allow", SamenessGroup = "g"}`:                 "SamenessGroup is not supported",
	intentions + `Sources { Name = "a", Action = "allow", Permissions = [{}] }`:                 "both an Action and Permissions",
	intentions + `Sources { Name = "a", Action = "deny", action = "allow" }`:                    "set already",
	intentions + `Sources { Name = "a*", Action = "deny" }`:                                     "wildcard",
	intentions + `Sources { Name = "a" }`:                                                       "Action must be set",
	intentions:                                                                                  "at least one",

	`{"Kind": "service-intentions", "Name": "db", "Sources": [[{"Name": "a", "Action": "deny"}, {"Name": "*", "Action": "allow"}]]}`: "set already",

	intentions + "Sources { Name = \"a\", Action = \"allow\" }\nJWT { Providers = [{}] }":                    "line 4: a provider of JWT has no Name",
	intentions + "Sources { Name = \"a\", Action = \"allow\" }\nSources { Name = \"a\", Action = \"deny\" }": "line 4: source \"a\" is defined more than once",
	`Kind = "mesh", TLS { Incoming { TLSMinVersion = "TLSv1_3" } Outgoing { TLSMaxVersion = "TLSv1_2" } }`:   "no version",
}

func TestWhatWouldNotWorkIsRefusedByName(t *testing.T) {
	for text, want := range refusals {
		if _, _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot %v, want %s", text, err, want)
		}
	}
}

func TestTheOfficialClientReadsWhatItWrote(t *testing.T) {
	s := serve(t)
	client := s.Client(root).ConfigEntries()
	for warning, e := range map[string]api.ConfigEntry{
		"Expose.Checks": &api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: "web", Protocol: "http", Expose: api.ExposeConfig{Checks: true}},
		"Config.envoy_x": &api.ProxyConfigEntry{
			Kind: api.ProxyDefaults, Name: "global", Config: map[string]any{"envoy_x": map[string]any{"a": []any{1.5, true}}, "handshake_timeout_ms": 9.0},
		},
		"RingHashConfig": &api.ServiceResolverConfigEntry{
			Kind: api.ServiceResolver, Name: "web", ConnectTimeout: time.Second, Subsets: map[string]api.ServiceResolverSubset{"v1": {Filter: "Service.Meta.version == 1"}},
			LoadBalancer: &api.LoadBalancer{
				Policy: "ring_hash", RingHashConfig: &api.RingHashConfig{MinimumRingSize: 8},
				HashPolicies: []api.HashPolicy{{Field: "cookie", FieldValue: "seat", CookieConfig: &api.CookieConfig{TTL: time.Hour}}},
			},
		},
		"AllowEnablingPermissiveMutualTLS": &api.MeshConfigEntry{
			AllowEnablingPermissiveMutualTLS: true,
			TransparentProxy:                 api.TransparentProxyMeshConfig{MeshDestinationsOnly: true},
			TLS:                              &api.MeshTLSConfig{Incoming: &api.MeshDirectionalTLSConfig{TLSMinVersion: "TLSv1_3"}},
		},
		"": &api.ServiceIntentionsConfigEntry{
			Kind: api.ServiceIntentions, Name: "db", Sources: []*api.SourceIntention{{Name: "web", Action: "allow", Precedence: 9, Type: "consul"}},
		},
	} {
		got := s.Do(root, "PUT", "/v1/config", e).Want(200, "true").Header.Values("X-Muster-Warning")
		if len(got) != min(len(warning), 1) || !strings.Contains(strings.Join(got, ""), warning) {
			t.Errorf("warnings %q, want %s", got, warning)
		}
		read, _, err := client.Get(e.GetKind(), e.GetName(), nil)
		if err != nil {
			t.Fatal(err)
		}
		index := read.GetModifyIndex()
		s.Do(root, "PUT", "/v1/config", read).Want(200)
		reflect.ValueOf(read).Elem().FieldByName("CreateIndex").SetUint(0)
		reflect.ValueOf(read).Elem().FieldByName("ModifyIndex").SetUint(0)
		if !reflect.DeepEqual(read, e) || s.State().Index != index {
			t.Errorf("read %+v, wrote %+v; index %d, then %d", read, e, index, s.State().Index)
		}
		for _, cas := range []uint64{0, index - 1, index} {
			written, _, err := client.CAS(e, cas, nil)
			deleted, _, deleteErr := client.DeleteCAS(e.GetKind(), e.GetName(), cas, nil)
			if errors.Join(err, deleteErr) != nil || written != (cas == index) || deleted != written {
				t.Errorf("cas %d of %d: %v, %v, %v, %v", cas, index, written, err, deleted, deleteErr)
			}
		}
		s.Do(root, "GET", "/v1/config/"+e.GetKind()+"/"+e.GetName(), nil).Want(404, "Config entry not found")
	}
}

func TestEachKindHasItsOwnPermission(t *testing.T) {
	s := serve(t)
	web, operator := s.Token(`service "web" { policy = "write" }`), s.Token(`operator = "write"`)
	most := s.Token(`service_prefix "" { policy = "read", intentions = "write" } service "db" { policy = "read" }`)
	s.Do(web, "PUT", "/v1/config", service).Want(200)
	s.Do(root, "PUT", "/v1/config", `Kind = "service-defaults", Name = "db", Protocol = "grpc"`).Want(200)
	large := service + strings.Repeat("\n", smallSize)
	s.Do(web, "PUT", "/v1/config", large).Want(200)
	s.Do("", "PUT", "/v1/config", large+"{").Want(403)
	s.Do(web, "DELETE", "/v1/config/service-defaults/db", nil).Want(403)
	if body := s.Do(web, "GET", "/v1/config/service-defaults", nil).Want(200, `"web"`).Body; strings.Contains(body, "db") {
		t.Error(body)
	}
	s.Do(web, "GET", "/v1/config/service-defaults?filter=Protocol==grpc", nil).Want(200, "[]")
	s.Do(root, "GET", "/v1/config/service-defaults?filter=Protocol==grpc", nil).Want(200, `"db"`)

	s.Do(web, "PUT", "/v1/config", `Kind = "mesh"`).Want(403, "mesh:write")
	s.Do(operator, "PUT", "/v1/config", `Kind = "mesh"`).Want(200)
	s.Do(web, "GET", "/v1/config/mesh/mesh", nil).Want(200)
	s.Do(operator, "GET", "/v1/config/mesh/mesh", nil).Want(200)
	s.Do("", "GET", "/v1/config/mesh/mesh", nil).Want(403)

	for name, status := range map[string]int{"cache": 200, "db": 403, "DB": 403, "*": 403} {
		s.Do(most, "PUT", "/v1/config", `Kind = "service-intentions", Sources { Name = "a", Action = "deny" } Name = "`+name+`"`).Want(status)
	}
}

func TestAQueryWaitsForItsOwnEntry(t *testing.T) {
	s := serve(t)
	const path = "/v1/config/service-defaults/web"
	index := s.Do(root, "GET", path, nil).Want(404).Index()
	reply := make(chan routetest.Response)
	go func() { reply <- s.Do(root, "GET", path+"?index="+index, nil) }()
	for s.Router.Blocked() == 0 {
		time.Sleep(time.Millisecond)
	}
	s.Do(root, "PUT", "/v1/config", `Kind = "service-defaults", Name = "db"`).Want(200)
	s.Do(root, "PUT", "/v1/config", service).Want(200)
	(<-reply).Want(200, `"web"`)
}

func TestABootstrapEntryIsWrittenOnce(t *testing.T) {
	s := serve(t)
	s.Do(root, "PUT", "/v1/config", service+"MaxInboundConnections = 5").Want(200)
	task := Bootstrap(s.Cluster, []*Entry{mustParse(t, service), mustParse(t, intentions+`Sources { Name = "a", Action = "allow" }`)})
	for _, status := range []int{200, 404} {
		if err := task.Prepare(t.Context()); err != nil {
			t.Fatal(err)
		}
		s.Do(root, "GET", "/v1/config/service-defaults/web", nil).Want(200, "MaxInboundConnections")
		s.Do(root, "GET", "/v1/config/service-intentions/db", nil).Want(status)
		s.Do(root, "DELETE", "/v1/config/service-intentions/db", nil).Want(200)
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range spellings {
		f.Add(text)
	}
	for text := range refusals {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		e, _, err := Parse([]byte(text))
		if _, hasLine := errors.AsType[*hcltree.Error](err); err != nil && !hasLine {
			t.Fatalf("no line in %v", err)
		} else if err != nil {
			return
		}
		written, err := json.Marshal(e)
		if err != nil {
			t.Fatal(err)
		}
		mustParse(t, string(written))
	})
}
