package provider

import (
	"errors"
	"net/url"
)

// A bindingRule is what the binding rules of both APIs have. It is also the body of their requests.
type bindingRule struct {
	ID          string `tfsdk:"id"`
	AuthMethod  string `tfsdk:"auth_method"`
	Description string `tfsdk:"description"`
	Selector    string `tfsdk:"selector"`
	BindType    string `tfsdk:"bind_type"`
	BindName    string `tfsdk:"bind_name"`
}

type consulBindingRule struct {
	bindingRule
	Datacenter string              `tfsdk:"datacenter"`
	Variables  []templateVariables `tfsdk:"bind_vars"`
}

type sentBindingRule struct {
	bindingRule
	BindVars *templateVariables `json:",omitempty"`
}

var bindingRuleKind = aclKind(kind[consulBindingRule]{
	name: "acl_binding_rule",
	attributes: attributes{
		"id": assignedText, "datacenter": defaultedName, "auth_method": requiredName, "description": optionalText, "selector": optionalText,
		"bind_type": requiredChoice("service", "node", "role", "policy", "templated-policy"), "bind_name": requiredName,
	},
	blocks:     blocks{"bind_vars": atMostOne(attributes{"name": requiredName})},
	replacedBy: []string{"auth_method"},
	datacenter: func(m *consulBindingRule) *string { return &m.Datacenter },

	identify: func(m *consulBindingRule, id string) error { return m.identify(id) },
	read: func(m *consulBindingRule, s site) error {
		variables, err := m.read(s)
		m.Variables = variables
		return err
	},
	write:  func(m *consulBindingRule, s site, _ *consulBindingRule) error { return m.write(s, m.Variables) },
	remove: func(m *consulBindingRule, s site) error { return m.remove(s) },
})

var nomadBindingRuleKind = nomadACLKind(kind[bindingRule]{
	name: "nomad_acl_binding_rule",
	attributes: attributes{
		"id": assignedText, "auth_method": requiredName, "description": optionalText, "selector": optionalText,
		"bind_type": requiredChoice("role", "policy", "management"), "bind_name": optionalText,
	},
	replacedBy: []string{"auth_method"},

	waitsFor: []string{"bind_type", "bind_name"},
	validate: func(m *bindingRule) ([]string, error) {
		if (m.BindType == "management") != (m.BindName == "") {
			return nil, errors.New("a role or a policy needs a bind_name, and management takes none")
		}
		return nil, nil
	},

	identify: (*bindingRule).identify,
	read: func(m *bindingRule, s site) error {
		_, err := m.read(s)
		return err
	},
	write:  func(m *bindingRule, s site, _ *bindingRule) error { return m.write(s, nil) },
	remove: (*bindingRule).remove,
})

// target is the path that creates a rule while it has no ID.
func (m *bindingRule) target() string {
	if m.ID == "" {
		return "/v1/acl/binding-rule"
	}
	return "/v1/acl/binding-rule/" + url.PathEscape(m.ID)
}

func (m *bindingRule) identify(id string) error {
	m.ID = id
	return nil
}

// read also returns the rule's bind_vars block, if it has one.
func (m *bindingRule) read(s site) ([]templateVariables, error) {
	var stored sentBindingRule
	if err := s.get(m.target(), &stored); err != nil {
		return nil, err
	}
	*m = stored.bindingRule
	if stored.BindVars == nil || stored.BindVars.Name == "" {
		return nil, nil
	}
	return []templateVariables{*stored.BindVars}, nil
}

func (m *bindingRule) write(s site, variables []templateVariables) error {
	m.ID = known(m.ID)
	sent := sentBindingRule{bindingRule: *m}
	if len(variables) > 0 {
		sent.BindVars = &variables[0]
	}
	err := s.put(m.target(), sent, &sent)
	m.ID = sent.ID
	return err
}

func (m *bindingRule) remove(s site) error { return s.delete(m.target()) }
