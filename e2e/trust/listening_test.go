//go:build faults && linux

package trust_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/config"
)

const noAddress = `bind_addr = ""`

func TestALoneServerMovesToLoopbackWithItsDataAndItsNodesAddress(t *testing.T) {
	t.Parallel()
	p := agenttest.Spawn(t, "-server", "-bootstrap", "-node", "alpha", "-data-dir", t.TempDir(), "-hcl", `bind_addr = "0.0.0.0"`)
	p.AwaitLeader()
	p.Do("", "PUT", "/v1/kv/kept", "yes").Want(http.StatusOK)
	if !listens(onNetwork(p.Ports.Cluster)) {
		t.Fatal("the address that was named is not obeyed")
	}
	stop(p)

	p.Args = append(p.Args, "-hcl", noAddress)
	p.Start()
	p.AwaitLeader()
	awaitLog(p, "listen on loopback")
	if listens(onNetwork(p.Ports.Cluster)) || listens(onNetwork(p.Ports.Gossip)) {
		t.Error("an unguarded port listens on the network")
	}
	p.Do("", "GET", "/v1/kv/kept?raw", nil).Want(http.StatusOK, "yes")

	client := agenttest.Spawn(t, "-node", "bravo", "-data-dir", t.TempDir(), "-hcl", noAddress, "-retry-join", agenttest.Loopback(p.Ports.Gossip))
	client.AwaitLeader()
	client.Do("", "PUT", "/v1/kv/more", "x").Want(http.StatusOK)
	agenttest.Eventually(t, "both nodes in the catalog", func() bool {
		nodes, _, _ := p.Client("").Catalog().Nodes(nil)
		return len(nodes) == 2 && nodes[0].Address == host && nodes[1].Address == host
	})
}

func TestAServerThatRemembersPeersDoesNotMoveToLoopback(t *testing.T) {
	t.Parallel()
	bind := fmt.Sprintf("bind_addr = %q", host)
	server := agenttest.Spawn(t, "-server", "-bootstrap", "-node", "alpha", "-data-dir", t.TempDir(), "-hcl", bind)
	server.AwaitLeader()
	client := agenttest.Spawn(t, "-node", "bravo", "-data-dir", t.TempDir(), "-hcl", bind, "-retry-join", onNetwork(server.Ports.Gossip))
	client.AwaitLeader()
	server.Do("", "GET", "/v1/agent/members", nil).Want(http.StatusOK, "bravo")
	stop(server)

	server.Args = append(server.Args, "-hcl", noAddress)
	server.Start()
	wantRefusal(server, "its last run gossiped with "+onNetwork(client.Ports.Gossip), "set bind_addr", "encrypt")
}

func TestASchedulerWithNodesElsewhereDoesNotMoveToLoopback(t *testing.T) {
	t.Parallel()
	server := nomadAgent(t, agenttest.NomadServer)
	server.Start()
	server.AwaitLeader()
	newNode(t, server, `advertise { http = "192.168.77.9" }`).start().awaitReady()
	stop(server)

	named := slices.Clone(server.Args)
	server.Args = append(server.Args, "-config", agenttest.File(t, noAddress))
	server.Start()
	wantRefusal(server, "cannot reach it on loopback", "set bind_addr")

	server.Args = named
	server.Start()
	server.AwaitLeader()
	if nodes := server.Do("", "GET", "/v1/nodes", nil).Want(http.StatusOK).Body; strings.Contains(nodes, `"down"`) {
		t.Errorf("the refused start marked the node down: %s", nodes)
	}
}

func TestAnAdvertisedAddressIsTheOnlyOneThatListens(t *testing.T) {
	t.Parallel()
	p := agenttest.Spawn(t, "-server", "-bootstrap", "-data-dir", t.TempDir(), "-hcl", noAddress, "-advertise", host)
	p.AwaitLeader()
	if !listens(onNetwork(p.Ports.Cluster)) || listens(agenttest.Loopback(p.Ports.Cluster)) {
		t.Errorf("the cluster port is not on %s alone", host)
	}
}

func TestTheSchedulerTakesConsulsRestrictionWithItsAddress(t *testing.T) {
	t.Parallel()
	p := agenttest.NewProcess(t, "-server", "-bootstrap", "-data-dir", t.TempDir(), "-client", "0.0.0.0", "-hcl", `http_config { allow_write_http_from = ["127.0.0.0/8"] }`)
	p.Program = config.Muster
	p.Args = append(p.Args, "-scheduler-config", agenttest.File(t, fmt.Sprintf("server { enabled = true }\nports { http = %d }", p.Ports.Spare)))
	p.Start()
	scheduler := agenttest.API{T: t, Ports: agenttest.Ports{HTTP: p.Ports.Spare}}
	scheduler.AwaitLeader()
	const path, body = "/v1/namespace/shop", `{"Name": "shop"}`
	fromNetwork(scheduler, "", "GET", "/v1/jobs", nil).Want(http.StatusOK)
	fromNetwork(scheduler, "", "PUT", path, body).Want(http.StatusForbidden, "allow_write_http_from")
	scheduler.Do("", "PUT", path, body).Want(http.StatusOK)
}

func TestGuardedPortsListenEverywhere(t *testing.T) {
	t.Parallel()
	server := keyedServer(t, noAddress)
	for _, port := range []int{server.Ports.HTTP, server.Ports.Cluster, server.Ports.Gossip} {
		if !listens(onNetwork(port)) || !listens(agenttest.Loopback(port)) {
			t.Errorf("port %d of %+v is not on every address", port, server.Ports)
		}
	}
}
