package access

import (
	"fmt"
	"iter"
	"slices"

	"muster/internal/acl"
	"muster/internal/acl/analysis"
	"muster/internal/identity"
)

// A Parser reads each text of rules once.
type Parser map[identity.RuleSource]*acl.Policy

func (p Parser) parse(source identity.RuleSource) (policy *acl.Policy, err error) {
	if policy = p[source]; policy == nil {
		if policy, err = source.Parse(); err != nil {
			return nil, fmt.Errorf("%s: %w", source.Source, err)
		}
		p[source] = policy
	}
	return policy, nil
}

// Set compiles a holder's rights.
func (p Parser) Set(h identity.Holder) (analysis.Set, error) {
	if h.Unrestricted {
		return analysis.Set{Authorizer: acl.Unrestricted}, nil
	}
	policies := make([]*acl.Policy, len(h.Sources))
	for i, source := range h.Sources {
		var err error
		if policies[i], err = p.parse(source); err != nil {
			return analysis.Set{}, err
		}
	}
	if len(policies) == 0 { // a fix is worded for a new policy of the holder's API
		policies = append(policies, acl.Empty(h.API.Dialect()))
	}
	return analysis.NewSet(h.AllowByDefault, policies...), nil
}

// A Grantee is a holder that may do something, and why.
type Grantee struct {
	API         identity.API
	AccessorID  string
	Description string
	analysis.Citation
	Because string
}

// WhoCan returns those of holders that need is allowed to.
func WhoCan(holders iter.Seq[identity.Holder], need acl.Need) ([]Grantee, error) {
	grantees, bearing := []Grantee{}, map[identity.RuleSource]*acl.Policy{}
	verdicts := map[string]analysis.Verdict{} // by the policies that have a say
	for h := range holders {
		if !h.Reaches(need.Permission) {
			continue
		}
		var policies []*acl.Policy
		key := fmt.Append(nil, h.Unrestricted)
		for _, source := range h.Sources {
			part := bearing[source]
			if part == nil {
				whole, err := source.Parse()
				if err != nil {
					return nil, fmt.Errorf("%s: %w", source.Source, err)
				}
				part = whole.Bearing(need)
				bearing[source] = part
			}
			if len(part.Rules) > 0 {
				policies, key = append(policies, part), fmt.Appendf(key, "%p", part)
			}
		}
		v, known := verdicts[string(key)]
		if !known {
			set := analysis.NewSet(h.AllowByDefault, policies...)
			if h.Unrestricted {
				set.Authorizer = acl.Unrestricted
			}
			if analysis.Decide(set.Authorizer, need).Allowed {
				v = analysis.Conclude(set.Authorizer, need)
			}
			verdicts[string(key)] = v
		}
		if v.Allowed {
			grantees = append(grantees, Grantee{h.API, h.AccessorID, h.Description, v.Citation, v.Because})
		}
	}
	return grantees, nil
}

// maxBroken is how many of one token's needs an Impact spells out.
const maxBroken = 16

// An Impact is what a change of rules would do to one holder's recorded use.
type Impact struct {
	AccessorID  string
	Description string
	Broken      []analysis.Verdict `json:",omitempty"` // the first few
	Count       int                // of all the broken needs
	Recorded    bool               // the token has been used
	Complete    bool               // and the record leaves nothing out
}

// maxCompiled is how many combinations of policies a rewrite keeps compiled.
const maxCompiled = 64

// A rewrite is one source of rules replaced by another.
type rewrite struct {
	parser        Parser
	before, after identity.RuleSource
	compiled      map[string][2]analysis.Set // by a holder's policies, which many tokens have alike
}

// sets returns h's rights before and after.
func (w rewrite) sets(h identity.Holder) (was, is analysis.Set, err error) {
	var key []byte
	for _, source := range h.Sources {
		policy, err := w.parser.parse(source)
		if err != nil {
			return was, is, err
		}
		key = fmt.Appendf(key, "%p", policy)
	}
	if pair, known := w.compiled[string(key)]; known {
		return pair[0], pair[1], nil
	}
	if was, err = w.parser.Set(h); err != nil {
		return was, is, err
	}
	h.Sources = slices.Clone(h.Sources)
	h.Sources[slices.Index(h.Sources, w.before)] = w.after
	if is, err = w.parser.Set(h); err != nil {
		return was, is, err
	}
	if len(w.compiled) == maxCompiled {
		clear(w.compiled)
	}
	w.compiled[string(key)] = [2]analysis.Set{was, is}
	return was, is, nil
}

// impact judges usage, which may be nil, under the rights of a holder of w.before.
func (w rewrite) impact(h identity.Holder, usage *Usage) (Impact, error) {
	impact := Impact{AccessorID: h.AccessorID, Description: h.Description, Recorded: usage != nil, Complete: usage != nil && usage.Complete()}
	if usage == nil {
		return impact, nil
	}
	was, is, err := w.sets(h)
	for i := 0; err == nil && i < len(usage.Needs); i++ {
		if need := usage.Needs[i]; analysis.Decide(was.Authorizer, need).Allowed && !analysis.Decide(is.Authorizer, need).Allowed {
			if impact.Count++; impact.Count <= maxBroken {
				impact.Broken = append(impact.Broken, analysis.Judge(is.Authorizer, need))
			}
		}
	}
	return impact, err
}
