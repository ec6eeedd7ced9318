package usage

import (
	"fmt"
	"slices"

	"muster/internal/acl"
	"muster/internal/auth/identity"
)

// Jobs says what a job can get beyond its submitter's rights. The zero Jobs is a cluster without a scheduler.
type Jobs struct {
	Namespaces []string
	Grants     func(namespace string, need acl.Need) []identity.Holder // as login.Service.JobGrants
	Unlimited  func(namespace string, need acl.Need) []identity.Holder // as login.Service.UnlimitedJobGrants
}

// An escalation is a namespace in which a job can get the right that is asked about.
type escalation struct {
	namespace string
	submit    *Inquiry // who may submit a job there
	because   string   // how that job gets the right
}

// escalations are all the ways to get one right by submitting a job, the shortest first.
type escalations struct {
	parser         Parser
	submitAnywhere *Inquiry // rules most holders out with one question
	list           []escalation
	unlimited      *escalation // for holders whose jobs have no limit; they may submit a job in any namespace
}

// escalations finds the namespaces whose jobs can get need, and then those whose jobs can submit a job in one of them.
func (j Jobs) escalations(parser Parser, need acl.Need) (*escalations, error) {
	ways := &escalations{parser: parser, submitAnywhere: NewInquiry(parser, acl.SubmitJob.Anywhere(), false)}
	q := NewInquiry(parser, need, false)
	for _, namespace := range j.Namespaces {
		if err := ways.try(namespace, j.Grants(namespace, need), q.Ask); err != nil {
			return nil, err
		}
	}
	var err error
	if ways.unlimited, err = j.unlimitedEscalation(q); err != nil || len(ways.list) == 0 {
		return ways, err
	}
	grants := map[string][]identity.Holder{}
	for _, namespace := range j.Namespaces {
		grants[namespace] = j.Grants(namespace, acl.SubmitJob.Anywhere())
	}
	for known := 0; known < len(ways.list); {
		known = len(ways.list)
		for _, namespace := range j.Namespaces {
			if err := ways.try(namespace, grants[namespace], ways.submitting); err != nil {
				return nil, err
			}
		}
	}
	return ways, nil
}

// unlimitedEscalation returns the first namespace in which a job without a limit gets what q asks about, or nil.
func (j Jobs) unlimitedEscalation(q *Inquiry) (*escalation, error) {
	for _, namespace := range j.Namespaces {
		for _, grant := range j.Unlimited(namespace, q.need) {
			g, err := q.Ask(grant)
			if err != nil {
				return nil, err
			}
			if g != nil {
				manages := NewInquiry(q.parser, acl.ACLWrite.Need(), false)
				return &escalation{namespace, manages, "which acl:write frees from any limit, by " + grant.Description + ", " + g.Because}, nil
			}
		}
	}
	return nil, nil
}

// try adds a namespace that is not listed yet, if ask finds a Grantee among the grants to its jobs.
func (w *escalations) try(namespace string, grants []identity.Holder, ask func(identity.Holder) (*Grantee, error)) error {
	if slices.ContainsFunc(w.list, func(way escalation) bool { return way.namespace == namespace }) {
		return nil
	}
	for _, grant := range grants {
		g, err := ask(grant)
		if err != nil {
			return err
		}
		if g != nil {
			submit := NewInquiry(w.parser, acl.SubmitJob.On(namespace), false)
			w.list = append(w.list, escalation{namespace, submit, "by " + grant.Description + ", " + g.Because})
			return nil
		}
	}
	return nil
}

// ask returns h as a Grantee if it may submit a job that gets the right, or else nil.
func (w *escalations) ask(h identity.Holder) (*Grantee, error) {
	if !h.Reaches(acl.SubmitJob) {
		return nil, nil
	}
	g, err := w.submitting(h)
	if g == nil && err == nil && w.unlimited != nil {
		return w.unlimited.ask(h)
	}
	return g, err
}

// ask returns h as a Grantee if it may submit a job in the escalation's namespace, or else nil.
func (way escalation) ask(h identity.Holder) (*Grantee, error) {
	g, err := way.submit.Ask(h)
	if g != nil {
		g.JobNamespace = way.namespace
		g.Because = fmt.Sprintf("it may submit a job in namespace %s (%s); for that job, %s", acl.Quote(way.namespace), g.Because, way.because)
	}
	return g, err
}

func (w *escalations) submitting(h identity.Holder) (*Grantee, error) {
	if len(w.list) == 0 {
		return nil, nil
	}
	if v, err := w.submitAnywhere.evaluate(h); err != nil || !v.Allowed {
		return nil, err
	}
	for _, way := range w.list {
		if g, err := way.ask(h); g != nil || err != nil {
			return g, err
		}
	}
	return nil, nil
}
