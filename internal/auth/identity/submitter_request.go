package identity

import (
	"net/http"
	"time"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
)

// SubmitterAllowsMore reports whether the submitter with that ID allows a job a Consul right that the caller would not.
// An empty ID stands for a job with no submitter, and so no limit.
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

// SubmitterOf returns the caller of a request to the Nomad API, as the submitter to store with a job.
func (s *Service) SubmitterOf(r *route.Request) (*Submitter, error) {
	if r.Caller.Anonymous {
		return &Submitter{ID: nomadAnonymous, Datacenter: s.config.Datacenter, PolicyNames: []string{nomadAnonymous}}, nil
	}
	if t := Tokens.Get(r.State, r.Caller.Accessor); t != nil {
		if s.config.tokenRights(r.State, t, s.config.Datacenter).Limit != nil { // its links grant more than its Limit allows
			return nil, wire.Errorf(http.StatusForbidden, "Permission denied: a token that a workload logged in for cannot submit a job\n"+
				"because: it is held to the rights of its own job's submitter, and a job cannot pass those on\n"+
				"to allow: bind a policy to the job, and submit with the task's identity")
		}
		return new(t.submitter(s.config.Datacenter)), nil
	}
	rights, err := s.config.nomadRights(r.State, r.Secret(), time.Now())
	if err != nil || rights.Task == (JobACL{}) {
		return nil, wire.Errorf(http.StatusServiceUnavailable, "The token is not stored in this datacenter: it has just been deleted, or has yet to be copied from the primary")
	}
	return &Submitter{ID: rights.Accessor + "/" + rights.Task.Task, Datacenter: s.config.Datacenter, Task: rights.Task}, nil
}
