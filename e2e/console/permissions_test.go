//go:build browser

package console_test

import (
	"net/http"
	"testing"

	"muster/internal/agent/agenttest"
)

const appRules = "service_prefix \"\" { policy = \"read\" }\nkey_prefix \"app/\" {\n  policy = \"read\"\n}\n"

func TestFromADenialToTheRightPolicy(t *testing.T) {
	t.Parallel()
	a := start(t, agenttest.Deny)
	app := a.Token("app", appRules)
	b := browse(t, a.API)
	b.signIn(root)
	b.click("Denials")
	b.sees("h1", "Denials")
	a.Do(app, "GET", "/v1/kv/app/host", nil).Want(http.StatusNotFound)
	a.Do(app, "PUT", "/v1/kv/app/port", "1").Want(http.StatusForbidden)
	b.click("PUT /v1/kv/app/port")
	b.sees("mark", `key_prefix "app/" {`, `policy = "read"`, "!service_prefix")
	const fix = `key "app/port" { policy = "write" }`
	b.click("Copy the fix")
	if copied := eval[string](b, `return getSelection().toString().trim()`); copied != fix {
		t.Errorf("copied %q", copied)
	}
	decision := eval[string](b, `return location.hash.slice(2)`)

	b.click("app")
	b.fill("Rules", `key "app/port" { policy = "wrote" }`)
	b.sees(panel("Review"), "cannot be read", "Line 1")
	b.fill("Rules", `key "app/" { policy = "write" }`)
	b.sees(panel("Review"), "exact-name", "gains", "loses", `key:read on "app/host"`)
	b.click("Save")
	b.confirm("Cancel", "would lose 1 recorded use")
	a.Do(app, "GET", "/v1/kv/app/host", nil).Want(http.StatusNotFound)
	b.fill("Rules", "# mended\n"+appRules+fix)
	b.sees(panel("Review"), "Nothing in the recorded use of its 1 holder", `"app/port"`)
	b.click("Save")
	b.sees("main", "Saved.")
	a.Do(app, "PUT", "/v1/kv/app/port", "1").Want(http.StatusOK)

	b.open(decision)
	b.sees(panel("Why"), "It is allowed now")
	b.sees(`mark[data-line="3"]`, `key_prefix "app/"`)
}

func TestANewRuleThatOutranksAnotherPolicyWouldBreak(t *testing.T) {
	t.Parallel()
	a := start(t, agenttest.Deny)
	a.Token("wide", `key_prefix "" { policy = "write" }`)
	a.Token("extra", `node_prefix "" { policy = "read" }`)
	var both struct{ SecretID string }
	put(a.API, "/v1/acl/token", `{"Description": "deployer", "Policies": [{"Name": "wide"}, {"Name": "extra"}]}`).Into(&both)
	a.Do(both.SecretID, "PUT", "/v1/kv/app/port", "1").Want(http.StatusOK)
	b := browse(t, a.API)
	b.signIn(root)
	b.open("policies/consul/extra")
	b.fill("Rules", `node_prefix "" { policy = "read" } key_prefix "app/" { policy = "read" }`)
	b.sees(panel("Review"), "deployer would lose 1 recorded use", `key:write on "app/port"`)
}

func TestTokensRolesAndWhoCan(t *testing.T) {
	t.Parallel()
	consul, nomad := startBoth(t, agenttest.Deny, agenttest.NomadACL)
	b := browse(t, nomad)
	b.signIn(root)
	for _, c := range []struct {
		api                  agenttest.API
		name, rules, allowed string
		question             string
	}{
		{consul.API, "Consul", `operator = "read"`, "/v1/operator/raft/configuration", "operator:read"},
		{nomad, "Nomad", `node { policy = "read" }`, "/v1/nodes", "nomad.node:read"},
	} {
		b.click("Policies")
		b.click("New " + c.name + " policy")
		b.fill("Name", "look")
		b.fill("Rules", c.rules)
		b.sees(panel("Review"), c.question)
		b.click("Create")
		b.sees("h1", "look")

		b.click("Roles")
		b.click("New " + c.name + " role")
		b.fill("Name", "lookers")
		b.click("look")
		b.click("Create")
		b.sees("h1", "lookers")

		b.click("Tokens")
		b.click("New " + c.name + " token")
		b.fill("Description", "on call")
		b.click("lookers")
		b.click("Create")
		b.sees(panel("Its secret"), "will not show it again")
		secret := b.text(".copyable pre")
		c.api.Do(secret, "GET", c.allowed, nil).Want(http.StatusOK)

		b.open("ask?permission=" + c.question)
		b.click("on call")
		b.fill("Name", "a"+enter)
		b.sees(panel("Can this token…?"), "denied", `key "a" { policy = "write" }`)
		b.fill("Description", "off duty")
		b.click("Save")
		b.sees("h1", "off duty")
		c.api.Do(secret, "GET", c.allowed, nil).Want(http.StatusOK)
		b.sees("body", "!"+secret)
		b.click("Delete")
		b.confirm("Delete", "Delete the token off duty")
		b.sees("h1", "Tokens")
		c.api.Do(secret, "GET", c.allowed, nil).Want(http.StatusForbidden)
	}
}
