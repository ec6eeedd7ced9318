package query

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/consul/session"
)

// Limits on a query's name, which DNS could not exceed, and on its whole definition.
const (
	maxName       = 255
	maxDefinition = 64 << 10
)

// A definition is a query as clients send it.
type definition struct {
	Name, Session string
	Token         acl.Secret
	Template      Template
	DNS           DNS
	Service       struct {
		Selector
		Failover struct {
			Failover
			Targets []struct {
				Target
				unsupportedScope
			}
		}
		unsupportedScope
	}
}

// unsupportedScope holds the fields that name peers, sameness groups, namespaces and partitions, which Muster lacks.
type unsupportedScope struct{ Peer, SamenessGroup, Namespace, Partition string }

func (e unsupportedScope) check() error {
	switch {
	case e.Peer != "":
		return invalid("Peer is set, and Muster has no peers")
	case e.SamenessGroup != "":
		return invalid("SamenessGroup is set, and Muster has no sameness groups")
	case cmp.Or(e.Namespace, "default") != "default" || cmp.Or(e.Partition, "default") != "default":
		return invalid("Namespace or Partition is set, and Muster's Consul API has neither")
	}
	return nil
}

func invalid(format string, args ...any) error {
	return wire.BadRequest("Invalid prepared query: "+format, args...)
}

// decode returns the request's query, with that ID.
func decode(r *route.Request, id string) (*Query, error) {
	var d definition
	if err := r.Decode(&d); err != nil {
		return nil, err
	}
	q := &Query{ID: id, Name: d.Name, Session: strings.ToLower(d.Session), Token: d.Token, Template: d.Template, Service: d.Service.Selector, DNS: d.DNS}
	failover := &q.Service.Failover
	*failover = d.Service.Failover.Failover
	err := d.Service.check()
	for _, target := range d.Service.Failover.Targets {
		failover.Targets = append(failover.Targets, target.Target)
		err = cmp.Or(err, target.check())
	}
	if !q.isTemplate() && q.Template != (Template{}) {
		r.Warn("Template has no effect without a Type")
	}
	warnOfNear(r, q.Service.Near)
	return q, cmp.Or(err, q.validate())
}

func warnOfNear(r *route.Request, near string) {
	if near == "_ip" {
		r.Warn("Near = _ip has no effect: name a node, or use _agent")
	}
}

func (q *Query) validate() error {
	ttl, err := time.ParseDuration(cmp.Or(q.DNS.TTL, "0"))
	switch {
	case err != nil || ttl < 0:
		return invalid("DNS.TTL %.64q is not a duration such as \"10s\"", q.DNS.TTL)
	case len(q.Name) > maxName:
		return invalid("its Name is %d bytes long, limit %d", len(q.Name), maxName)
	case !q.named() && q.Session == "":
		return invalid("Must be bound to a session, or have a Name")
	case q.Service.Service == "":
		return invalid("Must provide a Service name to query")
	case q.Service.Failover.NearestN < 0:
		return invalid("Failover.NearestN must be 0 or more")
	case q.Token == acl.Hidden:
		return invalid("its Token is the placeholder %s: send the token itself, or none", acl.Hidden)
	case !slices.Contains([]string{"", PrefixMatch}, q.Template.Type):
		return invalid("Template.Type %.64q is not %s", q.Template.Type, PrefixMatch)
	}
	if q.isTemplate() {
		if _, err := q.render("", 0); err != nil {
			return invalid("%v", err)
		}
	}
	if q.Session != "" {
		err = session.ValidateID(q.Session)
	}
	return cmp.Or(err, catalog.ValidateName("query name", q.Name), catalog.ValidateName("service name", q.Service.Service),
		catalog.ValidateMeta("node", q.Service.NodeMeta), catalog.ValidateMeta("service", q.Service.ServiceMeta))
}
