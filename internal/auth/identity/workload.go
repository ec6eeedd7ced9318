package identity

import (
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/store"
)

// workloadAccessor and an allocation's ID stand for the accessor of a task, which has no token.
const workloadAccessor = "alloc-"

// WorkloadRights returns the rights of a task in an allocation: what its identity grants by itself, and the policies bound to it.
func WorkloadRights(s *store.Snapshot, allocID string, task JobACL, expires time.Time) Rights {
	rights := BoundRights(s, task)
	rights.Accessor = workloadAccessor + allocID
	rights.Expires = expires
	rights.Task = task
	rights.Sources = append(rights.Sources, task.Implicit())
	return rights
}

// BoundRights returns the rules of the policies that are bound to a task.
func BoundRights(s *store.Snapshot, task JobACL) Rights {
	rights := Rights{Index: s.IndexOf(Policies.Topic())}
	for _, p := range BoundPolicies(s, task) {
		rights.Sources = append(rights.Sources, p.Source())
	}
	return rights
}

// Implicit returns the rules that a task's identity grants by itself.
func (j JobACL) Implicit() RuleSource {
	return RuleSource{
		acl.Source{Kind: "workload identity", Name: strings.Join([]string{j.JobID, j.Group, j.Task}, "/")},
		acl.Implicit, acl.ImplicitRules(j.Namespace, j.JobID, j.Group, j.Task),
	}
}
