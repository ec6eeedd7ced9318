package acl

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// workload compiles the rights of task "app" in group "web" of a job in "prod", with rules bound to it.
func workload(t rapid.TB, job, rules string) *Authorizer {
	own, err := Parse(Source{Kind: "workload identity", Name: job}, Implicit, ImplicitRules("prod", job, "web", "app"))
	if err != nil {
		t.Fatal(err)
	}
	bound, err := Parse(Source{Kind: "policy", Name: "bound"}, Nomad, rules)
	if err != nil {
		t.Fatal(err)
	}
	return Compile(false, bound, own)
}

func pathRule(namespace, path, capability string) string {
	return fmt.Sprintf("namespace %q { variables { path %q { capabilities = [%q] } } }\n", namespace, path, capability)
}

func TestImplicitGrants(t *testing.T) {
	own := VariableRead.At("prod", "nomad/jobs/shop")
	for _, c := range []struct {
		job, rules string
		need       Need
		want       bool
	}{
		{"shop", "", VariableRead.At("prod", "nomad/jobs"), true},
		{"shop", "", own, true},
		{"shop", "", VariableList.At("prod", "nomad/jobs/shop/web"), true},
		{"shop", "", VariableRead.At("prod", "nomad/jobs/shop/web/app"), true},
		{"shop", "", VariableRead.At("prod", "nomad/jobs/shop/web/other"), false},
		{"shop", "", VariableRead.At("prod", "nomad/jobs/shopping"), false},
		{"shop", "", VariableRead.At("dev", "nomad/jobs/shop"), false},
		{"shop", "", VariableWrite.At("prod", "nomad/jobs/shop"), false},
		{"shop", "", ReadJob.On("prod"), false},
		{"shop", "", SeeNamespace.On("prod"), false},
		{"shop", "", ReadServices.On("dev"), true},
		{"*", "", own, false},
		{"s*", "", VariableRead.At("prod", "nomad/jobs/shop/web"), false},
		{`"${x}`, "", VariableRead.At("prod", "nomad/jobs"), true},

		{"shop", pathRule("prod", "nomad/jobs/shop", "deny"), own, false},
		{"shop", pathRule("*", "nomad/jobs/shop", "deny"), own, false},
		{"shop", pathRule("prod", "nomad/jobs/shop", "list"), own, false},
		{"shop", pathRule("dev", "nomad/jobs/shop", "deny"), own, true},
		{"shop", pathRule("prod", "nomad/jobs/*", "deny"), own, true},
		{"shop", pathRule("prod", "*", "write"), VariableWrite.At("prod", "nomad/jobs/shop"), true},
		{"shop", pathRule("prod", "shared/*", "read"), ReadServices.On("prod"), true},
		{"shop", `namespace "prod" { policy = "deny" }`, own, false},
		{"shop", `namespace "prod" { policy = "deny" }`, ReadServices.On("prod"), false},
		{"shop", `namespace "prod" { policy = "deny" }`, ReadServices.Over(Tree, ""), false},
		{"shop", `namespace "*" { policy = "deny" }`, own, true},
		{"shop", `namespace "*" { policy = "read" }`, ReadJob.On("prod"), true},
	} {
		if got := workload(t, c.job, c.rules).Allows(c.need); got != c.want {
			t.Errorf("job %q with %q: %v allowed = %v, want %v", c.job, c.rules, c.need, got, c.want)
		}
	}
}

func TestAWorkloadsFixKeepsItsImplicitGrant(t *testing.T) {
	write := VariableWrite.At("prod", "nomad/jobs/shop")
	e := workload(t, "shop", "").Explain(write)
	if !strings.Contains(e.Because, `"nomad/jobs/shop/web/app"`) {
		t.Errorf("because: %s", e.Because)
	}
	if !workload(t, "shop", e.Fix.String()).Allows(write, VariableRead.At("prod", "nomad/jobs/shop")) {
		t.Errorf("the fix %s does not leave both", e.Fix)
	}
}

// Whether a list is marked as shortened rests on Tree, so it must never promise more than One gives.
func TestScopesOfVariablesAgreeWithSinglePaths(t *testing.T) {
	paths := []string{"a", "ab", "a/b", "a/bb", "b", "b/a", "nomad/jobs"}
	rapid.Check(t, func(t *rapid.T) {
		pick := func(from ...string) string { return rapid.SampledFrom(from).Draw(t, "") }
		var rules string
		for range rapid.IntRange(1, 4).Draw(t, "rules") {
			namespace := pick("*", "*", "p*", "prod", "dev")
			if capability := pick("list", "read", "read", "write", "deny", ""); capability == "" {
				rules += fmt.Sprintf("namespace %q { policy = %q }\n", namespace, pick("deny", "read"))
			} else {
				rules += pathRule(namespace, pick("*", "*", "a*", "a/*", "*b", "a*b", "a/b", "b"), capability)
			}
		}
		a, asked, prefix := workload(t, "shop", rules), pick("*", "prod", "dev"), pick("", "a", "a/", "a/b", "b")
		all, some := a.Allows(Need{VariableList, asked, prefix, Tree, false, false}), a.Allows(Need{VariableList, asked, "", Somewhere, false, false})
		for _, namespace := range []string{"prod", "dev", "pre", "test"} {
			for _, path := range paths {
				one := a.Allows(VariableList.At(namespace, path))
				if (asked == "*" || asked == namespace) && (all && !one && strings.HasPrefix(path, prefix) || one && !some) {
					t.Fatalf("%sin %q: all under %q = %v, some = %v, %s in %s = %v", rules, asked, prefix, all, some, path, namespace, one)
				}
			}
		}
	})
}
