package identity

import (
	"cmp"

	"muster/internal/acl"
	"muster/internal/store"
)

// A Submitter is a caller that has submitted a job, with its links to policies and roles.
// The links follow its token for as long as that exists, and then stay as they were.
// The row lasts for as long as a version of a job names it.
type Submitter struct {
	ID         string // the token's accessor or, for a task, its allocation and name
	Datacenter string // the local one, since a policy may be valid in only some datacenters
	Links
	PolicyNames []string `cbor:",omitempty"` // of the Nomad API
	Legacy      Legacy   `cbor:",omitzero"`
	Management  bool     `cbor:",omitempty"`
	Task        JobACL   `cbor:",omitzero"` // set if a task submitted the job with its identity
	store.Stamp
}

// Links are what a token of the Consul API holds.
type Links struct {
	Grants
	RoleIDs []string `cbor:",omitempty"`
}

var submitters = store.NewTable("acl-submitters", func(s *Submitter) string { return s.ID }).Since(store.Level2)

func init() {
	Tokens.OnChangeSince(store.Level2, "30-submitters", func(tx *store.Tx, _, after *Token) {
		if after == nil {
			return
		}
		if stored := submitters.Get(tx.Snapshot, after.AccessorID); stored != nil {
			saveSubmitter(tx, after.submitter(stored.Datacenter))
		}
	})
}

func (t *Token) submitter(datacenter string) Submitter {
	return Submitter{
		ID: t.AccessorID, Datacenter: datacenter, Links: Links{t.Grants, t.RoleIDs},
		PolicyNames: t.Nomad.PolicyNames, Legacy: t.Legacy, Management: t.isManagement(),
	}
}

func saveSubmitter(tx *store.Tx, s Submitter) {
	s.Stamp = cmp.Or(submitters.Get(tx.Snapshot, s.ID), new(Submitter)).Next(tx)
	submitters.Put(tx, &s)
}

// KeepSubmitter stores s unless it is stored already. If its token has changed since s was made, it stores the token's present links.
func KeepSubmitter(tx *store.Tx, s Submitter) {
	if submitters.Get(tx.Snapshot, s.ID) != nil {
		return
	}
	if t := Tokens.Get(tx.Snapshot, s.ID); t != nil {
		s = t.submitter(s.Datacenter)
	}
	saveSubmitter(tx, s)
}

// SubmitterWithID returns the submitter with that ID, or nil if the ID is empty.
func SubmitterWithID(s *store.Snapshot, id string) *Submitter {
	if id == "" {
		return nil
	}
	return cmp.Or(submitters.Get(s, id), &Submitter{ID: id}) // a submitter whose row is missing has no rights
}

// ForgetSubmitter deletes a submitter that no version of a job names any more.
func ForgetSubmitter(tx *store.Tx, id string) { submitters.Delete(tx, id) }

// Rights gathers what the submitter's policies and roles say now.
func (sub *Submitter) Rights(s *store.Snapshot) Rights {
	if sub.Task != (JobACL{}) {
		return BoundRights(s, sub.Task)
	}
	t := Token{Grants: sub.Grants, RoleIDs: sub.RoleIDs, Legacy: sub.Legacy, Nomad: NomadFields{PolicyNames: sub.PolicyNames}, Stamp: sub.Stamp}
	rights := t.OwnRights(s, sub.Datacenter)
	rights.Unrestricted = sub.Management
	return rights
}

// String names the submitter in an explanation.
func (sub *Submitter) String() string {
	switch {
	case sub.Task != JobACL{}:
		return "a task of the job " + acl.Quote(sub.Task.Namespace+"/"+sub.Task.JobID)
	case sub.ID == nomadAnonymous:
		return "a request without a token"
	}
	return "the token with AccessorID '" + sub.ID + "'"
}

// SubmitterLimit returns what a submitter allows its jobs. A nil submitter, like one that manages ACLs, allows everything.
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
