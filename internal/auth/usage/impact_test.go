package usage

import (
	"testing"

	"muster/internal/acl"
	"muster/internal/acl/analysis"
	"muster/internal/auth/identity"
)

func TestHoldersWithTheSamePoliciesShareOneCompilation(t *testing.T) {
	policy := func(name, rules string) identity.RuleSource {
		return identity.RuleSource{Source: acl.Source{Kind: "policy", Name: name}, Dialect: acl.Consul, Rules: rules}
	}
	const grant = `key "a" { policy = "read" }`
	before, other := policy("edited", grant), policy("other", grant)
	change := rewrite{Parser{}, before, policy("edited", ""), map[string][2]analysis.Set{}}
	usage := &Usage{Needs: []acl.Need{acl.KeyRead.On("a")}}
	compiled := map[*acl.Authorizer]bool{}
	for range 3 {
		for broken, sources := range [][]identity.RuleSource{{before, other}, {before}} {
			h := identity.Holder{Sources: sources}
			if impact, err := change.impact(h, usage); err != nil || impact.Count != broken {
				t.Errorf("with %d policies: %+v, %v; want %d broken", len(sources), impact, err, broken)
			}
			_, is, _ := change.sets(h)
			compiled[is.Authorizer] = true
		}
	}
	if len(compiled) != 2 {
		t.Errorf("two combinations were compiled %d times", len(compiled))
	}
}
