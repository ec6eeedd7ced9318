package acl

import (
	"slices"
	"strings"
)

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

// decidePaths allows a whole prefix if one rule covers it and no rule that may reach into it objects.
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
			if objection := path.decide(access); !objection.Allowed {
				return objection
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

// Implicit is the dialect of what a workload's identity grants by itself. It
// reads as Nomad's, but its rules stand apart: they replace no policy's rule,
// and yield only to one that names their namespace or path exactly.
const Implicit Dialect = "implicit"

// ReadServices is held by workloads alone, in every namespace. Other callers read services with ReadJob.
const ReadServices Permission = "nomad.namespace:read-services"

// ImplicitRules returns the text that lets a task read the variables of its job, its group and itself.
func ImplicitRules(namespace, job, group, task string) string {
	var rules []string
	path := "nomad"
	for _, name := range []string{"jobs", job, group, task} {
		if path += "/" + name; !strings.Contains(path, "*") { // no variable has such a path, and a rule would take it for a glob
			rules = append(rules, nomadRule("path "+Quote(path), capabilities([]Access{Read})))
		}
	}
	return nomadRule("namespace "+Quote(namespace), nomadRule("variables", rules...))
}

// implicitGrant returns the implicit rule that allows need, or nil.
func (a *Authorizer) implicitGrant(need Need) *Rule {
	resource, access := need.Permission.Split()
	if a.implicit == nil || resource != NomadVariables && need.Permission != ReadServices {
		return nil
	}
	if namespaces := a.matchers[NomadNamespace]; namespaces != nil {
		for _, g := range namespaces.sorted {
			denied := g.match == Exact && g.denies() && (g.name == need.Name || need.Scope == Tree)
			if denied || resource == NomadVariables && g.matches(need.Name) && g.paths.exact[need.Path] != nil {
				return nil
			}
		}
	}
	if need.Permission == ReadServices {
		return a.implicit
	}
	for _, rule := range a.implicit.Paths {
		here := need.Name == a.implicit.Name
		named := need.Scope == One && here && need.Path == rule.Name || need.Scope == Somewhere && (here || need.Name == "*")
		if named && slices.Contains(rule.Grants, access) {
			return rule
		}
	}
	return nil
}

// implicitNote is what an explanation adds for a workload.
func (a *Authorizer) implicitNote() string {
	var paths []string
	for _, rule := range a.implicit.Paths {
		paths = append(paths, Quote(rule.Name))
	}
	return "; " + a.implicit.Policy.Source.String() + " by itself only reads services, and in namespace " + Quote(a.implicit.Name) +
		" the variables " + strings.Join(paths, ", ") + " unless a rule names them exactly; other rights come from policies bound to the job"
}
