package login

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"muster/internal/api/filter"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/auth/identity"
	"muster/internal/auth/login/jwtauth"
	"muster/internal/auth/login/kubeauth"
	"muster/internal/lib/lru"
	"muster/internal/store"
)

// A BindType says what a Binding grants.
type BindType string

// A BindingRule is a binding rule: what a login is granted if its attributes pass a selector.
type BindingRule struct {
	ID, Description, AuthMethod string
	Selector                    string
	BindType                    BindType
	BindName                    string
	BindVars                    *identity.Variables `json:",omitempty"`
	store.Stamp
}

var (
	bindingRules  = store.NewTable("acl-binding-rules", func(b *BindingRule) string { return b.ID })
	rulesByMethod = store.NewIndex(bindingRules, func(b *BindingRule) []string { return []string{b.AuthMethod} })

	bindTypes   = []BindType{"service", "node", "role", "policy", "templated-policy"}
	placeholder = regexp.MustCompile(`\$\{[^}]*\}?`)
	quoted      = regexp.MustCompile("\"[^\"]*\"|`[^`]*`")
	attribute   = regexp.MustCompile(`\b(?:value|list|serviceaccount)\b(?:\.\w+)?`)
	// otherSpelling matches the other ways to write value.name: value["name"] and "/value/name".
	otherSpelling = regexp.MustCompile("\\b(value|list|serviceaccount)\\[\\s*[\"`]([^\"`]*)[\"`]\\s*\\]|\"/(value|list|serviceaccount)/([^\"]*)\"")
)

// variable returns the name that the rule fills in to a templated policy, as written. It may be empty.
func (b *BindingRule) variable() string {
	if b.BindVars == nil {
		return ""
	}
	return b.BindVars.Name
}

// selector compiles the rule's selector. It refuses a name that the method does
// not map, or a misspelt one after != would let everybody in.
func (b *BindingRule) selector(m *Method) (func(jwtauth.Attributes) bool, error) {
	dotted := otherSpelling.ReplaceAllString(b.Selector, "$1$3.$2$4")
	for _, name := range attribute.FindAllString(quoted.ReplaceAllString(dotted, ""), -1) {
		if strings.Contains(name, ".") && !m.maps(name) {
			return nil, wire.BadRequest("Invalid Binding Rule: Selector names %.128q, which the auth method does not map", name)
		}
	}
	matches, err := filter.Compile[jwtauth.Attributes](b.Selector)
	if err != nil {
		return nil, wire.BadRequest("Invalid Binding Rule: Selector: %v", err)
	}
	return matches, nil
}

// maps reports whether the method has an attribute, such as value.team or list.groups.
func (m *Method) maps(attribute string) bool {
	kind, name, _ := strings.Cut(attribute, ".")
	if m.Kubernetes != nil {
		return kind == "serviceaccount" && slices.Contains(kubeauth.Attributes, name)
	}
	mappings := map[string]map[string]string{"value": m.Config.ClaimMappings, "list": m.Config.ListClaimMappings}
	return slices.Contains(slices.Collect(maps.Values(mappings[kind])), name)
}

// sampleValue stands for any login's value of an attribute.
func (m *Method) sampleValue(attribute string) string {
	if m.maps(attribute) && !strings.HasPrefix(attribute, "list.") {
		return "x"
	}
	return ""
}

// interpolate puts in each ${attribute} of text. A value that is empty, or could pass
// for another in a look-up that ignores case, must not shape a name.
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

var putBindingRule = store.NewCommand("acl-binding-rule-put", func(tx *store.Tx, w aclapi.Write[BindingRule]) (*BindingRule, error) {
	stored := bindingRules.Get(tx.Snapshot, w.Row.ID)
	switch {
	case stored == nil && w.Update:
		return nil, aclapi.NotFound("binding rule")
	case methods.Get(tx.Snapshot, w.Row.AuthMethod) == nil:
		return nil, errNoMethod
	case stored != nil && stored.AuthMethod != w.Row.AuthMethod:
		return nil, wire.BadRequest("Invalid Binding Rule: its AuthMethod cannot be changed")
	case stored == nil && len(slices.Collect(rulesByMethod.Find(tx.Snapshot, w.Row.AuthMethod))) >= aclapi.MaxLinks:
		return nil, wire.BadRequest("Too many binding rules for one auth method: limit %d", aclapi.MaxLinks)
	}
	w.Row.Stamp = cmp.Or(stored, new(BindingRule)).Next(tx)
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

// CheckNames refuses a rule whose selector or names use what m does not map, as writing it would.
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

// maxSelectors is how many compiled selectors are remembered.
const maxSelectors = 4096

type selectorKey struct {
	rule, text string
	method     uint64 // its ModifyIndex
}

var selectors = lru.New[selectorKey, func(jwtauth.Attributes) bool](maxSelectors)

// matches reports whether the rule applies to a login. One that names what the method no longer maps lets nobody in.
func (b *BindingRule) matches(m *Method, attributes jwtauth.Attributes) bool {
	key := selectorKey{b.ID, b.Selector, m.ModifyIndex}
	selector, known := selectors.Get(key)
	if !known {
		selector, _ = b.selector(m)
		selectors.Put(key, selector, 1)
	}
	return selector != nil && selector(attributes)
}
