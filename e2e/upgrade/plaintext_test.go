//go:build release

package upgrade_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/serf/serf"

	"muster/e2e/exercise"
	"muster/internal/agent/agenttest"
	"muster/internal/auth/doctor"
)

const (
	plainTextEnded = "takes no more plain text"
	stillPlain     = "The cluster port still takes plain text"
)

// awaitHolder returns once the doctor names an agent as the reason for plain text.
func awaitHolder(a agenttest.API, name string) {
	a.T.Helper()
	agenttest.Eventually(a.T, "the doctor to name "+name, func() bool {
		if _, err := a.Client("").Status().Leader(); err != nil {
			return false
		}
		_, finding, _ := strings.Cut(a.Do(root, "GET", doctor.Path, nil).Body, stillPlain)
		problem, _, _ := strings.Cut(finding, "Remedy")
		return strings.Contains(problem, name)
	})
}

func wantPlainTextTaken(t *testing.T, server *agenttest.Process) {
	t.Helper()
	if strings.Contains(server.Log.String(), plainTextEnded) {
		t.Fatal("plain text ended while an agent needed it")
	}
}

func TestPlainTextEndsWithTheLastOldAgent(t *testing.T) {
	t.Parallel()
	release := agenttest.Release(t)
	c := startCluster(t, 1, release, release)
	server := c.servers[0]
	write := func(through *exercise.Agent) {
		agenttest.Eventually(t, "a write through "+through.Config.Node, func() bool { return through.Do(root, "PUT", "/v1/kv/x", "").Status == http.StatusOK })
	}
	write(c.client)

	t.Log("the server is upgraded while the client agent is off")
	c.client.Stop()
	server.Run(thisBuild)
	awaitHolder(server.API, "client")
	c.client.Run(release)
	c.client.AwaitAPIs()
	write(c.client)
	wantPlainTextTaken(t, server.Process)

	c.client.Run(thisBuild)
	c.client.AwaitAPIs()
	awaitLog(t, server, plainTextEnded)
	write(c.client)

	t.Log("an old agent does not bring plain text back, even after a restart")
	late := exercise.NewAgent(t, exercise.Config{Datacenter: "dc1", Node: "late", Consul: c.joinSettings()})
	late.Run(release)
	awaitLog(t, server, "late")
	server.Run(thisBuild)
	server.AwaitAPIs()
	agenttest.Eventually(t, "the old agent to be told why", func() bool {
		return strings.Contains(late.Do(root, "PUT", "/v1/kv/x", "").Body, "upgrade the agent that sent this request")
	})
}

func TestAnOldServerAbroadKeepsPlainText(t *testing.T) {
	t.Parallel()
	release := agenttest.Release(t)
	c := startCluster(t, 1, release, thisBuild)
	dc1, dc2 := c.servers[0], exercise.NewAgent(t, exercise.Config{Datacenter: "dc2", Node: "abroad", Servers: 1})
	dc2.Config.Consul = dc2.Ports.WAN("dc2", dc1.Ports) + "\n" + agenttest.DenyAbroad
	dc2.Run(release)
	dc2.AwaitAPIs()
	dc2.AwaitCopy()
	cross := func() {
		for from, to := range map[*exercise.Agent]string{dc1: "dc2", dc2: "dc1"} {
			agenttest.Eventually(t, "a write in "+to, func() bool { return from.Do(root, "PUT", "/v1/kv/x?dc="+to, "").Status == http.StatusOK })
		}
	}

	t.Log("dc1 is upgraded while dc2 is down, so gossip has forgotten dc2")
	dc2.Kill()
	agenttest.Eventually(t, "dc2 to fail", func() bool {
		members, _ := dc1.Client(root).Agent().Members(true)
		return slices.ContainsFunc(members, func(m *api.AgentMember) bool { return m.Name == "abroad.dc2" && m.Status == int(serf.StatusFailed) })
	})
	c.restart(dc1, thisBuild)
	awaitLog(t, dc1, "level=2")
	dc2.Run(release)
	awaitHolder(dc1.API, "abroad.dc2")
	cross()
	wantPlainTextTaken(t, dc1.Process)

	dc2.Run(thisBuild)
	dc2.AwaitAPIs()
	awaitLog(t, dc1, plainTextEnded)
	awaitLog(t, dc2, plainTextEnded)
	cross()
}

func TestARegisteredNodePinsItsServersAndNeedsNoToken(t *testing.T) {
	t.Parallel()
	release, dir := agenttest.Release(t), t.TempDir()
	server := agenttest.NewNomadProcess(t, agenttest.NomadServer, agenttest.NomadACL, `server { encrypt = "d8wu8CSUrqgtjVsvcBPmhQ==", min_heartbeat_ttl = "1s" }`)
	node := agenttest.NewNomadProcess(t, agenttest.NomadClient, agenttest.NomadACL, agenttest.ServedBy(server.API), fmt.Sprintf(`name = "worker", client { state_dir = %q }`, dir))
	run := func(p *agenttest.Process, binary string) {
		if p.Running() {
			p.Signal(syscall.SIGTERM)
			p.Wait()
		}
		p.Binary, p.Log = binary, agenttest.NewLog(t)
		p.Start()
		p.AwaitLeader()
	}
	registers := func(binary string) {
		run(node, binary)
		agenttest.Eventually(t, "the node to register", func() bool { return strings.Contains(node.Log.String(), "node registered") })
	}
	run(server, release)
	server.BootstrapNomad()
	registers(thisBuild) // a new node still works with an old server
	registers(release)

	// Loopback would admit a new node too, and strict does not.
	server.Args = append(server.Args, "-config", agenttest.File(t, `server { client_introduction { enforcement = "strict" } }`))
	run(server, thisBuild)
	awaitHolder(server.API, "worker")
	registers(release)
	wantPlainTextTaken(t, server)

	registers(thisBuild)
	agenttest.Eventually(t, "plain text to end", func() bool { return strings.Contains(server.Log.String(), plainTextEnded) })
	agenttest.Eventually(t, "the node to pin its servers", func() bool {
		_, err := os.Stat(filepath.Join(dir, "server-pins.json"))
		return err == nil
	})
	registers(thisBuild)
}
