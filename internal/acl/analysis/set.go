package analysis

import "muster/internal/acl"

// A Set is the policies that one token holds, under one default policy.
type Set struct {
	Policies []*acl.Policy
	*acl.Authorizer
}

// NewSet compiles policies.
func NewSet(allowByDefault bool, policies ...*acl.Policy) Set {
	return Set{policies, acl.Compile(allowByDefault, policies...)}
}

// rules returns the set's rules for one resource.
func (s Set) rules(resource acl.Resource) (rules []*acl.Rule) {
	for _, policy := range s.Policies {
		for _, rule := range policy.Rules {
			if rule.Resource == resource {
				rules = append(rules, rule)
			}
		}
	}
	return rules
}
