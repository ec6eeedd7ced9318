//go:build linux && release

package submitter_test

import (
	"net/http"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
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

	// No policy can hold both APIs' rules while a client agent is old, so binding rules grant what the job needs.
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
	s.run(deployer, job("sly", `meta { name = "billing" }`, service("${NOMAD_META_name}"), ""))
	sly := s.login(s.allocs("sly", 0, 1)[0], "service").SecretID
	client.Do(sly, "PUT", "/v1/agent/service/register", `{"Name": "billing"}`).Want(http.StatusForbidden, "service:write")
	client.Do(sly, "GET", "/v1/agent/connect/ca/leaf/billing", nil).Want(http.StatusForbidden)

	client.Run(thisBuild)
	client.AwaitAPIs()
	decides(client.API, task, "key", card, "read", true)
	s.await("/v1/allocation/"+allocID, `"ClientStatus":"running"`, `"DesiredStatus":"run"`, `"Restarts":0`)
}
