package usage

import (
	"fmt"
	"iter"

	"muster/internal/acl"
	"muster/internal/acl/analysis"
	"muster/internal/auth/identity"
)

// A Grantee is a holder that may do something, and why.
type Grantee struct {
	API         identity.API
	AccessorID  string
	Description string
	// Roles are the holder's roles that each grant the right or, with JobNamespace, the right to submit the job.
	Roles []string `json:",omitempty"`
	// JobNamespace is set if the holder lacks the right itself, and gets it by submitting a job there.
	// The Citation is then of the rule that lets it submit one.
	JobNamespace string `json:",omitempty"`
	analysis.Citation
	Because string
}

// alternatives lists, for a capability in a namespace, the others with which the routes let a caller do the same thing.
// That submit-job will do for each of its parts is left to analysis.Decide.
var alternatives = map[acl.Permission][]acl.Permission{
	acl.SubmitJob:      {acl.NomadNamespace.To("register-job")},
	acl.ScaleJob:       {acl.SubmitJob, acl.NomadNamespace.To("register-job")},
	acl.ParseJob:       {acl.SubmitJob},
	acl.ReadJobScaling: {acl.ReadJob},

	acl.NomadNamespace.To("deregister-job"):     {acl.NomadNamespace.To("purge-job")},
	acl.NomadNamespace.To("force-periodic-job"): {acl.DispatchJob},
}

// An Inquiry asks many holders about one need.
type Inquiry struct {
	need         acl.Need
	parser       Parser
	evaluateNeed func(analysis.Set, acl.Need) analysis.Evaluation
	relevant     map[identity.RuleSource]*acl.Policy // the rules of each source that can affect the need
	evaluations  map[string]analysis.Evaluation      // by a holder's relevant rules
}

// NewInquiry returns an Inquiry that decides as Muster does or, if foreign, as Consul and Nomad do.
func NewInquiry(parser Parser, need acl.Need, foreign bool) *Inquiry {
	q := &Inquiry{need, parser, evaluateIfAllowed, map[identity.RuleSource]*acl.Policy{}, map[string]analysis.Evaluation{}}
	if foreign {
		q.evaluateNeed = analysis.EvaluateForeign
	}
	return q
}

// evaluateIfAllowed saves the work of explaining a refusal.
func evaluateIfAllowed(set analysis.Set, need acl.Need) analysis.Evaluation {
	if !analysis.Decide(set.Authorizer, need).Allowed {
		return analysis.Evaluation{}
	}
	return analysis.EvaluateBriefly(set.Authorizer, need)
}

// Ask returns h as a Grantee, or nil if it is not one by its own rights.
func (q *Inquiry) Ask(h identity.Holder) (*Grantee, error) {
	v, err := q.evaluate(h)
	if err != nil || !v.Allowed {
		return nil, err
	}
	g := &Grantee{API: h.API, AccessorID: h.AccessorID, Description: h.Description, Citation: v.Citation, Because: v.Because}
	for _, role := range h.Roles {
		alone, err := q.evaluate(identity.Holder{Sources: role.Sources})
		if err != nil {
			return nil, err
		}
		if alone.Allowed {
			g.Roles = append(g.Roles, role.Name)
		}
	}
	return g, nil
}

func (q *Inquiry) evaluate(h identity.Holder) (analysis.Evaluation, error) {
	key := fmt.Append(nil, h.Unrestricted, h.AllowByDefault)
	key, err := appendKey(key, h, q.relevantPart)
	if err != nil {
		return analysis.Evaluation{}, err
	}
	v, known := q.evaluations[string(key)]
	if !known {
		set, err := compile(h, q.relevantPart)
		if err != nil {
			return v, err
		}
		v = q.evaluateSet(set)
		q.evaluations[string(key)] = v
	}
	return v, nil
}

// relevantPart returns the rules of source that can affect the need, or nil if there are none.
func (q *Inquiry) relevantPart(source identity.RuleSource) (*acl.Policy, error) {
	part, known := q.relevant[source]
	if !known {
		whole, err := q.parser.parse(source)
		if err != nil {
			return nil, err
		}
		part = whole.RelevantTo(q.need)
		if len(part.Rules) == 0 {
			part = nil
		}
		q.relevant[source] = part
	}
	return part, nil
}

func (q *Inquiry) evaluateSet(set analysis.Set) analysis.Evaluation {
	v := q.evaluateNeed(set, q.need)
	for _, permission := range alternatives[q.need.Permission] {
		if v.Allowed {
			break
		}
		other := q.need
		other.Permission = permission
		v = q.evaluateNeed(set, other)
		if v.Allowed {
			_, capability := permission.Split()
			v.Because = fmt.Sprintf("%s does the same, and %s", capability, v.Because)
		}
	}
	return v
}

// WhoCan returns the holders that are allowed need, and after them those that can get it by submitting a job.
func WhoCan(holders iter.Seq[identity.Holder], need acl.Need, jobs Jobs) ([]Grantee, error) {
	parser := Parser{}
	ways, err := jobs.escalations(parser, need)
	if err != nil {
		return nil, err
	}
	direct, indirect := []Grantee{}, []Grantee{}
	q := NewInquiry(parser, need, false)
	for h := range holders {
		var g *Grantee
		if h.Reaches(need.Permission) {
			g, err = q.Ask(h)
		}
		if g == nil && err == nil {
			g, err = ways.ask(h)
		}
		switch {
		case err != nil:
			return nil, err
		case g == nil:
		case g.JobNamespace == "":
			direct = append(direct, *g)
		default:
			indirect = append(indirect, *g)
		}
	}
	return append(direct, indirect...), nil
}
