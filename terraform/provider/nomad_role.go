package provider

// A nomadRole is the muster_nomad_acl_role resource, and also the body of its requests.
type nomadRole struct {
	ID          string       `tfsdk:"id"`
	Name        string       `tfsdk:"name"`
	Description string       `tfsdk:"description"`
	Policies    []policyLink `tfsdk:"policy"`
}

type policyLink struct {
	Name string `tfsdk:"name"`
}

var nomadRoleKind = nomadACLKind(kind[nomadRole]{
	name:       "nomad_acl_role",
	attributes: attributes{"id": assignedText, "name": requiredName, "description": optionalText},
	blocks:     blocks{"policy": atLeastOne(attributes{"name": requiredName})},

	identify: func(m *nomadRole, id string) error {
		m.ID = id
		return nil
	},
	read: func(m *nomadRole, s site) error { return s.get(aclPath("role", m.ID), m) },
	write: func(m *nomadRole, s site, _ *nomadRole) error {
		m.ID = known(m.ID)
		return s.put(aclPath("role", m.ID), m, m)
	},
	remove: func(m *nomadRole, s site) error { return s.delete(aclPath("role", m.ID)) },
})
