package identity

import (
	"muster/internal/acl"
	"muster/internal/budget"
	"muster/internal/store"
)

func init() {
	store.Enum(store.Level1, Consul, Nomad)
	store.Enum(store.Level1, Client, Management)
	store.Enum[MethodType](store.Level1, "jwt", "kubernetes")
	store.Enum[BindType](store.Level1, "service", "node", "role", "policy", "templated-policy")

	// A client agent compiles the rules of the tokens that it is shown.
	store.ReadBy[Policy](store.Clients)
	store.ReadBy[Rights](store.Clients)

	const mixing = "a policy with rules of both Consul and Nomad"
	store.NewFeature(store.Level2, mixing, func(p Policy) bool { return p.Source().mixed() })
	store.NewFeature(store.Level2, mixing, RuleSource.mixed)
}

// mixedTexts holds the answers of mixed for about 16 MiB of rules. Every reply with a token's rights asks.
var mixedTexts = budget.New[RuleSource, bool](16 << 20)

// mixed reports whether the text goes beyond its API's own language, so that an agent at level 1 cannot parse it.
func (s RuleSource) mixed() bool {
	if s.Kind != acl.PolicyKind {
		return false
	}
	mixed, known := mixedTexts.Get(s)
	if !known {
		parsed, err := s.Parse()
		mixed = err == nil && parsed.Mixed > 0
		mixedTexts.Put(s, mixed, entryBytes+len(s.Rules))
	}
	return mixed
}
