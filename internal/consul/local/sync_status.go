package local

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"muster/internal/api/route"
	"muster/internal/consul/catalog"
)

// The states of a SyncStatus.
const (
	Synced      = "synced"
	SyncPending = "pending"
	SyncRefused = "refused"
	SyncFailed  = "failed"
)

// A SyncStatus says whether the catalog has an entry as the agent does.
type SyncStatus struct {
	Kind     string // service or check
	ID       string
	State    string
	Reason   string `json:",omitempty"`
	Decision string `json:",omitempty"`
}

// describeSync needs r.mu.
func (r *Registry) describeSync(kind, id string, state syncState) SyncStatus {
	reply := SyncStatus{Kind: kind, ID: id, State: Synced}
	switch refusal, refused := errors.AsType[*Refusal](state.failure); {
	case !state.settled:
		reply.State = SyncPending
		if r.progress.failure != nil {
			reply.Reason = r.progress.failure.Error()
		}
	case refused:
		reply.State = SyncRefused
		reply.Reason = refusal.Reason
		reply.Decision = refusal.Decision
	case state.failure != nil:
		reply.State = SyncFailed
		reply.Reason = state.failure.Error()
	}
	return reply
}

// An Unsynced is an instance, or one of its checks, that the catalog does not have as the agent does.
type Unsynced struct {
	SyncStatus
	Service *catalog.Service
}

// Unsynced returns those of a service, which is named in any letter case, without filtering them for any caller.
// The checks of an instance that is itself not synced are left out.
func (r *Registry) Unsynced(service string) (all []Unsynced) {
	r.mu.Lock()
	defer r.mu.Unlock()
	add := func(kind, id string, state syncState, owner *serviceEntry) {
		if status := r.describeSync(kind, id, state); status.State != Synced && strings.EqualFold(owner.Row.Service, service) {
			all = append(all, Unsynced{status, owner.row()})
		}
	}
	for id, s := range r.services {
		add("service", id, s.sync, s)
	}
	for id, chk := range r.checks {
		if owner := r.services[chk.ServiceID]; owner != nil && owner.sync.settled && owner.sync.failure == nil {
			add("check", id, chk.sync, owner)
		}
	}
	slices.SortFunc(all, func(a, b Unsynced) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

func (r *Registry) listSyncStates(req *route.Request) (any, error) {
	rows := visible(r, req,
		func(s *serviceEntry) SyncStatus { return r.describeSync("service", s.Row.ID, s.sync) },
		func(chk *checkEntry) SyncStatus { return r.describeSync("check", chk.ID, chk.sync) })
	slices.SortFunc(rows, func(a, b SyncStatus) int { return cmp.Or(cmp.Compare(b.Kind, a.Kind), cmp.Compare(a.ID, b.ID)) })
	return route.Filter(req, rows)
}
