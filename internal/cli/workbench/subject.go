package workbench

import (
	"cmp"
	"errors"
	"slices"

	"muster/internal/acl"
	"muster/internal/acl/analysis"
	"muster/internal/auth/decisions/demand"
	"muster/internal/auth/identity"
	"muster/internal/auth/usage"
	"muster/internal/cli/command"
	"muster/internal/cli/remoteacl"
)

// A selection says whose rights to look at: some policies', or a live token's. The zero selection is the token in use.
type selection struct {
	policyOptions
	files, names []string
	accessor     string
}

// A subject is the rights that a selection stands for.
type subject struct {
	set     analysis.Set // zero for a token that may not read its own rules
	cluster *cluster     // nil for files alone
	nomad   bool         // a request that both APIs have is taken for Nomad's
}

func (s selection) open(c *command.Call, aboutNomad bool) (*subject, error) {
	var policies []*acl.Policy
	for _, path := range s.files {
		policy, err := readPolicy(c, path, s.dialect)
		policies = append(policies, policy)
		if err != nil {
			return nil, err
		}
	}
	if s.accessor != "" && len(s.files)+len(s.names) > 0 {
		return nil, errors.New("name either a token or policies, not both")
	}
	if len(s.files) > 0 && len(s.names) == 0 {
		return &subject{set: analysis.NewSet(s.allows(), policies...), nomad: policies[0].Dialect == acl.Nomad}, nil
	}
	cl, err := connect(c, aboutNomad || s.dialect == acl.Nomad, s.policyOptions)
	if err != nil {
		return nil, err
	}
	sub := &subject{cluster: cl, nomad: cl.isNomad()}
	if s.accessor == "" && len(s.names) == 0 && cl.foreign == nil {
		if may, err := sub.decide(acl.ACLRead.Need()); err != nil || !may.Allowed || cl.self.AccessorID == "" {
			return sub, err
		}
	}
	h, err := s.holder(cl)
	if err != nil {
		return nil, err
	}
	sub.nomad = h.API == identity.Nomad
	sub.set, err = (usage.Parser{}).Set(h)
	if err == nil && policies != nil {
		sub.set = analysis.NewSet(h.AllowByDefault, slices.Concat(sub.set.Policies, policies)...)
	}
	return sub, err
}

func (s selection) holder(cl *cluster) (h identity.Holder, err error) {
	if len(s.names) == 0 {
		h, err = cl.token(s.accessor)
		if s.defaultPolicy != "" {
			h.AllowByDefault = s.allows()
		}
		return h, err
	}
	for _, name := range s.names {
		source, err := cl.policy(name, s.dialect)
		h.Sources = remoteacl.Union(h.Sources, source)
		if err != nil {
			return h, err
		}
		if source.Dialect == acl.Nomad {
			h.API = identity.Nomad
		}
	}
	h.AllowByDefault, err = cl.allowsByDefault(s.policyOptions)
	return h, err
}

// decide decides whether the subject has a permission, and why. It is a demand.Judge.
func (s *subject) decide(need acl.Need) (analysis.Evaluation, error) {
	switch cl := s.cluster; {
	case s.set.Authorizer == nil:
		var answers [1]usage.Answer
		err := cl.put(usage.Prefix+"check", []acl.Need{need}, &answers)
		a := answers[0]
		because := cmp.Or(a.Because, "the agent says so; with acl:read the rule is shown too")
		if cl.self.AccessorID == "" {
			because = remoteacl.ErrDisabled.Error()
		}
		return analysis.Evaluation{
			Permission: need.Permission,
			Subject:    analysis.SubjectOf(need),
			Allowed:    a.Allowed,
			Because:    because,
			ToAllow:    a.ToAllow,
			AddTo:      a.AddTo,
		}, err
	case cl == nil || cl.foreign == nil:
		return analysis.EvaluateWithNearMisses(s.set.Authorizer, need), nil
	default:
		return analysis.EvaluateForeign(s.set, need), cl.knows(need.Permission)
	}
}

// request finds the route of a request, on the API that has it.
func (s *subject) request(method, target string, dialect acl.Dialect) (demand.Request, error) {
	table, err := demand.Builtin()
	if cl := s.cluster; err == nil && cl != nil && cl.foreign == nil {
		var own []demand.Operation
		err = cl.get(demand.Path, &own)
		table = append(own, slices.DeleteFunc(table, func(op demand.Operation) bool { return op.Nomad == cl.isNomad() })...)
	}
	if err != nil {
		return demand.Request{}, err
	}
	nomad := dialect == acl.Nomad || dialect == "" && s.nomad
	request, err := demand.Find(table, nomad, method, target)
	if errors.Is(err, demand.ErrNoRoute) {
		return demand.Find(table, !nomad, method, target)
	}
	return request, err
}
