package analysis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"muster/internal/acl"
)

// A nomadTarget is what a Nomad rule is for. Its name and path may end in a star.
type nomadTarget struct {
	resource   acl.Resource
	name, path string
}

func covers(pattern, name string) bool {
	stem, starred := strings.CutSuffix(pattern, "*")
	return pattern == name || starred && strings.HasPrefix(name, stem)
}

// nomadRules returns rules that grant wants. A closer rule replaces a wider one, and so repeats its grants.
func nomadRules(wants []acl.Need) (rules []string) {
	wanted := wantedTargets(wants)
	var globs []nomadTarget
	for p := range wanted {
		if strings.Contains(p.name+p.path, "*") {
			globs = append(globs, p)
		}
	}
	// granted returns all that is wanted at p, and whether wider rules grant that already.
	granted := func(p nomadTarget) (all []acl.Access, inherited bool) {
		for _, wider := range globs {
			if wider != p && wider.resource == p.resource && covers(wider.name, p.name) && covers(wider.path, p.path) {
				all = append(all, wanted[wider]...)
			}
		}
		inherited = !slices.ContainsFunc(wanted[p], func(access acl.Access) bool { return !slices.Contains(all, access) })
		all = append(all, wanted[p]...)
		slices.Sort(all)
		return slices.Compact(all), inherited
	}
	targets := slices.SortedFunc(maps.Keys(wanted), func(a, b nomadTarget) int {
		return cmp.Or(cmp.Compare(a.resource, b.resource), cmp.Compare(a.name, b.name), cmp.Compare(a.path, b.path))
	})
	paths := map[nomadTarget][]string{} // by their namespace
	for _, p := range targets {
		if all, inherited := granted(p); p.resource == acl.NomadVariables && !inherited {
			outer := nomadTarget{resource: acl.NomadNamespace, name: p.name}
			paths[outer] = append(paths[outer], fmt.Sprintf("path %s { %s }", acl.Quote(p.path), capabilities(all)))
		}
	}
	for _, p := range targets {
		if all, inherited := granted(p); p.resource != acl.NomadVariables && (!inherited || paths[p] != nil) {
			rules = append(rules, p.rule(all, paths[p]))
		}
	}
	return rules
}

func wantedTargets(wants []acl.Need) map[nomadTarget][]acl.Access {
	wanted := map[nomadTarget][]acl.Access{}
	for _, need := range wants {
		resource, access := need.Permission.Split()
		p := nomadTarget{resource, need.Name, need.Path}
		// No object has a star in its name, and a rule would take it for a glob.
		starred := strings.Contains(p.path, "*") || p.name != "*" && strings.Contains(p.name, "*")
		if starred || need.Scope == acl.Somewhere || !resource.IsNomad() || !slices.Contains(resource.Permissions(), need.Permission) {
			continue
		}
		if many := need.Scope == acl.Tree || need.Scope == acl.Stem; many && resource == acl.NomadVariables {
			p.path += "*"
		} else if many && resource.Named() {
			p.name += "*"
		}
		if !slices.Contains(wanted[p], access) {
			wanted[p] = append(wanted[p], access)
		}
		if outer := (nomadTarget{resource: acl.NomadNamespace, name: p.name}); resource == acl.NomadVariables && wanted[outer] == nil {
			wanted[outer] = []acl.Access{}
		}
	}
	return wanted
}

func (p nomadTarget) rule(accesses []acl.Access, paths []string) string {
	head := strings.TrimPrefix(string(p.resource), "nomad.")
	var body []string
	if p.resource.Named() {
		head += " " + acl.Quote(p.name)
	} else if slices.Contains(accesses, acl.Write) {
		body = []string{`policy = "write"`}
		accesses = nil
	} else if i := slices.Index(accesses, acl.Read); i >= 0 {
		body = []string{`policy = "read"`}
		accesses = slices.Delete(accesses, i, i+1)
	}
	if len(accesses) > 0 {
		body = append(body, capabilities(accesses))
	}
	if paths != nil {
		body = append(body, "variables { "+strings.Join(paths, " ")+" }")
	}
	return head + " { " + strings.Join(body, ", ") + " }"
}

func capabilities(accesses []acl.Access) string {
	return `capabilities = ["` + strings.ReplaceAll(joined(accesses), ", ", `", "`) + `"]`
}
