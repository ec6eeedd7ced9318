//go:build clients

package e2e_test

import (
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

func TestTokenForKeysAloneIsEnoughInAnyDatacenter(t *testing.T) {
	t.Parallel()
	dc1, dc2 := agenttest.Federate(t)
	const key = "/v1/kv/app/port?raw"
	p := newProject(t, dc1.URL(), nowhere, strings.Replace(keysConfig(`"app/port"`, `"5432"`), "{\n", "{\n datacenter = \"dc2\"\n", 1))
	p.token, p.dc = dc2.Token("keys", `key_prefix "app/" { policy = "write" }`), "dc1"
	in := func(here, there *agenttest.Agent, name string) {
		t.Helper()
		shows(here, key, "5432")
		if lacks(there, key); p.attribute("muster_keys.app", "datacenter") != name {
			t.Fatalf("the state does not say %s", name)
		}
	}
	p.must("apply")
	in(dc2, dc1, "dc2") // the resource's

	p.edit(`datacenter = "dc2"`, "")
	says(t, p.must("apply"), "1 added, 0 changed, 1 destroyed")
	in(dc1, dc2, "dc1") // the provider's

	p.consul, p.dc = dc2.URL(), ""
	p.settled() // the state's
	p.must("destroy")
	p.must("apply")
	in(dc2, dc1, "dc2") // the agent's

	for _, a := range []*agenttest.Agent{dc1, dc2} {
		if log := a.Do(root, "GET", "/v1/muster/decisions", nil).Want(200).Body; strings.Contains(log, "agent:read") {
			t.Errorf("something was refused: %s", log)
		}
	}
	p.dc = "dc3"
	p.fails("plan", "dc3")
}

func TestEachDatacenterJudgesItsOwn(t *testing.T) {
	t.Parallel()
	dc1, dc2 := agenttest.Federate(t)
	var abroad consul.ACLToken
	change(dc2, "PUT", "/v1/acl/policy", consul.ACLPolicy{Name: "abroad", Datacenters: []string{"dc2"}, Rules: `acl = "write", key_prefix "" { policy = "write" }`})
	dc2.Do(root, "PUT", "/v1/acl/token", consul.ACLToken{Policies: []*consul.ACLLink{{Name: "abroad"}}}).Into(&abroad)

	p := newProject(t, dc1.URL(), nowhere, keysConfig(`"app/port"`, `"1"`)+`resource "muster_acl_token" "app" { local = true }`)
	p.token = abroad.SecretID
	p.fails("plan", `'key:write' on "app/port" in datacenter "dc1"`)
	p.dc = "dc2"
	p.must("apply")
	local := "/v1/acl/token/" + p.attribute("muster_acl_token.app", "id")
	shows(dc2, local, `"Local":true`)
	lacks(dc1, local)

	t.Log("what is shared is written in the primary, by its rules")
	p.write("shared.tf", `resource "muster_acl_token" "shared" {}`)
	p.fails("plan", refused, `'acl:write' in datacenter "dc1"`)
	p.token = root
	p.must("apply")
	p.dc = "dc1"
	out := p.must("plan")
	says(t, out, "muster_acl_token.shared will be updated in-place", "muster_acl_token.app must be replaced")
}

func TestCopyThatLagsIsNoProofOfAbsence(t *testing.T) {
	t.Parallel()
	dc1, dc2 := agenttest.Federate(t)
	change(dc2, "PUT", "/v1/agent/token/replication", consul.AgentToken{Token: dc1.Token("powerless", "")})
	agenttest.Eventually(t, "replication to stop", func() bool {
		change(dc1, "PUT", "/v1/acl/token", consul.ACLToken{}) // which ends the query that began with the old token
		status, _, err := dc2.Client("").ACL().Replication(nil)
		return err == nil && status.LastError.After(status.LastSuccess)
	})
	p := newProject(t, dc1.URL(), nowhere, `resource "muster_acl_role" "app" { name = "app" }`)
	p.must("apply")
	lacks(dc2, "/v1/acl/role/name/app")
	p.consul = dc2.URL()
	p.settled()
}
