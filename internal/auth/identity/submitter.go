package identity

import (
	"cmp"
	"net/http"
	"time"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/store"
)

// A Submitter is a caller that has submitted a job, with its links to policies and roles.
// The links follow its token for as long as that exists, and then stay as they were.
// The row lasts for as long as a version of a job names it.
type Submitter struct {
	ID         string // the token's accessor or, for a task, its allocation and name
	Datacenter string // this one, since a policy may hold in some only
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

// KeepSubmitter stores s unless it is stored already. If its token has changed since s was made, the token counts.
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
	return cmp.Or(submitters.Get(s, id), &Submitter{ID: id}) // without its row it would have no rights
}

// ForgetSubmitter deletes one that no job names any more.
func ForgetSubmitter(tx *store.Tx, id string) { submitters.Delete(tx, id) }

// SubmitterOf returns the caller of a request to the Nomad API, as a job is to remember it.
func (s *Service) SubmitterOf(r *route.Request) (*Submitter, error) {
	if r.Caller.Anonymous {
		return &Submitter{ID: nomadAnonymous, Datacenter: s.config.Datacenter, PolicyNames: []string{nomadAnonymous}}, nil
	}
	if t := Tokens.Get(r.State, r.Caller.Accessor); t != nil {
		if s.config.tokenRights(r.State, t, s.config.Datacenter).Limit != nil { // its links say more than it may do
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
