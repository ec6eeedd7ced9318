package acl

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"
)

func mustCompile(t *testing.T, dialect Dialect, text string) *Authorizer {
	t.Helper()
	policy, err := Parse(Source{Kind: PolicyKind, Name: "app"}, dialect, text)
	if err != nil {
		t.Fatal(err)
	}
	return Compile(false, policy)
}

func TestSpellingsOfOnePolicy(t *testing.T) {
	for _, text := range []string{
		`key_prefix "app/" { policy = "write" } key "app/x" { policy = "deny" } key "app/x" { policy = "read" }`,
		"\ufeffKey_Prefix \"app/\" {\r\n Policy = \"Write\"\r\n}\r\nkey \"app/x\" { policy = \"Deny\" } # note",
		`key_prefix = { "app/" = { policy = "write" } } key { "app/x" { policy = "deny" } }`,
		`{"key_prefix": {"app/": {"policy": "write"}}, "key": {"app/x": {"policy": "deny"}}, "node": {}}`,
		`{"key_prefix": [{"app/": [{"policy": "write"}]}], "key": [{"app/x": [{"policy": "deny"}]}]}`,
	} {
		a := mustCompile(t, Consul, text)
		for key, want := range map[string]bool{"app/port": true, "app/x": false, "application": false, "APP/port": false} {
			if got := a.Allows(KeyRead.On(key)); got != want {
				t.Errorf("%s\nread %q = %v, want %v", text, key, got, want)
			}
		}
	}
}

func TestBadPoliciesAreRefusedWithTheirLine(t *testing.T) {
	for _, c := range []struct {
		dialect    Dialect
		text, want string
	}{
		{Consul, "\nkey_prefx \"a\" { policy = \"read\" }", `line 2: unknown rule "key_prefx"; did you mean "key_prefix"?`},
		{Consul, "key \"a\" {\npolicy = \"wrte\" }", `line 2: unknown level "wrte"; did you mean "write"?`},
		{Consul, `key "a" { polcy = "read" }`, `line 1: unknown setting "polcy"`},
		{Consul, `key "a" { policy = "deny" policy = "read" }`, "set twice"},
		{Consul, `service "a" { intentions = "read" }`, "sets no policy"},
		{Consul, `service "a" { policy = "list" }`, "keys only"},
		{Consul, `key { policy = "read" }`, "needs a name"},
		{Consul, `keyring { policy = "read" }`, "must be a string"},
		{Consul, "acl = \"read\"\noperator =", "line 2: the text ends"},
		{Consul, `{"key": {"a": {"policy": "read"}}`, "invalid JSON"},
		{Consul, `{"key": [null]}`, "needs a name"},
		{Consul, `namespace "a" { acl = "read" }`, "not supported"},
		{Consul, strings.Repeat(" ", MaxPolicySize+1), "limit"},
		{Legacy, `key_prefix "a" { policy = "read" }`, `did you mean "key`},
		{Nomad, `namespace { }`, "needs a name"},
		{Nomad, `namespace "a" { capabilities = ["read-jobs"] }`, `did you mean "read-job"?`},
		{Nomad, `namespace "a" { variables { path "b" { policy = "read" } } }`, "unknown setting"},
	} {
		if _, err := Parse(Source{}, c.dialect, c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("Parse(%.60q) = %v, want %s", c.text, err, c.want)
		}
	}
}

func TestRulesForAbsentFeaturesWarn(t *testing.T) {
	for text, dialect := range map[string]Dialect{
		`peering = "read"`: Consul, `identity_prefix "" { policy = "read" intentions = "read" }`: Consul,
		`quota { policy = "read" }`: Nomad,
	} {
		p, err := Parse(Source{}, dialect, text)
		if err != nil || len(p.Warnings) != 1 || !strings.Contains(p.Warnings[0], "no effect") {
			t.Errorf("Parse(%s) = %+v, %v", text, p, err)
		}
	}
}

func TestNomadShorthandsAndTies(t *testing.T) {
	a := mustCompile(t, Nomad, `
		namespace "*" { policy = "write" }
		namespace "prod*" { policy = "read" }
		namespace "*-api" { policy = "write" }
		namespace "logs" { capabilities = ["read-fs"] variables { path "a/*" { capabilities = ["read"] } } }
		node { policy = "read" }`)
	for need, want := range map[Need]bool{
		NomadNamespace.To("submit-job").On("dev"):                        true,
		NomadNamespace.To("submit-job").On("prod-api"):                   false,
		NomadNamespace.To("read-logs").On("prod"):                        false,
		NomadNamespace.To("read-logs").On("logs"):                        true,
		NomadNamespace.To("read-job").On("logs"):                         false,
		NomadNamespace.To("read-job").Over(Tree, ""):                     false,
		NomadNamespace.To("read-job").Over(Tree, "prod"):                 true,
		{Permission: NomadVariables.To(List), Name: "logs", Path: "a/b"}: true,
		{Permission: NomadVariables.To(Read), Name: "dev", Path: "a/b"}:  false,
		NomadNode.To(Read).Need():                                        true,
		NomadNode.To(Write).Need():                                       false,
		NodeRead.On(""):                                                  false,
	} {
		if got := a.Allows(need); got != want {
			t.Errorf("%v = %v, want %v", need, got, want)
		}
	}
}

// The cases are what Nomad 1.11.3 answers, except that there a namespace's deny does not reach variables.
func TestVariableRulesAcrossNamespaceGlobs(t *testing.T) {
	rule := func(namespace, path, capability string) string {
		return fmt.Sprintf("namespace %q { variables { path %q { capabilities = [%q] } } }\n", namespace, path, capability)
	}
	for rules, want := range map[string]bool{
		rule("*", "*", "read") + `namespace "default" { policy = "read" }`: true,
		rule("*", "a/*", "read") + rule("default", "z/*", "read"):          true,
		rule("*", "a/b", "read") + rule("default", "*", "list"):            false,
		rule("*", "a/b", "deny") + rule("default", "*", "read"):            true,
		rule("*", "a/*", "read") + rule("default", "*", "deny"):            false,
		rule("*", "*", "read") + `namespace "default" { policy = "deny" }`: false,
	} {
		if got := mustCompile(t, Nomad, rules).Allows(Need{Permission: NomadVariables.To(Read), Name: "default", Path: "a/b"}); got != want {
			t.Errorf("got %v from\n%s", got, rules)
		}
	}
	if mustCompile(t, Nomad, rule("default", "*", "read")).Allows(SeeNamespace.On("default")) {
		t.Error("a variables rule made its namespace visible")
	}
}

func TestExplanations(t *testing.T) {
	a := mustCompile(t, Consul, `key_prefix "app/" { policy = "write" }
		key_prefix "app/db/" { policy = "read" }
		key "app/db/root" { policy = "deny" }
		service_prefix "" { policy = "write" }
		service "db" { policy = "read" }`)
	for need, want := range map[Need][2]string{
		KeyWrite.On("app/db/x"):          {`policy "app" line 2, key_prefix "app/db/", grants only read`, `key "app/db/x" { policy = "write" }`},
		KeyRead.On("other"):              {`no key rule of the token covers that name, and the default is deny`, `key "other" { policy = "read" }`},
		OperatorRead.Need():              {`the token has no operator rule, and the default is deny`, `operator = "read"`},
		ServiceWrite.Over(AnyCase, "DB"): {`policy "app" line 5, service "db", grants only read, and look-ups ignore letter case`, `service "DB" { policy = "write" }`},
		KeyWrite.Over(Tree, "app/"): {
			`policy "app" line 2, key_prefix "app/db/", grants only read, and lies under that prefix`,
			`change policy "app" line 3, key "app/db/root", from deny to write (no added rule can beat that deny), and add key_prefix "app/db/" { policy = "write" }`,
		},
	} {
		if e := a.Explain(need); e.Because != want[0] || e.Fix.String() != want[1] {
			t.Errorf("%v:\n got %s\n     %s\nwant %s\n     %s", need, e.Because, e.Fix, want[0], want[1])
		}
	}
}

func TestDecidingAllocatesNothing(t *testing.T) {
	a := mustCompile(t, Consul, `key_prefix "app/" { policy = "write" }`)
	if n := testing.AllocsPerRun(100, func() { a.Decide(KeyRead.On("app/x")) }); n != 0 {
		t.Errorf("%v allocations a decision", n)
	}
}

func TestSecretsDoNotPrint(t *testing.T) {
	holder := struct{ Token Secret }{"hunter2"}
	var out bytes.Buffer
	fmt.Fprintf(&out, "%v %+v %#v %s %q %x", holder, holder, holder, holder.Token, holder.Token, holder.Token)
	if err := json.NewEncoder(&out).Encode(holder); err != nil {
		t.Fatal(err)
	}
	slog.New(slog.NewTextHandler(&out, nil)).Info("", "a", holder, "b", holder.Token)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "a", holder, "b", holder.Token)
	if strings.Contains(out.String(), "hunter2") {
		t.Errorf("the secret printed:\n%s", &out)
	}
}

// FuzzParse checks that a rule's one-line text parses back to the same rule.
func FuzzParse(f *testing.F) {
	f.Add(`service_prefix "a" { policy = "read" intentions = "write" } acl = "deny"`)
	f.Add(`{"namespace": {"a*": {"policy": "read", "variables": {"path": {"b": {"capabilities": ["list"]}}}}}}`)
	f.Add(`consul { node "a" { policy = "read" } } nomad { node { policy = "write" } } key "a" { policy = "list" }`)
	f.Fuzz(func(t *testing.T, text string) {
		for _, dialect := range []Dialect{Consul, Legacy, Nomad} {
			policy, err := Parse(Source{}, dialect, text)
			if err != nil {
				continue
			}
			Compile(false, policy)
			for _, rule := range policy.Rules {
				again, err := Parse(Source{}, dialect, rule.Text)
				if err != nil || again.Rules[0].Text != rule.Text || again.Rules[0].Name != rule.Name {
					t.Fatalf("%s does not parse back: %v", rule.Text, err)
				}
			}
		}
	})
}
