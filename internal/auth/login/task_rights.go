package login

import (
	"slices"

	"muster/internal/acl"
	"muster/internal/auth/identity"
	"muster/internal/store"
)

// TaskRights are the most that a task which has yet to run could get.
type TaskRights struct {
	// Nomad holds the rights of its identity.
	Nomad *acl.Authorizer
	// Consul holds those of its Consul token, and Unlimited what that would have if its submitter lacked nothing.
	Consul, Unlimited *acl.Authorizer
}

// TaskRights predicts the rights of a task under a submitter, which may be nil. What cannot be predicted is unrestricted.
func (s *Service) TaskRights(state *store.Snapshot, task identity.JobACL, submitter *identity.Submitter) (rights TaskRights, err error) {
	rights = TaskRights{acl.Unrestricted, acl.Unrestricted, acl.Unrestricted}
	if s == nil || !s.config.Enabled {
		return rights, nil
	}
	compile := s.config.Identity.Compile
	rights.Nomad, err = compile(append(identity.BoundRights(state, task).Sources, task.Implicit()))
	if err != nil || !s.LimitsJobs() {
		return rights, err
	}
	workload := Workload{Namespace: task.Namespace, JobID: task.JobID, IsTask: true, Task: task.Task}
	grants := s.possibleGrants(state, workload, acl.Need{})
	if len(grants) == 0 { // its node may log in to another Consul, or use a token of its own
		return rights, nil
	}
	builtin, granted := splitSources(grants)
	rights.Unlimited, err = compile(slices.Concat(builtin, granted))
	rights.Consul = rights.Unlimited
	if err != nil || len(builtin) == 0 {
		return rights, err
	}
	limit, err := s.config.Identity.SubmitterLimit(state, submitter)
	if err != nil {
		return rights, err
	}
	exempt, err := compile(granted)
	rights.Consul = rights.Unlimited.LimitedBy(limit, "", exempt)
	return rights, err
}
