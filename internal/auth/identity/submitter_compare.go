package identity

import (
	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/store"
)

// This file compares what a job may do under one submitter and under another.

// SubmitterLimit returns what a submitter allows its jobs. A nil one, like one that manages ACLs, allows everything.
func (s *Service) SubmitterLimit(state *store.Snapshot, sub *Submitter) (*acl.Authorizer, error) {
	if sub == nil {
		return acl.Unrestricted, nil
	}
	rights := sub.Rights(state)
	if rights.ManagesACLs() {
		return acl.Unrestricted, nil
	}
	return s.compiler.Authorizer(rights)
}

// SubmitterAllowsMore reports whether the submitter with that ID, or none if it is empty, allows a job a Consul right that the caller would not.
func (s *Service) SubmitterAllowsMore(r *route.Request, submitterID string) (bool, error) {
	if r.Caller.Authorizer == acl.Unrestricted {
		return false, nil
	}
	theirs, err := s.SubmitterLimit(r.State, SubmitterWithID(r.State, submitterID))
	if err != nil {
		return false, err
	}
	_, more := theirs.AllowsMoreThan(r.Caller.Authorizer, acl.ConsulPermissions()...)
	return more, nil
}
