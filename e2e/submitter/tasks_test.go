//go:build linux

package submitter_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/agent/agenttest"
	"muster/internal/api/route/routetest"
	"muster/internal/auth/login"
	"muster/internal/auth/usage"
)

func TestATaskGetsWhatBothTheCeilingAndItsSubmitterAllow(t *testing.T) {
	t.Parallel()
	s := start(t, agenttest.Deny, agenttest.NomadClient)
	const writesShop = `key_prefix "shop/" { policy = "write" }` + "\n"
	team := s.nomad.NomadToken("team", deploys+writesShop)
	s.run(team, job("web", "", "", template(card)))
	allocID := s.allocs("web", 0, 1)[0]
	s.await("/v1/allocation/"+allocID, "key:read", s.accessor(team), `policy \"team\" of Nomad's API (the submitter's)`)

	task := s.login(allocID, "task")
	s.reads(task.SecretID, port)
	s.consul.Do(task.SecretID, "PUT", "/v1/kv/"+port, "").Want(http.StatusForbidden, login.TaskPolicy)
	if listed := s.consul.Do(task.SecretID, "GET", "/v1/kv/?recurse", nil).Want(http.StatusOK, port).Body; strings.Contains(listed, card) {
		t.Errorf("the task lists %s", listed)
	}
	s.consul.Do(root, "PUT", usage.Prefix+"can/"+task.AccessorID, acl.KeyRead.On(card)).Want(http.StatusOK, "submitter lacks")

	var impacts []usage.Impact
	s.consul.Do(root, "PUT", usage.Prefix+"impact", usage.Proposal{Dialect: acl.Nomad, Name: "team", Rules: deploys}).Into(&impacts)
	broken := map[string]int{}
	for _, impact := range impacts {
		broken[impact.AccessorID] = impact.Count
	}
	if broken[task.AccessorID] == 0 {
		t.Errorf("narrowing the submitter's policy is said to break nothing of the task's: %+v", impacts)
	}

	s.setPolicy("team", deploys+readsCard)
	s.reads(task.SecretID, card)
	s.await("/v1/client/fs/cat/"+allocID+"?path=main/local/out", "of "+card)
}

func TestTheRightsFollowTheSubmittersLinksAndOutliveItsToken(t *testing.T) {
	t.Parallel()
	s := start(t, agenttest.Deny, agenttest.NomadClient+"\n"+`acl { token_min_expiration_ttl = "1s" }`)
	s.setPolicy("deploy", deploys)
	s.setPolicy("shop", readsShop)
	s.setPolicy("cards", readsCard)
	role := nomad.ACLRole{Name: "team", Policies: []*nomad.ACLRolePolicyLink{{Name: "shop"}}}
	s.nomad.Do(root, "PUT", "/v1/acl/role", role).Into(&role)
	token := nomad.ACLToken{Type: "client", Policies: []string{"deploy"}}
	s.nomad.Do(root, "PUT", "/v1/acl/token", &token).Into(&token)
	s.run(token.SecretID, job("web", "", "", ""))
	task := s.taskToken("web", 0)
	s.reads(task)

	token.Roles = []*nomad.ACLTokenRoleLink{{ID: role.ID}}
	s.nomad.Do(root, "PUT", "/v1/acl/token/"+token.AccessorID, &token).Want(http.StatusOK)
	s.reads(task, port)
	s.nomad.Do(root, "DELETE", "/v1/acl/token/"+token.AccessorID, nil).Want(http.StatusOK)
	s.reads(task, port)
	role.Policies[0].Name = "cards"
	s.nomad.Do(root, "PUT", "/v1/acl/role/"+role.ID, role).Want(http.StatusOK)
	s.reads(task, card)
	s.nomad.Do(root, "DELETE", "/v1/acl/role/"+role.ID, nil).Want(http.StatusOK)
	s.reads(task)

	// The same job, unchanged, takes its new submitter and keeps its allocation.
	brief := nomad.ACLToken{Type: "client", Policies: []string{"deploy", "shop"}}
	for taken := false; !taken; { // a busy machine may outlast a token
		brief.ExpirationTTL += 2 * time.Second
		var made nomad.ACLToken
		s.nomad.Do(root, "PUT", "/v1/acl/token", &brief).Into(&made)
		token, taken = made, s.submit(made.SecretID, job("web", "", "", "")).Status == http.StatusOK
		if brief.ExpirationTTL > time.Minute {
			t.Fatal("no token could submit the job")
		}
	}
	agenttest.Eventually(t, "the token to expire", func() bool {
		return s.nomad.Do(token.SecretID, "GET", "/v1/jobs", nil).Status == http.StatusForbidden
	})
	s.reads(task, port)
	s.run(root, job("web", "", "", ""))
	s.reads(task, port, card)
}

func TestWhatAJobDoesLaterKeepsItsSubmitter(t *testing.T) {
	t.Parallel()
	s := start(t, agenttest.Deny, agenttest.NomadClient)
	team, jobs := s.nomad.NomadToken("team", deploys+readsShop), s.nomad.Nomad(root).Jobs()

	s.run(team, job("web", "update { max_parallel = 0 }", "", "")) // a deployment would bar scaling
	s.allocs("web", 0, 1)
	_, _, err := jobs.Scale("web", "main", new(2), "", false, nil, nil)
	s.must(err)
	for _, allocID := range s.allocs("web", 1, 2) {
		s.reads(s.login(allocID, "task").SecretID, port)
	}

	s.run(team, job("asked", "type = \"batch\"\nparameterized {}", "", ""))
	child, _, err := jobs.Dispatch("asked", nil, nil, "", nil)
	s.must(err)
	s.reads(s.taskToken(child.DispatchedJobID, 0), port)

	s.run(team, job("yearly", "type = \"batch\"\nperiodic { crons = [\"@yearly\"] }", "", ""))
	evalID, _, err := jobs.PeriodicForce("yearly", nil)
	s.must(err)
	eval, _, err := s.nomad.Nomad(root).Evaluations().Info(evalID, nil)
	s.must(err)
	launched := s.taskToken(eval.JobID, 0)
	_, _, err = jobs.Deregister("yearly", true, nil)
	s.must(err)
	s.reads(launched, port)
}

func TestAnAutomaticRevertKeepsTheSubmitterAndAManualOneTakesTheCaller(t *testing.T) {
	t.Parallel()
	s := start(t, agenttest.Deny, agenttest.NomadClient)
	team, clerk := s.nomad.NomadToken("team", deploys+readsShop), s.nomad.NomadToken("clerk", deploys+readsCard)
	release := func(name string) string {
		return job("web", "update {\nauto_revert = true\nhealth_check = \"manual\"\n}", "", fmt.Sprintf("env { release = %q }", name))
	}
	s.run(team, release("good"))
	s.allocs("web", 0, 1)
	s.nomad.Do(root, "PUT", "/v1/job/web/stable", nomad.JobStabilityRequest{JobID: "web", Stable: true}).Want(http.StatusOK)
	s.run(root, release("bad"))
	s.reads(s.taskToken("web", 1), port, card)

	deployment, _, err := s.nomad.Nomad(root).Jobs().LatestDeployment("web", nil)
	s.must(err)
	_, _, err = s.nomad.Nomad(root).Deployments().Fail(deployment.ID, nil)
	s.must(err)
	s.reads(s.taskToken("web", 2), port)

	// Version 0 differs from version 2 in nothing, so the allocation is updated in place.
	s.nomad.Do(clerk, "PUT", "/v1/job/web/revert", nomad.JobRevertRequest{JobID: "web"}).Want(http.StatusOK)
	s.reads(s.taskToken("web", 3), card)
}

func TestAJobThatLosesReadsIsWarnedOf(t *testing.T) {
	t.Parallel()
	s := start(t, agenttest.Deny, noTasks)
	const findsAll = `service_prefix "" { policy = "read" } node_prefix "" { policy = "read" }`
	deployer, team := s.nomad.NomadToken("deploy", deploys), s.nomad.NomadToken("team", deploys+readsShop)
	reader := s.nomad.NomadToken("reader", deploys+findsAll+` key_prefix "" { policy = "read" }`)
	warns := func(reply routetest.Response, want string) {
		t.Helper()
		var got struct{ Warnings string }
		reply.Want(http.StatusOK).Into(&got)
		if want == "" && got.Warnings != "" || want != "" && !strings.Contains(got.Warnings, "less of "+want+" than") {
			t.Errorf("got the warnings %q, want one of %q", got.Warnings, want)
		}
	}
	source := job("web", "", "", "")
	warns(s.submit(deployer, source), "")
	warns(s.submit(root, source), "")
	warns(s.send(deployer, "/v1/job/web/plan", source), "key:read, service:read, node:read")
	warns(s.submit(reader, source), "") // all that the ceiling allows
	warns(s.submit(team, source), "key:read, service:read, node:read")
	warns(s.submit(team, job("web", "", "", template(port))), "")
	warns(s.nomad.Do(deployer, "PUT", "/v1/job/web/revert", nomad.JobRevertRequest{JobID: "web"}), "key:read")

	plain := strings.Replace(job("plain", "", "", ""), "consul {}", "", 1)
	s.run(root, plain)
	warns(s.submit(deployer, plain), "")
	templated := strings.Replace(job("templated", "", "", template(port)), "consul {}", "", 1)
	s.run(root, templated)
	s.consul.Token("keys", `key_prefix "" { policy = "read" }`)
	s.bind(`value.nomad_job_id == "templated" and value.nomad_task == "main"`, consul.BindingRuleBindTypePolicy, "keys")
	warns(s.submit(deployer, templated), "service:read, node:read")
}

func TestSubmittersWithoutAToken(t *testing.T) {
	t.Parallel()
	s := start(t, agenttest.Deny, agenttest.NomadClient)
	s.setPolicy("anonymous", deploys)
	nameless := job("nameless", "", service("shop"), template(card))
	s.bindAsOffered(s.submit("", nameless).Want(http.StatusForbidden, "service:write", "decision: ", `send a token whose policy has service "shop"`).Body)
	s.run("", nameless)
	s.reads(s.taskToken("nameless", 0))
	s.await("/v1/allocation/"+s.allocs("nameless", 0, 1)[0], "a policy that a binding rule gives to the job, or that of a token which then submits the job again")

	bound := nomad.ACLPolicy{Name: "launcher", Rules: deploys, JobACL: &nomad.JobACL{Namespace: "default", JobID: "launcher"}}
	s.nomad.Do(root, "PUT", "/v1/acl/policy/launcher", bound).Want(http.StatusOK)
	s.run(root, printing(job("launcher", "", "", "identity { env = true }"), "NOMAD_TOKEN"))
	jwt := s.printed("launcher")
	launched := job("launched", "", service("shop"), "")
	s.bindAsOffered(s.submit(jwt, launched).Want(http.StatusForbidden, "service:write", "add to: the policy of a token, and send that token").Body)
	s.run(jwt, launched)
	s.reads(s.taskToken("launched", 0))
}

func TestATasksOwnLoginIsLimitedToo(t *testing.T) {
	t.Parallel()
	s := start(t, agenttest.Deny, agenttest.NomadClient)
	const own = "identity {\nname = \"own\"\naud = [\"consul.io\"]\nttl = \"1h\"\nenv = true\n}"
	s.run(s.nomad.NomadToken("team", deploys+readsShop), printing(job("web", "", "", own), "NOMAD_TOKEN_own"))
	var token consul.ACLToken
	s.consul.Do("", "POST", "/v1/acl/login", consul.ACLLoginParams{AuthMethod: login.WorkloadMethod, BearerToken: s.printed("web")}).Into(&token)
	s.reads(token.SecretID, port)
}

// printing has a job's task print a variable before it sleeps.
func printing(source, variable string) string {
	return strings.NewReplacer(`"sleep"`, `"sh"`, `["600"]`, `["-c", "printenv `+variable+`; exec sleep 600"]`).Replace(source)
}

func (s *site) printed(id string) string {
	s.Helper()
	path := "/v1/client/fs/cat/" + s.allocs(id, 0, 1)[0] + "?path=alloc/logs/main.stdout.0"
	s.await(path, "eyJ") // as every JWT starts
	return strings.TrimSpace(s.nomad.Do(root, "GET", path, nil).Body)
}

func TestUnderDefaultAllowTheSubmittersDeniesHold(t *testing.T) {
	t.Parallel()
	s := start(t, strings.Replace(agenttest.Deny, `"deny"`, `"allow"`, 1), agenttest.NomadClient)
	team := s.nomad.NomadToken("team", deploys+`key_prefix "billing/" { policy = "deny" }`+"\n"+`service "billing" { policy = "read" }`)
	s.submit(team, job("web", "", service("billing"), "")).Want(http.StatusForbidden, "service:write")
	s.run(team, job("web", "", service("shop"), ""))
	s.registered("shop")
	s.reads(s.taskToken("web", 0), port)
}

func TestALimitedTokenIsNeverGlobal(t *testing.T) {
	t.Parallel()
	s := start(t, agenttest.Deny, agenttest.NomadClient)
	acls := s.consul.Client(root).ACL()
	method, _, err := acls.AuthMethodRead(login.WorkloadMethod, nil)
	s.must(err)
	method.TokenLocality = "global"
	_, _, err = acls.AuthMethodUpdate(method, nil)
	s.must(err)
	s.run(s.nomad.NomadToken("team", deploys), job("limited", "", "", ""))
	s.run(root, job("free", "", "", ""))
	for id, want := range map[string]bool{"limited": true, "free": false} {
		if got := s.login(s.allocs(id, 0, 1)[0], "task").Local; got != want {
			t.Errorf("the token of the job %q has Local = %v", id, got)
		}
	}
}

func TestASubmitterIsForgottenWithItsLastJob(t *testing.T) {
	t.Parallel()
	a, scheduler := agenttest.StartBoth(t, agenttest.Deny, agenttest.NomadACL+"\n"+agenttest.NomadClient)
	t.Cleanup(func() { scheduler.StopJobs(root) })
	s := &site{t, a.API, scheduler}
	s.examine()
	rows := func() (n int) {
		for _, table := range a.State().Sizes() {
			if table.Name == "acl-submitters" || table.Name == "acl-workload-logins" {
				n += table.Rows
			}
		}
		return n
	}
	s.run(root, job("web", "", "", ""))
	s.run(s.nomad.NomadToken("team", deploys), job("web", "", "", ""))
	s.taskToken("web", 0)
	if n := rows(); n != 2 {
		t.Errorf("one submitter and one login take %d rows", n)
	}
	s.nomad.Do(root, "DELETE", "/v1/job/web?purge=true", nil).Want(http.StatusOK)
	agenttest.Eventually(t, "the rows to go", func() bool {
		s.nomad.Do(root, "PUT", "/v1/system/gc", nil).Want(http.StatusOK)
		return rows() == 0
	})
}
