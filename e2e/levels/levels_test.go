//go:build release

// Package levels_test shows that the last release is never given what it could not read. It declares
// features of its own, as later work does, and runs this build in the test's process and the release beside it.
package levels_test

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/api/route/routetest"
	"muster/internal/auth/doctor"
	"muster/internal/auth/identity"
	"muster/internal/config"
	"muster/internal/ops/replica"
	"muster/internal/ops/upgrade"
	"muster/internal/store"
)

func TestMain(m *testing.M) { agenttest.Main(m) }

const (
	root     = agenttest.Root
	newRules = `key "a" { policy = "read" } # new syntax`
	denying  = `acl { enabled = true, default_policy = "deny" }`
)

type novelty struct{ store.Stamp }

var novelties = store.NewTable("novelties", func(*novelty) string { return "" }).Since(store.MaxLevel)

func init() {
	replica.Share(novelties, 9, replica.Whole)
	store.NewFeature(store.MaxLevel, "the new syntax", func(p identity.Policy) bool { return p.Rules == newRules })
	store.NewFeature(store.MaxLevel, "the new syntax", func(s identity.RuleSource) bool { return s.Rules == newRules })
	store.NewFeature(store.MaxLevel, "the new setting", func(task nomad.Task) bool { return task.Meta["new"] != "" })
}

func joining(server agenttest.API) string {
	return fmt.Sprintf(`retry_join = [%q], retry_interval = "200ms"`, agenttest.Loopback(server.Ports.Gossip))
}

// release starts an agent of the last release. hcl may use its ports.
func release(t *testing.T, name string, hcl func(agenttest.Ports) string) *agenttest.Process {
	p := agenttest.NewProcess(t, "-node", name, "-data-dir", t.TempDir())
	p.Args, p.Binary = append(p.Args, "-hcl", hcl(p.Ports)), agenttest.Release(t)
	p.Start()
	awaitLog(t, p, "Muster is running")
	return p
}

func oldClient(t *testing.T, name, datacenter string, server agenttest.API) *agenttest.Process {
	p := release(t, name, func(agenttest.Ports) string {
		return fmt.Sprintf("datacenter = %q, primary_datacenter = \"dc1\"\n%s\n%s", datacenter, denying, joining(server))
	})
	p.AwaitLeader()
	return p
}

func awaitLog(t *testing.T, p *agenttest.Process, fragment string) {
	t.Helper()
	agenttest.Eventually(t, fragment+" in the log", func() bool { return strings.Contains(p.Log.String(), fragment) })
}

func stop(p *agenttest.Process, signal os.Signal) {
	p.Signal(signal)
	p.Wait()
}

// awaitAgent waits until the doctor on a knows such an agent, and returns what it finds.
func awaitAgent(a agenttest.API, name string, role upgrade.Role, level store.Level) (result doctor.Result) {
	a.T.Helper()
	agenttest.Eventually(a.T, fmt.Sprint(role, " ", name, " at level ", level), func() bool {
		reply := a.Do(root, "GET", doctor.Path, nil)
		if result = (doctor.Result{}); reply.Status == http.StatusOK {
			reply.Into(&result)
		}
		return result.Status != nil && slices.ContainsFunc(result.Agents, func(a upgrade.Agent) bool { return a.Name == name && a.Role == role && a.Level == level })
	})
	return result
}

func wantFinding(t *testing.T, result doctor.Result, fragment string) {
	t.Helper()
	if !slices.ContainsFunc(result.Findings, func(f doctor.Finding) bool { return strings.Contains(f.Problem, fragment) }) {
		t.Errorf("no %q in %+v", fragment, result.Findings)
	}
}

func writeNewPolicy(a agenttest.API) routetest.Response {
	return a.Do(root, "PUT", "/v1/acl/policy", api.ACLPolicy{Name: "new", Rules: newRules})
}

func awaitNewPolicy(a agenttest.API) {
	a.T.Helper()
	agenttest.Eventually(a.T, "the new policy to be taken", func() bool { return writeNewPolicy(a).Status == http.StatusOK })
}

func TestAnOldServerHoldsAFeatureBack(t *testing.T) {
	t.Parallel()
	const server = "server = true, bootstrap_expect = 2, performance { raft_multiplier = 1 }\n" + agenttest.Deny
	ours := agenttest.Run(t, "-node", "ours", "-data-dir", t.TempDir(), "-hcl", server)
	old := release(t, "old", func(agenttest.Ports) string { return server + "\n" + joining(ours.API) })
	ours.AwaitLeader()
	agenttest.Eventually(t, "this build to lead", func() bool {
		leader := ours.Do(root, "GET", "/v1/status/leader", nil).Body
		// While no leader is named, a transfer would wait for this build to lead, and then undo that.
		if strings.Contains(leader, agenttest.Loopback(old.Ports.Cluster)) {
			ours.Do(root, "POST", "/v1/operator/raft/transfer-leader", nil)
		}
		return strings.Contains(leader, agenttest.Loopback(ours.Ports.Cluster))
	})
	wantFinding(t, awaitAgent(ours.API, "old", upgrade.Peer, store.Level1), `hold it back from 2: "old"`)
	writeNewPolicy(old.API).Want(http.StatusConflict, "the new syntax needs feature level 2", `upgrade the servers "old"`)

	newer := agenttest.Start(t, agenttest.Deny)
	ours.Do(root, "PUT", "/v1/snapshot", newer.Do(root, "GET", "/v1/snapshot", nil).Body).Want(http.StatusConflict, "format version 2", `"old"`)

	stop(old, os.Kill)
	old.Binary = ""
	old.Start()
	awaitNewPolicy(ours.API)
}

func TestAnOldClientAgentIsNamedAndIsNeverGivenLess(t *testing.T) {
	t.Parallel()
	server := agenttest.Start(t, agenttest.Deny)
	early := oldClient(t, "early", "dc1", server.API)
	wantFinding(t, awaitAgent(server.API, "early", upgrade.Client, store.Level1), `because of these client agents: "early"`)
	writeNewPolicy(server.API).Want(http.StatusConflict, `upgrade the client agents "early"`)
	stop(early, os.Interrupt)
	awaitNewPolicy(server.API)

	var token api.ACLToken
	server.Do(root, "PUT", "/v1/acl/token", api.ACLToken{Policies: []*api.ACLLink{{Name: "new"}}}).Into(&token)
	server.Do(root, "PUT", "/v1/kv/a", "value").Want(http.StatusOK)
	late := oldClient(t, "late", "dc1", server.API)
	late.Do(token.SecretID, "GET", "/v1/agent/services", nil).Want(http.StatusConflict, `"late" is too old`, "the new syntax")
	// It still works with other tokens, and with what it only passes on.
	late.Do(root, "GET", "/v1/agent/services", nil).Want(http.StatusOK)
	late.Do(token.SecretID, "GET", "/v1/kv/a?raw", nil).Want(http.StatusOK, "value")
	late.Do(root, "GET", "/v1/acl/policy/name/new", nil).Want(http.StatusOK, "new syntax")
}

func TestAnOldSecondaryIsNamedAndKeepsReplicating(t *testing.T) {
	t.Parallel()
	ports := agenttest.ReservePorts(t)
	dc1 := agenttest.RunAs(t, config.Consul, ports, "-server", "-bootstrap", "-data-dir", t.TempDir(),
		"-hcl", ports.HCL(), "-hcl", ports.WAN("dc1"), "-hcl", agenttest.Deny)
	secondary := func(datacenter string) *agenttest.Process {
		return release(t, "far", func(p agenttest.Ports) string {
			return "server = true, bootstrap = true\n" + p.WAN(datacenter, ports) + "\n" + agenttest.DenyAbroad
		})
	}
	dc2 := secondary("dc2")
	dc2.AwaitCopy() // though the primary shares a table that it does not know
	wantFinding(t, awaitAgent(dc1.API, "far", upgrade.Secondary, store.Level1), `"far" in dc2`)
	writeNewPolicy(dc2.API).Want(http.StatusConflict, `upgrade the other datacenters' servers "far" in dc2`)

	secret := dc1.Token("reader", `key "a" { policy = "read" }`)
	var token api.ACLToken
	dc2.Do(secret, "GET", "/v1/acl/token/self", nil).Into(&token)
	dc1.Do(root, "DELETE", "/v1/acl/token/"+token.AccessorID, nil).Want(http.StatusOK)
	agenttest.Eventually(t, "the revocation to reach dc2", func() bool { return dc2.Do(secret, "GET", "/v1/kv/a", nil).Status == http.StatusForbidden })

	// Once its server is upgraded, its client agent is what is left.
	client := oldClient(t, "farther", "dc2", dc2.API)
	stop(dc2, os.Kill)
	dc2.Binary = ""
	dc2.Start()
	awaitAgent(dc1.API, "farther", upgrade.Client, store.Level1)
	writeNewPolicy(dc1.API).Want(http.StatusConflict, `upgrade the client agents "farther" in dc2`)
	stop(client, os.Interrupt)
	awaitNewPolicy(dc1.API)
	agenttest.Eventually(t, "the policy to reach dc2", func() bool { return dc2.Do(root, "GET", "/v1/acl/policy/name/new", nil).Status == http.StatusOK })

	// One that joins afterwards gets no copy, rather than one that lacks the row.
	awaitLog(t, secondary("dc3"), "Upgrade this datacenter's servers")
}

func TestAnOldNodeIsGivenNoTaskThatItWouldMisread(t *testing.T) {
	t.Parallel()
	server := agenttest.StartNomad(t)
	node := agenttest.NewNomadProcess(t, agenttest.NomadClient, agenttest.ServedBy(server.API))
	restart := func(binary string) {
		node.Kill()
		node.Binary = binary
		node.Start()
	}
	t.Cleanup(func() {
		restart("")
		server.StopJobs("")
	})
	restart(agenttest.Release(t))
	await := func(path, fragment string) {
		t.Helper()
		agenttest.Eventually(t, fragment+" in "+path, func() bool { return strings.Contains(server.Do("", "GET", path, nil).Body, fragment) })
	}
	await("/v1/nodes", `"ready"`)

	jobs := server.Nomad("").Jobs()
	group := `group %q {
		task "main" {
			driver = "raw_exec"
			meta { new = %q }
			config {
				command = "sleep"
				args    = ["600"]
			}
		}
	}
	`
	submit := func(id, body string) {
		job, err := jobs.ParseHCL(fmt.Sprintf("job %q {\n%s}", id, body), false)
		if err == nil {
			_, _, err = jobs.Register(job, nil)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	submit("everywhere", fmt.Sprintf("type = \"system\"\n"+group, "agent", ""))
	await("/v1/job/everywhere/allocations", `"ClientStatus":"running"`)
	submit("everywhere", fmt.Sprintf("type = \"system\"\n"+group, "agent", "yes"))
	submit("mixed", fmt.Sprintf(group+group, "plain", "", "novel", "yes"))
	await("/v1/job/mixed/evaluations", "agent must be upgraded: the new setting needs feature level 2")
	await("/v1/job/mixed/allocations", `"ClientStatus":"running"`)
	if listed := server.Do("", "GET", "/v1/job/mixed/allocations", nil).Body; strings.Contains(listed, "novel") {
		t.Fatalf("the old node has %s", listed)
	}

	if listed := server.Do("", "GET", "/v1/job/everywhere/allocations", nil).Body; strings.Contains(listed, `"DesiredStatus":"stop"`) {
		t.Fatalf("the system job's earlier version was stopped: %s", listed)
	}

	restart("")
	await("/v1/job/mixed/allocations", "novel")
	await("/v1/job/everywhere/allocations", `"JobVersion":1`)
	restart(agenttest.Release(t))
	awaitLog(t, node, "too old for this data")
}

func TestAnOldClientAgentDecidesByAPolicyOfBothLanguages(t *testing.T) {
	t.Parallel()
	const stored, mixed = `operator = "read" node "old" { policy = "read" }`, `node "early" { policy = "read" } nomad { operator { policy = "read" } }`
	server := release(t, "old", func(agenttest.Ports) string { return "server = true, bootstrap_expect = 1\n" + agenttest.Deny })
	server.AwaitLeader()
	secret := server.Token("stored", stored)
	client := oldClient(t, "early", "dc1", server.API)
	stop(server, os.Kill)
	server.Binary = ""
	server.Start()
	server.AwaitLeader()
	awaitAgent(server.API, "early", upgrade.Client, store.Level1)
	agenttest.Eventually(t, "the mixed policy to be taken", func() bool {
		return server.Do(root, "PUT", "/v1/acl/policy", api.ACLPolicy{Name: "mixed", Rules: mixed}).Status == http.StatusOK
	})
	// The old client compiles the rights that this build sends, and the stored rules are still Consul's.
	client.AwaitLeader()
	client.Do(secret, "GET", "/v1/agent/members", nil).Want(http.StatusOK, `"old"`)
	const operators = `[{"Permission": "operator:read"}, {"Permission": "nomad.operator:read"}]`
	server.Do(secret, "PUT", "/v1/muster/acl/check", operators).Want(http.StatusOK, `[{"Allowed":true},{"Allowed":false`)

	var token api.ACLToken
	server.Do(root, "PUT", "/v1/acl/token", api.ACLToken{Policies: []*api.ACLLink{{Name: "mixed"}}}).Into(&token)
	if members := client.Do(token.SecretID, "GET", "/v1/agent/members", nil).Want(http.StatusOK, `"early"`).Body; strings.Contains(members, `"Name":"old"`) {
		t.Errorf("the token sees %s", members)
	}
	client.Do(token.SecretID, "PUT", "/v1/muster/acl/check", operators).Want(http.StatusOK, `[{"Allowed":false`, `{"Allowed":true}]`)
}
