// Package analysis answers questions about whole policies: why they decide as
// they do, how two differ, what in them is likely a mistake, and what is the
// least that covers a token's use. It does no I/O.
package analysis

import "muster/internal/acl"

// maxConsidered bounds the rules that one Evaluation lists.
const maxConsidered = 32

// An Evaluation is one decision with its reason, its fix and the rules that were considered.
type Evaluation struct {
	Permission acl.Permission
	Subject
	Allowed bool
	Citation
	Because    string
	ToAllow    string      `json:",omitempty"`
	AddTo      string      `json:",omitempty"` // where to paste the rules of ToAllow
	Considered []Candidate `json:",omitempty"`
}

// A Candidate is a rule that was considered. Outcome says why it decided or did not.
type Candidate struct {
	Citation
	Won     bool
	Outcome string
}

// Decide answers a need as the routes do. They accept a whole permission in place of
// its part, and on the Nomad API whoever may write ACLs may do anything.
func Decide(a *acl.Authorizer, need acl.Need) acl.Decision { return a.Decide(restate(a, need)) }

func restate(a *acl.Authorizer, need acl.Need) acl.Need {
	if need.Permission.Resource().IsNomad() && a != acl.Unrestricted && a.Allows(acl.ACLWrite.Need()) {
		return acl.ACLWrite.Need()
	}
	return orWhole(a, need)
}

func orWhole(a *acl.Authorizer, need acl.Need) acl.Need {
	if whole := need.Permission.Whole(); whole != need.Permission && !a.Allows(need) {
		wider := need
		wider.Permission = whole
		if a.Allows(wider) {
			return wider
		}
	}
	return need
}

// Evaluate decides a need, and explains the answer with each rule that matches.
func Evaluate(a *acl.Authorizer, need acl.Need) Evaluation {
	e := EvaluateBriefly(a, need)
	e.add(a.Candidates(restate(a, need)))
	return e
}

// EvaluateBriefly is Evaluate without the rules considered.
func EvaluateBriefly(a *acl.Authorizer, need acl.Need) Evaluation {
	asked := restate(a, need)
	decision := a.Decide(asked)
	e := Evaluation{Permission: need.Permission, Subject: SubjectOf(need), Allowed: decision.Allowed, Citation: Cite(decision.Rule)}
	switch {
	case !e.Allowed:
		explanation := a.Explain(need)
		e.Because = explanation.Because
		e.ToAllow = explanation.Fix.String()
		e.AddTo = explanation.Fix.Where()
	case a == acl.Unrestricted:
		e.Because = "a management token may do anything"
	case decision.Rule == nil:
		e.Because = "no rule of the token matches, and the default is allow"
	case asked != need:
		e.Because = decision.Rule.String() + ", grants " + string(asked.Permission) + ", which includes it"
	default:
		e.Because = decision.Rule.String() + ", grants it"
	}
	return e
}

// EvaluateWithNearMisses is Evaluate with the rules that nearly match, too. It reads every rule.
func EvaluateWithNearMisses(a *acl.Authorizer, need acl.Need) Evaluation {
	e := Evaluate(a, need)
	e.add(a.NearMisses(need))
	return e
}

func (e *Evaluation) add(candidates []acl.Candidate) {
	for _, c := range candidates[:min(len(candidates), maxConsidered-len(e.Considered))] {
		e.Considered = append(e.Considered, Candidate{Cite(c.Rule), c.Won, c.Outcome})
	}
}
