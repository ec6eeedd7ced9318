package acl

import (
	"slices"
	"unicode/utf8"
)

// accepts reports whether a rule for need can be added to p.
func (p *Policy) accepts(need Need) bool {
	resource := need.Permission.Resource()
	switch {
	case p.JSON && (!utf8.ValidString(need.Name) || !utf8.ValidString(need.Path)): // JSON cannot spell such a name
		return false
	case p.Dialect == Legacy:
		return resource != ACL && (resource == Intention || slices.Contains(legacyResources, resource))
	case p.Source.NomadOnly:
		return resource.IsNomad()
	}
	return p.Source.Kind == PolicyKind && !p.Source.Builtin
}

// policyFor returns the policy that a fix for need is best added to, or nil if none can take it.
// That is the one whose rule refused, else one that has rules for the resource, else any.
func (a *Authorizer) policyFor(need Need) *Policy {
	if rule := a.Decide(need).Rule; rule != nil && rule.Policy.accepts(need) {
		return rule.Policy
	}
	if m := a.matchers[need.Permission.Resource()]; m != nil && m.sorted[0].rules[0].Policy.accepts(need) {
		return m.sorted[0].rules[0].Policy
	}
	for _, p := range a.policies {
		if p.accepts(need) {
			return p
		}
	}
	return nil
}

// newPolicy returns an empty policy of the kind that a's holder can be given.
func (a *Authorizer) newPolicy(need Need) *Policy {
	if len(a.policies) == 0 {
		return Empty(need.Permission.Resource().Language())
	}
	return Empty(a.policies[0].Dialect.language())
}

const noConsulRulesNote = "the anonymous policy and those bound to a job cannot take Consul's rules"

// isTokenless reports whether a is for a task's identity, or for a request to Nomad's API without a token.
func (a *Authorizer) isTokenless() bool {
	return a.implicit != nil || slices.ContainsFunc(a.policies, func(p *Policy) bool { return p.Source.NomadOnly })
}

// newPolicyPlace says where to put a fix that none of a's policies accepts.
func (a *Authorizer) newPolicyPlace(need Need) string {
	isNomads := need.Permission.Resource().IsNomad()
	switch {
	case a.implicit != nil && isNomads:
		return "a new policy bound to the job"
	case !isNomads && a.isTokenless():
		return "the policy of a token, and send that token, or a policy that a binding rule gives to the job; " + noConsulRulesNote
	case slices.ContainsFunc(a.policies, func(p *Policy) bool { return p.Dialect == Legacy }):
		return "a new policy for the token, with its legacy rules as `muster acl translate` rewrites them, since a policy replaces those"
	}
	return "a new policy for the token"
}

// place says where in p to put a rule for need.
func (p *Policy) place(need Need) string {
	place := p.Source.String()
	if p.Dialect.language() != need.Permission.Resource().Language() {
		place += " of " + p.Dialect.Product() + "'s API"
	}
	if p.JSON {
		place += ", after its opening brace"
	}
	return place
}
