package identity

import (
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/store"
)

// This file compares what a job may do under one submitter and under another.

// limitOf returns what a submitter allows its jobs. A nil one, like one that manages ACLs, allows everything.
func (s *Service) limitOf(state *store.Snapshot, sub *Submitter) (*acl.Authorizer, error) {
	if sub == nil {
		return acl.Unrestricted, nil
	}
	rights := sub.rights(state)
	if rights.manages() {
		return acl.Unrestricted, nil
	}
	return s.compiler.Authorizer(rights)
}

// Outranks reports whether the submitter with that ID, or none if it is empty, allows a job a Consul right that the caller would not.
func (s *Service) Outranks(r *route.Request, submitterID string) (bool, error) {
	if r.Caller.Authorizer == acl.Unrestricted {
		return false, nil
	}
	theirs, err := s.limitOf(r.State, submitterNamed(r.State, submitterID))
	if err != nil {
		return false, err
	}
	_, more := theirs.Beyond(r.Caller.Authorizer, acl.ConsulPermissions()...)
	return more, nil
}

// LostReads returns, for each of keys, services and nodes, a read that one of tasks may make under the
// submitter with the ID before and not under after. It stops at the first task that loses any.
func (s *Service) LostReads(state *store.Snapshot, tasks []Workload, before string, after *Submitter) ([]acl.Need, error) {
	m := methods.Get(state, WorkloadMethod)
	was, err := s.limitOf(state, submitterNamed(state, before))
	if err != nil {
		return nil, err
	}
	is, err := s.limitOf(state, after)
	if err != nil || m == nil || lostReads(was, is) == nil {
		return nil, err
	}
	for _, task := range tasks {
		builtin, granted := offered(m.offers(state, s.config.Datacenter, task, acl.Need{}))
		if len(builtin) == 0 { // its token has no limit
			continue
		}
		own, err := s.compiler.Authorizer(Rights{Sources: slices.Concat(builtin, granted)})
		if err != nil {
			return nil, err
		}
		exempt, err := s.compiler.Authorizer(Rights{Sources: granted})
		if err != nil {
			return nil, err
		}
		if lost := lostReads(own.Within(was, "", exempt), own.Within(is, "", exempt)); lost != nil {
			return lost, nil
		}
	}
	return nil, nil
}

func lostReads(was, is *acl.Authorizer) (lost []acl.Need) {
	for _, permission := range []acl.Permission{acl.KeyRead, acl.ServiceRead, acl.NodeRead} {
		if need, found := was.Beyond(is, permission); found {
			lost = append(lost, need)
		}
	}
	return lost
}
