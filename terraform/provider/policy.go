package provider

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	consul "github.com/hashicorp/consul/api"

	"muster/internal/acl"
)

type policy struct {
	ID          string   `tfsdk:"id"`
	Name        string   `tfsdk:"name"`
	Description string   `tfsdk:"description"`
	Rules       string   `tfsdk:"rules"`
	Datacenters []string `tfsdk:"datacenters"`
}

var policyKind = aclKind(kind[policy]{
	name:       "acl_policy",
	attributes: attributes{"id": assignedText, "name": requiredName, "description": optionalText, "rules": requiredText, "datacenters": optionalSet},
	global:     always[policy],

	validate: func(m *policy) ([]string, error) { return checkRules(acl.Consul, "rules", m.Rules) },
	keepSpelling: func(m, old *policy) {
		if sameButForSpace(acl.Consul, old.Rules, m.Rules) {
			m.Rules = old.Rules
		}
	},
	identify: func(m *policy, id string) error {
		m.ID = id
		return nil
	},
	read:   (*policy).read,
	write:  (*policy).write,
	remove: func(m *policy, s site) error { return s.delete(aclPath("policy", m.ID)) },
})

// aclKind gives k the demands that policies, roles and tokens have in common.
func aclKind[M any](k kind[M]) kind[M] {
	k.toRead = func(*M) []demand { return all(acl.ACLRead.Need()) }
	k.toRemove = func(*M) []demand { return all(acl.ACLWrite.Need()) }
	k.toWrite = func(m, _ *M) []demand { return k.toRemove(m) }
	return k
}

// aclPath returns the path of an object by its ID or, on import, its name. With neither it is the path that creates one.
func aclPath(object, id string) string {
	switch {
	case id == "":
		return "/v1/acl/" + object
	case isUUID(id) || object == "token":
		return "/v1/acl/" + object + "/" + url.PathEscape(id)
	}
	return "/v1/acl/" + object + "/name/" + url.PathEscape(id)
}

// known returns text, or nothing if it is unknown.
func known(text string) string {
	if isUnknown(text) {
		return ""
	}
	return text
}

// checkRules checks the rules in an attribute, and returns their warnings.
func checkRules(dialect acl.Dialect, attribute, text string) ([]string, error) {
	parsed, err := acl.Parse(acl.Source{}, dialect, known(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", attribute, err)
	}
	return parsed.Warnings, nil
}

// sameButForSpace reports whether two texts differ only in white space that has no meaning.
// It has some inside a name, and at the end of a comment.
func sameButForSpace(dialect acl.Dialect, a, b string) bool {
	squeeze := func(text string) string { return strings.Join(strings.Fields(strings.TrimPrefix(text, "\uFEFF")), "") }
	if squeeze(a) != squeeze(b) {
		return false
	}
	first, badFirst := acl.Parse(acl.Source{}, dialect, a)
	second, badSecond := acl.Parse(acl.Source{}, dialect, b)
	return badFirst == nil && badSecond == nil && slices.EqualFunc(first.Rules, second.Rules, func(x, y *acl.Rule) bool {
		return x.Resource == y.Resource && x.Text == y.Text
	})
}

func (m *policy) read(s site) error {
	var stored consul.ACLPolicy
	if err := s.get(aclPath("policy", m.ID), &stored); err != nil {
		return err
	}
	*m = policy{stored.ID, stored.Name, stored.Description, stored.Rules, distinct(stored.Datacenters)}
	return nil
}

func (m *policy) write(s site, _ *policy) error {
	p := consul.ACLPolicy{Name: m.Name, Description: m.Description, Rules: m.Rules, Datacenters: m.Datacenters}
	err := s.put(aclPath("policy", known(m.ID)), p, &p)
	m.ID = p.ID
	return err
}
