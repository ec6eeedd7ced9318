package acl

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// A group is the rules that share a resource, a match and a name. Their grants
// add up, and any deny wins. Exactly one group decides a name: it replaces
// wider groups and does not add to them.
type group struct {
	name  string
	match Match
	rules []*Rule  // denies first, then by falling strength
	parts []string // the literal pieces of a glob
	paths *matcher // the variable rules of a Nomad namespace
}

func (g *group) denies() bool { return g.rules[0].Deny }

func (g *group) decide(access Access) Decision {
	if !g.denies() {
		for _, rule := range g.rules {
			if slices.Contains(rule.Grants, access) || access == Anything && len(rule.Grants) > 0 {
				return Decision{Allowed: true, Rule: rule}
			}
		}
	}
	return Decision{Rule: g.rules[0]}
}

// A matcher finds the group that decides a name of one resource: the exact
// one, else the longest prefix (Consul) or the most literal glob (Nomad).
type matcher struct {
	exact    map[string]*group
	prefixes map[string]*group
	lengths  []int    // of the prefixes, longest first; real policies have few
	globs    []*group // best first
	sorted   []*group // all, by name
}

// newMatcher groups rules under spell(rule.Name).
func newMatcher(rules []*Rule, spell func(string) string) *matcher {
	byMatch := [...]map[string]*group{Exact: {}, Prefix: {}, Glob: {}}
	m := &matcher{exact: byMatch[Exact], prefixes: byMatch[Prefix]}
	for _, rule := range rules {
		name := spell(rule.Name)
		g := byMatch[rule.Match][name]
		if g == nil {
			g = &group{name: name, match: rule.Match}
			byMatch[rule.Match][name] = g
			m.sorted = append(m.sorted, g)
		}
		g.rules = append(g.rules, rule)
	}
	slices.SortStableFunc(m.sorted, func(a, b *group) int { return strings.Compare(a.name, b.name) })
	for _, g := range m.sorted {
		g.prepare()
		if g.match == Prefix && !slices.Contains(m.lengths, len(g.name)) {
			m.lengths = append(m.lengths, len(g.name))
		}
	}
	slices.SortFunc(m.lengths, func(a, b int) int { return b - a })
	m.globs = slices.SortedFunc(maps.Values(byMatch[Glob]), func(a, b *group) int {
		// Nomad gives a tie, such as prod* against *-api, to the name that sorts last.
		return cmp.Or(b.literals()-a.literals(), strings.Compare(b.name, a.name))
	})
	return m
}

func asWritten(name string) string { return name }

// prepare sorts the group's rules, and sets the fields that follow from them.
func (g *group) prepare() {
	strength := func(r *Rule) int {
		if r.Deny {
			return 1 << 10
		}
		return len(r.Grants)
	}
	slices.SortStableFunc(g.rules, func(a, b *Rule) int { return strength(b) - strength(a) })
	if g.match == Glob {
		g.parts = strings.Split(g.name, "*")
	}
	if g.rules[0].Resource == NomadNamespace {
		var paths []*Rule
		for _, rule := range g.rules {
			paths = append(paths, rule.Paths...)
		}
		g.paths = newMatcher(paths, asWritten)
	}
}

// literals returns how many bytes of the group's name are not a glob's stars.
func (g *group) literals() int { return len(g.name) - max(len(g.parts)-1, 0) }

func (g *group) matchesGlob(name string) bool {
	name, ok := strings.CutPrefix(name, g.parts[0])
	last := len(g.parts) - 1
	for i := 1; ok && i < last; i++ {
		_, name, ok = strings.Cut(name, g.parts[i])
	}
	return ok && strings.HasSuffix(name, g.parts[last])
}

// find returns the group that decides name, or nil. A nil matcher has no rules.
func (m *matcher) find(name string) *group {
	if m == nil {
		return nil
	}
	if g := m.exact[name]; g != nil {
		return g
	}
	for _, g := range m.globs {
		if g.matchesGlob(name) {
			return g
		}
	}
	return m.cover(name)
}

// findPath returns the namespace group, and the path group in it, that decide a Nomad variable.
// That is the exact pair, else the pair with the most literal characters, else the one that sorts last.
// So a closer namespace rule replaces a wider one's capabilities, but not its paths.
func (m *matcher) findPath(namespace, name string) (outer, path *group) {
	if m == nil {
		return nil, nil
	}
	consider := func(g *group) {
		for _, p := range g.paths.sorted {
			if !p.matches(name) {
				continue
			}
			if path == nil || cmp.Or(
				cmp.Compare(g.literals()+p.literals(), outer.literals()+path.literals()),
				strings.Compare(g.name, outer.name),
				strings.Compare(p.name, path.name),
			) > 0 {
				outer, path = g, p
			}
		}
	}
	if g := m.exact[namespace]; g != nil {
		if p := g.paths.exact[name]; p != nil {
			return g, p
		}
		consider(g)
	}
	for _, g := range m.globs {
		if g.matchesGlob(namespace) {
			consider(g)
		}
	}
	return outer, path
}

// cover returns the narrowest group that matches every name starting with prefix.
func (m *matcher) cover(prefix string) *group {
	if m == nil {
		return nil
	}
	for _, n := range m.lengths {
		if n <= len(prefix) {
			if g := m.prefixes[prefix[:n]]; g != nil {
				return g
			}
		}
	}
	for _, g := range m.globs {
		if strings.HasSuffix(g.name, "*") && g.matchesGlob(prefix) {
			return g
		}
	}
	return nil
}

// under returns the groups that may decide some name starting with prefix, besides the one that cover returns.
func (m *matcher) under(prefix string) []*group {
	if m == nil {
		return nil
	}
	from, _ := slices.BinarySearchFunc(m.sorted, prefix, func(g *group, name string) int { return strings.Compare(g.name, name) })
	to := from
	for to < len(m.sorted) && strings.HasPrefix(m.sorted[to].name, prefix) {
		to++
	}
	groups := slices.Clip(m.sorted[from:to])
	for _, g := range m.globs {
		if strings.HasPrefix(prefix, g.parts[0]) {
			groups = append(groups, g)
		}
	}
	return groups
}
