package identity

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"muster/internal/api/filter"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/login/jwtauth"
	"muster/internal/auth/login/kubeauth"
	"muster/internal/store"
)

// A BindType says what a Binding grants.
type BindType string

// A Binding is a binding rule: what a login is granted if its attributes pass a selector.
type Binding struct {
	ID, Description, AuthMethod string
	Selector                    string
	BindType                    BindType
	BindName                    string
	BindVars                    *Variables `json:",omitempty"`
	store.Stamp
}

var (
	bindings         = store.NewTable("acl-binding-rules", func(b *Binding) string { return b.ID })
	bindingsByMethod = store.NewIndex(bindings, func(b *Binding) []string { return []string{b.AuthMethod} })

	bindTypes = []BindType{"service", "node", "role", "policy", "templated-policy"}
	blank     = regexp.MustCompile(`\$\{[^}]*\}?`)
	quoted    = regexp.MustCompile("\"[^\"]*\"|`[^`]*`")
	attribute = regexp.MustCompile(`\b(?:value|list|serviceaccount)\b(?:\.\w+)?`)
	// respelt matches the other ways to write value.name: value["name"] and "/value/name".
	respelt = regexp.MustCompile("\\b(value|list|serviceaccount)\\[\\s*[\"`]([^\"`]*)[\"`]\\s*\\]|\"/(value|list|serviceaccount)/([^\"]*)\"")
)

// selector compiles the rule's selector. It refuses a name that the method does
// not map, or a misspelt one after != would let everybody in.
func (b *Binding) selector(m *Method) (func(jwtauth.Attributes) bool, error) {
	dotted := respelt.ReplaceAllString(b.Selector, "$1$3.$2$4")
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

// sample stands for any login's value of an attribute.
func (m *Method) sample(attribute string) string {
	if m.maps(attribute) && !strings.HasPrefix(attribute, "list.") {
		return "x"
	}
	return ""
}

// fill puts in each ${attribute} of text. A value that is empty, or could pass
// for another in a look-up that ignores case, must not shape a name.
func fill(text string, value func(name string) string) (_ string, err error) {
	filled := blank.ReplaceAllStringFunc(text, func(written string) string {
		found := value(attributeIn(written))
		if !strings.HasSuffix(written, "}") || found == "" || found != strings.ToLower(found) {
			err = wire.BadRequest("%.128s is not mapped, is empty or is not in lower case", written)
		}
		return found
	})
	return filled, err
}

// grant adds what the rule binds to t. A role or policy that does not exist is skipped.
func (b *Binding) grant(s *store.Snapshot, datacenter string, t *Token, value func(name string) string) error {
	name, err := fill(b.BindName, value)
	variable, badVariable := fill(cmp.Or(b.BindVars, new(Variables)).Name, value)
	if err = cmp.Or(err, badVariable); err != nil {
		return err
	}
	switch b.BindType {
	case "service":
		t.ServiceIdentities = append(t.ServiceIdentities, ServiceIdentity{ServiceName: name})
	case "node":
		t.NodeIdentities = append(t.NodeIdentities, NodeIdentity{name, datacenter})
	case "templated-policy":
		t.TemplatedPolicies = append(t.TemplatedPolicies, TemplatedPolicy{TemplateName: name, TemplateVariables: Variables{variable}})
	case "role":
		if role := consulRole(s, Link{Name: name}); role != nil && !slices.Contains(t.RoleIDs, role.ID) {
			t.RoleIDs = append(t.RoleIDs, role.ID)
		}
	case "policy":
		if p := consulPolicy(s, Link{Name: name}); p != nil && !slices.Contains(t.PolicyIDs, p.ID) {
			t.PolicyIDs = append(t.PolicyIDs, p.ID)
		}
	}
	for _, u := range t.uses() {
		err = cmp.Or(err, u.check())
	}
	return err
}

var putBinding = store.NewCommand("acl-binding-rule-put", func(tx *store.Tx, w write[Binding]) (*Binding, error) {
	stored := bindings.Get(tx.Snapshot, w.Row.ID)
	switch {
	case stored == nil && w.Update:
		return nil, absent("binding rule")
	case methods.Get(tx.Snapshot, w.Row.AuthMethod) == nil:
		return nil, errNoMethod
	case stored != nil && stored.AuthMethod != w.Row.AuthMethod:
		return nil, wire.BadRequest("Invalid Binding Rule: its AuthMethod cannot be changed")
	case stored == nil && len(slices.Collect(bindingsByMethod.Find(tx.Snapshot, w.Row.AuthMethod))) >= maxLinks:
		return nil, wire.BadRequest("Too many binding rules for one auth method: limit %d", maxLinks)
	}
	w.Row.Stamp = cmp.Or(stored, new(Binding)).Next(tx)
	bindings.Put(tx, &w.Row)
	return &w.Row, nil
})

var deleteBinding = store.NewCommand("acl-binding-rule-delete", func(tx *store.Tx, id string) (bool, error) {
	if bindings.Delete(tx, id) == nil {
		return false, wire.NotFound("Cannot find binding rule to delete")
	}
	return true, nil
})

var errNoMethod = wire.BadRequest("Invalid Binding Rule: no auth method has that name")

func (s *Service) writeBinding(r *route.Request) (any, error) {
	var body struct {
		Binding
		tenancy
	}
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	b := body.Binding
	id, update, err := targetID(r, b.ID)
	if err = cmp.Or(err, body.check(), checkLength("Description", b.Description, maxDescription), checkLength("BindName", b.BindName, maxName)); err != nil {
		return nil, err
	}
	b.ID, b.AuthMethod = id, cmp.Or(b.AuthMethod, cmp.Or(bindings.Get(r.State, id), new(Binding)).AuthMethod)
	m := methods.Get(r.State, b.AuthMethod)
	switch {
	case m == nil:
		return nil, errNoMethod
	case !slices.Contains(bindTypes, b.BindType) || b.BindName == "":
		return nil, wire.BadRequest("Invalid Binding Rule: it needs a BindName, and a BindType among %v", bindTypes)
	case b.BindType != "templated-policy" && *cmp.Or(b.BindVars, new(Variables)) != Variables{}:
		return nil, wire.BadRequest("Invalid Binding Rule: BindVars are for the BindType templated-policy")
	}
	if _, err := b.selector(m); err != nil {
		return nil, err
	}
	if err := b.grant(r.State, s.config.Datacenter, new(Token), m.sample); err != nil {
		return nil, wire.BadRequest("Invalid Binding Rule: %v", err)
	}
	return putBinding.Run(r.Context(), r, write[Binding]{b, update})
}

func readBinding(r *route.Request) (any, error) {
	if b := bindings.Get(r.State, r.PathValue("id")); b != nil {
		return b, nil
	}
	return nil, absent("binding rule")
}

func listBindings(r *route.Request) (any, error) {
	if name := r.Query.Get("authmethod"); name != "" {
		return route.Filter(r, slices.Collect(bindingsByMethod.Find(r.State, name)))
	}
	return route.Filter(r, slices.Collect(bindings.Scan(r.State, "")))
}
