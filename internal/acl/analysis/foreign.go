package analysis

import (
	"slices"

	"muster/internal/acl"
)

// EvaluateForeign is EvaluateWithNearMisses as Consul and Nomad themselves decide, without Muster's deliberate differences.
func EvaluateForeign(s Set, need acl.Need) Evaluation {
	need.Sidecar = false
	if need.Scope == acl.AnyCase {
		need.Scope = acl.One
	}
	if need.Permission.Resource() != acl.NomadVariables || s.Authorizer == acl.Unrestricted {
		return EvaluateWithNearMisses(s.Authorizer, need)
	}
	// In Nomad a namespace's deny does not apply to its variables, and a path's deny yields to a grant for the same namespace and path.
	granted := map[[2]string]bool{}
	for _, policy := range s.Policies {
		for _, rule := range policy.Rules {
			for _, path := range rule.Paths {
				granted[[2]string{rule.Name, path.Name}] = granted[[2]string{rule.Name, path.Name}] || !path.Deny
			}
		}
	}
	var lenient []*acl.Policy
	for _, policy := range s.Policies {
		copied := new(*policy)
		copied.Rules = nil
		for _, rule := range policy.Rules {
			if rule.Resource == acl.NomadNamespace {
				rule = new(*rule)
				rule.Deny = false
				rule.Paths = slices.DeleteFunc(slices.Clone(rule.Paths), func(path *acl.Rule) bool {
					return path.Deny && granted[[2]string{rule.Name, path.Name}]
				})
			}
			copied.Rules = append(copied.Rules, rule)
		}
		lenient = append(lenient, copied)
	}
	return EvaluateWithNearMisses(acl.Compile(false, lenient...), need)
}
