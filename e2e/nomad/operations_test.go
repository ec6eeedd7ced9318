package nomad_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/api/wire"
)

const gossipKey = "pUqJrVyVRj5jsiYEkM/tFQYfWyJIv4s3XkvDwy7Cu5s="

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestThreeServersFormACluster(t *testing.T) {
	t.Parallel()
	settings := fmt.Sprintf(`region = "eu", server { enabled = true, bootstrap_expect = 3, encrypt = %q } %s`, gossipKey, agenttest.NomadACL)
	first := agenttest.RunNomad(t, settings)
	first.Do("", "GET", "/v1/agent/health", nil).Want(http.StatusInternalServerError, "no leader")
	servers := map[string]*agenttest.Agent{agenttest.Loopback(first.Ports.Cluster): first}
	for range 2 {
		a := agenttest.RunNomad(t, settings, fmt.Sprintf(`server { server_join { retry_join = [%q] } }`, agenttest.Loopback(first.Ports.Gossip)))
		servers[agenttest.Loopback(a.Ports.Cluster)] = a
	}
	first.AwaitLeader()
	first.BootstrapNomad()
	secret := first.NomadToken("readers", readAgent+` node { policy = "read" }`)
	for _, a := range servers {
		a.AwaitLeader()
		a.Do(secret, "GET", "/v1/agent/self", nil).Want(http.StatusOK, `"Region":"eu"`)
		a.Do("", "GET", "/v1/agent/self", nil).Want(http.StatusForbidden)
		a.Do("", "GET", "/v1/regions", nil).Want(http.StatusOK, `["eu"]`)
	}
	members, err := first.Nomad(secret).Agent().Members()
	noError(t, err)
	for _, m := range members.Members {
		if !strings.HasSuffix(m.Name, ".eu") || m.Status != "alive" || m.Tags["dc"] != "dc1" || servers[m.Tags["rpc_addr"]+":"+m.Tags["port"]] == nil {
			t.Errorf("member %+v", m)
		}
	}
	keys, err := first.Nomad(root).Agent().ListKeys()
	if noError(t, err); keys.Keys[gossipKey] != 3 {
		t.Errorf("keys: %+v", keys)
	}
	if body := first.Do(root, "GET", "/v1/agent/self", nil).Body; strings.Contains(body, gossipKey[:20]) {
		t.Error("agent/self shows the gossip key")
	}

	operator := first.Nomad(root).Operator()
	peers, err := operator.RaftGetConfiguration(nil)
	noError(t, err)
	heir := peers.Servers[0]
	if heir.Leader {
		heir = peers.Servers[1]
	}
	agenttest.Eventually(t, "the transfer", func() bool {
		_ = operator.RaftTransferLeadershipByID(heir.ID, nil)
		leader, _ := first.Nomad("").Status().Leader()
		return leader == heir.Address
	})
}

func TestJoinAndForceLeave(t *testing.T) {
	a := guarded(t)
	other := agenttest.RunNomad(t, `name = "other", server { enabled = true }`, agenttest.NomadACL)
	a.Do("", "PUT", "/v1/agent/join?address="+agenttest.Loopback(other.Ports.Gossip), nil).Want(http.StatusForbidden)
	agent := a.Nomad(a.NomadToken("agents", `agent { policy = "write" } node { policy = "read" }`)).Agent()
	if n, err := agent.Join(agenttest.Loopback(other.Ports.Gossip)); n != 1 || err != nil {
		t.Fatalf("joined %d, %v", n, err)
	}
	noError(t, other.Close())
	noError(t, agent.ForceLeaveWithOptions("other.global", nomad.ForceLeaveOpts{Prune: true}))
	agenttest.Eventually(t, "the pruning", func() bool {
		members, err := agent.Members()
		return err == nil && len(members.Members) == 1
	})
}

func TestSnapshotsAndAutopilot(t *testing.T) {
	a := guarded(t)
	saver := a.NomadToken("savers", `operator { capabilities = ["snapshot-save"] }`)
	stream, err := a.Nomad(saver).Operator().Snapshot(nil)
	noError(t, err)
	archive, err := io.ReadAll(stream) // the client checks the digest
	noError(t, err)

	operator := a.Nomad(root).Operator()
	settings := got(operator.AutopilotGetConfiguration(nil))(t)
	settings.MaxTrailingLogs = 7
	if !got(operator.AutopilotCASConfiguration(settings, nil))(t) || got(operator.AutopilotCASConfiguration(settings, nil))(t) {
		t.Error("a check-and-set must work once")
	}
	a.Do(saver, "PUT", "/v1/operator/snapshot", string(archive)).Want(http.StatusForbidden)
	_, err = operator.SnapshotRestore(bytes.NewReader(archive), nil)
	if noError(t, err); got(operator.AutopilotGetConfiguration(nil))(t).MaxTrailingLogs != 250 {
		t.Error("the restore kept a later change")
	}
	if health := got(operator.AutopilotServerHealth(nil))(t); !health.Healthy || health.Leader != health.Servers[0].ID {
		t.Errorf("health: %+v", health)
	}
}

func TestLogsProfilesAndMetrics(t *testing.T) {
	a := guarded(t)
	agent := a.Nomad(root).Agent()
	stop := make(chan struct{})
	frames, failures := agent.Monitor(stop, &nomad.QueryOptions{Params: map[string]string{"log_level": "debug"}})
	a.Do("", "GET", "/v1/metrics", nil).Want(http.StatusOK, "Gauges")
	for seen := false; !seen; {
		select {
		case frame := <-frames:
			seen = bytes.Contains(frame.Data, []byte("GET /v1/metrics"))
		case err := <-failures:
			t.Fatal(err)
		}
	}
	close(stop)
	a.Do("", "GET", "/v1/metrics?format=prometheus", nil).Want(http.StatusUnsupportedMediaType)
	if profile, err := agent.Lookup("goroutine", nomad.PprofOptions{Debug: 1, ServerID: "leader"}, nil); err != nil || !bytes.Contains(profile, []byte("goroutine profile")) {
		t.Errorf("%.100s, %v", profile, err)
	}
	a.Do(root, "GET", "/v1/agent/pprof/cmdline", nil).Want(http.StatusNotFound)
	a.Do(root, "GET", "/v1/agent/monitor?node_id="+otherID, nil).Want(http.StatusNotFound, "node not found")
	agenttest.StartNomad(t).Do("", "GET", "/v1/agent/pprof/heap", nil).Want(http.StatusForbidden, "enable_debug")
}

func TestAClientCanBeGivenItsServers(t *testing.T) {
	t.Parallel()
	server, client := agenttest.StartNomad(t), agenttest.RunNomad(t, agenttest.NomadClient)
	client.Do("", "GET", "/v1/agent/health", nil).Want(http.StatusInternalServerError, "no known servers")
	client.Do("", "GET", "/v1/status/leader", nil).Want(http.StatusInternalServerError, "client.servers")
	noError(t, client.Nomad("").Agent().SetServers([]string{agenttest.Loopback(server.Ports.Cluster)}))
	client.Do("", "GET", "/v1/agent/members", nil).Want(http.StatusOK, `"role":"nomad"`)
	client.Do("", "GET", "/v1/agent/keyring/list", nil).Want(http.StatusNotImplemented)
}

func TestAClientAsksTheServersAboutTokens(t *testing.T) {
	server := guarded(t)
	client := agenttest.RunNomad(t, agenttest.NomadClient, agenttest.NomadACL, agenttest.ServedBy(server.API))
	secret := server.NomadToken("readers", readAgent)
	status := func(secret string, want int) func() bool {
		return func() bool { return client.Do(secret, "GET", "/v1/agent/self", nil).Status == want }
	}
	agenttest.Eventually(t, "the token to work on the client", status(secret, http.StatusOK))
	client.Do("", "GET", "/v1/agent/self", nil).Want(http.StatusForbidden)
	refusal := client.Do(secret, "GET", "/v1/acl/tokens", nil).Want(http.StatusForbidden)
	client.Do(root, "GET", "/v1/muster/decision/"+refusal.Header.Get(wire.DecisionHeader), nil).Want(http.StatusOK, "acl:write")
	server.Do(root, "DELETE", "/v1/acl/policy/readers", nil).Want(http.StatusOK)
	agenttest.Eventually(t, "the revocation", status(secret, http.StatusForbidden))
}

func TestSignals(t *testing.T) {
	t.Parallel()
	level := agenttest.File(t, `log_level = "info"`)
	p := agenttest.NewNomadProcess(t, agenttest.NomadServer)
	p.Args = append(p.Args, "-config", level)
	p.Start()
	logged := func(text string) func() bool { return func() bool { return strings.Contains(p.Log.String(), text) } }
	agenttest.Eventually(t, "the start", logged("Muster is running"))
	noError(t, os.WriteFile(level, []byte(`log_level = "debug", server { job_max_count = 5 }`), 0o600))
	p.Signal(syscall.SIGHUP)
	agenttest.Eventually(t, "the reload", logged("configuration reloaded"))
	p.Do("", "GET", "/v1/agent/self", nil).Want(http.StatusOK, `"LogLevel":"debug"`, `"JobMaxCount":50000`)
	p.Signal(os.Interrupt)
	if code := p.Wait(); code != 0 || !logged("only at the next start")() {
		t.Errorf("exit code %d", code)
	}
}
