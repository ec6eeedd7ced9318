package usage

import (
	"cmp"
	"errors"
	"slices"

	"muster/internal/acl"
	"muster/internal/acl/analysis"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/identity"
	"muster/internal/lib/hcltree"
)

func (a handlers) can(r *route.Request) (any, error) {
	var need acl.Need
	holder, holderErr := a.identity.Holder(r.State, r.PathValue("accessor"))
	decodeErr := r.Decode(&need)
	if err := cmp.Or(holderErr, decodeErr, validate(need)); err != nil {
		return nil, err
	}
	set, err := Parser{}.Set(holder)
	if err != nil {
		return nil, err
	}
	return analysis.EvaluateWithNearMisses(set.Authorizer, need), nil
}

// A Review is the errors, likely mistakes and changes in a Proposal. It does not depend on recorded use.
type Review struct {
	Invalid  *hcltree.Error     `json:",omitempty"` // why the rules cannot be read; there is then nothing else
	Warnings []string           `json:",omitempty"`
	Findings []analysis.Finding `json:",omitempty"`
	Changes  []analysis.Change  `json:",omitempty"` // from the stored policy of that name, or from none
	// NotCompared is why Changes is unknown.
	NotCompared string `json:",omitempty"`
}

func (a handlers) review(r *route.Request) (any, error) {
	var proposal Proposal
	if err := r.Decode(&proposal); err != nil {
		return nil, err
	}
	if proposal.Dialect != acl.Consul && proposal.Dialect != acl.Nomad {
		return nil, wire.BadRequest("Dialect must be %q or %q", acl.Consul, acl.Nomad)
	}
	stored, _, err := a.storedPolicy(r, proposal)
	if err != nil {
		return nil, err
	}
	before, err := stored.Parse()
	if err != nil {
		return nil, err
	}
	stored.Rules = proposal.Rules
	after, err := stored.Parse()
	if err != nil {
		fault, _ := errors.AsType[*hcltree.Error](err)
		return Review{Invalid: cmp.Or(fault, &hcltree.Error{Cause: err.Error()})}, nil
	}
	allows := a.identity.AllowsByDefault()
	proposed := analysis.NewSet(allows, after)
	review := Review{Warnings: after.Warnings, Findings: analysis.Lint(proposed)}
	if review.Changes, err = analysis.Diff(analysis.NewSet(allows, before), proposed); err != nil {
		review.NotCompared = err.Error()
	}
	return review, nil
}

// storedPolicy returns the policy that a proposal would replace, or else an empty one.
func (a handlers) storedPolicy(r *route.Request, proposal Proposal) (_ identity.RuleSource, found bool, _ error) {
	named, err := a.identity.Policies(r.State, proposal.Name)
	if i := slices.IndexFunc(named, func(source identity.RuleSource) bool { return source.Dialect == proposal.Dialect }); i >= 0 && proposal.Name != "" {
		return named[i], true, nil
	}
	return identity.RuleSource{Source: acl.Source{Kind: "policy", Name: proposal.Name}, Dialect: proposal.Dialect}, false, err
}

// A CitedRule is a rule as a decision cited it, and the token that held it.
type CitedRule struct {
	AccessorID string
	analysis.Citation
}

// A RuleLocation is the present text that a cited rule came from.
type RuleLocation struct {
	identity.RuleSource
	Line int // where the rule stands now, or 0 if it has been changed or removed
}

func (a handlers) locate(r *route.Request) (any, error) {
	var cited CitedRule
	if err := r.Decode(&cited); err != nil {
		return nil, err
	}
	policies, err := a.identity.Policies(r.State, cited.Policy)
	if err != nil {
		return nil, err
	}
	holder, _ := a.identity.Holder(r.State, cited.AccessorID) // the token may be gone, and its policies not
	var changed *RuleLocation
	for _, source := range slices.Concat(holder.Sources, policies) {
		if source.Kind != cited.Kind || source.Name != cited.Policy {
			continue
		}
		policy, err := source.Parse()
		if err != nil {
			return nil, err
		}
		if line := lineOf(policy.Rules, cited.Citation); line > 0 {
			return RuleLocation{source, line}, nil
		}
		changed = cmp.Or(changed, &RuleLocation{RuleSource: source})
	}
	if changed == nil {
		return nil, wire.NotFound("The rule's %.64s no longer exists", cmp.Or(cited.Kind, "source"))
	}
	return changed, nil
}

// lineOf finds a cited rule. Of several alike, it prefers the one that has not moved.
func lineOf(rules []*acl.Rule, cited analysis.Citation) (line int) {
	for _, outer := range rules {
		for _, rule := range append([]*acl.Rule{outer}, outer.Paths...) {
			if analysis.Cite(rule).Rule == cited.Rule && (line == 0 || rule.Line == cited.Line) {
				line = rule.Line
			}
		}
	}
	return line
}

// A Proposal is new rules for a policy, which are not stored.
type Proposal struct {
	Dialect     acl.Dialect // which tells the API that the policy is of
	Name, Rules string
}
