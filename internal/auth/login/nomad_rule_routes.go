package login

import (
	"cmp"
	"strings"

	"github.com/google/uuid"

	"muster/internal/api/filter"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/auth/identity"
	"muster/internal/auth/login/jwtauth"
	"muster/internal/store"
)

// A NomadRule is a binding rule as the Nomad API shows it.
type NomadRule struct {
	nomadRuleStub
	Selector string
	BindType BindType
	BindName string
	times
}

type nomadRuleStub struct {
	ID, Description, AuthMethod string
	store.Stamp
}

// NomadReply returns the rule as the Nomad API shows it.
func (b *BindingRule) NomadReply() *NomadRule {
	return &NomadRule{nomadRuleStub{b.ID, b.Description, b.AuthMethod, b.Stamp}, b.Selector, b.BindType, b.BindName, b.Times}
}

var errNoNomadRule = wire.NotFound("ACL binding rule not found")

func nomadRule(s *store.Snapshot, id string) *BindingRule {
	if b := bindingRules.Get(s, id); b != nil && b.isNomads() {
		return b
	}
	return nil
}

// decodeNomadRule returns the rule that a request describes, and reports whether it replaces a stored one.
// As in Nomad, an update keeps the AuthMethod, BindType and BindName that it leaves out.
func decodeNomadRule(r *route.Request) (_ BindingRule, update bool, _ error) {
	var body NomadRule
	if err := r.Decode(&body); err != nil {
		return BindingRule{}, false, err
	}
	id := cmp.Or(r.PathValue("id"), aclapi.ImportedID(r), body.ID)
	if body.ID != "" && body.ID != id {
		return BindingRule{}, false, wire.BadRequest("ACL binding rule ID does not match request path")
	}
	b := BindingRule{
		API: identity.Nomad, ID: cmp.Or(id, uuid.NewString()), Description: body.Description, AuthMethod: body.AuthMethod,
		Selector: body.Selector, BindType: body.BindType, BindName: body.BindName,
	}
	if id == aclapi.ImportedID(r) {
		return b, false, nil
	}
	stored := nomadRule(r.State, id)
	if stored == nil {
		return b, false, wire.BadRequest("cannot find binding rule %.64s", id)
	}
	b.AuthMethod = cmp.Or(b.AuthMethod, stored.AuthMethod)
	b.BindType = cmp.Or(b.BindType, stored.BindType)
	if b.BindType != bindManagement {
		b.BindName = cmp.Or(b.BindName, stored.BindName)
	}
	return b, true, nil
}

func (b *BindingRule) checkForNomad(m *Method) error {
	switch {
	case m == nil:
		return errNoMethod
	case m.Kubernetes != nil || m.Name == WorkloadMethod:
		return wire.BadRequest("Invalid Binding Rule: the auth method is for pods or tasks, and takes only the Consul API's rules")
	case b.BindType != "role" && b.BindType != "policy" && b.BindType != bindManagement:
		return wire.BadRequest("Invalid Binding Rule: unsupported bind type %.32q: use role, policy or management", b.BindType)
	case b.BindType == bindManagement && b.BindName != "":
		return wire.BadRequest("Invalid Binding Rule: bind name should be empty")
	case b.BindType != bindManagement && b.BindName == "":
		return wire.BadRequest("Invalid Binding Rule: bind name is missing")
	}
	if _, err := filter.Compile[jwtauth.Attributes](b.Selector); err != nil {
		return wire.BadRequest("Invalid Binding Rule: Selector: %v", err)
	}
	if _, err := interpolate(b.BindName, m.sampleValue); err != nil {
		return wire.BadRequest("Invalid Binding Rule: %v", err)
	}
	return cmp.Or(aclapi.CheckLength("Description", b.Description, aclapi.MaxDescription), aclapi.CheckLength("BindName", b.BindName, aclapi.MaxName))
}

func writeNomadRule(r *route.Request) (any, error) {
	b, update, err := decodeNomadRule(r)
	if err != nil {
		return nil, err
	}
	m := methods.Get(r.State, b.AuthMethod)
	if err := b.checkForNomad(m); err != nil {
		return nil, err
	}
	written, err := putBindingRule.Run(r.Context(), r, aclapi.Write[BindingRule]{Row: b, Update: update})
	if err != nil {
		return nil, err
	}
	if name := b.unmapped(m); name != "" { // Nomad takes such a rule, and its clients' tests write one
		r.Warn("the rule matches nobody until the auth method maps " + name)
	}
	return written.NomadReply(), nil
}

func readNomadRule(r *route.Request) (any, error) {
	if b := nomadRule(r.State, r.PathValue("id")); b != nil {
		return b.NomadReply(), nil
	}
	return nil, errNoNomadRule
}

func removeNomadRule(r *route.Request) (any, error) {
	if nomadRule(r.State, r.PathValue("id")) == nil {
		return nil, errNoNomadRule
	}
	_, err := deleteBindingRule.Run(r.Context(), r, r.PathValue("id"))
	return nil, err
}

func listNomadRules(r *route.Request) (any, error) {
	var stubs []nomadRuleStub
	for b := range bindingRules.Scan(r.State, strings.ToLower(r.Query.Get("prefix"))) {
		if b.isNomads() {
			stubs = append(stubs, b.NomadReply().nomadRuleStub)
		}
	}
	return route.FilteredPage(r, stubs, func(b nomadRuleStub) string { return b.ID })
}
