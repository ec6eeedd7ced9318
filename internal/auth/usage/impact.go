package usage

import (
	"cmp"

	"muster/internal/acl/analysis"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/identity"
)

// maxBroken is how many of one token's needs an Impact spells out.
const maxBroken = 16

// An Impact is what a change of rules would do to one holder's recorded use.
type Impact struct {
	AccessorID  string
	Description string
	Broken      []analysis.Evaluation `json:",omitempty"` // the first few
	Count       int                   // of all the broken needs
	Recorded    bool                  // the token has been used
	Complete    bool                  // and the record leaves nothing out
}

// maxCompiled is how many combinations of policies a rewrite keeps compiled.
const maxCompiled = 64

// A rewrite is one source of rules replaced by another.
type rewrite struct {
	parser        Parser
	before, after identity.RuleSource
	compiled      map[string][2]analysis.Set // by a holder's policies, which many tokens have alike
}

// sets returns h's rights before and after the rewrite.
func (w rewrite) sets(h identity.Holder) (was, is analysis.Set, err error) {
	key, err := appendKey(nil, h, w.parser.parse)
	if err != nil {
		return was, is, err
	}
	if pair, known := w.compiled[string(key)]; known {
		return pair[0], pair[1], nil
	}
	if was, err = w.parser.Set(h); err != nil {
		return was, is, err
	}
	if is, err = w.parser.Set(h.Replacing(w.before, w.after)); err != nil {
		return was, is, err
	}
	if len(w.compiled) == maxCompiled {
		clear(w.compiled)
	}
	w.compiled[string(key)] = [2]analysis.Set{was, is}
	return was, is, nil
}

// impact returns the needs in usage, which may be nil, that a holder of w.before would lose by the rewrite.
func (w rewrite) impact(h identity.Holder, usage *Usage) (Impact, error) {
	impact := Impact{AccessorID: h.AccessorID, Description: h.Description, Recorded: usage != nil, Complete: usage != nil && usage.Complete()}
	if usage == nil {
		return impact, nil
	}
	was, is, err := w.sets(h)
	for i := 0; err == nil && i < len(usage.Needs); i++ {
		if need := usage.Needs[i]; analysis.Decide(was.Authorizer, need).Allowed && !analysis.Decide(is.Authorizer, need).Allowed {
			impact.Count++
			if impact.Count <= maxBroken {
				impact.Broken = append(impact.Broken, analysis.Evaluate(is.Authorizer, need))
			}
		}
	}
	return impact, err
}

func (a handlers) impact(r *route.Request) (any, error) {
	var proposal Proposal
	if err := r.Decode(&proposal); err != nil {
		return nil, err
	}
	if proposal.Name == "" {
		return nil, wire.BadRequest("Missing Name")
	}
	silent, err := a.collectUsage(r)
	if err != nil {
		return nil, err
	}
	before, found, err := a.storedPolicy(r, proposal)
	if !found {
		return nil, cmp.Or(err, wire.NotFound("No policy of the dialect %.16q is named %.256q", proposal.Dialect, proposal.Name))
	}
	parser := Parser{}
	after := before
	after.Rules = proposal.Rules
	if _, err := parser.parse(after); err != nil {
		return nil, wire.BadRequest("%v", err)
	}
	holders, err := a.identity.Holders(r.State)
	if err != nil {
		return nil, err
	}
	impacts := []Impact{}
	change := rewrite{parser, before, after, map[string][2]analysis.Set{}}
	for h := range holders {
		if h.DependsOn(before) {
			impact, err := change.impact(h, usages.Get(r.State, h.AccessorID))
			if err = cmp.Or(err, r.Context().Err()); err != nil {
				return nil, err
			}
			impact.Complete = impact.Complete && len(silent) == 0
			impacts = append(impacts, impact)
		}
	}
	return impacts, nil
}
