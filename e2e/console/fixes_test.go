//go:build browser

package console_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/api/wire"
)

// openRefusal makes a request that is refused, and opens its decision.
func (b *browser) openRefusal(api agenttest.API, secret, method, path string) {
	b.Helper()
	id := api.Do(secret, method, path, nil).Want(http.StatusForbidden).Header.Get(wire.DecisionHeader)
	b.open("decisions/" + id)
	b.sees(panel("What happened"), id)
}

func TestAFixIsAppliedInOneReviewedStep(t *testing.T) {
	t.Parallel()
	a := start(t, agenttest.Deny)
	b := browse(t, a.API)
	b.signIn(root)
	for i, c := range []struct{ rules, removed, added, stored string }{
		{"# app\r\nnode_prefix \"\" { policy = \"read\" }\r\n", "", `key "<b>" { policy = "write" }`, `\"write\" }\r\n"`},
		{"key \"<b>\" {\n  policy = \"deny\"\n}\n", `policy = "deny"`, `policy = "write"`, "write"},
		{"{\n  \"key\": {\n    \"x\": {\"policy\": \"read\"}\n  }\n}", "", `"<b>": {"policy": "write"},`, "write"},
	} {
		name := fmt.Sprint("p", i)
		secret := a.Token(name, c.rules)
		create(a.API, "/v1/acl/token", `{"Policies": [{"Name": "`+name+`"}]}`)
		b.openRefusal(a.API, secret, "PUT", "/v1/kv/%3Cb%3E")
		b.click("Apply the fix…")
		b.sees("dialog ins", c.added)
		if removed := strings.TrimSpace(b.text("dialog del")); removed != c.removed {
			t.Errorf("in %q, it removes %q", c.rules, removed)
		}
		b.confirm("Apply", "gains", "1 other token holds this policy", "Nothing in the recorded use of its 2 holders")
		b.sees(panel("Why"), "It is allowed now")
		a.Do(secret, "PUT", "/v1/kv/%3Cb%3E", "").Want(http.StatusOK)
		a.Do(root, "GET", "/v1/acl/policy/name/"+name, nil).Want(http.StatusOK, c.stored)
	}

	shut := "/v1/acl/policy/" + create(a.API, "/v1/acl/policy", `{"Name": "shut", "Rules": "key \"a\" { policy = \"deny\" }"}`).ID
	both := create(a.API, "/v1/acl/token", `{"Policies": [{"Name": "p0"}, {"Name": "shut"}]}`)
	b.openRefusal(a.API, both.SecretID, "PUT", "/v1/kv/a")
	b.click("Apply the fix…")
	b.sees("dialog select", "shut")
	b.act("//dialog//option[.='p0']", "click", object{})
	b.sees("dialog", "There is no safe edit", `policy "shut" line 1`, "Open the policy in the editor")
	b.act("//dialog//option[.='shut']", "click", object{})
	b.beforeNextWrite(shut, "PUT", shut, `{"Name": "shut", "Rules": "# newer\nkey \"a\" { policy = \"deny\" }"}`)
	b.confirm("Apply", "gains")
	b.confirm("Apply", "has changed since it was read", "# newer")
	b.sees(panel("Why"), "It is allowed now")
	a.Do(root, "GET", shut, nil).Want(http.StatusOK, "# newer", "write")
}

func TestAFixForATokenWithNoEditablePolicy(t *testing.T) {
	t.Parallel()
	consul, nomad := startBoth(t, agenttest.Deny, agenttest.NomadACL)
	reader := create(consul.API, "/v1/acl/token", `{"Policies": [{"Name": "builtin/global-read-only"}]}`)
	early := create(nomad, "/v1/acl/token", `{"Type": "client", "Policies": ["unwritten"]}`)
	b := browse(t, consul.API)
	b.signIn(root)
	for _, c := range []struct {
		api                  agenttest.API
		secret, method, path string
	}{
		{consul.API, reader.SecretID, "PUT", "/v1/kv/a"},
		{consul.API, "", "PUT", "/v1/kv/b"},
		{nomad, early.SecretID, "GET", "/v1/nodes"},
		{nomad, "", "GET", "/v1/nodes"},
	} {
		b.openRefusal(c.api, c.secret, c.method, c.path)
		b.click("Apply the fix…")
		b.sees("dialog", "holds no policy that can take the rule", "gains", "added to this token only")
		b.sees("dialog:has(.primary[aria-disabled=false])", "Apply")
		b.press(tab + enter)
		b.sees(panel("Why"), "It is allowed now")
		c.api.Do(c.secret, c.method, c.path, nil).Want(http.StatusOK)
	}
	consul.Do(reader.SecretID, "GET", "/v1/acl/policies", nil).Want(http.StatusOK)
}

func TestDenialsAreFoundByWhatTheyShow(t *testing.T) {
	t.Parallel()
	a := start(t, agenttest.Deny)
	loseLeader(a.API)
	billing := create(a.API, "/v1/acl/token", `{"Description": "nightly billing"}`)
	viewer := create(a.API, "/v1/acl/token", `{"Description": "viewer"}`)
	a.Do(billing.SecretID, "PUT", "/v1/kv/invoice", "").Want(http.StatusForbidden)
	b := browse(t, a.API)
	b.signIn(viewer.SecretID)
	b.click("Policies")
	b.sees("main", "Missing: acl:read")
	b.signIn(root)
	for words, want := range map[string][]string{
		"nightly+refused": {"/v1/kv/invoice", "nightly billing", "!polling"},
		"polling":         {"/v1/acl/policies", "viewer", "!invoice"},
	} {
		b.open("denials?q=" + words)
		b.sees("tbody", want...)
	}
}
