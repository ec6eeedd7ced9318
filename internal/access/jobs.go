package access

import (
	"fmt"
	"slices"

	"muster/internal/acl"
	"muster/internal/identity"
)

// Jobs says what a job can get beyond its submitter's rights. The zero Jobs is a cluster without a scheduler.
type Jobs struct {
	Namespaces []string
	Grants     func(namespace string, need acl.Need) []identity.Holder // as identity.Service.JobGrants
}

// A jobWay is a namespace in which a job can get the right that is asked about.
type jobWay struct {
	namespace string
	submit    *Inquiry // who may submit a job there
	because   string   // how that job gets the right
}

// jobWays are all the ways to one right, the shortest first.
type jobWays struct {
	parser         Parser
	submitAnywhere *Inquiry // rules most holders out with one question
	list           []jobWay
}

// ways finds the namespaces whose jobs can get need, and then those whose jobs can submit a job in one of them.
func (j Jobs) ways(parser Parser, need acl.Need) (*jobWays, error) {
	ways := &jobWays{parser: parser, submitAnywhere: NewInquiry(parser, acl.SubmitJob.Anywhere(), false)}
	q := NewInquiry(parser, need, false)
	for _, namespace := range j.Namespaces {
		if err := ways.try(namespace, j.Grants(namespace, need), q.Ask); err != nil {
			return nil, err
		}
	}
	if len(ways.list) == 0 {
		return ways, nil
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

// try adds a namespace that is not yet a way, if ask finds a Grantee among the grants to its jobs.
func (w *jobWays) try(namespace string, grants []identity.Holder, ask func(identity.Holder) (*Grantee, error)) error {
	if slices.ContainsFunc(w.list, func(way jobWay) bool { return way.namespace == namespace }) {
		return nil
	}
	for _, grant := range grants {
		g, err := ask(grant)
		if err != nil {
			return err
		}
		if g != nil {
			submit := NewInquiry(w.parser, acl.SubmitJob.On(namespace), false)
			w.list = append(w.list, jobWay{namespace, submit, "by " + grant.Description + ", " + g.Because})
			return nil
		}
	}
	return nil
}

// ask returns h as a Grantee if it may submit a job that gets the right, or else nil.
func (w *jobWays) ask(h identity.Holder) (*Grantee, error) {
	if !h.Reaches(acl.SubmitJob) {
		return nil, nil
	}
	return w.submitting(h)
}

func (w *jobWays) submitting(h identity.Holder) (*Grantee, error) {
	if len(w.list) == 0 {
		return nil, nil
	}
	if v, err := w.submitAnywhere.verdict(h); err != nil || !v.Allowed {
		return nil, err
	}
	for _, way := range w.list {
		g, err := way.submit.Ask(h)
		if err != nil {
			return nil, err
		}
		if g != nil {
			g.JobNamespace = way.namespace
			g.Because = fmt.Sprintf("it may submit a job in namespace %s (%s); for that job, %s", acl.Quote(way.namespace), g.Because, way.because)
			return g, nil
		}
	}
	return nil, nil
}
