package jobspec

import (
	"fmt"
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
	warnings, err := Prepare(job, Limits{})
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
	got := fmt.Sprint(group.Tasks[1].Name, " ", group.Networks[0].ReservedPorts[0].Value, " ", len(group.Networks[0].DynamicPorts))
	if want := "connect-proxy-web 9191 2"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}

	again := Clone(job)
	again.TaskGroups[0].Tasks[1].Config["sidecar_for"] = "db-1"
	if _, err := Prepare(again, Limits{}); err != nil || !Same(job, again) {
		t.Errorf("a proxy's task was taken from the job: %v", err)
	}
	again.TaskGroups[0].Services[0].Connect = nil
	if _, err := Prepare(again, Limits{}); err != nil || len(again.TaskGroups[0].Tasks) != 1 || again.TaskGroups[0].Networks[0].HasPorts() {
		t.Errorf("a sidecar outlived its block: %v", err)
	}
	again.TaskGroups[0].Tasks[0].Driver = ProxyDriver
	if _, err := Prepare(again, Limits{}); err == nil {
		t.Error("a task of the job's own may use the proxy's driver")
	}
}

func TestWhatAServiceCannotHave(t *testing.T) {
	for service, want := range map[string]string{
		"connect {}":               "exactly one of native and sidecar_service",
		"connect {\ngateway {}\n}": "Muster lacks gateways",
		"provider = \"nomad\"\nconnect { native = true }": `connect needs provider "consul"`,
		`provider = "etcd"`:                               "provider must be one of",
		`meta { consul-x = "1" }`:                         `no "consul-" in front`,
		proxied("transparent_proxy {}"):                   "transparent proxies",
		proxied("expose {}"):                              "HTTP-level",
		proxied(`config { protocol = "http" }`):           `"protocol" is ignored`,
		proxied(`upstreams { destination_name = "a b" }`): "destination_name",
		proxied("upstreams {\ndestination_name = \"db\"\ndestination_peer = \"far\"\n}"): "peering",
		"connect {\nsidecar_service { port = \"none\" }\n}":                              `"none" is not a port`,
		"connect {\nsidecar_service {}\nsidecar_task { driver = \"docker\" }\n}":         "its own proxy",
		"check {\ntype = \"script\"\ncommand = \"x\"\n}":                                 "task is missing",
	} {
		if _, warnings, err := meshJob(t, service); !strings.Contains(fmt.Sprint(warnings, err), want) {
			t.Errorf("%s:\n got %v, %v\nwant %s", service, warnings, err, want)
		}
	}
}
