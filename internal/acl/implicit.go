package acl

import (
	"slices"
	"strings"
)

// Implicit is the dialect of what a workload's identity grants by itself. Its syntax is Nomad's, but its rules
// are kept apart: they replace no policy's rule, and yield only to one that names their namespace or path exactly.
const Implicit Dialect = "implicit"

// ReadServices is held by workloads alone, in every namespace. Other callers read services with ReadJob.
const ReadServices Permission = "nomad.namespace:read-services"

// ImplicitRules returns the text that lets a task read the variables of its job, its group and itself.
func ImplicitRules(namespace, job, group, task string) string {
	var rules []string
	path := "nomad"
	for _, name := range []string{"jobs", job, group, task} {
		path += "/" + name
		if !strings.Contains(path, "*") { // no variable has such a path, and a rule would take it for a glob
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
