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

func (r *Registry) health(req *route.Request, s *serviceEntry) healthReply {
	own := r.rows(r.config.NodeName, s.Row.ID)
	ofNode := r.rows(r.config.NodeName, "")
	reply := healthReply{aggregate(slices.Concat(own, ofNode)), r.reply(s.row()), own}
	if len(ofNode) > 0 && req.FilterRow(r.ownerNeed(acl.Read, "")) {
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

func (r *Registry) healthByID(req *route.Request) (any, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, err := r.findService(req, acl.ServiceRead)
	if err != nil {
		return nil, err
	}
	reply := r.health(req, s)
	return healthResponse(req, reply.AggregatedStatus, reply), nil
}

func (r *Registry) healthByName(req *route.Request) (any, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	name := req.PathValue("name")
	if err := req.Require(acl.ServiceRead.On(name).AsSidecar()); err != nil {
		return nil, err
	}
	var replies []healthReply
	checks := r.rows(r.config.NodeName, "")
	for id, s := range r.services {
		if s.Row.Service == name && req.Allows(s.Row.Need(acl.ServiceRead)) {
			replies = append(replies, r.health(req, s))
			checks = append(checks, r.rows(r.config.NodeName, id)...)
		}
	}
	if replies == nil {
		return nil, wire.NotFound("ServiceName %.200q not found", name)
	}
	slices.SortFunc(replies, func(a, b healthReply) int { return cmp.Compare(a.Service.ID, b.Service.ID) })
	return healthResponse(req, aggregate(checks), replies), nil
}

// healthResponse puts the health status in the HTTP status, where a load balancer reads it.
func healthResponse(req *route.Request, status string, body any) route.Reply {
	code := http.StatusServiceUnavailable
	switch catalog.Status(status) {
	case catalog.Passing:
		code = http.StatusOK
	case catalog.Warning:
		code = http.StatusTooManyRequests
	}
	req.ReplyHeader().Set("X-Consul-Reason", status)
	if format := req.Query.Get("format"); format == "text" || format == "" && strings.HasPrefix(req.Header.Get("Accept"), "text/plain") {
		return route.Text(code, status)
	}
	return route.Reply{Status: code, JSON: body}
}
