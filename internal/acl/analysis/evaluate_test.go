package analysis

import (
	"fmt"
	"strings"
	"testing"

	"muster/internal/acl"
)

func TestAnEvaluationListsEachRuleAndWhatBecameOfIt(t *testing.T) {
	consul := compile(t, acl.Consul, false, `key_prefix "app/" { policy = "write" }
		key_prefix "app/db/" { policy = "read" }
		key_prefix "app/db/" { policy = "deny" }
		key "app/" { policy = "write" }
		key_prefix "APP/" { policy = "write" }
		key_prefix "other/" { policy = "write" }`)
	nomad := compile(t, acl.Nomad, false, `namespace "*" { policy = "write" }
		namespace "prod-*" { policy = "read" variables {
		path "a/*" { capabilities = ["read"] } } }`)
	for _, c := range []struct {
		by   Set
		need acl.Need
		want []string
	}{
		{consul, acl.KeyRead.On("app/db/x"), []string{"false", "3 decides, because among", "2 has the same name, and a deny", "1 matches, but a closer", "5 does not match: its letter", "4 does not match: it is for that one"}},
		{consul, acl.KeyWrite.On("app/"), []string{"true", "4 decides, because an exact", "1 matches, but", "5 does not"}},
		{consul, acl.KeyWrite.On("none"), []string{"false"}},
		{nomad, acl.SubmitJob.On("prod-eu"), []string{"false", "2 decides, as the pattern", "1 matches, but"}},
		{nomad, acl.NomadNamespace.To("plan-job").On("dev"), []string{"true", "1 decides, as the only"}},
		{nomad, acl.VariableRead.At("prod-eu", "a/b"), []string{"true", "3 decides"}},
	} {
		v := EvaluateWithNearMisses(c.by.Authorizer, c.need)
		got := []string{fmt.Sprint(v.Allowed)}
		for _, rule := range v.Considered {
			got = append(got, fmt.Sprint(rule.Line, " ", rule.Outcome))
		}
		for i := range got {
			if len(got) != len(c.want) || !strings.HasPrefix(got[i], c.want[i]) {
				t.Errorf("%v:\n got %q\nwant %q", c.need, got, c.want)
				break
			}
		}
	}
}
