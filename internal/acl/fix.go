package acl

import (
	"fmt"
	"slices"
	"strings"
)

// A Fix is the least change to a token's rules that allows a need and takes
// nothing else away.
type Fix struct {
	Add    []string // rules to add, each on one line of HCL in the need's language
	Change []*Rule  // denies that no added rule can beat; each must grant Access instead
	Access Access
	// Into is the policy to add to. If the token holds none that can take the rules, it is a new, empty one.
	Into *Policy

	language Dialect
	place    string
}

// maxFixParts bounds the wording of a fix for a prefix with many rules under it.
const maxFixParts = 8

// Where says where to paste the rules that the fix adds. It is empty if it adds none.
func (f Fix) Where() string {
	switch {
	case len(f.Add) == 0:
		return ""
	case len(f.Add) > maxFixParts:
		return f.place + "; the token has more rules under that prefix, and the next refusal goes on with those"
	}
	return f.place
}

// String describes the fix on one line. If the fix only adds rules, the text can be pasted into f.Into as it is.
func (f Fix) String() string {
	add := f.Into.FormatRules(f.language, f.Add[:min(len(f.Add), maxFixParts)]...)
	if len(f.Change) == 0 {
		return add
	}
	var rules []string
	for _, rule := range f.Change[:min(len(f.Change), maxFixParts)] {
		rules = append(rules, rule.String())
	}
	if len(f.Change) > maxFixParts {
		rules = append(rules, "the other denies like them")
	}
	text := fmt.Sprintf("change %s, from deny to %s (no added rule can beat that deny)", strings.Join(rules, ", and "), f.Access)
	if add != "" {
		text += ", and add " + add
	}
	return text
}

// Grant returns the plain rule that allows need for a token with no other rules.
func Grant(need Need) string { return new(Authorizer).fix(need).String() }

// PlainFix returns the fix for a token of the same API as a's that has no rules. It tells nothing of a's policies.
func (a *Authorizer) PlainFix(need Need) Fix {
	return (&Authorizer{policies: []*Policy{a.newPolicy(need)}}).fix(need)
}

func (a *Authorizer) fix(need Need) Fix {
	resource, access := need.Permission.Split()
	fix := Fix{Access: access, Into: a.policyFor(need), language: resource.Language()}
	if fix.Into != nil {
		fix.place = fix.Into.place(need)
	} else {
		fix.Into = a.newPolicy(need)
		fix.place = a.newPolicyPlace(need)
	}
	if access == Anything {
		fix.Access = "list-jobs"
	}
	if resource.IsNomad() {
		a.fixNomad(&fix, need, resource)
		return fix
	}
	m := a.matchers[resource]
	if resource == Mesh && m == a.matchers[Operator] {
		m = nil // any mesh rule replaces the operator rule that stood in for it
	}
	if need.Scope == Somewhere && resource.Named() {
		need.Scope = Stem // an exact rule for the prefix would do, and help nobody
	}
	narrowest := Exact
	if fix.Into.Dialect == Legacy && resource.Named() {
		narrowest = Prefix // it has no other kind of rule
	}
	if need.Scope == Tree || need.Scope == Stem {
		if !a.Allows(need.Permission.Over(Stem, need.Name)) {
			a.addWinningRule(&fix, resource, Prefix, need.Name, m.cover(need.Name))
		}
		for _, g := range a.groupsThatMustAgree(need, resource) {
			if !g.decide(access).Allowed && (g.match != Prefix || g.name != need.Name) {
				a.addWinningRule(&fix, resource, g.match, g.name, g)
			}
		}
		return fix
	}
	if need.Scope == AnyCase || need.Scope == Folded {
		lower := strings.ToLower(need.Name)
		if g := a.folded[resource].find(lower); g != nil && g.match == narrowest && g.name == lower {
			changed := fix.changeDenies(g)
			changedOwnName := slices.ContainsFunc(fix.Change, func(r *Rule) bool { return r.Name == need.Name })
			if changed && (changedOwnName || a.Allows(need.Permission.On(need.Name))) {
				return fix
			}
		}
	}
	a.addWinningRule(&fix, resource, narrowest, need.Name, m.find(need.Name))
	return fix
}

// addWinningRule extends fix so that a rule for match and name wins over the deciding group.
func (a *Authorizer) addWinningRule(fix *Fix, resource Resource, match Match, name string, deciding *group) {
	if deciding != nil && deciding.match == match && deciding.name == name {
		if changed := fix.changeDenies(deciding); changed {
			return
		}
	}
	level := string(fix.Access)
	if !resource.Named() {
		fix.Add = append(fix.Add, fmt.Sprintf("%s = %q", resource, level))
		return
	}
	head := resource.keyword() + " " + Quote(name)
	scope := One
	if match == Prefix {
		scope = Stem
	}
	if match == Prefix && fix.Into.Dialect != Legacy {
		head = resource.keyword() + "_prefix " + Quote(name)
	}
	// A service rule decides both the service and its intentions. Whichever of the two
	// was not asked for is carried over from the rule that the new one replaces.
	intentions := ""
	switch resource {
	case Service:
		if current := a.Decide(IntentionWrite.Over(scope, name)); current.Allowed {
			intentions = string(Write)
		} else if current.Rule != nil && current.Rule.Deny && !current.Rule.implied {
			intentions = deny
		}
	case Intention:
		intentions = level
		level = string(Read)
		if a.Allows(ServiceWrite.Over(scope, name)) {
			level = string(Write)
		}
	}
	fix.Add = append(fix.Add, consulRule(head, level, intentions))
}

// changeDenies adds g's deny rules to those that must change, and reports whether g has any.
func (f *Fix) changeDenies(g *group) bool {
	before := len(f.Change)
	for _, rule := range g.rules {
		if rule.Deny && !rule.implied {
			f.Change = append(f.Change, rule)
		}
	}
	return len(f.Change) > before
}
