package acl

// Permissions on Nomad's variables. Their needs come from At.
const (
	VariableList    Permission = "nomad.variables:list"
	VariableRead    Permission = "nomad.variables:read"
	VariableWrite   Permission = "nomad.variables:write"
	VariableDestroy Permission = "nomad.variables:destroy"
)

// At is p on one variable. With the scope Tree it is p on every path that
// starts with path, and with Somewhere on any path; namespace may then be "*".
func (p Permission) At(namespace, path string) Need {
	return Need{Permission: p, Name: namespace, Path: path}
}

func (a *Authorizer) decideVariable(need Need, access Access) Decision {
	namespaces := a.matchers[NomadNamespace]
	if need.Scope == Somewhere {
		if decision := decideSomePath(namespaces, need.Name, access); decision.Allowed {
			return decision
		}
	}
	namespace := namespaces.find(need.Name)
	if namespace == nil {
		return Decision{}
	}
	// Nomad lets a variables rule through a namespace's deny. Here the deny holds.
	if namespace.denies() {
		return Decision{Rule: namespace.rules[0]}
	}
	if need.Scope == Tree {
		return decidePaths(namespace, namespaces, need, access)
	}
	if _, path := namespaces.findPath(need.Name, need.Path); path != nil {
		return path.decide(access)
	}
	return Decision{Rule: namespace.rules[0]}
}

// decidePaths allows a whole prefix if one rule covers it, and no rule for a path under it refuses.
func decidePaths(closest *group, namespaces *matcher, need Need, access Access) Decision {
	decision := Decision{Rule: closest.rules[0]}
	for _, g := range namespaces.sorted {
		applies := g.matches(need.Name)
		if !applies && need.Name != "*" {
			continue
		}
		if !applies && g.denies() {
			return Decision{Rule: g.rules[0]}
		}
		for _, path := range g.paths.under(need.Path) {
			if refusal := path.decide(access); !refusal.Allowed {
				return refusal
			}
		}
		if cover := g.paths.cover(need.Path); applies && cover != nil {
			decision = cover.decide(access)
		}
	}
	return decision
}

// decideSomePath finds a rule that grants access to some path. A closer rule may yet take that away.
func decideSomePath(namespaces *matcher, namespace string, access Access) Decision {
	for _, g := range namespaces.under("") {
		for _, path := range g.paths.sorted {
			if decision := path.decide(access); decision.Allowed && !g.denies() && (namespace == "*" || g.matches(namespace)) {
				return decision
			}
		}
	}
	return Decision{}
}

// matches reports whether a Nomad group selects name, whether or not a closer one does too.
func (g *group) matches(name string) bool {
	return g.name == name || g.match == Glob && g.matchesGlob(name)
}
