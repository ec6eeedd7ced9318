//go:build linux && clients

package client_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
)

// startMesh runs one agent with both halves and the CNI plugins, under default deny.
func startMesh(t *testing.T, hcl ...string) (*site, agenttest.API) {
	s, dirs := newSite(t)
	settings := append([]string{agenttest.NomadACL, agenttest.NomadClient, agenttest.WithCNI, onEth0, dirs}, hcl...)
	discovery, scheduler := agenttest.StartBoth(t, agenttest.Deny, strings.Join(settings, "\n"))
	s.server, s.client, s.nomad = scheduler, scheduler, scheduler.Nomad(agenttest.Root)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(shell("tail -n 12 %s/alloc/*/alloc/logs/connect-*", s.dir))
		}
		s.server.StopJobs(agenttest.Root)
	})
	return s, discovery.API
}

// meshService returns a service on port 8080, whose sidecar has that proxy block.
func meshService(name, proxy string, more ...string) string {
	return fmt.Sprintf("service {\nname = %q\nport = \"8080\"\nconnect {\nsidecar_service {\nproxy {\n%s\n}\n}\n}\n%s\n}\n", name, proxy, strings.Join(more, "\n"))
}

func portLabelled(a *api.Allocation, label string) int {
	for _, port := range a.AllocatedResources.Shared.Ports {
		if port.Label == label {
			return port.Value
		}
	}
	return 0
}

const exposedIndex = "check {\nexpose = true\ntype = \"http\"\npath = \"/index.html?deep=1\"\ninterval = \"1s\"\ntimeout = \"1s\"\n}"

func TestNetworkExpose(t *testing.T) {
	if agenttest.RunIsolated(t, machines) {
		return
	}
	s, c := startMesh(t)
	const expose = "expose {\npath {\npath = \"/metrics\"\nlocal_path_port = 8080\nlistener_port = \"metrics\"\n}\n}"
	s.submit("web", service, bridge(`port "metrics" { to = 9102 }`), meshService("web", expose, exposedIndex),
		sh("t", "echo counted > local/metrics; "+serve+"127.0.0.1:8080"))
	web := s.reaches("web", "running")
	wantEqual(t, "the checks of the service and its node", len(s.listed(c, "web", 1)[0].Checks), 2)

	ask := func(label, path string) string {
		return shell("ip netns exec far curl -sm 1 http://%s:%d%s", nodeIP, portLabelled(web, label), path)
	}
	wantEqual(t, "the check's path", ask("connect-expose-web-1", "/index.html"), web.ID)
	wantEqual(t, "the block's path", ask("metrics", "/metrics"), "counted")
	wantIn(t, ask("metrics", "/index.html"), "does not expose")
}
