package identity

import (
	"slices"

	"muster/internal/acl"
	"muster/internal/lib/lru"
	"muster/internal/store"
)

func init() {
	store.Enum(store.Level1, Consul, Nomad)
	store.Enum(store.Level1, Client, Management)

	// A client agent compiles the rules of the tokens that it is shown.
	store.ReadBy[Policy](store.Clients)
	store.ReadBy[Rights](store.Clients)

	const mixing = "a policy with rules of both Consul and Nomad"
	store.NewTranslatedFeature(store.Level2, mixing, store.Clients, func(p Policy) bool { return p.Source().mixed() })
	store.NewFeature(store.Level2, mixing, RuleSource.mixed)
}

// mixedTexts caches the answers of mixed for about 16 MiB of rules, since every reply with a token's rights needs them.
var mixedTexts = lru.New[RuleSource, bool](16 << 20)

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

// readableAt returns a result in a form that an agent of that feature level can read.
func (c *Compiler) readableAt(level store.Level, found lookupResult) (_ lookupResult, err error) {
	switch {
	case level >= store.Level2:
	case found.Rights.Limit != nil:
		found.Rights, err = c.flatten(found.Rights)
	default:
		found.Rights.Sources, err = c.separate(found.Rights.Sources)
	}
	return found, err
}

// separate replaces each mixed source with sources of one language each, which together decide the same.
func (c *Compiler) separate(sources []RuleSource) (separated []RuleSource, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, source := range sources {
		if !source.mixed() {
			separated = append(separated, source)
			continue
		}
		parsed, err := c.parse(source)
		if err != nil {
			return nil, err
		}
		for _, language := range []acl.Dialect{acl.Consul, acl.Nomad} {
			for _, text := range parsed.policy.TextsIn(language) {
				separated = append(separated, RuleSource{source.Source, language, text})
			}
		}
	}
	return separated, nil
}

// flatten works the Limit into the rules, for an agent at level 1, which would ignore it.
func (c *Compiler) flatten(rights Rights) (Rights, error) {
	authorizer, err := c.limitedAuthorizer(rights)
	if err != nil {
		return Rights{}, err
	}
	own, err := c.nomadRules(rights.Sources)
	if err != nil {
		return Rights{}, err
	}
	granted, err := c.nomadRules(rights.Limit.Granted)
	if err != nil {
		return Rights{}, err
	}
	source := acl.Source{Kind: "what both the workload and its job's submitter may do"}
	rights.Sources = []RuleSource{{source, acl.Consul, authorizer.Flatten()}}
	rights.Limit = nil
	// Nomad's globs cannot be intersected, so its rules are kept only if the limit applies to none of them.
	if slices.Equal(own, granted) {
		rights.Sources = append(rights.Sources, own...)
	}
	return rights, nil
}

// nomadRules returns the part of sources that is in Nomad's language.
func (c *Compiler) nomadRules(sources []RuleSource) ([]RuleSource, error) {
	separated, err := c.separate(sources)
	return slices.DeleteFunc(separated, func(source RuleSource) bool { return source.Dialect != acl.Nomad }), err
}
