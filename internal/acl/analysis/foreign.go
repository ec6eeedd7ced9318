package analysis

import "muster/internal/acl"

// ExamineForeign is Examine as Consul and Nomad themselves decide, without Muster's deliberate differences.
func ExamineForeign(s Set, need acl.Need) Verdict {
	if need.Sidecar = false; need.Scope == acl.AnyCase {
		need.Scope = acl.One
	}
	if need.Permission.Resource() != acl.NomadVariables || s.Authorizer == acl.Unrestricted {
		return Examine(s.Authorizer, need)
	}
	// There a namespace's deny does not reach its variables.
	var lenient []*acl.Policy
	for _, policy := range s.Policies {
		copied := &acl.Policy{Source: policy.Source, Dialect: policy.Dialect}
		for _, rule := range policy.Rules {
			if rule.Resource == acl.NomadNamespace && rule.Deny {
				rule = new(*rule)
				rule.Deny = false
			}
			copied.Rules = append(copied.Rules, rule)
		}
		lenient = append(lenient, copied)
	}
	return Examine(acl.Compile(false, lenient...), need)
}
