//go:build browser

package console_test

import (
	"net/http"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
)

func contains(api agenttest.API, path, fragment string) bool {
	return strings.Contains(api.Do(root, "GET", path, nil).Body, fragment)
}

func TestNoChangeSkipsTheWarningOfWhatItBreaks(t *testing.T) {
	t.Parallel()
	a := start(t, agenttest.Deny)
	create(a.API, "/v1/acl/policy", `{"Name": "keys", "Rules": "key_prefix \"\" { policy = \"write\" }"}`)
	role := create(a.API, "/v1/acl/role", `{"Name": "team", "Policies": [{"Name": "keys"}]}`)
	user := create(a.API, "/v1/acl/token", `{"Description": "deployer", "Roles": [{"Name": "team"}]}`)
	a.Do(user.SecretID, "PUT", "/v1/kv/a", "").Want(http.StatusOK)
	b := browse(t, a.API)
	b.signIn(root)

	// The use comes after the review on the page.
	b.open("policies/consul/keys")
	b.fill("Rules", `key "a" { policy = "write" }`)
	b.sees(panel("Review"), "Nothing in the recorded use")
	a.Do(user.SecretID, "PUT", "/v1/kv/late", "").Want(http.StatusOK)
	b.click("Save")
	b.confirm("Cancel", "deployer would lose 1 recorded use", `key:write on "late"`)

	eval[any](b, `const ask = (window.realFetch = fetch); window.fetch = (url, options) => (url.includes('/impact') ? Promise.reject(new TypeError()) : ask(url, options))`)
	b.click("Save")
	b.confirm("Cancel", "could not be judged", "Save anyway")
	eval[any](b, `window.fetch = window.realFetch`)
	b.fill("Rules", `key_prefix "" { policy = "write" }`)
	b.click("Delete")
	b.confirm("Cancel", "Delete the policy keys?", "deployer would lose 2 recorded uses")

	for address, link := range map[string]string{"roles/consul/" + role.ID: "keys", "tokens/" + user.AccessorID: "team"} {
		b.open(address)
		b.sees("label:has(:checked)", link)
		b.click("Delete")
		b.confirm("Cancel", "deployer would lose 2 recorded uses")
		untick := "//label[normalize-space()='" + link + "']"
		b.act(untick, "click", object{})
		b.click("Save")
		b.confirm("Cancel", "deployer would lose 2 recorded uses", `key:write on "a"`)
		b.act(untick, "click", object{})
	}
	a.Do(user.SecretID, "PUT", "/v1/kv/late", "").Want(http.StatusOK)

	create(a.API, "/v1/acl/token", `{"Description": "idle", "Roles": [{"Name": "team"}]}`)
	b.open("policies/consul/keys")
	b.fill("Rules", `key "a" { policy = "write" } key "late" { policy = "write" }`)
	b.click("Save")
	b.confirm("Save anyway", "whose use is not on record", "idle")
	b.sees("main", "Saved.")
	a.Do(user.SecretID, "PUT", "/v1/kv/other", "").Want(http.StatusForbidden)
}

func TestTakingRightsFromTheSignedInTokenWarns(t *testing.T) {
	t.Parallel()
	consul, nomad := startBoth(t, agenttest.Deny, agenttest.NomadACL)
	const warning = "the token that you are signed in with"
	admin := create(consul.API, "/v1/acl/token", adminToken)
	b := browse(t, consul.API)
	b.signIn(admin.SecretID)
	b.open("tokens/" + admin.AccessorID)
	b.click("Delete")
	b.confirm("Cancel", warning, "cannot delete itself")
	b.act("//label[normalize-space()='global-management']", "click", object{})
	b.act("//label[normalize-space()='builtin/global-read-only']", "click", object{})
	b.click("Save")
	b.confirm("Save anyway", warning)

	// What is left may read, and is told beforehand that it may not write.
	b.sees(panel("Change it"), "This token may not change it or delete it", "Missing: acl:write")
	b.click("Delete")
	b.confirm("Close", "Not allowed", "acl:write")
	b.click("Policies")
	b.sees(panel("Of Consul's API"), "This token may not create a policy")

	manager := create(nomad, "/v1/acl/token", `{"Name": "manager", "Type": "management"}`)
	b.signIn(manager.SecretID)
	b.open("tokens/" + manager.AccessorID)
	b.click("Delete")
	b.confirm("Delete", warning, "Delete the token manager")
	b.sees("main", "Sign in again")
}
