// Package analysis answers questions about whole policies: why they decide as
// they do, how two differ, what in them is likely a mistake, and what is the
// least that covers a token's use. It does no I/O.
package analysis

import (
	"strings"

	"muster/internal/acl"
)

// maxConsidered bounds the rules that one Verdict lists.
const maxConsidered = 32

// A Citation locates and quotes a rule. The zero Citation stands for the default policy.
type Citation struct {
	Kind   string `json:",omitempty"` // of the source: "policy", "service identity", ...
	Policy string `json:",omitempty"`
	Line   int    `json:",omitempty"`
	Rule   string `json:",omitempty"`
}

// Cite returns the citation of rule, which may be nil.
func Cite(rule *acl.Rule) Citation {
	if rule == nil {
		return Citation{}
	}
	return Citation{rule.Policy.Source.Kind, rule.Policy.Source.Name, rule.Line, rule.Text}
}

// A Subject is the names that a question is about.
type Subject struct {
	Name    string `json:",omitempty"`
	Path    string `json:",omitempty"` // of a variable, whose namespace is Name
	Names   string `json:",omitempty"` // "all" or "some" of those that start so; empty for the one name
	Sidecar bool   `json:",omitempty"`
}

// SubjectOf returns what need is about.
func SubjectOf(need acl.Need) Subject {
	names := map[acl.Scope]string{acl.Tree: "all", acl.Stem: "all", acl.Somewhere: "some"}
	return Subject{need.Name, need.Path, names[need.Scope], need.Sidecar}
}

// Words puts a permission and its subject as a phrase: key:write on "app/db".
func (s Subject) Words(permission acl.Permission) string {
	text, name, where := string(permission), s.Name, ""
	switch resource := permission.Resource(); {
	case !resource.Named():
		return text
	case resource == acl.NomadVariables:
		name, where = s.Path, " in namespace "+acl.Quote(s.Name)
	case s.Sidecar:
		return text + " on the sidecar of " + acl.Quote(strings.TrimSuffix(name, acl.SidecarSuffix))
	}
	switch {
	case s.Names == "":
		return text + " on " + acl.Quote(name) + where
	case name == "":
		return text + " on " + s.Names + " names" + where
	}
	return text + " on " + s.Names + " names starting with " + acl.Quote(name) + where
}

// An Evaluation is the full account of one decision.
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

// A Candidate is a rule that was considered, and what became of it.
type Candidate struct {
	Citation
	Won     bool
	Outcome string
}

// Decide answers a need as the routes do. They take a whole permission in place of
// its part, and on Nomad's API whoever may write ACLs may do anything.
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
		if wider.Permission = whole; a.Allows(wider) {
			return wider
		}
	}
	return need
}

// Evaluate decides a need, and accounts for the answer with each rule that matches.
func Evaluate(a *acl.Authorizer, need acl.Need) Evaluation {
	v := EvaluateBriefly(a, need)
	v.add(a.Candidates(restate(a, need)))
	return v
}

// EvaluateBriefly is Judge without the rules considered.
func EvaluateBriefly(a *acl.Authorizer, need acl.Need) Evaluation {
	asked := restate(a, need)
	decision := a.Decide(asked)
	v := Evaluation{Permission: need.Permission, Subject: SubjectOf(need), Allowed: decision.Allowed, Citation: Cite(decision.Rule)}
	switch {
	case !v.Allowed:
		e := a.Explain(need)
		v.Because, v.ToAllow, v.AddTo = e.Because, e.Fix.String(), e.Fix.Where()
	case a == acl.Unrestricted:
		v.Because = "a management token may do anything"
	case decision.Rule == nil:
		v.Because = "no rule of the token matches, and the default is allow"
	case asked != need:
		v.Because = decision.Rule.String() + ", grants " + string(asked.Permission) + ", which includes it"
	default:
		v.Because = decision.Rule.String() + ", grants it"
	}
	return v
}

// EvaluateWithNearMisses is Judge with the rules that narrowly miss, too. It reads every rule.
func EvaluateWithNearMisses(a *acl.Authorizer, need acl.Need) Evaluation {
	v := Evaluate(a, need)
	v.add(a.NearMisses(need))
	return v
}

func (v *Evaluation) add(candidates []acl.Candidate) {
	for _, c := range candidates[:min(len(candidates), maxConsidered-len(v.Considered))] {
		v.Considered = append(v.Considered, Candidate{Cite(c.Rule), c.Won, c.Outcome})
	}
}

// A Set is the policies that one token holds, under one default policy.
type Set struct {
	Policies []*acl.Policy
	*acl.Authorizer
}

// NewSet compiles policies.
func NewSet(allowByDefault bool, policies ...*acl.Policy) Set {
	return Set{policies, acl.Compile(allowByDefault, policies...)}
}

// rules returns those for one resource.
func (s Set) rules(resource acl.Resource) (rules []*acl.Rule) {
	for _, policy := range s.Policies {
		for _, rule := range policy.Rules {
			if rule.Resource == resource {
				rules = append(rules, rule)
			}
		}
	}
	return rules
}
