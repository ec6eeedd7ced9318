package identity

import (
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/store"
)

// workloadAccessor starts what stands for the accessor of a task, which has no token.
const workloadAccessor = "alloc-"

// WorkloadRights are those of a task in an allocation: what its identity grants by itself, and the policies bound to it.
func WorkloadRights(s *store.Snapshot, allocID string, task JobACL, expires time.Time) Rights {
	rights := Rights{Accessor: workloadAccessor + allocID, Expires: expires, Index: s.IndexOf(policies.Topic())}
	for _, p := range BoundPolicies(s, task) {
		rights.Sources = append(rights.Sources, p.Source())
	}
	rights.Sources = append(rights.Sources, RuleSource{
		acl.Source{Kind: "workload identity", Name: strings.Join([]string{task.JobID, task.Group, task.Task}, "/")},
		acl.Implicit, acl.ImplicitRules(task.Namespace, task.JobID, task.Group, task.Task),
	})
	return rights
}
