package usage

import (
	"testing"

	"muster/internal/acl"
	"muster/internal/auth/identity"
)

func TestHoldersWithTheSamePoliciesShareOneCompilation(t *testing.T) {
	policy := func(name, rules string) identity.RuleSource {
		return identity.RuleSource{Source: acl.Source{Kind: "policy", Name: name}, Dialect: acl.Consul, Rules: rules}
	}
	const grant = `key "a" { policy = "read" }`
	before, other := policy("edited", grant), policy("other", grant)
	judge := newJudge()
	usage := &Usage{Needs: []acl.Need{acl.KeyRead.On("a")}}
	compiled := map[*acl.Authorizer]bool{}
	for range 3 {
		for broken, sources := range [][]identity.RuleSource{{before, other}, {before}} {
			h := identity.Holder{Sources: sources}
			rights, err := judge.compare(h, h.Replacing(before, policy("edited", "")))
			if err != nil {
				t.Fatal(err)
			}
			if impact := rights.impact(h, usage); impact.Count != broken {
				t.Errorf("with %d policies: %+v; want %d broken", len(sources), impact, broken)
			}
			compiled[rights.is.Authorizer] = true
		}
	}
	if len(compiled) != 2 {
		t.Errorf("two combinations were compiled %d times", len(compiled))
	}
}
