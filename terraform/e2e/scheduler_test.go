//go:build clients

package e2e_test

import (
	"net/http"
	"regexp"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
)

func TestTheSchedulersACLsAndPoolsLiveAndDie(t *testing.T) {
	t.Parallel()
	a := startNomad(t)
	const policy, pool = "/v1/acl/policy/shop", "/v1/node/pool/shop"
	p := newProject(t, nowhere, a.URL(), fixture(t, "scheduler.tf"))
	p.nomadToken = a.NomadToken("pools", `node_pool "other" { policy = "write" }`)
	p.fails("plan", refused, "'acl:write'", `'nomad.node_pool:write' on "shop"`)
	p.nomadToken = root
	out := p.must("apply")
	secret := p.attribute("muster_nomad_acl_token.shop", "secret_id")
	hides(t, out, secret)
	role := "/v1/acl/role/" + p.attribute("muster_nomad_acl_role.shop", "id")
	token := "/v1/acl/token/" + p.attribute("muster_nomad_acl_token.shop", "id")
	asConfigured := func() {
		t.Helper()
		a.Do(secret, "GET", pool, nil).Want(http.StatusOK)
		shows(a, pool, "the shop", `"tier":"a"`)
		shows(a, "/v1/acl/policy/web", `"JobID":"web"`)
		shows(a, role, `[{"Name":"shop"}]`)
		shows(a, token, `"Name":"deploy"`, `"ExpirationTTL":"1h30m0s"`, p.attribute("muster_nomad_acl_token.shop", "expiration_time")[:16])
	}
	asConfigured()

	t.Log("a job's state as the last release wrote it")
	newAttributes := regexp.MustCompile(`"(deployment_status|detach|timeouts)": ?(""|null|\[\]),`)
	if n := len(newAttributes.FindAllString(p.read("terraform.tfstate"), -1)); n != 3 {
		t.Fatalf("the state has %d of the new attributes", n)
	}
	p.write("terraform.tfstate", newAttributes.ReplaceAllString(p.read("terraform.tfstate"), ""))
	p.settled()

	t.Log("drift")
	change(a, "PUT", policy, nomad.ACLPolicy{Name: "shop", Rules: `node { policy = "read" }`})
	change(a, "PUT", pool, nomad.NodePool{Meta: map[string]string{"stray": "1"}})
	change(a, "PUT", role, nomad.ACLRole{Name: "shop", Policies: []*nomad.ACLRolePolicyLink{{Name: "pools"}}})
	change(a, "PUT", token, nomad.ACLToken{Type: "management"})
	heir := newProject(t, nowhere, a.URL(), fixture(t, "scheduler.tf"))
	heir.fails("apply -target=muster_nomad_acl_policy.shop", "exists already: import it")
	says(t, p.must("apply"), "0 added, 4 changed, 0 destroyed")
	asConfigured()

	t.Log("import, and other spellings")
	heir.write("import.tf", importing(map[string]string{
		"muster_nomad_acl_policy.shop": "shop", "muster_nomad_acl_policy.web": "web", "muster_nomad_acl_role.shop": "shop", "muster_node_pool.shop": "shop",
		"muster_nomad_acl_token.shop": p.attribute("muster_nomad_acl_token.shop", "id"), "muster_job.idle": "idle",
	}))
	heir.edit(`{ policy = \"read\" }`, `{policy=\"read\"}`)
	says(t, heir.must("apply"), "6 imported, 0 added, 0 changed, 0 destroyed")

	change(a, "DELETE", token, nil)
	says(t, p.must("destroy", "-refresh=false"), "6 destroyed")
	lacks(a, policy, pool, role)
}
