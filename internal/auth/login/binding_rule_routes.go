package login

import (
	"cmp"
	"slices"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/auth/identity"
)

func (s *Service) writeBindingRule(r *route.Request) (any, error) {
	var body struct {
		BindingRule
		aclapi.Tenancy
	}
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	b := body.BindingRule
	id, update, err := aclapi.TargetID(r, b.ID)
	if err = cmp.Or(err, body.Check(), aclapi.CheckLength("Description", b.Description, aclapi.MaxDescription), aclapi.CheckLength("BindName", b.BindName, aclapi.MaxName)); err != nil {
		return nil, err
	}
	b.ID = id
	if stored := bindingRules.Get(r.State, id); stored != nil && b.AuthMethod == "" {
		b.AuthMethod = stored.AuthMethod
	}
	m := methods.Get(r.State, b.AuthMethod)
	switch {
	case m == nil:
		return nil, errNoMethod
	case !slices.Contains(bindTypes, b.BindType) || b.BindName == "":
		return nil, wire.BadRequest("Invalid Binding Rule: it needs a BindName, and a BindType among %v", bindTypes)
	case b.BindType != "templated-policy" && b.variable() != "":
		return nil, wire.BadRequest("Invalid Binding Rule: BindVars are for the BindType templated-policy")
	}
	if _, err := b.selector(m); err != nil {
		return nil, err
	}
	if err := b.grant(r.State, s.config.Datacenter, new(identity.Token), m.sampleValue); err != nil {
		return nil, wire.BadRequest("Invalid Binding Rule: %v", err)
	}
	return putBindingRule.Run(r.Context(), r, aclapi.Write[BindingRule]{Row: b, Update: update})
}

func readBindingRule(r *route.Request) (any, error) {
	if b := bindingRules.Get(r.State, r.PathValue("id")); b != nil && !b.isNomads() {
		return b, nil
	}
	return nil, aclapi.NotFound("binding rule")
}

func removeBindingRule(r *route.Request) (any, error) {
	if nomadRule(r.State, r.PathValue("id")) != nil {
		return nil, wire.NotFound("Cannot find binding rule to delete")
	}
	return aclapi.Deleting(deleteBindingRule)(r)
}

func listBindingRules(r *route.Request) (any, error) {
	rules := bindingRules.Scan(r.State, "")
	if name := r.Query.Get("authmethod"); name != "" {
		rules = rulesByMethod.Find(r.State, name)
	}
	return route.Filter(r, slices.DeleteFunc(slices.Collect(rules), (*BindingRule).isNomads))
}
