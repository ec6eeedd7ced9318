package provider

type role struct {
	ID          string `tfsdk:"id"`
	Name        string `tfsdk:"name"`
	Description string `tfsdk:"description"`
	grants
}

type sentRole struct {
	ID, Name, Description string
	sentGrants
}

var roleKind = aclKind(kind[role]{
	name:       "acl_role",
	attributes: attributes{"id": assignedText, "name": requiredName, "description": optionalText, "policies": optionalSet},
	blocks:     grantBlocks,
	global:     always[role],

	identify: func(m *role, id string) error {
		m.ID = id
		return nil
	},
	read:   (*role).read,
	write:  (*role).write,
	remove: func(m *role, s site) error { return s.delete(aclPath("role", m.ID)) },
})

func (m *role) read(s site) error {
	var stored sentRole
	if err := s.get(aclPath("role", m.ID), &stored); err != nil {
		return err
	}
	m.ID = stored.ID
	m.Name = stored.Name
	m.Description = stored.Description
	m.update(stored.sentGrants, byID)
	return nil
}

func (m *role) write(s site, _ *role) error {
	var stored sentRole
	err := s.put(aclPath("role", known(m.ID)), sentRole{Name: m.Name, Description: m.Description, sentGrants: m.sent()}, &stored)
	m.ID = stored.ID
	return err
}
