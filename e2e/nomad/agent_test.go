package nomad_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/api/route"
	"muster/internal/config"
	"muster/internal/lib/leaktest"
)

func TestMain(m *testing.M) {
	agenttest.Hook()
	leaktest.Main(m)
}

func TestAClientReachesItsServer(t *testing.T) {
	t.Parallel()
	server := agenttest.StartNomad(t)
	client := agenttest.RunNomad(t, agenttest.NomadClient, agenttest.ServedBy(server.API))
	if leader, err := client.Nomad("").Status().Leader(); err != nil || leader != agenttest.Loopback(server.Ports.Cluster) {
		t.Errorf("the leader is %q, %v", leader, err)
	}
	for _, a := range []*agenttest.Agent{server, client} {
		a.Do("", "GET", "/v1/catalog/nodes", nil).Want(http.StatusNotFound, "no route")
	}
	for _, rt := range server.Routes() {
		if rt.For == route.Users {
			t.Errorf("the cluster port serves Consul's %s", rt.Pattern)
		}
	}
}

func TestAClientKeepsItsIdentity(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	var seen []string
	for range 2 {
		a := agenttest.RunNomad(t, agenttest.NomadClient, fmt.Sprintf(`client { state_dir = %q }`, dir))
		if err := a.Close(); err != nil {
			t.Fatal(err)
		}
		for _, name := range []string{"client-id", "secret-id"} {
			text, err := os.ReadFile(filepath.Join(dir, name))
			if info, _ := os.Stat(filepath.Join(dir, name)); err != nil || info.Mode().Perm() != 0o600 {
				t.Fatalf("%s: %v, %v", name, info, err)
			}
			seen = append(seen, string(text))
		}
	}
	if seen[0] != seen[2] || seen[1] != seen[3] || seen[0] == seen[1] {
		t.Error("the ID and the secret must differ, and survive a restart")
	}
}

func TestBothHalvesShareOneRaft(t *testing.T) {
	t.Parallel()
	consul, nomad := agenttest.StartBoth(t, "", "")
	leader := consul.Do("", "GET", "/v1/status/leader", nil).Want(http.StatusOK).Body
	nomad.Do("", "GET", "/v1/status/leader", nil).Want(http.StatusOK, strings.TrimSpace(leader))
	nomad.Do("", "GET", "/v1/catalog/nodes", nil).Want(http.StatusNotFound)
}

func TestAClientWithBothHalvesFindsTheServersByGossip(t *testing.T) {
	t.Parallel()
	consul, scheduler := agenttest.StartBoth(t, agenttest.Deny, agenttest.NomadACL)
	ports := agenttest.ReservePorts(t)
	file := agenttest.File(t, fmt.Sprintf("bind_addr = \"127.0.0.1\", ports { http = %d }\n%s\n%s", ports.Spare, agenttest.NomadACL, agenttest.NomadClient))
	agenttest.RunAs(t, config.Muster, ports, "-node", "worker", "-data-dir", t.TempDir(), "-hcl", ports.HCL(), "-hcl", "acl { enabled = true }",
		"-retry-join", agenttest.Loopback(consul.Ports.Gossip), "-scheduler-config", file)
	client := agenttest.API{T: t, Ports: agenttest.Ports{HTTP: ports.Spare}}
	client.AwaitLeader()

	secret := scheduler.NomadToken("readers", readAgent)
	client.Do(secret, "GET", "/v1/agent/self", nil).Want(http.StatusOK, `"NodeName":"worker"`)
	client.Do("", "GET", "/v1/agent/self", nil).Want(http.StatusForbidden) // though Consul's default here is allow
	client.Do(root, "DELETE", "/v1/acl/policy/readers", nil).Want(http.StatusOK)
	agenttest.Eventually(t, "the revocation", func() bool { return client.Do(secret, "GET", "/v1/agent/self", nil).Status == http.StatusForbidden })
}
