package usage_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"muster/internal/acl"
	"muster/internal/agent/agenttest"
	"muster/internal/auth/identity"
	"muster/internal/auth/usage"
)

func accessorOf(a agenttest.API, secret string) string {
	var self usage.Self
	a.Do(secret, "GET", usage.Prefix+"self", nil).Into(&self)
	return self.AccessorID
}

func TestAFixChangesTheLeastText(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	write := acl.KeyWrite.On("a")
	for i, c := range []struct {
		need          acl.Need
		before, after string
	}{
		{write, `acl = "read" # last`, "acl = \"read\" # last\nkey \"a\" { policy = \"write\" }\n"},
		{write, "\ufeff# one\r\nacl = \"read\"\r\n", "\ufeff# one\r\nacl = \"read\"\r\nkey \"a\" { policy = \"write\" }\r\n"},
		{write, "key \"a\" {\r\n # was \"deny\"\r\n policy = \"DENY\"\r\n}", "key \"a\" {\r\n # was \"deny\"\r\n policy = \"write\"\r\n}"},
		{write, `key "read" { policy = "read" } key "a" { policy = "read" }`, `key "read" { policy = "read" } key "a" { policy = "write" }`},
		{write, `{"key": {"deny": {"policy": "deny"}, "a": {"policy": "deny"}}}`, `{"key": {"deny": {"policy": "deny"}, "a": {"policy": "write"}}}`},
		{write, "{\n  \"key\": {\n    \"b\": {\"policy\": \"read\"}\n  }\n}", "{\n  \"key\": {\n    \"a\": {\"policy\": \"write\"},\n    \"b\": {\"policy\": \"read\"}\n  }\n}"},
		{write, "{\n  \"acl\": \"read\"\n}", "{\n  \"key\": {\"a\": {\"policy\": \"write\"}},\n  \"acl\": \"read\"\n}"},
		{write, `{}`, `{"key": {"a": {"policy": "write"}}}`},
		{acl.KeyWrite.On(`$1" {`), `{"key": {"b": {"policy": "read"}}}`, `{"key": {"$1\" {": {"policy": "write"},"b": {"policy": "read"}}}`},
		{acl.KeyRead.On(`x" {} acl = "write`), ``, `key "x\" {} acl = \"write" { policy = "read" }` + "\n"},
		{acl.KeyWrite.Over(acl.Tree, "a"), `key_prefix "a" { policy = "deny" } key "ab" { policy = "deny" }`, `key_prefix "a" { policy = "write" } key "ab" { policy = "write" }`},
		{acl.ACLWrite.Need(), `acl = "read"`, `acl = "write"`},
		{acl.ServiceRead.On("web"), `service "web" { policy = "deny" }`, `service "web" { policy = "read" }`},
		{acl.IntentionWrite.On("web"), `service "web" { policy = "read" }`, `service "web" { policy = "read", intentions = "write" }`},
		{acl.IntentionWrite.On("web"), `service "web" { policy = "read" intentions = "deny" }`, `service "web" { policy = "read" intentions = "write" }`},
		{acl.SubmitJob.On("dev"), `namespace "dev" { policy = "deny" }`, `namespace "dev" { capabilities = ["submit-job"] }`},
		{acl.SubmitJob.On("dev"), `namespace "dev" { capabilities = ["read-job"] }`, `namespace "dev" { capabilities = ["submit-job", "read-job"] }`},
		{acl.SubmitJob.On("dev"), `{"namespace": {"dev": {"policy": "read"}}}`, `{"namespace": {"dev": {"policy": "read", "capabilities": ["submit-job"]}}}`},
		{
			acl.VariableRead.At("dev", "p"), `namespace "dev" { policy = "deny" }`,
			"namespace \"dev\" { capabilities = [] }\nnamespace \"dev\" { variables { path \"p\" { capabilities = [\"read\"] } } }\n",
		},
		{
			acl.VariableRead.At("dev", "p"), `namespace "dev" { variables { path "p" { capabilities = ["deny"] } } }`,
			`namespace "dev" { variables { path "p" { capabilities = ["read"] } } }`,
		},
	} {
		name := fmt.Sprint("p", i)
		var fixed usage.Amendment
		a.Do(root, "PUT", usage.Prefix+"fix/"+accessorOf(a.API, a.Token(name, c.before)), usage.FixRequest{Need: c.need}).Into(&fixed)
		if fixed.After != c.after || fixed.Before != c.before || fixed.Policy.Name != name {
			t.Errorf("%v in %q:\n got %q %s\nwant %q", c.need, c.before, fixed.After, fixed.Impossible, c.after)
		}
	}
}

func TestAFixSaysWhyThereIsNoSafeEdit(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	a.Token("open", `node_prefix "" { policy = "read" }`)
	a.Token("shut", `key "a" { policy = "deny" }`)
	fix := func(token, path string, policy *usage.PolicyName) (fixed usage.Amendment) {
		var made struct{ AccessorID string }
		a.Do(root, "PUT", path, token).Into(&made)
		a.Do(root, "PUT", usage.Prefix+"fix/"+made.AccessorID, usage.FixRequest{Need: acl.KeyWrite.On("a"), Policy: policy}).Into(&fixed)
		return fixed
	}
	const path, both = "/v1/acl/token", `{"Policies": [{"Name": "open"}, {"Name": "shut"}]}`
	if fixed := fix(both, path, nil); fixed.Policy.Name != "shut" || len(fixed.Choices) != 2 || fixed.Impossible != "" {
		t.Errorf("by default: %+v", fixed)
	}
	for _, name := range []string{"open", ""} {
		if fixed := fix(both, path, &usage.PolicyName{Dialect: acl.Consul, Name: name}); fixed.After != "" || !strings.Contains(fixed.Impossible, `policy "shut" line 1`) {
			t.Errorf("beside a deny, in %q: %+v", name, fixed)
		}
	}
	if fixed := fix(`{"Policies": [{"Name": "builtin/global-read-only"}]}`, path, nil); len(fixed.Choices) != 0 || fixed.Policy.Name != "" || !strings.HasPrefix(fixed.After, `key "a"`) {
		t.Errorf("with only a built-in policy: %+v", fixed)
	}
	if fixed := fix(`{"Policies": [{"Name": "global-management"}]}`, path, nil); !strings.Contains(fixed.Impossible, "allowed already") {
		t.Errorf("with every right: %+v", fixed)
	}
	legacy := `{"AccessorID": "aaaaaaaa-1111-4111-8111-111111111111", "SecretID": "old", "Rules": "key \"b\" { policy = \"read\" }"}`
	if fixed := fix(legacy, "/v1/muster/import/token", nil); !strings.Contains(fixed.Impossible, "legacy") {
		t.Errorf("a legacy token: %+v", fixed)
	}
}

func TestImpactJudgesDeletionsAndLinksAndChangesNothing(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	a.Token("keys", `key_prefix "" { policy = "write" }`)
	a.Token("nodes", `node_prefix "" { policy = "read" }`)
	var made struct{ ID, AccessorID, SecretID string }
	a.Do(root, "PUT", "/v1/acl/role", `{"Name": "app", "Policies": [{"Name": "keys"}]}`).Into(&made)
	a.Do(root, "PUT", "/v1/acl/token", `{"Description": "user", "Roles": [{"Name": "app"}]}`).Into(&made)
	a.Do(root, "PUT", "/v1/acl/token", `{"Description": "idle", "Roles": [{"Name": "app"}]}`).Want(http.StatusOK)
	a.Do(made.SecretID, "PUT", "/v1/kv/a", "").Want(http.StatusOK)
	for _, c := range []struct {
		edit             identity.Edit
		broken, mayLoses int
	}{
		{identity.Edit{Name: "keys", Delete: true}, 1, 2},
		{identity.Edit{Name: "keys", Rules: `key_prefix "" { policy = "write" } acl = "read"`}, 0, 0},
		{identity.Edit{RoleID: made.ID, Delete: true}, 1, 1},
		{identity.Edit{RoleID: made.ID, Policies: []string{"nodes"}}, 1, 1},
		{identity.Edit{RoleID: made.ID, Policies: []string{"nodes", "keys"}}, 0, 0},
		{identity.Edit{AccessorID: made.AccessorID, Delete: true}, 1, 0},
		{identity.Edit{AccessorID: made.AccessorID, Policies: []string{"nodes"}}, 1, 0},
		{identity.Edit{AccessorID: made.AccessorID, Policies: []string{"keys"}}, 0, 0},
	} {
		c.edit.Dialect = acl.Consul
		var impacts []usage.Impact
		a.Do(root, "PUT", usage.Prefix+"impact", c.edit).Into(&impacts)
		broken, mayLoses := 0, 0
		for _, impact := range impacts {
			broken += impact.Count
			if impact.MayLose {
				mayLoses++
			}
		}
		if broken != c.broken || mayLoses != c.mayLoses {
			t.Errorf("%+v: got %+v, want %d broken and %d that may lose", c.edit, impacts, c.broken, c.mayLoses)
		}
		a.Do(made.SecretID, "PUT", "/v1/kv/a", "").Want(http.StatusOK)
	}
	a.Do(root, "PUT", usage.Prefix+"impact", `{"Dialect": "consul", "Name": "keys", "Delete": true, "Rules": "#"}`).Want(http.StatusBadRequest, "Delete takes none")
}
