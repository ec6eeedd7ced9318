//go:build browser

package console_test

import (
	"net/http"
	"testing"

	"muster/internal/agent/agenttest"
)

type made struct{ ID, AccessorID, SecretID string }

func create(api agenttest.API, path, body string) (m made) {
	api.T.Helper()
	put(api, path, body).Into(&m)
	return m
}

const adminToken = `{"Description": "admin", "Policies": [{"Name": "global-management"}]}`

// beforeNextWrite has the page send a request as Root, just before its own next write whose URL holds a fragment. So no feed can have seen it.
func (b *browser) beforeNextWrite(fragment, method, path, body string) {
	b.Helper()
	eval[any](b, `const [fragment, method, path, body, token] = arguments, ask = fetch;
		window.fetch = async (url, options) => {
			if (options.method !== 'GET' && url.includes(fragment)) {
				window.fetch = ask;
				await ask(path, { method, body: body || undefined, headers: { Authorization: 'Bearer ' + token } });
			}
			return ask(url, options);
		}`, fragment, method, path, body, root)
}

func TestAPermissionsDraftOutlivesItsToken(t *testing.T) {
	t.Parallel()
	a := start(t, agenttest.Deny)
	a.Token("app", appRules)
	role := create(a.API, "/v1/acl/role", `{"Name": "team"}`)
	token := create(a.API, "/v1/acl/token", `{"Description": "ci"}`)
	b := browse(t, a.API)
	for _, c := range []struct{ address, title, field, text, button, stored string }{
		{"policies/consul/app", "app", "Rules", appRules + "# typed", "Save", "/v1/acl/policy/name/app"},
		{"roles/consul/" + role.ID, "team", "Description", "typed", "Save", "/v1/acl/role/" + role.ID},
		{"tokens/" + token.AccessorID, "ci", "Description", "typed", "Save", "/v1/acl/token/" + token.AccessorID},
		{"new-policy/consul", "New Consul policy", "Name", "typed", "Create", "/v1/acl/policy/name/typed"},
	} {
		admin := create(a.API, "/v1/acl/token", adminToken)
		b.signIn(admin.SecretID)
		b.open(c.address)
		b.sees("h1", c.title)
		b.fill(c.field, c.text)
		a.Do(root, "DELETE", "/v1/acl/token/"+admin.AccessorID, nil).Want(http.StatusOK)
		b.click(c.button)
		b.sees("main form + .caveats", "unknown, expired or deleted")
		b.sees("main input, main textarea", "typed")
		b.click("Sign in again")
		b.fill("SecretID", root+enter)
		b.sees("h1", c.title)
		b.sees("main input, main textarea", "typed")
		b.click(c.button)
		agenttest.Eventually(t, "the save of "+c.address, func() bool { return contains(a.API, c.stored, "typed") })
		b.sees("main", map[string]string{"Save": "Saved.", "Create": "Delete"}[c.button])
	}
}

func TestAPermissionsEditNeverOverwritesAnother(t *testing.T) {
	t.Parallel()
	a := start(t, agenttest.Deny)
	policy := "/v1/acl/policy/" + create(a.API, "/v1/acl/policy", `{"Name": "app"}`).ID
	other := "/v1/acl/policy/" + create(a.API, "/v1/acl/policy", `{"Name": "other"}`).ID
	role := create(a.API, "/v1/acl/role", `{"Name": "team"}`).ID
	token := create(a.API, "/v1/acl/token", `{}`).AccessorID
	b := browse(t, a.API)
	b.signIn(root)
	const grants = `"Policies": [{"Name": "other"}], "ServiceIdentities": [{"ServiceName": "unshown"}]`
	for _, c := range []struct{ address, path, theirs, kept string }{
		{"policies/consul/app", policy, `"Name": "app", "Rules": "# other", "Datacenters": ["dc1", "unshown"]`, "# other"},
		{"tokens/" + token, "/v1/acl/token/" + token, grants, `"other"`},
		{"roles/consul/" + role, "/v1/acl/role/" + role, `"Name": "team", ` + grants, `"other"`},
	} {
		b.open(c.address)
		b.sees("main", "Delete", "!Saved.")
		b.fill("Description", "mine")
		b.beforeNextWrite(c.path, "PUT", c.path, `{"Description": "theirs", `+c.theirs+`}`)
		b.click("Save")
		b.sees("main", "Nothing was saved", "Description is now", "theirs")
		b.screenshot("conflict-" + c.address[:4])
		b.click("Keep mine")
		b.click("Save")
		b.sees("main", "Saved.")
		a.Do(root, "GET", c.path, nil).Want(http.StatusOK, `"mine"`, "unshown", c.kept)
	}

	// A renamed policy stays in the role, though the role's index does not change.
	b.fill("Description", "again")
	put(a.API, other, `{"Name": "renamed"}`)
	b.sees("label:has(:checked)", "renamed")
	b.click("Save")
	b.sees("main", "Saved.")
	a.Do(root, "GET", "/v1/acl/role/"+role, nil).Want(http.StatusOK, "again", "renamed")

	b.open("policies/consul/app")
	b.sees("h1", "app")
	b.click("Delete")
	b.beforeNextWrite(policy, "PUT", policy, `{"Name": "app", "Description": "newer", "Datacenters": ["dc1"]}`)
	b.confirm("Delete", "Delete the policy app?")
	b.confirm("Cancel", "has changed since it was read")
	b.sees("main input", "newer")

	b.fill("Description", "too late")
	b.beforeNextWrite(policy, "DELETE", policy, "")
	b.click("Save")
	b.sees("main", "Someone else has deleted this")
	a.Do(root, "GET", "/v1/acl/policy/name/app", nil).Want(http.StatusNotFound)
	b.click("Keep mine")
	b.click("Save")
	b.sees("main", "Saved.")
	a.Do(root, "GET", "/v1/acl/policy/name/app", nil).Want(http.StatusOK, "too late", "dc1")
}

func TestANomadPolicyThatDoesNotExistIsNotHeld(t *testing.T) {
	t.Parallel()
	_, nomad := startBoth(t, agenttest.Deny, agenttest.NomadACL)
	nomad.NomadToken("kept", `node { policy = "read" }`)
	nomad.NomadToken("gone", `node { policy = "read" }`)
	role := create(nomad, "/v1/acl/role", `{"Name": "team", "Policies": [{"Name": "kept"}, {"Name": "gone"}]}`).ID
	token := create(nomad, "/v1/acl/token", `{"Name": "early", "Type": "client", "Policies": ["kept", "unwritten"]}`).AccessorID
	nomad.Do(root, "DELETE", "/v1/acl/policy/gone", nil).Want(http.StatusOK)
	b := browse(t, nomad)
	b.signIn(root)
	for _, c := range []struct{ list, row, absent string }{{"Tokens", "early", "unwritten"}, {"Roles", "team", "gone"}} {
		b.click(c.list)
		b.sees("table", c.absent+" (no such policy)")
		b.sees("table a", "kept", "!"+c.absent)
		b.click(c.row)
		b.sees("fieldset", c.absent+" does not exist")
		b.sees("label:has(:checked)", "kept", "!"+c.absent)
		b.fill("Description", "edited")
		b.click("Save")
		b.sees("main", "Saved.")
	}
	if contains(nomad, "/v1/acl/role/"+role, "gone") || !contains(nomad, "/v1/acl/token/"+token, "unwritten") {
		t.Error("the role must lose the name, and the token keep it")
	}

	b.open("new-policy/nomad")
	b.sees("h1", "New Nomad policy")
	b.fill("Name", "kept")
	b.fill("Rules", `node { policy = "write" }`)
	b.click("Create")
	b.sees("main", "that name exists already")
	nomad.Do(root, "GET", "/v1/acl/policy/kept", nil).Want(http.StatusOK, "read")
}
