package acl

import (
	"slices"
	"strings"
)

// A Decision says whether a need is allowed, and by which rule. The zero Decision denies.
type Decision struct {
	Allowed bool
	Rule    *Rule // nil when no rule matched and the default decided
}

// An Authorizer decides for one set of policies. It is immutable, so tokens
// with the same policies may share one. The zero Authorizer denies everything.
type Authorizer struct {
	unrestricted   bool
	allowByDefault bool
	matchers       map[Resource]*matcher
	folded         map[Resource]*matcher // with names in lower case, for AnyCase
	implicit       *Rule                 // the one rule of a workload's Implicit policy
	policies       []*Policy             // the policies that it was compiled from, so that a fix can name one
	limit          *limit                // set by LimitedBy
}

// Unrestricted allows everything. It serves management tokens, and every
// caller when ACLs are off.
var Unrestricted = &Authorizer{unrestricted: true}

// Compile merges policies, in any mix of dialects and in any order.
// allowByDefault decides what no rule covers, except that the acl resource and
// all of Nomad's are then denied regardless.
func Compile(allowByDefault bool, policies ...*Policy) *Authorizer {
	rules := map[Resource][]*Rule{}
	var implicit *Rule
	for _, policy := range policies {
		for _, rule := range policy.Rules {
			if policy.Dialect == Implicit {
				implicit = rule
			} else {
				rules[rule.Resource] = append(rules[rule.Resource], rule)
			}
		}
	}
	rules[Intention] = append(rules[Intention], impliedIntentions(rules[Service], rules[Intention])...)

	a := &Authorizer{allowByDefault: allowByDefault, implicit: implicit, matchers: map[Resource]*matcher{}, folded: map[Resource]*matcher{}}
	a.policies = policies
	for resource, list := range rules {
		if len(list) == 0 {
			continue
		}
		a.matchers[resource] = newMatcher(list, asWritten)
		if resource == Node || resource == Service || resource == Intention || resource == Query || resource == Session {
			a.folded[resource] = a.matchers[resource]
			if slices.ContainsFunc(list, func(r *Rule) bool { return r.Name != strings.ToLower(r.Name) }) {
				a.folded[resource] = newMatcher(list, strings.ToLower)
			}
		}
	}
	if a.matchers[Mesh] == nil {
		a.matchers[Mesh] = a.matchers[Operator]
	}
	return a
}

// impliedIntentions returns the intention rules that follow from service rules
// for whose name nobody set `intentions`: deny gives deny, the rest give read.
func impliedIntentions(services, stated []*Rule) []*Rule {
	type key struct {
		match Match
		name  string
	}
	isStated := map[key]bool{}
	for _, rule := range stated {
		isStated[key{rule.Match, rule.Name}] = true
	}
	var implied []*Rule
	for _, service := range services {
		if !isStated[key{service.Match, service.Name}] {
			rule := *service
			rule.Resource = Intention
			rule.Grants = levels["read"]
			rule.implied = true
			implied = append(implied, &rule)
		}
	}
	return implied
}

// Allows reports whether every need is allowed.
func (a *Authorizer) Allows(needs ...Need) bool {
	for _, need := range needs {
		if !a.Decide(need).Allowed {
			return false
		}
	}
	return true
}

// Decide answers one need.
func (a *Authorizer) Decide(need Need) Decision {
	if a.limit != nil {
		return a.limit.deciding(need).Decide(need)
	}
	if a.unrestricted {
		return Decision{Allowed: true}
	}
	if need.Sidecar {
		return a.decideSidecar(need)
	}
	if a.implicit != nil {
		if rule := a.implicitGrant(need); rule != nil {
			return Decision{Allowed: true, Rule: rule}
		}
	}
	resource, access := need.Permission.Split()
	if resource == NomadVariables {
		return a.decideVariable(need, access)
	}
	m := a.matchers[resource]
	var g *group
	switch need.Scope {
	case Somewhere:
		for _, g := range m.under(need.Name) {
			if decision := g.decide(access); decision.Allowed {
				return decision
			}
		}
		fallthrough
	case Tree, Stem:
		g = m.cover(need.Name)
	case Folded:
		g = a.folded[resource].find(strings.ToLower(need.Name))
	default:
		g = m.find(need.Name)
	}
	decision := Decision{Allowed: a.allowByDefault && resource != ACL && !resource.IsNomad()}
	if g != nil {
		decision = g.decide(access)
	}
	if decision.Allowed {
		for _, other := range a.groupsThatMustAgree(need, resource) {
			if refusal := other.decide(access); !refusal.Allowed {
				return refusal
			}
		}
	}
	return decision
}

// groupsThatMustAgree returns the groups, besides the deciding one, that must allow need as well.
func (a *Authorizer) groupsThatMustAgree(need Need, resource Resource) []*group {
	switch need.Scope {
	case Tree:
		return a.matchers[resource].under(need.Name)
	case AnyCase:
		if g := a.folded[resource].find(strings.ToLower(need.Name)); g != nil {
			return []*group{g}
		}
	}
	return nil
}
