package acl

import (
	"slices"
	"strings"
)

// An Explanation says why a need was refused and what would allow it. It
// follows from the need and the authorizer's own rules, and from nothing else.
type Explanation struct {
	Need    Need
	Rule    *Rule // nil when the default refused
	Because string
	Fix     Fix
}

// Explain says why a refuses a need, and what would allow it.
func (a *Authorizer) Explain(need Need) Explanation {
	need = a.Restate(need)
	if a.limit != nil {
		return a.limit.explain(need)
	}
	rule := a.Decide(need).Rule
	because := a.refusalReason(need, rule)
	if need.Sidecar {
		because += a.sidecarNote(need)
	}
	if a.implicit != nil {
		because += a.implicitNote()
	}
	return Explanation{Need: need, Rule: rule, Because: because, Fix: a.fix(need)}
}

func (a *Authorizer) refusalReason(need Need, rule *Rule) string {
	resource, _ := need.Permission.Split()
	if rule == nil {
		kind := resource.keyword()
		if slices.Contains(sharedKeywords, kind) && a.matchers[resource.counterpart()] != nil {
			kind = resource.Language().Product() + " " + kind // the token's rules with that keyword are the other language's
		}
		switch {
		case resource == ACL && a.allowByDefault:
			return "the token has no acl rule, and the default policy never grants that one"
		case resource.Named() && (need.Scope == Tree || need.Scope == Stem):
			return "no " + kind + " rule of the token covers the whole prefix, and the default is deny"
		case resource.Named() && need.Scope == Somewhere:
			return "no " + kind + " rule of the token grants it on any such name, and the default is deny"
		case resource.Named():
			return "no " + kind + " rule of the token covers that name, and the default is deny"
		}
		return "the token has no " + kind + " rule, and the default is deny"
	}
	reason := rule.String() + ", " + ruleEffect(rule, resource)
	switch {
	case need.Scope == Tree && rule.Name != need.Name && strings.HasPrefix(rule.Name, need.Name):
		reason += ", and lies under that prefix"
	case (need.Scope == AnyCase || need.Scope == Folded) && !strings.HasPrefix(need.Name, rule.Name):
		reason += ", and look-ups ignore letter case"
	}
	return reason
}

func ruleEffect(rule *Rule, asked Resource) string {
	switch {
	case rule.Deny:
		return "denies it"
	case asked == NomadVariables && rule.Resource == NomadNamespace:
		return "is the closest match, and no variables rule covers that path"
	case rule.Resource == Intention:
		return "grants only read on intentions"
	case !rule.Resource.IsNomad():
		return "grants only " + rule.level()
	case rule.Resource.Named():
		return "is the closest match and does not grant it"
	}
	return "does not grant it"
}
