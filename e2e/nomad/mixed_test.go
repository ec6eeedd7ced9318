package nomad_test

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/api/wire"
	"muster/internal/auth/decisions"
	"muster/internal/cli/command"
	"muster/internal/cli/workbench"
	"muster/internal/config"
)

// A dualAgent is a process that serves both APIs.
type dualAgent struct {
	*agenttest.Process
	scheduler agenttest.API
}

func startDual(t *testing.T, name, consulHCL, nomadHCL string) dualAgent {
	p := agenttest.NewProcess(t, "-node", name, "-data-dir", t.TempDir(), "-hcl", consulHCL)
	settings := fmt.Sprintf("bind_addr = \"127.0.0.1\"\nports { http = %d }\n%s\n%s", p.Ports.Spare, agenttest.NomadACL, nomadHCL)
	p.Program = config.Muster
	p.Args = append(p.Args, "-scheduler-config", agenttest.File(t, settings))
	p.Start()
	p.AwaitLeader()
	return dualAgent{p, agenttest.API{T: t, Ports: agenttest.Ports{HTTP: p.Ports.Spare}}}
}

// rewrite replaces the rules of a policy of one API.
func (a dualAgent) rewrite(ofNomad bool, name, rules string) {
	if ofNomad {
		a.scheduler.Do(root, "PUT", "/v1/acl/policy/"+name, nomad.ACLPolicy{Name: name, Rules: rules}).Want(http.StatusOK)
		return
	}
	var policy api.ACLPolicy
	a.Do(root, "GET", "/v1/acl/policy/name/"+name, nil).Into(&policy)
	policy.Rules = rules
	a.Do(root, "PUT", "/v1/acl/policy/"+policy.ID, policy).Want(http.StatusOK)
}

var offer = regexp.MustCompile(`(?m)^to allow: (.*)\nadd to: policy "(\w+)"(.*)$`)

func TestPastedFixesBuildOnePolicyForBothAPIs(t *testing.T) {
	t.Parallel()
	server := startDual(t, "server", "server = true, bootstrap_expect = 1\n"+agenttest.Deny, "server { enabled = true }")
	client := startDual(t, "client", fmt.Sprintf(`retry_join = [%q], retry_interval = "200ms", acl { enabled = true, default_policy = "deny" }`,
		agenttest.Loopback(server.Ports.Gossip)), "client { enabled = true }")
	requests := []struct {
		api          agenttest.API
		method, path string
	}{
		{client.API, "PUT", "/v1/kv/shop/port"},
		{client.API, "GET", "/v1/agent/self"},
		{client.API, "GET", "/v1/operator/raft/configuration"},
		{client.scheduler, "GET", "/v1/jobs"},
		{client.scheduler, "GET", "/v1/nodes"},
		{client.scheduler, "GET", "/v1/agent/self"},
		{client.scheduler, "GET", "/v1/operator/scheduler/configuration"},
	}
	allowsAll := func(secret string) {
		for _, r := range requests {
			agenttest.Eventually(t, r.path+" to be allowed", func() bool { return r.api.Do(secret, r.method, r.path, nil).Status == http.StatusOK })
		}
		client.Do(secret, "GET", "/v1/kv/billing", nil).Want(http.StatusForbidden)
		client.scheduler.Do(secret, "GET", "/v1/jobs?namespace=billing", nil).Want(http.StatusForbidden)
		client.scheduler.Do(secret, "GET", "/v1/acl/tokens", nil).Want(http.StatusForbidden)
	}
	var secrets []string
	for name, rules := range map[string]string{
		"consulHCL": `key "a" { policy = "read" }`, "consulJSON": `{"key": {"a": {"policy": "read"}}}`,
		"nomadHCL": `namespace "a" { policy = "read" }`, "nomadJSON": "{\r\n}",
	} {
		ofNomad, makeToken := strings.HasPrefix(name, "nomad"), server.Token
		if ofNomad {
			makeToken = server.scheduler.NomadToken
		}
		secret := makeToken(name, rules)
		for _, r := range requests {
			refusal := r.api.Do(secret, r.method, r.path, nil).Want(http.StatusForbidden)
			offered := offer.FindStringSubmatch(refusal.Body)
			if offered == nil || offered[2] != name {
				t.Fatalf("%s for %s offers no fix in that policy: %s", r.path, name, refusal.Body)
			}
			var record decisions.Record
			decision := "/v1/muster/decision/" + refusal.Header.Get(wire.DecisionHeader)
			agenttest.Eventually(t, "the decision", func() bool { return client.Do(root, "GET", decision, nil).Status == http.StatusOK })
			client.Do(root, "GET", decision, nil).Into(&record)
			if check := record.Checks[0]; check.ToAllow != offered[1] || !strings.Contains(check.AddTo, name) {
				t.Errorf("the decision offers %s in %s, and the refusal %s", check.ToAllow, check.AddTo, offered[0])
			}
			if strings.Contains(offered[3], "after its opening brace") {
				rules = "{" + offered[1] + rules[1:]
			} else {
				rules += "\n" + offered[1]
			}
			client.rewrite(ofNomad, name, rules)
			agenttest.Eventually(t, r.path+" under "+rules, func() bool { return r.api.Do(secret, r.method, r.path, nil).Status == http.StatusOK })
		}
		secrets = append(secrets, secret)
	}
	server.Signal(os.Kill)
	server.Wait()
	server.Start()
	server.AwaitLeader()
	for _, secret := range secrets {
		allowsAll(secret)
	}
}

func TestCallersWithoutATokenKeepToTheirOwnAPI(t *testing.T) {
	t.Parallel()
	consul, scheduler := agenttest.StartBoth(t, agenttest.Deny, agenttest.NomadACL)
	for _, policy := range []nomad.ACLPolicy{{Name: "anonymous"}, {Name: "bound", JobACL: &nomad.JobACL{Namespace: "default"}}} {
		policy.Rules = `acl = "write"`
		scheduler.Do(root, "PUT", "/v1/acl/policy/"+policy.Name, policy).Want(http.StatusBadRequest, "line 1: acl is a rule of Consul's")
	}
	secret := consul.Token("open", `namespace "*" { policy = "read" }`)
	scheduler.Do(secret, "GET", "/v1/jobs", nil).Want(http.StatusOK)
	consul.Do(root, "PUT", "/v1/acl/token/00000000-0000-0000-0000-000000000002", `{"Policies": [{"Name": "open"}]}`).Want(http.StatusOK)
	consul.Do(root, "PUT", "/v1/agent/token/default", api.AgentToken{Token: secret}).Want(http.StatusOK)
	for _, none := range []string{"", "anonymous"} {
		scheduler.Do(none, "GET", "/v1/jobs", nil).Want(http.StatusForbidden)
	}
	// Writing a policy takes what it took before, whatever the rules of the other API grant.
	operator := scheduler.NomadToken("ops", `operator { policy = "write" } consul { operator = "write" } acl = "read"`)
	scheduler.Do(operator, "PUT", "/v1/acl/policy/ops", nomad.ACLPolicy{Name: "ops", Rules: `acl = "write"`}).Want(http.StatusForbidden)
	consul.Do(operator, "PUT", "/v1/acl/policy", api.ACLPolicy{Name: "mine", Rules: `acl = "write"`}).Want(http.StatusForbidden)
}

func TestRulesForAnAPIThatIsNotServedWarn(t *testing.T) {
	scheduler, consul := guarded(t), agenttest.Start(t, agenttest.Deny)
	const rules = `key "a" { policy = "read" } namespace "a" { policy = "read" }`
	for want, header := range map[string]http.Header{
		"Consul's rules have no effect": scheduler.Do(root, "PUT", "/v1/acl/policy/a", nomad.ACLPolicy{Name: "a", Rules: rules}).Want(http.StatusOK).Header,
		"Nomad's rules have no effect":  consul.Do(root, "PUT", "/v1/acl/policy", api.ACLPolicy{Name: "a", Rules: rules}).Want(http.StatusOK).Header,
		"makes a management token":      scheduler.Do(root, "PUT", "/v1/acl/policy/b", nomad.ACLPolicy{Name: "b", Rules: `acl = "write"`}).Want(http.StatusOK).Header,
	} {
		if got := header.Get(wire.WarningHeader); !strings.Contains(got, want) {
			t.Errorf("the warning is %q, want %q", got, want)
		}
	}
}

func TestLearnWritesOnePolicyForBothAPIs(t *testing.T) {
	t.Parallel()
	consul, scheduler := agenttest.StartBoth(t, agenttest.Deny, agenttest.NomadACL)
	secret := scheduler.NomadToken("team", `key_prefix "" { policy = "write" } node { policy = "write" } consul { operator = "write" }`)
	use := func() {
		consul.Do(secret, "PUT", "/v1/kv/a", nil).Want(http.StatusOK)
		consul.Do(secret, "GET", "/v1/operator/raft/configuration", nil).Want(http.StatusOK)
		scheduler.Do(secret, "GET", "/v1/nodes", nil).Want(http.StatusOK)
	}
	use()
	run := func(code int, args ...string) string {
		t.Helper()
		var out strings.Builder
		group := command.Command{Name: "acl", Sub: workbench.Commands(command.Either)}
		args = slices.Insert(args, 1, "-http-addr", consul.URL(), "-token", root)
		if got := group.Run(args, command.Terminal{Stdout: &out, Stderr: &out}); got != code {
			t.Fatalf("%s: exit code %d, want %d:\n%s", args[0], got, code, &out)
		}
		return out.String()
	}
	learned := run(0, "learn", "-accessor", got(scheduler.Nomad(secret).ACLTokens().Self(nil))(t).AccessorID)
	file := agenttest.File(t, learned)
	if report := run(2, "diff", "-policy", "team", file); strings.Contains(report, "gains") || !strings.Contains(report, "none of its recorded use would break") {
		t.Errorf("the learned policy\n%s\ngives\n%s", learned, report)
	}
	scheduler.Do(root, "PUT", "/v1/acl/policy/team", nomad.ACLPolicy{Name: "team", Rules: learned}).Want(http.StatusOK)
	use()
	consul.Do(secret, "PUT", "/v1/kv/b", nil).Want(http.StatusForbidden)

	consul.Token("team", "")
	if refusal := run(1, "diff", "-policy", "team", file); !strings.Contains(refusal, "-dialect") {
		t.Errorf("with a policy of that name in each API: %s", refusal)
	}
	run(0, "diff", "-dialect", "nomad", "-policy", "team", file)
}
