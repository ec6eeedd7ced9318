package provider

import (
	"errors"
	"fmt"
	"time"

	consul "github.com/hashicorp/consul/api"

	"muster/internal/acl"
)

type token struct {
	ID          string   `tfsdk:"id"`
	Datacenter  string   `tfsdk:"datacenter"`
	AccessorID  string   `tfsdk:"accessor_id"`
	SecretID    string   `tfsdk:"secret_id"`
	Description string   `tfsdk:"description"`
	Roles       []string `tfsdk:"roles"`
	Local       bool     `tfsdk:"local"`
	Expiration  string   `tfsdk:"expiration_time"`
	grants
}

type sentToken struct {
	AccessorID, SecretID, Name, Description string

	Roles          []consul.ACLLink
	Local          bool
	ExpirationTime time.Time `json:",omitzero"`
	sentGrants
}

var tokenKind = aclKind(kind[token]{
	name: "acl_token",
	attributes: attributes{
		"id": assignedText, "datacenter": defaultedName, "description": optionalText, "policies": optionalSet, "roles": optionalSet,
		"local": optionalSwitch, "expiration_time": optionalText,
		"accessor_id": nameOrAssigned,
		"secret_id":   assignedSecret,
	},
	blocks:     grantBlocks,
	replacedBy: []string{"accessor_id", "local", "expiration_time"},
	datacenter: func(m *token) *string { return &m.Datacenter },
	global:     func(m *token) bool { return !m.Local },

	validate: func(m *token) ([]string, error) {
		_, err := m.expiry()
		return nil, err
	},
	keepSpelling: func(m, old *token) {
		if at, _ := m.expiry(); !at.IsZero() && old.expiresAt(at) {
			m.Expiration = old.Expiration
		}
	},
	checkChange: func(m *token, _ site, _ *token) error {
		if at, _ := m.expiry(); !at.IsZero() && at.Before(time.Now()) {
			return fmt.Errorf("the expiration_time %s has passed", m.Expiration)
		}
		return nil
	},
	identify: func(m *token, id string) error {
		m.ID = id
		return nil
	},
	read:   (*token).read,
	write:  (*token).write,
	remove: func(m *token, s site) error { return s.delete(aclPath("token", m.ID)) },
})

// expiry is zero for a token that never expires, and while it is unknown.
func (m *token) expiry() (at time.Time, err error) {
	if known(m.Expiration) == "" {
		return at, nil
	}
	if err := at.UnmarshalText([]byte(m.Expiration)); err != nil {
		return at, errors.New(`expiration_time must be a time such as "2030-01-31T12:00:00Z"`)
	}
	return at, nil
}

func (m *token) expiresAt(at time.Time) bool {
	own, _ := m.expiry()
	return own.Equal(at)
}

func (m *token) read(s site) error {
	var stored sentToken
	if err := s.get(aclPath("token", m.ID), &stored); err != nil {
		return err
	}
	m.AccessorID = stored.AccessorID
	m.Description = stored.Description
	m.Local = stored.Local
	m.Roles = spellLinks(stored.Roles, m.Roles, byName)
	m.update(stored.sentGrants, byName)
	if stored.SecretID != acl.Hidden { // It is hidden from a token without acl:write.
		m.SecretID = stored.SecretID
	}
	if stored.ExpirationTime.IsZero() {
		m.Expiration = ""
	} else if !m.expiresAt(stored.ExpirationTime) {
		m.Expiration = stored.ExpirationTime.Format(time.RFC3339Nano)
	}
	return nil
}

func (m *token) write(s site, old *token) error {
	var stored sentToken
	target := aclPath("token", known(m.ID))
	at, err := m.expiry()
	if err == nil && old != nil { // The token's name has no attribute, so it is read in order to keep it.
		err = s.get(target, &stored)
	}
	if err != nil {
		return err
	}
	err = s.put(target, sentToken{
		AccessorID:     known(m.AccessorID),
		Name:           stored.Name,
		Description:    m.Description,
		Roles:          links(m.Roles),
		Local:          m.Local,
		ExpirationTime: at,
		sentGrants:     m.sent(),
	}, &stored)
	if old == nil {
		m.ID = stored.AccessorID
		m.AccessorID = stored.AccessorID
		m.SecretID = stored.SecretID
	}
	return err
}
