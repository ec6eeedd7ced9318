package login

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/auth/identity"
	"muster/internal/auth/login/jwtauth"
	"muster/internal/auth/login/kubeauth"
	"muster/internal/store"
)

// A BindType says what a BindingRule grants.
type BindType string

const bindManagement BindType = "management"

// A BindingRule says what a login is granted if its attributes pass a selector.
// It names a role or a policy of the API that made it, and applies to logins through both.
type BindingRule struct {
	ID, Description, AuthMethod string
	Selector                    string
	BindType                    BindType
	BindName                    string
	BindVars                    *identity.Variables `json:",omitempty"`
	store.Stamp

	API   identity.API `json:"-" cbor:"API,omitempty" level:"2" bexpr:"-"` // empty for the Consul API
	Times times        `json:"-" cbor:"Times,omitzero" level:"2" bexpr:"-"`
}

var (
	bindingRules  = store.NewTable("acl-binding-rules", func(b *BindingRule) string { return b.ID })
	rulesByMethod = store.NewIndex(bindingRules, func(b *BindingRule) []string { return []string{b.AuthMethod} })

	bindTypes   = []BindType{"service", "node", "role", "policy", "templated-policy"}
	placeholder = regexp.MustCompile(`\$\{[^}]*\}?`)
)

// variable returns the name that the rule fills in to a templated policy, as written. It may be empty.
func (b *BindingRule) variable() string {
	if b.BindVars == nil {
		return ""
	}
	return b.BindVars.Name
}

// maps reports whether the method has an attribute, such as value.team or list.groups.
func (m *Method) maps(attribute string) bool {
	kind, name, _ := strings.Cut(attribute, ".")
	if m.Kubernetes != nil {
		return kind == "serviceaccount" && slices.Contains(kubeauth.Attributes, name)
	}
	return slices.Contains(slices.Collect(maps.Values(m.mappings(kind))), name)
}

// mappings returns the method's claim mappings for attributes of the kind value or list.
func (m *Method) mappings(kind string) map[string]string {
	return map[string]map[string]string{"value": m.Config.ClaimMappings, "list": m.Config.ListClaimMappings}[kind]
}

// sampleValue returns a value that stands for any login's, or "" if the attribute cannot be part of a name.
func (m *Method) sampleValue(attribute string) string {
	if m.maps(attribute) && !strings.HasPrefix(attribute, "list.") {
		return "x"
	}
	return ""
}

// interpolate fills in each ${attribute} of text. It refuses a value that is empty, or that is not in lower
// case and so could pass for another in a look-up that ignores case.
func interpolate(text string, value func(name string) string) (_ string, err error) {
	filled := placeholder.ReplaceAllStringFunc(text, func(written string) string {
		found := value(attributeIn(written))
		if !strings.HasSuffix(written, "}") || found == "" || found != strings.ToLower(found) {
			err = wire.BadRequest("%.128s is not mapped, is empty or is not in lower case", written)
		}
		return found
	})
	return filled, err
}

// grant adds what the rule binds to t. A role or policy that does not exist is skipped.
func (b *BindingRule) grant(s *store.Snapshot, datacenter string, t *identity.Token, value func(name string) string) error {
	name, err := interpolate(b.BindName, value)
	variable, badVariable := interpolate(b.variable(), value)
	if err = cmp.Or(err, badVariable); err != nil {
		return err
	}
	if b.isNomads() {
		b.grantNomads(s, t, name)
		return nil
	}
	switch b.BindType {
	case "service":
		t.ServiceIdentities = append(t.ServiceIdentities, identity.ServiceIdentity{ServiceName: name})
	case "node":
		t.NodeIdentities = append(t.NodeIdentities, identity.NodeIdentity{NodeName: name, Datacenter: datacenter})
	case "templated-policy":
		t.TemplatedPolicies = append(t.TemplatedPolicies, identity.TemplatedPolicy{TemplateName: name, TemplateVariables: identity.Variables{Name: variable}})
	case "role":
		if role := identity.ConsulRole(s, identity.Link{Name: name}); role != nil && !slices.Contains(t.RoleIDs, role.ID) {
			t.RoleIDs = append(t.RoleIDs, role.ID)
		}
	case "policy":
		if p := identity.ConsulPolicy(s, identity.Link{Name: name}); p != nil && !slices.Contains(t.PolicyIDs, p.ID) {
			t.PolicyIDs = append(t.PolicyIDs, p.ID)
		}
	}
	return t.Check()
}

// grantNomads is grant for a rule of the Nomad API. name is its BindName, filled in.
func (b *BindingRule) grantNomads(s *store.Snapshot, t *identity.Token, name string) {
	switch b.BindType {
	case "role":
		if role := identity.NomadRole(s, identity.Link{Name: name}); role != nil && !slices.Contains(t.RoleIDs, role.ID) {
			t.RoleIDs = append(t.RoleIDs, role.ID)
		}
	case "policy":
		if identity.NomadPolicy(s, name) != nil && !slices.Contains(t.Nomad.PolicyNames, name) {
			t.Nomad.PolicyNames = append(t.Nomad.PolicyNames, name)
		}
	case bindManagement:
		if !slices.Contains(t.PolicyIDs, identity.GlobalManagementID) {
			t.PolicyIDs = append(t.PolicyIDs, identity.GlobalManagementID)
		}
	}
}

var putBindingRule = store.NewCommand("acl-binding-rule-put", func(tx *store.Tx, w aclapi.Write[BindingRule]) (*BindingRule, error) {
	stored := bindingRules.Get(tx.Snapshot, w.Row.ID)
	switch {
	case stored == nil && w.Update, stored != nil && stored.API != w.Row.API:
		return nil, aclapi.NotFound("binding rule")
	case methods.Get(tx.Snapshot, w.Row.AuthMethod) == nil:
		return nil, errNoMethod
	case stored != nil && stored.AuthMethod != w.Row.AuthMethod:
		return nil, wire.BadRequest("Invalid Binding Rule: its AuthMethod cannot be changed")
	case stored == nil && len(slices.Collect(rulesByMethod.Find(tx.Snapshot, w.Row.AuthMethod))) >= aclapi.MaxLinks:
		return nil, wire.BadRequest("Too many binding rules for one auth method: limit %d", aclapi.MaxLinks)
	}
	w.Row.Stamp = cmp.Or(stored, new(BindingRule)).Next(tx)
	if w.Row.isNomads() {
		w.Row.Times = cmp.Or(stored, new(BindingRule)).Times.next(tx)
	}
	bindingRules.Put(tx, &w.Row)
	return &w.Row, nil
})

var deleteBindingRule = store.NewCommand("acl-binding-rule-delete", func(tx *store.Tx, id string) (bool, error) {
	if bindingRules.Delete(tx, id) == nil {
		return false, wire.NotFound("Cannot find binding rule to delete")
	}
	return true, nil
})

var errNoMethod = wire.BadRequest("Invalid Binding Rule: no auth method has that name")

// CheckNames refuses a rule whose selector or names use an attribute that m does not map, as a write of the rule would.
func (b *BindingRule) CheckNames(m *Method) error {
	_, badSelector := b.selector(m)
	_, badName := interpolate(b.BindName+b.variable(), m.sampleValue)
	return cmp.Or(badSelector, badName)
}

// bind gives t what the method's rules grant to a login with those attributes, and reports whether a built-in rule took part.
func (m *Method) bind(s *store.Snapshot, datacenter string, t *identity.Token, attributes jwtauth.Attributes) (builtin bool, _ error) {
	for rule := range rulesByMethod.Find(s, m.Name) {
		if !rule.matches(m, attributes) {
			continue
		}
		if err := rule.grant(s, datacenter, t, attributes.Text); err != nil {
			return false, fmt.Errorf("binding rule %s cannot be applied: %w", rule.ID, err)
		}
		builtin = builtin || rule.isBuiltin(m)
	}
	return builtin, nil
}
