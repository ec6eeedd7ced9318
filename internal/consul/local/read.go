package local

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"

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
func visible[T any](r *Registry, req *route.Request, ofService func(*serviceEntry) T, ofCheck func(*checkEntry) T) (rows []T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, s := range r.services {
		if ofService != nil && req.FilterRow(r.ownerNeed(acl.Read, id)) {
			rows = append(rows, ofService(s))
		}
	}
	for _, chk := range r.checks {
		if ofCheck != nil && req.FilterRow(r.ownerNeed(acl.Read, chk.ServiceID)) {
			rows = append(rows, ofCheck(chk))
		}
	}
	return rows
}

func (r *Registry) listServices(req *route.Request) (any, error) {
	rows, err := route.Filter(req, visible(r, req, (*serviceEntry).row, nil))
	byID := map[string]*serviceReply{}
	for _, row := range rows {
		byID[row.ID] = r.reply(row)
	}
	return byID, err
}

func (r *Registry) listChecks(req *route.Request) (any, error) {
	rows, err := route.Filter(req, visible(r, req, nil, func(chk *checkEntry) *catalog.Check { return r.row(r.config.NodeName, chk) }))
	byID := map[string]*catalog.Check{}
	for _, row := range rows {
		byID[row.CheckID] = row
	}
	return byID, err
}

// readService is a blocking query that waits while the service's hash equals ?hash.
// Every round resolves the caller again, so a revoked token gets nothing more.
func (r *Registry) readService(req *route.Request) (any, error) {
	wait, err := req.Wait()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(req.Context(), wait)
	defer cancel()
	for {
		reply, changed, err := r.hashedService(req)
		if err != nil {
			return nil, err
		}
		if reply.ContentHash != req.Query.Get("hash") || ctx.Err() != nil {
			req.ReplyHeader().Set("X-Consul-ContentHash", reply.ContentHash)
			return reply, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
		if err := req.Context().Err(); err != nil {
			return nil, err
		}
		if err := req.Reauthorize(); err != nil {
			return nil, err
		}
	}
}

func (r *Registry) hashedService(req *route.Request) (reply *serviceReply, changed <-chan struct{}, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, err := r.findService(req, acl.ServiceRead)
	if err != nil {
		return nil, nil, err
	}
	reply = r.reply(s.row())
	reply.Proxy = r.withExposedChecks(reply.Service)
	content, err := json.Marshal(reply)
	reply.ContentHash = fmt.Sprintf("%.8x", sha256.Sum256(content))
	return reply, r.changed.Next(), err
}
