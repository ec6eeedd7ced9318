package local

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/consul/check"
)

// A healthReply is an instance with its checks and its node's. The status counts
// them all, whether or not the caller may see the node's.
type healthReply struct {
	AggregatedStatus string
	Service          *serviceReply
	Checks           []*catalog.Check
}

func (r *Registry) health(q *route.Request, s *service) healthReply {
	own, ofNode := r.rows(r.config.NodeName, s.Row.ID), r.rows(r.config.NodeName, "")
	reply := healthReply{aggregate(slices.Concat(own, ofNode)), r.reply(s.row()), own}
	if len(ofNode) > 0 && q.FilterRow(r.ownerNeed(acl.Read, "")) {
		reply.Checks = append(reply.Checks, ofNode...)
	}
	return reply
}

func aggregate(checks []*catalog.Check) string {
	status := catalog.Passing
	for _, c := range checks {
		if c.Type == string(check.Maintenance) {
			return c.Type
		}
		status = status.Worse(c.Status)
	}
	return string(status)
}

func (r *Registry) healthByID(q *route.Request) (any, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, err := r.findService(q, acl.ServiceRead)
	if err != nil {
		return nil, err
	}
	reply := r.health(q, s)
	return verdict(q, reply.AggregatedStatus, reply), nil
}

func (r *Registry) healthByName(q *route.Request) (any, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	name, checks := q.PathValue("name"), r.rows(r.config.NodeName, "")
	if err := q.Require(acl.ServiceRead.On(name).AsSidecar()); err != nil {
		return nil, err
	}
	var replies []healthReply
	for id, s := range r.services {
		if s.Row.Service == name && q.Allows(s.Row.Need(acl.ServiceRead)) {
			replies, checks = append(replies, r.health(q, s)), append(checks, r.rows(r.config.NodeName, id)...)
		}
	}
	if replies == nil {
		return nil, wire.NotFound("ServiceName %.200q not found", name)
	}
	slices.SortFunc(replies, func(a, b healthReply) int { return cmp.Compare(a.Service.ID, b.Service.ID) })
	return verdict(q, aggregate(checks), replies), nil
}

// verdict puts the status where a load balancer reads it: in the HTTP status.
func verdict(q *route.Request, status string, body any) route.Reply {
	code := http.StatusServiceUnavailable
	switch catalog.Status(status) {
	case catalog.Passing:
		code = http.StatusOK
	case catalog.Warning:
		code = http.StatusTooManyRequests
	}
	q.ReplyHeader().Set("X-Consul-Reason", status)
	if format := q.Query.Get("format"); format == "text" || format == "" && strings.HasPrefix(q.Header.Get("Accept"), "text/plain") {
		return route.Text(code, status)
	}
	return route.Reply{Status: code, JSON: body}
}
