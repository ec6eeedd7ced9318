package acl

import (
	"cmp"
	"slices"
	"strings"
)

// A Candidate is a rule that was considered for a need. Outcome says why it decided or did not.
type Candidate struct {
	Rule    *Rule
	Won     bool
	Outcome string
}

// Candidates returns the rules that match a need, the winner first and the rest in order of precedence.
func (a *Authorizer) Candidates(need Need) []Candidate {
	if a.limit != nil {
		a = a.limit.deciding(need)
	}
	winner := a.Decide(need).Rule
	if winner == nil {
		return nil
	}
	groups := a.matching(need)
	own := slices.IndexFunc(groups, func(g *group) bool { return slices.Contains(g.rules, winner) })
	all := []Candidate{{winner, true, whyItWon(need, winner, own, groups)}}
	for i, g := range groups {
		for _, rule := range g.rules {
			outcome := "matches, but a closer rule replaces it"
			switch {
			case rule == winner:
				continue
			case i == own && winner.Deny:
				outcome = "has the same name, and a deny wins"
			case i == own:
				outcome = "has the same name, and adds nothing here"
			case own < 0 || i < own || need.Scope == Somewhere || need.Scope == Tree && len(g.name) > len(need.Name):
				outcome = "matches too, and does not change the answer"
			}
			all = append(all, Candidate{Rule: rule, Outcome: outcome})
		}
	}
	return all
}

// whyItWon returns the Outcome of the winning rule. own is the index of its group among groups, or -1.
func whyItWon(need Need, winner *Rule, own int, groups []*group) string {
	switch {
	case own < 0 && need.Sidecar:
		return "decides, as the rule of the service that the sidecar fronts"
	case own < 0 && winner.Resource == NomadNamespace && need.Permission.Resource() == NomadVariables:
		return "decides, as the rule of the variable's namespace"
	case own < 0 && winner.Policy.Dialect == Implicit:
		return "decides, as a right of every workload"
	case own < 0:
		return "decides, because look-ups ignore letter case"
	case need.Scope == Tree && own > 0:
		return "decides, because every rule under the prefix must agree"
	case len(groups) == 1 && len(groups[0].rules) == 1:
		return "decides, as the only rule that matches"
	case len(groups[own].rules) > 1 && winner.Deny:
		return "decides, because among rules of one name a deny wins"
	case len(groups) == 1 || need.Scope == Somewhere:
		return "decides, as the rule that grants most"
	case winner.Match == Exact:
		return "decides, because an exact name beats any pattern"
	case winner.Match == Prefix:
		return "decides, as the longest prefix"
	}
	return "decides, as the pattern with most literal characters"
}

// matching returns the groups that select need's names, closest first.
func (a *Authorizer) matching(need Need) []*group {
	resource := need.Permission.Resource()
	if resource != NomadVariables {
		return a.matchers[resource].matching(need.Name, need.Scope)
	}
	var paths []*group
	literals := map[*group]int{}
	for _, namespace := range a.matchers[NomadNamespace].matching(need.Name, One) {
		for _, path := range namespace.paths.matching(need.Path, need.Scope) {
			paths = append(paths, path)
			literals[path] = namespace.literals() + path.literals()
		}
	}
	slices.SortStableFunc(paths, func(a, b *group) int { return cmp.Compare(literals[b], literals[a]) })
	return paths
}

func (m *matcher) matching(name string, scope Scope) (groups []*group) {
	if m == nil {
		return nil
	}
	many := scope == Tree || scope == Stem || scope == Somewhere
	if g := m.exact[name]; g != nil && !many {
		groups = append(groups, g)
	}
	for _, g := range m.globs {
		if g.matchesGlob(name) {
			groups = append(groups, g)
		}
	}
	for _, n := range m.lengths {
		if g := m.prefixes[name[:min(n, len(name))]]; g != nil && n <= len(name) {
			groups = append(groups, g)
		}
	}
	if scope == Tree || scope == Somewhere {
		wider := len(groups)
		for _, g := range m.under(name) {
			if !slices.Contains(groups[:wider], g) && (g.match != Glob || !slices.Contains(groups, g)) {
				groups = append(groups, g)
			}
		}
	}
	return groups
}

// RelevantTo returns a copy of p with only the rules that can affect need.
// It saves work when many tokens are compiled to be asked the same thing.
func (p *Policy) RelevantTo(need Need) *Policy {
	asked := need.Permission.Resource()
	fallback := map[Resource]Resource{Intention: Service, Mesh: Operator, NomadVariables: NomadNamespace}[asked]
	part := new(*p)
	part.Rules = nil
	for _, rule := range p.Rules {
		near := asked.IsNomad() || need.Sidecar || need.Scope != One || strings.HasPrefix(need.Name, rule.Name)
		if near && (rule.Resource == asked || rule.Resource == fallback) || rule.Resource == ACL {
			part.Rules = append(part.Rules, rule)
		}
	}
	return part
}

// NearMisses returns the rules that do not match a need, but look as if they were meant to.
func (a *Authorizer) NearMisses(need Need) (near []Candidate) {
	m := a.matchers[need.Permission.Resource()]
	if m == nil || need.Scope == Somewhere {
		return nil
	}
	matching := m.matching(need.Name, need.Scope)
	lower := strings.ToLower(need.Name)
	for _, g := range m.sorted {
		var outcome string
		switch stem, _, starred := strings.Cut(g.name, "*"); {
		case slices.Contains(matching, g) || g.match == Glob:
			continue
		case starred && strings.HasPrefix(need.Name, stem):
			outcome = "does not match: a * is an ordinary character here"
		case g.match == Exact && strings.HasPrefix(need.Name, g.name):
			outcome = "does not match: it is for that one name, not a prefix"
		case strings.EqualFold(g.name, need.Name) || g.match == Prefix && strings.HasPrefix(lower, strings.ToLower(g.name)):
			outcome = "does not match: its letter case differs"
		default:
			continue
		}
		for _, rule := range g.rules {
			near = append(near, Candidate{Rule: rule, Outcome: outcome})
		}
	}
	return near
}
