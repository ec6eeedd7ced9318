//go:build linux && release

package submitter_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"muster/e2e/exercise"
	"muster/internal/agent/agenttest"
	"muster/internal/auth/login"
)

func TestTheReleasesJobsGoOnAndItsClientAgentKeepsTheLimit(t *testing.T) {
	t.Parallel()
	s, server, client := startApart(t, agenttest.Release(t), false)
	deployer := s.nomad.NomadToken("deploy", deploys)
	source := job("web", "", service("shop"), template(card))
	s.run(deployer, source)
	s.registered("shop")
	allocID := s.allocs("web", 0, 1)[0]
	task, shop := s.login(allocID, "task").SecretID, s.login(allocID, "service").SecretID

	server.Run(thisBuild)
	server.AwaitAPIs()
	if problem := s.examine(); !strings.Contains(problem, `"default/web"`) {
		t.Errorf("the doctor says %q", problem)
	}
	s.reads(task, port, card)
	s.submit(deployer, source).Want(http.StatusForbidden, "service:write")

	// Binding rules grant what the job needs.
	s.consul.Token("cards", readsCard)
	s.bind(`value.nomad_job_id == "web" and "nomad_service" in value`, consul.BindingRuleBindTypeService, "${value.nomad_service}")
	s.bind(`value.nomad_job_id == "web" and "nomad_service" not in value`, consul.BindingRuleBindTypePolicy, "cards")
	s.run(deployer, source)
	if problem := s.examine(); problem != "" {
		t.Errorf("the doctor still says %q", problem)
	}
	s.reads(task, card)
	decides(client.API, task, "key", port, "read", false)
	decides(client.API, task, "key", card, "read", true)
	decides(client.API, shop, "service", "shop", "write", true)

	// The old node is given new jobs, and is no way round their limit.
	s.bind(`value.nomad_job_id == "sly" and value.nomad_service == "sly"`, consul.BindingRuleBindTypeService, "sly")
	s.run(deployer, job("sly", "", "", namedOnTheNode("billing")))
	sly := s.login(s.allocs("sly", 0, 1)[0], "service").SecretID
	client.Do(sly, "PUT", "/v1/agent/service/register", `{"Name": "billing"}`).Want(http.StatusForbidden, "service:write")
	client.Do(sly, "GET", "/v1/agent/connect/ca/leaf/billing", nil).Want(http.StatusForbidden)

	client.Run(thisBuild)
	client.AwaitAPIs()
	decides(client.API, task, "key", card, "read", true)
	s.await("/v1/allocation/"+allocID, `"ClientStatus":"running"`, `"DesiredStatus":"run"`, `"Restarts":0`)
}

func TestTheOfferedRuleCanBePastedWhileAClientAgentIsOld(t *testing.T) {
	t.Parallel()
	s, server, client := startApart(t, agenttest.Release(t), false)
	team := s.nomad.NomadToken("team", deploys)
	server.Run(thisBuild)
	server.AwaitAPIs()
	s.examine()
	source := job("web", "", service("shop"), template(port))
	s.submit(team, source).Want(http.StatusForbidden, "to allow: "+isShop)
	s.setPolicy("team", deploys+isShop+readsShop+`node { policy = "read" } consul { agent "client" { policy = "read" } }`)

	s.nomad = client.Scheduler
	s.run(team, source)
	s.registered("shop")
	allocID := s.allocs("web", 0, 1)[0]
	s.await("/v1/client/fs/cat/"+allocID+"?path=main/local/out", "of "+port)

	// The old agent decides these itself.
	client.Scheduler.Do(team, "GET", "/v1/client/fs/ls/"+allocID, nil).Want(http.StatusOK)
	client.Scheduler.Do(team, "GET", "/v1/client/stats", nil).Want(http.StatusOK)
	client.Scheduler.Do(team, "GET", "/v1/agent/self", nil).Want(http.StatusForbidden)
	client.Do(team, "GET", "/v1/agent/self", nil).Want(http.StatusOK)
	client.Do(team, "PUT", "/v1/agent/service/register", `{"Name": "shop"}`).Want(http.StatusOK)
	client.Do(team, "PUT", "/v1/agent/service/register", `{"Name": "billing"}`).Want(http.StatusForbidden)

	// So it does for a limited token that an operator has granted a policy of both languages.
	s.consul.Token("both", readsCard+`nomad { agent { policy = "read" } }`)
	s.bind(`value.nomad_job_id == "granted"`, consul.BindingRuleBindTypePolicy, "both")
	s.run(team, job("granted", "", "", ""))
	task := s.taskToken("granted", 0)
	decides(client.API, task, "key", card, "read", true)
	decides(client.API, task, "key", "other", "read", false)
	client.Scheduler.Do(task, "GET", "/v1/agent/self", nil).Want(http.StatusOK)
}

func TestAnOldSecondaryLeavesTheBindingRule(t *testing.T) {
	t.Parallel()
	first := exercise.NewAgent(t, exercise.Config{Datacenter: "dc1", Node: "first", Servers: 1, RunsTasks: true})
	second := exercise.NewAgent(t, exercise.Config{Datacenter: "dc2", Node: "second", Servers: 1})
	first.Config.Consul = first.Ports.WAN("dc1") + "\n" + agenttest.Deny
	second.Config.Consul = second.Ports.WAN("dc2", first.Ports) + "\n" + agenttest.DenyAbroad
	// The primary begins as the release, since a cluster that never knew an old agent refuses one.
	first.Run(agenttest.Release(t))
	second.Run(agenttest.Release(t))
	t.Cleanup(func() { first.Scheduler.StopJobs(root) })
	second.AwaitCopy()
	first.Run(thisBuild)
	first.AwaitAPIs()
	agenttest.Eventually(t, "the primary to reach the secondary", func() bool {
		return first.Do(root, "GET", "/v1/status/leader?dc=dc2", nil).Status == http.StatusOK
	})
	s := &site{t, first.API, first.Scheduler}
	s.examine()
	team := s.nomad.NomadToken("team", deploys)
	s.nomad.Do(root, "PUT", "/v1/acl/policy/team", nomad.ACLPolicy{Name: "team", Rules: deploys + isShop}).Want(http.StatusConflict, `"second" in dc2`)
	source := job("web", "", service("shop"), "")
	s.bindAsOffered(s.submit(team, source).Want(http.StatusForbidden, "Muster 0.1").Body)
	s.run(team, source)
	s.registered("shop")
}

func TestAnEditedBuiltinRuleStaysACeilingForTheReleasesTokens(t *testing.T) {
	t.Parallel()
	s, server, _ := startApart(t, agenttest.Release(t), false)
	deployer, acls := s.nomad.NomadToken("deploy", deploys), s.consul.Client(root).ACL()
	rebind := func(kind consul.BindingRuleBindType, name string) {
		rules, _, err := acls.BindingRuleList(login.WorkloadMethod, nil)
		s.must(err)
		rule := rules[slices.IndexFunc(rules, func(r *consul.ACLBindingRule) bool { return r.Selector == `"nomad_service" not in value` })]
		rule.BindType, rule.BindName = kind, name
		_, _, err = acls.BindingRuleUpdate(rule, nil)
		s.must(err)
	}
	tasks := map[string]string{}
	launch := func(id string) {
		s.run(deployer, job(id, "", "", ""))
		tasks[id] = s.taskToken(id, 0)
		s.reads(tasks[id], port, card)
	}
	s.consul.Token("narrower", readsShop+readsCard)
	s.consul.Token("cards", readsCard)
	s.consul.Do(root, "PUT", "/v1/acl/role", consul.ACLRole{Name: "tasks", Policies: []*consul.ACLRolePolicyLink{{Name: "narrower"}}}).Want(http.StatusOK)
	s.bind(`value.nomad_job_id == "granted" and value.nomad_task == "main"`, consul.BindingRuleBindTypePolicy, "cards")
	launch("renamed")
	rebind(consul.BindingRuleBindTypePolicy, "narrower")
	launch("edited")
	rebind(consul.BindingRuleBindTypeRole, "tasks")
	launch("role")
	launch("granted")
	builtin, _, err := acls.PolicyReadByName(login.TaskPolicy, nil)
	s.must(err)
	builtin.Name = "former"
	_, _, err = acls.PolicyUpdate(builtin, nil)
	s.must(err)

	server.Run(thisBuild)
	server.AwaitAPIs()
	s.examine()
	for id, task := range tasks {
		s.run(deployer, job(id, "", "", ""))
		if id == "granted" {
			s.reads(task, card)
		} else {
			s.reads(task)
		}
	}
}
