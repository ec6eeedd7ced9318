//go:build linux

package submitter_test

import (
	"net/http"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
)

const sidecar = `service {
	name = "shop"
	port = "8080"
	connect {
		sidecar_service {
			proxy {
				upstreams { destination_name = "db" }
			}
		}
	}
}`

const native = `service {
	name = "billing"
	port = "8080"
	task = "main"
	connect { native = true }
}`

const findsDB = `service "db" { policy = "read" }
node_prefix "" { policy = "read" }`

func TestAServiceNeedsItsSubmittersRightToTheName(t *testing.T) {
	t.Parallel()
	s := start(t, agenttest.Deny, noTasks)
	team := s.nomad.NomadToken("team", deploys+isShop)
	const lacks = `lacks permission 'service:write' on "billing"`
	for _, source := range []string{
		job("web", "", service("billing"), ""), job("web", "", "", service("billing")), job("web", "", native, ""),
		job("billing", "", service("${NOMAD_JOB_NAME}"), ""),
	} {
		s.submit(team, source).Want(http.StatusForbidden, `to allow: service "billing" { policy = "write" }`, `add to: policy "team"`, "decision: ")
	}
	impostor := job("web", "", service("billing"), "")
	s.send(team, "/v1/job/web/plan", impostor).Want(http.StatusForbidden, lacks)
	s.send(team, "/v1/validate/job", impostor).Want(http.StatusOK, "this token could not submit the job", "service:write")
	s.submit(team, job("web", "", service("billing-${meta.rack}"), "")).Want(http.StatusForbidden, `service_prefix "billing-"`)
	s.submit(team, job("web", "", sidecar, "")).Want(http.StatusForbidden, `'service:read' on "db"`, "node:read")
	s.nomad.Do(root, "GET", "/v1/job/web", nil).Want(http.StatusNotFound)

	s.run(team, job("own", "", "service {\nname = \"billing\"\nprovider = \"nomad\"\n}", ""))
	s.run(root, impostor)
	s.run(team, job("web", "", service("shop"), ""))
	s.nomad.Do(team, "PUT", "/v1/job/web/revert", nomad.JobRevertRequest{JobID: "web"}).Want(http.StatusForbidden, lacks)
	s.setPolicy("team", deploys+isShop+findsDB)
	s.run(team, job("web", "", sidecar, ""))
}

func TestASidecarRegistersWithTheRightToItsService(t *testing.T) {
	t.Parallel()
	s := start(t, agenttest.Deny, agenttest.NomadClient)
	s.run(s.nomad.NomadToken("team", deploys+isShop+findsDB), job("web", "", sidecar, ""))
	s.registered("shop-sidecar-proxy")
	secret := s.login(s.allocs("web", 0, 1)[0], "service").SecretID
	s.consul.Do(secret, "GET", "/v1/agent/connect/ca/leaf/shop", nil).Want(http.StatusOK)
	decides(s.consul, secret, "service", "db", "read", true)
	decides(s.consul, secret, "service", "billing", "read", false)
}

func TestANameThatTheNodeWorksOutIsCheckedThere(t *testing.T) {
	t.Parallel()
	s := start(t, agenttest.Deny, agenttest.NomadClient)
	s.run(s.nomad.NomadToken("team", deploys+isShop), job("web", `meta { name = "billing" }`, service("${NOMAD_META_name}"), ""))
	allocID := s.allocs("web", 0, 1)[0]
	s.await("/v1/allocation/"+allocID, "service:write", "submitter lacks")
	s.consul.Do(s.login(allocID, "service").SecretID, "GET", "/v1/agent/connect/ca/leaf/billing", nil).Want(http.StatusForbidden)
	if listed := s.consul.Do(root, "GET", "/v1/catalog/services", nil).Body; strings.Contains(listed, "billing") {
		t.Errorf("the catalog has %s", listed)
	}
	s.setPolicy("team", deploys+`service "billing" { policy = "write" }`)
	s.registered("billing")
}

func TestOnlyAnOperatorsBindingRuleGrantsMore(t *testing.T) {
	t.Parallel()
	s := start(t, agenttest.Deny, agenttest.NomadClient)
	deployer := s.nomad.NomadToken("deploy", deploys)
	s.consul.Token("cards", readsCard)

	var builtin []consul.ACLBindingRule
	s.consul.Do(root, "GET", "/v1/acl/binding-rules", nil).Into(&builtin)
	for _, rule := range builtin { // to narrow one is not to write one
		rule.Selector += ` and value.nomad_namespace == "default"`
		s.consul.Do(root, "PUT", "/v1/acl/binding-rule/"+rule.ID, rule).Want(http.StatusOK)
	}
	s.bind(`value.nomad_job_id == "billing" and value.nomad_service == "billing"`, consul.BindingRuleBindTypeService, "${value.nomad_service}")
	cards := s.bind(`value.nomad_job_id == "billing" and "nomad_task" in value`, consul.BindingRuleBindTypePolicy, "cards")

	s.submit(deployer, job("other", "", service("billing"), "")).Want(http.StatusForbidden, "service:write")
	s.submit(deployer, job("billing", "", service("shop"), "")).Want(http.StatusForbidden, "service:write")
	s.run(deployer, job("other", "", "", ""))
	s.run(deployer, job("billing", "", service("billing"), ""))
	s.registered("billing")
	billing, other := s.taskToken("billing", 0), s.taskToken("other", 0)
	s.reads(billing, card)
	s.reads(other)

	// The limit follows the rules for tokens that exist already.
	s.consul.Do(root, "DELETE", "/v1/acl/binding-rule/"+cards, nil).Want(http.StatusOK)
	s.bind(`value.nomad_job_id == "other"`, consul.BindingRuleBindTypePolicy, "cards")
	s.reads(billing)
	s.reads(other, card)
}
