package acl

// AllowsMoreThan looks for a need that a allows and other does not, among some of Consul's permissions.
// Only the names in the rules of the two authorizers can make them differ, so it tries only those.
func (a *Authorizer) AllowsMoreThan(other *Authorizer, permissions ...Permission) (Need, bool) {
	for _, permission := range permissions {
		resource := permission.Resource()
		needs := []Need{permission.Need()}
		if resource.Named() {
			needs = []Need{permission.Over(Stem, "")}
			for _, g := range append(a.groups(resource), other.groups(resource)...) {
				need := permission.On(g.name)
				if g.match == Prefix {
					need.Scope = Stem
				}
				needs = append(needs, need)
			}
		}
		for _, need := range needs {
			if a.Allows(need) && !other.Allows(need) {
				return need, true
			}
		}
	}
	return Need{}, false
}

// ConsulPermissions returns every permission that Consul's rules can grant.
func ConsulPermissions() []Permission {
	permissions := []Permission{IntentionRead, IntentionWrite}
	for _, resource := range consulResources {
		permissions = append(permissions, resource.Permissions()...)
	}
	return permissions
}
