//go:build linux

package submitter_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
	"muster/internal/auth/login"
	"muster/internal/config"
)

func TestAClientAgentFollowsTheLimitThroughRestarts(t *testing.T) {
	t.Parallel()
	s, server, client := startApart(t, thisBuild, false)
	s.examine()
	s.nomad = client.Scheduler
	source := job("web", "", service("shop"), "")
	s.run(s.nomad.NomadToken("team", deploys+isShop+readsShop), source)
	s.registered("shop")
	task := s.taskToken("web", 0)
	decides(client.API, task, "key", port, "read", true)
	decides(client.API, task, "key", card, "read", false)

	s.run(s.nomad.NomadToken("clerk", deploys+isShop+readsCard), source)
	decides(client.API, task, "key", port, "read", false)
	decides(client.API, task, "key", card, "read", true)

	server.Run(thisBuild)
	client.Run(thisBuild)
	server.AwaitAPIs()
	client.AwaitAPIs()
	decides(client.API, task, "key", card, "read", true)
	s.reads(task, card)
	s.setPolicy("clerk", deploys+isShop)
	decides(client.API, task, "key", card, "read", false)
}

func TestTheDoctorNamesAJobFromBeforeACLsUntilItIsSubmittedAgain(t *testing.T) {
	t.Parallel()
	s, server, client := startApart(t, thisBuild, true)
	source := job("early", "", "", "")
	s.run("", source)
	s.run("", job("stopped", "", "", ""))
	s.nomad.Do("", "DELETE", "/v1/job/stopped", nil).Want(http.StatusOK)
	allocID := s.allocs("early", 0, 1)[0]
	canaried := func(release string) string {
		return job("canaried", "update {\ncanary = 1\nmin_healthy_time = \"10ms\"\n}", "", fmt.Sprintf("env { release = %q }", release))
	}
	s.run("", canaried("first"))
	s.await("/v1/job/canaried/deployment", `"Status":"successful"`)

	server.Config.NoACLs, server.Config.Consul, client.Config.NoACLs = false, agenttest.Deny, false
	server.Run(thisBuild)
	client.Run(thisBuild)
	server.AwaitAPIs()
	client.AwaitAPIs()
	if problem := s.examine(); !strings.Contains(problem, `"default/early"`) || strings.Contains(problem, "stopped") {
		t.Errorf("the doctor says %q", problem)
	}
	team := s.nomad.NomadToken("team", deploys)
	s.submit(team, source).Want(http.StatusOK, "less of key:read")
	s.mark(team, "canaried", 0, false).Want(http.StatusOK)
	s.mark(team, "canaried", 0, true).Want(http.StatusForbidden) // it has no limit
	s.run(team, canaried("second"))
	s.allocs("canaried", 1, 1)
	if problem := s.examine(); !strings.Contains(problem, `"default/canaried"`) {
		t.Errorf("beside a canary, the doctor says %q", problem)
	}
	agenttest.Eventually(t, "the promotion", func() bool { return s.steer(team, "promote", "canaried", 1, `{"All": true}`).Status == http.StatusOK })
	s.allocs("canaried", 0, 0)
	if problem := s.examine(); problem != "" || s.allocs("early", 0, 1)[0] != allocID {
		t.Errorf("the allocation was replaced, or the doctor still says %q", problem)
	}
}

func TestInASecondaryDatacenterTheLimitFollowsThePrimarysPolicies(t *testing.T) {
	t.Parallel()
	first, second := agenttest.ReservePorts(t), agenttest.ReservePorts(t)
	run := func(ports agenttest.Ports, scheduler string, hcl ...string) *site {
		file := agenttest.File(t, fmt.Sprintf("ports { http = %d }\n%s\n%s\n%s", ports.HTTPS, agenttest.NomadACL, "server { enabled = true }", scheduler))
		args := []string{"-server", "-bootstrap", "-data-dir", t.TempDir(), "-node", "alpha", "-scheduler-config", file, "-hcl", ports.HCL()}
		for _, text := range hcl {
			args = append(args, "-hcl", text)
		}
		a := agenttest.RunAs(t, config.Muster, ports, args...)
		a.AwaitLeader()
		return &site{t, a.API, agenttest.API{T: t, Ports: agenttest.Ports{HTTP: ports.HTTPS}}}
	}
	dc1 := run(first, noTasks, first.WAN("dc1"), agenttest.Deny)
	dc2 := run(second, agenttest.NomadClient, second.WAN("dc2", first), agenttest.DenyAbroad)
	t.Cleanup(func() { dc2.nomad.StopJobs(root) })
	dc2.consul.AwaitCopy()
	dc1.examine()
	dc2.seed().examine()

	team := dc1.consul.Token("team", deploys+readsShop)
	agenttest.Eventually(t, "the token's copy", func() bool { return dc2.submit(team, job("web", "", "", "")).Status == http.StatusOK })
	task := dc2.taskToken("web", 0)
	dc2.consul.Do(task, "GET", "/v1/acl/token/self", nil).Want(http.StatusOK, login.TaskPolicy)
	dc2.reads(task, port)

	var policy consul.ACLPolicy
	dc1.consul.Do(root, "GET", "/v1/acl/policy/name/team", nil).Into(&policy)
	policy.Rules = deploys + readsCard
	dc1.consul.Do(root, "PUT", "/v1/acl/policy/"+policy.ID, policy).Want(http.StatusOK)
	decides(dc2.consul, task, "key", card, "read", true)
	dc2.reads(task, card)
}
