package jobspec

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
)

func meshJob(t *testing.T, service string) (*api.Job, []string, error) {
	t.Helper()
	job, err := Parse(Input{Source: []byte("job \"j\" {\ngroup \"g\" {\nservice {\nname = \"web\"\n" + service + "\n}\ntask \"t\" { driver = \"other\" }\n}\n}")})
	if err != nil {
		t.Fatal(err)
	}
	warnings, err := Prepare(job, DefaultLimits)
	return job, warnings, err
}

func proxied(proxy string) string {
	return "connect {\nsidecar_service {\nproxy {\n" + proxy + "\n}\n}\n}"
}

func TestASidecarsTaskAndPortsAreMadeAfresh(t *testing.T) {
	job, _, err := meshJob(t, proxied("upstreams {\ndestination_name = \"db\"\nlocal_bind_port = 9191\n}\nupstreams { destination_name = \"cache\" }"))
	if err != nil {
		t.Fatal(err)
	}
	group := job.TaskGroups[0]
	inner, upstreams := InnerUpstreamPorts(group), Upstreams(group.Services[0])
	got := fmt.Sprint(group.Tasks[1].Name, " ", group.Networks[0].Mode, " ", len(Ports(group)), " ", inner[upstreams[0]], " ", inner[upstreams[1]])
	if want := "connect-proxy-web bridge 1 9191 18000"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}

	again := Clone(job)
	again.TaskGroups[0].Tasks[1].Config["sidecar_for"] = "db-1"
	if _, err := Prepare(again, DefaultLimits); err != nil || !Same(job, again) {
		t.Errorf("a proxy's task was taken from the job: %v", err)
	}
	again.TaskGroups[0].Services[0].Connect = nil
	if _, err := Prepare(again, DefaultLimits); err != nil || len(again.TaskGroups[0].Tasks) != 1 || again.TaskGroups[0].Networks[0].HasPorts() {
		t.Errorf("a sidecar outlived its block: %v", err)
	}
	again.TaskGroups[0].Tasks[0].Driver = ProxyDriver
	if _, err := Prepare(again, DefaultLimits); err == nil {
		t.Error("a task of the job's own may use the proxy's driver")
	}
}

func TestWhatAServiceCannotHave(t *testing.T) {
	for service, want := range map[string]string{
		"connect {}": "exactly one of native, sidecar_service and gateway",
		"provider = \"nomad\"\nconnect { native = true }": `connect needs provider "consul"`,
		`provider = "etcd"`:                               "provider must be one of",
		`meta { consul-x = "1" }`:                         `no "consul-" in front`,
		proxied(`config { protocol = "smtp" }`):           `"protocol" is ignored`,
		proxied(`upstreams { destination_name = "a b" }`): "destination_name",
		proxied("upstreams {\ndestination_name = \"db\"\ndestination_peer = \"far\"\n}"): "peering",
		"connect {\nsidecar_service { port = \"none\" }\n}":                              `"none" is not a port`,
		"connect {\nsidecar_service {}\nsidecar_task { driver = \"exec\" }\n}":           "its own proxy",
		"check {\ntype = \"script\"\ncommand = \"x\"\n}":                                 "task is missing",
	} {
		if _, warnings, err := meshJob(t, service); !strings.Contains(fmt.Sprint(warnings, err), want) {
			t.Errorf("%s:\n got %v, %v\nwant %s", service, warnings, err, want)
		}
	}
}

func TestAProxysConfigIsReadAsAtRegistration(t *testing.T) {
	upstream := func(setting string) string { return "upstreams {\ndestination_name = \"db\"\n" + setting + "\n}" }
	for _, c := range []struct{ proxy, fault, warning string }{
		{proxy: `config { max_inbound_connections = 5 }`},
		{proxy: `config { connect_timeout_ms = 5 }`},
		{proxy: `config { bind_address = "${attr.unique.network.ip-address}" }`},
		{proxy: upstream(`config { connect_timeout_ms = 5 }`)},
		{proxy: `config { bind_address = "nowhere" }`, fault: "must be an IP address"},
		{proxy: `config { handshake_timeout_ms = -1 }`, fault: "must be from 0"},
		{proxy: `config { BIND_PORT = 22 }`, fault: "cannot set bind_port"},
		{proxy: `config { bind_port = "${meta.port}" }`, fault: "cannot set bind_port"},
		{proxy: `config { envoy_public_listener_json = "{}" }`, fault: "does not configure Envoy"},
		{proxy: upstream(`config { envoy_cluster_json = "{}" }`), fault: "does not configure Envoy"},
		{proxy: `config { envoy_stats_bind_addr = "${meta.stats}" }`, warning: "is ignored"},
		{proxy: upstream(`config { handshake_timeout_ms = 5 }`), warning: "is ignored"},
		{proxy: `config { protocol = "http" }`},
		{proxy: upstream("config {\nprotocol = \"grpc\"\nlimits { max_connections = 5 }\npassive_health_check { interval = \"5s\" }\n}")},
		{proxy: upstream("config {\npassive_health_check { max_ejection_percent = 101 }\n}"), fault: "from 0 to 100"},
		{proxy: upstream(`mesh_gateway { mode = "local" }`)},
		{proxy: upstream(`mesh_gateway { mode = "near" }`), fault: "mode must be one of"},
	} {
		_, warnings, err := meshJob(t, proxied(c.proxy))
		warnings = slices.DeleteFunc(warnings, func(text string) bool { return !strings.Contains(text, "sidecar_service") })
		if (err == nil) != (c.fault == "") || !strings.Contains(fmt.Sprint(err), c.fault) ||
			(len(warnings) == 0) != (c.warning == "") || !strings.Contains(fmt.Sprint(warnings), c.warning) {
			t.Errorf("%+v: got %v, %v", c, err, warnings)
		}
	}
}
