package identity

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"muster/internal/acl"
	"muster/internal/api/route"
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

var putNomadPolicy = store.NewCommand("acl-nomad-policy-put", func(tx *store.Tx, p Policy) (struct{}, error) {
	if stored := nomadPolicy(tx.Snapshot, p.Name); stored != nil {
		p.ID, p.Stamp = stored.ID, stored.Stamp
	}
	p.Stamp = p.Next(tx)
	Policies.Put(tx, &p)
	return struct{}{}, nil
})

var deleteNomadPolicy = store.NewCommand("acl-nomad-policy-delete", func(tx *store.Tx, name string) (struct{}, error) {
	if p := nomadPolicy(tx.Snapshot, name); p != nil {
		Policies.Delete(tx, p.ID)
	}
	return struct{}{}, nil
})

type nomadPolicyStub struct {
	Name, Description string
	JobACL            *JobACL
	Hash              []byte
	store.Stamp
}

func (p *Policy) nomadStub() nomadPolicyStub {
	stub := nomadPolicyStub{Name: p.Name, Description: p.Description, Hash: hashOf(p.Name, p.Description, p.Rules, p.JobACL), Stamp: p.Stamp}
	if p.JobACL != (JobACL{}) {
		stub.JobACL = new(p.JobACL)
	}
	return stub
}

func (s *Service) writeNomadPolicy(r *route.Request) (any, error) {
	var body struct {
		Name, Description, Rules string
		JobACL                   JobACL
	}
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	if body.Name != r.PathValue("name") {
		return nil, wire.BadRequest("ACL policy name does not match request path")
	}
	row := Policy{API: Nomad, ID: uuid.NewString(), Name: body.Name, Description: body.Description, Rules: body.Rules, JobACL: body.JobACL}
	err := cmp.Or(aclapi.PlainNames.Check("policy name", body.Name), aclapi.CheckLength("Description", body.Description, aclapi.MaxDescription),
		body.JobACL.check(), s.checkPolicyRules(r, &row))
	if err == nil {
		_, err = putNomadPolicy.Run(r.Context(), r, row)
	}
	return nil, err
}

func removeNomadPolicy(r *route.Request) (any, error) {
	_, err := deleteNomadPolicy.Run(r.Context(), r, r.PathValue("name"))
	return nil, err
}

// heldPolicies returns a test for the Nomad policies that apply to the caller.
func (s *Service) heldPolicies(r *route.Request) func(*Policy) bool {
	rights, _ := s.Nomad.find(r.State, cmp.Or(r.Secret(), anonymousSecret), time.Now())
	return func(p *Policy) bool { return p != nil && slices.Contains(rights.Sources, p.Source()) }
}

func (s *Service) readNomadPolicy(r *route.Request) (any, error) {
	p := nomadPolicy(r.State, r.PathValue("name"))
	if err := requireHeld(r, s.heldPolicies(r)(p), nomadPoliciesTopic); err != nil {
		return nil, err
	}
	if p == nil {
		return nil, wire.NotFound("ACL policy not found")
	}
	return struct {
		nomadPolicyStub
		Rules string
	}{p.nomadStub(), p.Rules}, nil
}

func (s *Service) listNomadPolicies(r *route.Request) (any, error) {
	shown := s.heldPolicies(r)
	if strings.HasSuffix(r.URL.Path, "/self") && !r.Allows(acl.ACLWrite.Need()) { // nothing is left out of this one
		_ = requireHeld(r, true, nomadPoliciesTopic)
	} else if listsAll(r, nomadPoliciesTopic) {
		shown = func(*Policy) bool { return true }
	}
	var stubs []nomadPolicyStub
	for p := range policiesByName.Scan(r.State, nameKey(Nomad, r.Query.Get("prefix"))) {
		if shown(p) {
			stubs = append(stubs, p.nomadStub())
		}
	}
	return route.FilteredPage(r, stubs, func(p nomadPolicyStub) string { return p.Name })
}
