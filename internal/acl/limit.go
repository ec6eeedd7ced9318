package acl

// A limit holds a workload's token to the rights of whoever submitted its job.
type limit struct {
	own       *Authorizer // all the token's rules
	granted   *Authorizer // the token's rules that apply regardless of the submitter's rights
	submitter *Authorizer
	who       string // names the submitter in explanations
}

// LimitedBy returns an authorizer that allows a need if a does, and if either submitter
// allows it too or a rule of granted does. None of the three may itself come from LimitedBy.
func (a *Authorizer) LimitedBy(submitter *Authorizer, who string, granted *Authorizer) *Authorizer {
	limited := *a
	limited.limit = &limit{own: a, granted: granted, submitter: submitter, who: who}
	return &limited
}

// submitterRefuses reports whether the submitter lacks need, and no granted rule makes up for that.
func (l *limit) submitterRefuses(need Need) bool {
	if l.submitter.Allows(need) {
		return false
	}
	granted := l.granted.Decide(need)
	return !granted.Allowed || granted.Rule == nil // the default policy is nobody's grant
}

// deciding returns the authorizer whose answer to need is the token's.
func (l *limit) deciding(need Need) *Authorizer {
	if l.own.Allows(need) && l.submitterRefuses(need) {
		return l.submitter
	}
	return l.own
}

func (l *limit) explain(need Need) Explanation {
	if !l.submitterRefuses(need) {
		return l.own.Explain(need)
	}
	lacking := l.submitter.Explain(need)
	if l.own.Allows(need) {
		lacking.Because = "without a binding rule a job gets no right that its submitter lacks, and this one was submitted by " + l.who + ": " + lacking.Because
		lacking.Fix.place += " (the submitter's)"
		if l.submitter.isTokenless() && l.submitter.policyFor(need) == nil {
			lacking.Fix.place = "a policy that a binding rule gives to the job, or that of a token which then submits the job again; " + noConsulRulesNote
		}
		return lacking
	}
	e := l.own.Explain(need)
	e.Because += ". The job's submitter, " + l.who + ", lacks the right as well, and needs: " + lacking.Fix.String()
	return e
}
