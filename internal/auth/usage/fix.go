package usage

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"muster/internal/acl"
	"muster/internal/acl/analysis"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/identity"
)

// maxFixRounds bounds the fixes applied for one need. A second is needed where a deny hid that a rule is missing.
const maxFixRounds = 4

// A PolicyName names a policy of either API.
type PolicyName struct {
	Dialect acl.Dialect
	Name    string
}

// A FixRequest asks for the rules that would give a token a need.
type FixRequest struct {
	Need acl.Need
	// Policy is the one to change. With no Name, it is a new one for the token. If it is nil, it is the one that the fix names.
	Policy *PolicyName `json:",omitempty"`
}

// An Amendment is a policy's text with a fix applied, which has been shown to allow the need.
type Amendment struct {
	Choices       []PolicyName // the token's policies that can take a rule for the need
	Policy        PolicyName
	Before, After string
	// Impossible is why no safe edit of that policy allows the need. After is then empty.
	Impossible string `json:",omitempty"`
}

func (a handlers) fix(r *route.Request) (any, error) {
	var asked FixRequest
	holder, holderErr := a.identity.Holder(r.State, r.PathValue("accessor"))
	decodeErr := r.Decode(&asked)
	if err := cmp.Or(holderErr, decodeErr, validate(asked.Need)); err != nil {
		return nil, err
	}
	parser := Parser{}
	own, err := ownRules(parser, holder)
	if err != nil {
		return nil, err
	}
	reply := Amendment{Choices: []PolicyName{}, Policy: PolicyName{Dialect: holder.API.Dialect()}}
	sources := map[PolicyName]identity.RuleSource{}
	suggested := own.Explain(asked.Need).Fix.Into
	for _, source := range holder.Sources {
		if name := (PolicyName{source.Dialect, source.Name}); parser[source].CanTake(asked.Need) {
			reply.Choices = append(reply.Choices, name)
			sources[name] = source
			if parser[source] == suggested {
				reply.Policy = name
			}
		}
	}
	reply.Policy = *cmp.Or(asked.Policy, &reply.Policy)
	source, held := sources[reply.Policy]
	switch {
	case reply.Policy == PolicyName{Dialect: holder.API.Dialect()}:
		source = identity.RuleSource{Source: acl.Source{Kind: acl.PolicyKind, NomadOnly: !holder.Reaches(acl.KeyRead)}, Dialect: reply.Policy.Dialect}
		holder.Sources = append(slices.Clone(holder.Sources), source)
	case !held:
		return nil, wire.BadRequest("The token holds no policy %.256q that can take the rule", reply.Policy.Name)
	}
	reply.Before = source.Rules
	amended := source
	amended.Rules, err = amend(parser, holder, source, asked.Need)
	if err == nil && !held {
		err = checkNothingLost(parser, own, holder.Replacing(source, amended))
	}
	if err != nil {
		reply.Impossible = err.Error()
	} else {
		reply.After = amended.Rules
	}
	return reply, nil
}

// checkNothingLost is for a new policy, which has no holder yet by which an Impact could judge it.
func checkNothingLost(parser Parser, was analysis.Set, after identity.Holder) error {
	is, err := ownRules(parser, after)
	if err != nil {
		return err
	}
	if rights := (comparison{was: was, is: is}); rights.mayLose() {
		return errors.New("the new rule may outrank one that the token holds, and take a right away")
	}
	return nil
}

// ownRules compiles a holder's rules without its Limit, which no edit of its own policies lifts.
func ownRules(parser Parser, h identity.Holder) (analysis.Set, error) {
	h.Limit = nil
	return parser.Set(h)
}

// amend returns the text of source, one of the holder's, with which the holder is allowed need.
func amend(parser Parser, h identity.Holder, source identity.RuleSource, need acl.Need) (string, error) {
	if slices.ContainsFunc(h.Sources, func(s identity.RuleSource) bool { return s.Dialect == acl.Legacy }) {
		return "", errors.New("it is a legacy token, whose rules a policy would replace: rewrite them with `muster acl translate` first")
	}
	for round := 0; ; round++ {
		whole, wholeErr := parser.Set(h)
		own, ownErr := ownRules(parser, h)
		if err := cmp.Or(wholeErr, ownErr); err != nil {
			return "", err
		}
		verdict := analysis.EvaluateBriefly(whole.Authorizer, need)
		switch {
		case verdict.Allowed && round == 0:
			return "", errors.New("it is allowed already")
		case verdict.Allowed:
			return source.Rules, nil
		case round == maxFixRounds || analysis.Decide(own.Authorizer, need).Allowed:
			return "", fmt.Errorf("it would still be refused, because %s", verdict.Because)
		}
		amended := source
		var err error
		if amended.Rules, err = own.Amend(parser[source], source.Rules, need); err != nil {
			return "", err
		}
		h = h.Replacing(source, amended)
		source = amended
	}
}
