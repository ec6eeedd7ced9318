package provider

import (
	"errors"
	"time"

	nomad "github.com/hashicorp/nomad/api"
)

type nomadToken struct {
	ID         string     `tfsdk:"id"`
	AccessorID string     `tfsdk:"accessor_id"`
	SecretID   string     `tfsdk:"secret_id"`
	Name       string     `tfsdk:"name"`
	Type       string     `tfsdk:"type"`
	Policies   []string   `tfsdk:"policies"`
	Roles      []roleLink `tfsdk:"role"`
	Global     bool       `tfsdk:"global"`
	TTL        string     `tfsdk:"expiration_ttl"`
	Expiration string     `tfsdk:"expiration_time"`
}

type roleLink struct {
	ID string `tfsdk:"id"`
}

var nomadTokenKind = nomadACLKind(kind[nomadToken]{
	name: "nomad_acl_token",
	attributes: attributes{
		"id": assignedText, "accessor_id": assignedText, "secret_id": assignedSecret, "expiration_time": assignedText,
		"name": optionalText, "type": requiredChoice("client", "management"), "policies": optionalSet,
		"global": optionalSwitch, "expiration_ttl": optionalDuration,
	},
	blocks:     blocks{"role": setOf(attributes{"id": requiredName}, nil)},
	replacedBy: []string{"global", "expiration_ttl"},

	keepSpelling: func(m, old *nomadToken) { keepEqual(durationOf, &m.TTL, old.TTL) },
	waitsFor:     []string{"type", "policies", "role"},
	validate: func(m *nomadToken) ([]string, error) {
		linked := len(m.Policies)+len(m.Roles) > 0
		if linked != (m.Type == "client") {
			return nil, errors.New("a client token needs policies or a role, and a management token can have neither")
		}
		return nil, nil
	},

	identify: func(m *nomadToken, id string) error {
		m.ID = id
		return nil
	},
	read:   (*nomadToken).read,
	write:  (*nomadToken).write,
	remove: func(m *nomadToken, s site) error { return s.delete(aclPath("token", m.ID)) },
})

// setAssigned takes what the server assigns from a stored token.
func (m *nomadToken) setAssigned(stored *nomad.ACLToken) {
	m.ID = stored.AccessorID
	m.AccessorID = stored.AccessorID
	m.SecretID = stored.SecretID
	m.Expiration = ""
	if stored.ExpirationTime != nil {
		m.Expiration = stored.ExpirationTime.Format(time.RFC3339)
	}
}

func (m *nomadToken) read(s site) error {
	var stored nomad.ACLToken
	if err := s.get(aclPath("token", m.ID), &stored); err != nil {
		return err
	}
	m.setAssigned(&stored)
	m.Name = stored.Name
	m.Type = stored.Type
	m.Policies = stored.Policies
	m.Global = stored.Global
	m.TTL = spellDuration(stored.ExpirationTTL, m.TTL)
	m.Roles = nil
	for _, link := range stored.Roles {
		m.Roles = append(m.Roles, roleLink{link.ID})
	}
	return nil
}

func (m *nomadToken) write(s site, _ *nomadToken) error {
	sent := nomad.ACLToken{AccessorID: known(m.ID), Name: m.Name, Type: m.Type, Policies: m.Policies, Global: m.Global, ExpirationTTL: durationOf(m.TTL)}
	for _, link := range m.Roles {
		sent.Roles = append(sent.Roles, &nomad.ACLTokenRoleLink{ID: link.ID})
	}
	var stored nomad.ACLToken
	err := s.put(aclPath("token", sent.AccessorID), &sent, &stored)
	m.setAssigned(&stored)
	return err
}
