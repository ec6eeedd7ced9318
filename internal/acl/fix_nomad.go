package acl

import (
	"fmt"
	"slices"
)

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
	if own {
		if changed := fix.changeDenies(g); changed && resource != NomadVariables {
			return
		}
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
		switch namespace, path := a.matchers[outer].findPath(name, need.Path); {
		case path == nil:
		case namespace.name == name && path.name == need.Path:
			if changed := fix.changeDenies(path); changed {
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
