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

// String words the fix on one line. One that only adds rules can be pasted into f.Into as it is.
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
		fix.Into, fix.place = a.newPolicy(need), a.newPolicyPlace(need)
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
		if g := a.folded[resource].find(lower); g != nil && g.match == narrowest && g.name == lower && fix.changeDenies(g) {
			if slices.ContainsFunc(fix.Change, func(r *Rule) bool { return r.Name == need.Name }) || a.Allows(need.Permission.On(need.Name)) {
				return fix
			}
		}
	}
	a.addWinningRule(&fix, resource, narrowest, need.Name, m.find(need.Name))
	return fix
}

// addWinningRule extends fix so that a rule for match and name wins over the deciding group.
func (a *Authorizer) addWinningRule(fix *Fix, resource Resource, match Match, name string, deciding *group) {
	if deciding != nil && deciding.match == match && deciding.name == name && fix.changeDenies(deciding) {
		return
	}
	level := string(fix.Access)
	if !resource.Named() {
		fix.Add = append(fix.Add, fmt.Sprintf("%s = %q", resource, level))
		return
	}
	head, scope := resource.keyword()+" "+Quote(name), One
	if match == Prefix {
		scope = Stem
	}
	if match == Prefix && fix.Into.Dialect != Legacy {
		head = resource.keyword() + "_prefix " + Quote(name)
	}
	// A service rule decides both the service and its intentions, so the half
	// that was not asked for is carried over from the rule that it displaces.
	intentions := ""
	switch resource {
	case Service:
		if now := a.Decide(IntentionWrite.Over(scope, name)); now.Allowed {
			intentions = string(Write)
		} else if now.Rule != nil && now.Rule.Deny && !now.Rule.implied {
			intentions = deny
		}
	case Intention:
		intentions, level = level, string(Read)
		if a.Allows(ServiceWrite.Over(scope, name)) {
			level = string(Write)
		}
	}
	fix.Add = append(fix.Add, consulRule(head, level, intentions))
}

// changeDenies lists g's denies as rules to change, and reports whether it has any.
func (f *Fix) changeDenies(g *group) bool {
	before := len(f.Change)
	for _, rule := range g.rules {
		if rule.Deny && !rule.implied {
			f.Change = append(f.Change, rule)
		}
	}
	return len(f.Change) > before
}

func (a *Authorizer) fixNomad(fix *Fix, need Need, resource Resource) {
	outer := resource
	if resource == NomadVariables {
		outer = NomadNamespace
	}
	name := need.Name
	if resource == NomadVariables && need.Scope != One {
		need.Path += "*"
	} else if need.Scope == Tree || need.Scope == Stem || need.Scope == Somewhere {
		name += "*"
	}
	g := a.matchers[outer].find(name)
	own := g != nil && g.name == name
	if own && fix.changeDenies(g) && resource != NomadVariables {
		return
	}
	if !resource.Named() {
		body := fmt.Sprintf("policy = %q", fix.Access)
		if slices.Contains(vocabularies[resource].capabilities, fix.Access) {
			body = capabilities([]Access{fix.Access})
		}
		fix.Add = append(fix.Add, nomadRule(resource.keyword(), body))
		return
	}

	// A new rule replaces the glob that applies now, so it must repeat that glob's grants.
	var grants []Access
	var variables []string
	if g != nil && !own && !g.denies() {
		grants = g.grants()
	}
	if resource == NomadVariables {
		var held []Access
		switch holder, path := a.matchers[outer].findPath(name, need.Path); {
		case path == nil:
		case holder.name == name && path.name == need.Path:
			if fix.changeDenies(path) {
				return
			}
		case !path.denies() && !g.denies():
			held = path.grants()
		}
		if a.implicitGrant(VariableRead.At(name, need.Path)) != nil && !slices.Contains(held, Read) {
			held = append(held, Read) // an exact rule ends the implicit grant
		}
		variables = append(variables, nomadRule("variables", nomadRule("path "+Quote(need.Path), capabilities(append(held, fix.Access)))))
	} else {
		grants = append(grants, fix.Access)
	}
	var body []string
	if len(grants) > 0 {
		body = append(body, capabilities(grants))
	}
	fix.Add = append(fix.Add, nomadRule(outer.keyword()+" "+Quote(name), append(body, variables...)...))
}

func (g *group) grants() []Access {
	var all []Access
	for _, rule := range g.rules {
		all = append(all, rule.Grants...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}
