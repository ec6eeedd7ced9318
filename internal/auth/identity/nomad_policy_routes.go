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

type nomadPolicyStub struct {
	Name, Description string
	JobACL            *JobACL
	Hash              []byte
	store.Stamp
}

type nomadPolicyReply struct {
	nomadPolicyStub
	Rules string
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
	rulesErr := s.checkPolicyRules(r, &row)
	err := cmp.Or(aclapi.PlainNames.Check("policy name", body.Name), aclapi.CheckLength("Description", body.Description, aclapi.MaxDescription),
		body.JobACL.check(), rulesErr)
	if err == nil {
		_, err = putNomadPolicy.Run(r, row)
	}
	return nil, err
}

func removeNomadPolicy(r *route.Request) (any, error) {
	_, err := deleteNomadPolicy.Run(r, r.PathValue("name"))
	return nil, err
}

// heldPolicies returns a test for the Nomad policies that apply to the caller.
func (s *Service) heldPolicies(r *route.Request) func(*Policy) bool {
	rights, _ := s.Nomad.find(r.State, cmp.Or(r.Secret(), anonymousSecret), time.Now())
	return func(p *Policy) bool { return p != nil && slices.Contains(rights.Sources, p.Source()) }
}

func (s *Service) readNomadPolicy(r *route.Request) (any, error) {
	p := NomadPolicy(r.State, r.PathValue("name"))
	if err := requireHeld(r, s.heldPolicies(r)(p), nomadPoliciesTopic); err != nil {
		return nil, err
	}
	if p == nil {
		return nil, wire.NotFound("ACL policy not found")
	}
	return nomadPolicyReply{p.nomadStub(), p.Rules}, nil
}

func (s *Service) listNomadPolicies(r *route.Request) (any, error) {
	shown := s.heldPolicies(r)
	if strings.HasSuffix(r.URL.Path, "/self") && !r.Allows(acl.ACLWrite.Need()) { // the list of its own policies is not a filtered one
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
