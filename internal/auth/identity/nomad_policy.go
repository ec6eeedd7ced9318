package identity

import (
	"slices"
	"strings"

	"muster/internal/api/cas"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/store"
)

// A JobACL binds a Nomad policy to the workloads of a namespace or, as far as
// the later fields are set, of one job, group or task.
type JobACL struct{ Namespace, JobID, Group, Task string }

func (j JobACL) key() string { return store.Key(j.Namespace, j.JobID, j.Group, j.Task) }

func (j JobACL) check() error {
	switch {
	case j.JobID != "" && j.Namespace == "", j.Group != "" && j.JobID == "", j.Task != "" && j.Group == "":
		return wire.BadRequest("Invalid JobACL: a Task needs a Group, a Group a JobID, and a JobID a Namespace")
	case strings.ContainsRune(j.Namespace+j.JobID+j.Group+j.Task, 0):
		return wire.BadRequest("Invalid JobACL: a name holds a null character")
	}
	return aclapi.CheckLength("JobACL", j.key(), aclapi.MaxDescription)
}

// PoliciesByJob finds the policies that have a JobACL.
var PoliciesByJob = store.NewIndex(Policies, func(p *Policy) []string {
	if p.JobACL == (JobACL{}) {
		return nil
	}
	return []string{p.JobACL.key()}
})

// BoundPolicies returns, by name, the policies whose JobACL is that task, its
// group, its job or its namespace. Names match exactly.
func BoundPolicies(s *store.Snapshot, task JobACL) []*Policy {
	var bound []*Policy
	for _, scope := range slices.Compact([]JobACL{
		{Namespace: task.Namespace}, {Namespace: task.Namespace, JobID: task.JobID}, {task.Namespace, task.JobID, task.Group, ""}, task,
	}) {
		for p := range PoliciesByJob.Scan(s, scope.key()) {
			if p.JobACL == scope {
				bound = append(bound, p)
			}
		}
	}
	slices.SortFunc(bound, func(a, b *Policy) int { return strings.Compare(a.Name, b.Name) })
	return bound
}

var putNomadPolicy = cas.NewCommand("acl-nomad-policy-put", "policy", writtenNomadPolicy, func(tx *store.Tx, p Policy) (struct{}, error) {
	if stored := NomadPolicy(tx.Snapshot, p.Name); stored != nil {
		p.ID = stored.ID
		p.Stamp = stored.Stamp
	}
	p.Stamp = p.Next(tx)
	Policies.Put(tx, &p)
	return struct{}{}, nil
})

var deleteNomadPolicy = cas.NewCommand("acl-nomad-policy-delete", "policy", namedNomadPolicy, func(tx *store.Tx, name string) (struct{}, error) {
	if p := NomadPolicy(tx.Snapshot, name); p != nil {
		Policies.Delete(tx, p.ID)
	}
	return struct{}{}, nil
})
