package local

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/consul/catalog"
)

// A serviceReply is an instance as the agent's routes show it. Its fields hide
// those of the row that clients expect to be absent, or never null.
type serviceReply struct {
	*catalog.Service
	Meta        map[string]string
	Datacenter  string
	ContentHash string `json:",omitempty"`

	Proxy       *catalog.Proxy  `json:",omitzero"`
	Connect     catalog.Connect `json:",omitzero"`
	CreateIndex uint64          `json:",omitempty"`
	ModifyIndex uint64          `json:",omitempty"`
}

func (r *Registry) reply(row *catalog.Service) *serviceReply {
	reply := &serviceReply{Service: row, Meta: row.Meta, Datacenter: r.config.Datacenter, Proxy: row.Proxy, Connect: row.Connect}
	if reply.Meta == nil {
		reply.Meta = map[string]string{}
	}
	return reply
}

// visible returns a row for each service and check that the caller may see.
func visible[T any](r *Registry, q *route.Request, ofService func(*service) T, ofCheck func(*monitor) T) (rows []T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, s := range r.services {
		if ofService != nil && q.FilterRow(r.ownerNeed(acl.Read, id)) {
			rows = append(rows, ofService(s))
		}
	}
	for _, m := range r.checks {
		if ofCheck != nil && q.FilterRow(r.ownerNeed(acl.Read, m.ServiceID)) {
			rows = append(rows, ofCheck(m))
		}
	}
	return rows
}

func (r *Registry) listServices(q *route.Request) (any, error) {
	rows, err := route.Filter(q, visible(r, q, (*service).row, nil))
	byID := map[string]*serviceReply{}
	for _, row := range rows {
		byID[row.ID] = r.reply(row)
	}
	return byID, err
}

func (r *Registry) listChecks(q *route.Request) (any, error) {
	rows, err := route.Filter(q, visible(r, q, nil, func(m *monitor) *catalog.Check { return r.row(r.config.NodeName, m) }))
	byID := map[string]*catalog.Check{}
	for _, row := range rows {
		byID[row.CheckID] = row
	}
	return byID, err
}

// readService waits while the service's hash is ?hash. Every round finds the
// caller afresh, so a revoked token gets nothing more.
func (r *Registry) readService(q *route.Request) (any, error) {
	wait, err := q.Wait()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(q.Context(), wait)
	defer cancel()
	for {
		reply, changed, err := r.hashedService(q)
		if err != nil {
			return nil, err
		}
		if reply.ContentHash != q.Query.Get("hash") || ctx.Err() != nil {
			q.ReplyHeader().Set("X-Consul-ContentHash", reply.ContentHash)
			return reply, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
		if err := cmp.Or(q.Context().Err(), q.Reauthorize()); err != nil {
			return nil, err
		}
	}
}

func (r *Registry) hashedService(q *route.Request) (reply *serviceReply, changed <-chan struct{}, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, err := r.findService(q, acl.ServiceRead)
	if err != nil {
		return nil, nil, err
	}
	reply = r.reply(s.row())
	content, err := json.Marshal(reply)
	reply.ContentHash = fmt.Sprintf("%.8x", sha256.Sum256(content))
	return reply, r.changed.Next(), err
}

// A syncReply says whether the catalog has an entry as the agent does.
type syncReply struct {
	Kind     string // service or check
	ID       string
	State    string // synced, pending, refused or failed
	Reason   string `json:",omitempty"`
	Decision string `json:",omitempty"`
}

func (r *Registry) listSyncStates(q *route.Request) (any, error) {
	describe := func(kind, id string, state syncState) syncReply {
		reply := syncReply{Kind: kind, ID: id, State: "synced"}
		switch refusal, refused := errors.AsType[*Refusal](state.failure); {
		case !state.settled:
			if reply.State = "pending"; r.progress.failure != nil {
				reply.Reason = r.progress.failure.Error()
			}
		case refused:
			reply.State, reply.Reason, reply.Decision = "refused", refusal.Reason, refusal.Decision
		case state.failure != nil:
			reply.State, reply.Reason = "failed", state.failure.Error()
		}
		return reply
	}
	rows := visible(r, q,
		func(s *service) syncReply { return describe("service", s.Row.ID, s.sync) },
		func(m *monitor) syncReply { return describe("check", m.ID, m.sync) })
	slices.SortFunc(rows, func(a, b syncReply) int { return cmp.Or(cmp.Compare(b.Kind, a.Kind), cmp.Compare(a.ID, b.ID)) })
	return route.Filter(q, rows)
}
