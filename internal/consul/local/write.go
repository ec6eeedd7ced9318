package local

import (
	"cmp"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/consul/check"
)

// useRequestToken gives an entry the token that its registration is authorised with.
func useRequestToken(q *route.Request, token *acl.Secret) {
	if *token != "" && *token != q.Secret() {
		q.Warn("Token in the body is ignored: the entry is synced with the request's token")
	}
	*token = q.Secret()
}

// admit requires needs, and write on the owner of each check that checks would replace.
func (r *Registry) admit(q *route.Request, needs []acl.Need, checks ...check.Definition) error {
	for _, c := range checks {
		if replaced := r.checks[c.ID]; replaced != nil && replaced.ServiceID != c.ServiceID {
			needs = append(needs, r.ownerNeed(acl.Write, replaced.ServiceID))
		}
		if c.AliasNode == "" && r.services[c.AliasService] != nil { // the alias will show that service's health
			needs = append(needs, r.ownerNeed(acl.Read, c.AliasService))
		}
	}
	if err := q.Require(needs...); err != nil {
		return err
	}
	isScript := func(c check.Definition) bool { return c.Type() == check.Script }
	if objection := r.config.Scripts.objection(); objection != "" && slices.ContainsFunc(checks, isScript) {
		return wire.BadRequest("%s", objection)
	}
	return nil
}

// register puts a check in next. One that is there unchanged runs on, but gets
// another try at the catalog, and its full time before its service is deregistered.
func (r *Registry) register(next *entries, c check.Definition) {
	next.putCheck(newMonitor(c, false))
	if m := next.checks[c.ID]; m == r.checks[c.ID] {
		m.sync.settled = false
		r.watchCritical(m)
	}
}

func (r *Registry) registerService(q *route.Request) (any, error) {
	var d Definition
	replace, err := q.Bool("replace-existing-checks")
	if err := cmp.Or(err, decode(q, &d)); err != nil {
		return nil, err
	}
	if err := d.Normalize(); err != nil {
		return nil, err
	}
	for _, warning := range d.Warnings() {
		q.Warn(warning)
	}
	return nil, r.edit(q.Context(), func(next *entries) error {
		if err := r.admitService(q, &d); err != nil {
			return err
		}
		members, err := r.members(d)
		for _, m := range members {
			r.putMember(q, next, m, replace)
		}
		return err
	})
}

// admitService requires all that it takes to register d and its sidecar.
func (r *Registry) admitService(q *route.Request, d *Definition) error {
	var needs []acl.Need
	var checks []check.Definition
	for _, part := range d.Parts() {
		var replaced *catalog.Service
		if old := r.services[part.ID]; old != nil {
			replaced = old.Row
		}
		row := part.instance()
		needs, checks = append(needs, row.WriteNeeds(replaced)...), append(checks, part.Checks...)
		if sidecar := r.orphanedBy(row); sidecar != nil {
			needs = append(needs, sidecar.Row.Need(acl.ServiceWrite))
		}
		if part != d {
			checks = append(checks, part.usualChecks(d.ID)...)
		}
	}
	return r.admit(q, needs, checks...)
}

// putMember puts a service from the API in next, with its checks. With replace, its other checks go.
func (r *Registry) putMember(q *route.Request, next *entries, m member, replace bool) {
	useRequestToken(q, &m.Token)
	next.putService(m.service(false))
	next.services[m.ID].sync.settled = false // even if nothing changed, the caller wants another try
	for _, held := range r.checksOf[m.ID] {
		listed := slices.ContainsFunc(m.Checks, func(c check.Definition) bool { return c.ID == held.ID })
		if replace && !listed && held.Type() != check.Maintenance && next.checks[held.ID] == held {
			delete(next.checks, held.ID)
		}
	}
	for _, c := range m.Checks {
		useRequestToken(q, &c.Token)
		r.register(next, c)
	}
}

func (r *Registry) deregisterService(q *route.Request) (any, error) {
	return nil, r.edit(q.Context(), func(next *entries) error {
		s, err := r.findService(q, acl.ServiceWrite)
		if err != nil {
			return err
		}
		next.dropService(s.Row.ID)
		if sidecar := r.sidecarOf(s.Row.ID); sidecar != nil {
			return q.Require(sidecar.Row.Need(acl.ServiceWrite))
		}
		return nil
	})
}

func (r *Registry) registerCheck(q *route.Request) (any, error) {
	var c check.Definition
	if err := decode(q, &c); err != nil {
		return nil, err
	}
	if err := c.Normalize(); err != nil {
		return nil, err
	}
	useRequestToken(q, &c.Token)
	return nil, r.edit(q.Context(), func(next *entries) error {
		if c.ServiceID != "" && r.services[c.ServiceID] == nil {
			return wire.BadRequest("ServiceID %q does not exist", c.ServiceID)
		}
		if err := r.admit(q, []acl.Need{r.ownerNeed(acl.Write, c.ServiceID)}, c); err != nil {
			return err
		}
		r.register(next, c)
		return nil
	})
}

func (r *Registry) deregisterCheck(q *route.Request) (any, error) {
	return nil, r.edit(q.Context(), func(next *entries) error {
		m, err := r.findCheck(q)
		if err == nil {
			delete(next.checks, m.ID)
		}
		return err
	})
}

func (r *Registry) markCheck(status catalog.Status) func(*route.Request) (any, error) {
	return func(q *route.Request) (any, error) {
		return nil, r.reportTTL(q, check.Result{Status: status, Output: q.Query.Get("note")})
	}
}

func (r *Registry) updateCheck(q *route.Request) (any, error) {
	var result check.Result
	if err := q.Decode(&result); err != nil {
		return nil, err
	}
	if !result.Status.Valid() {
		return nil, wire.BadRequest("Invalid check status %.64q: use passing, warning or critical", result.Status)
	}
	return nil, r.reportTTL(q, result)
}

func (r *Registry) reportTTL(q *route.Request, result check.Result) error {
	return r.locked(q.Context(), func() error {
		m, err := r.findCheck(q)
		if err != nil {
			return err
		}
		if m.Type() != check.TTL {
			return wire.BadRequest("CheckID %q does not have associated TTL", m.ID)
		}
		r.heartbeat(m, result)
		return nil
	})
}

func (r *Registry) maintainService(q *route.Request) (any, error) {
	return nil, r.edit(q.Context(), func(next *entries) error {
		s, err := r.findService(q, acl.ServiceWrite)
		if err != nil {
			return err
		}
		return next.maintain(q, "Service Maintenance Mode", s.Row.ID)
	})
}

func (r *Registry) maintainNode(q *route.Request) (any, error) {
	return nil, r.edit(q.Context(), func(next *entries) error { return next.maintain(q, "Node Maintenance Mode", "") })
}

// maintain adds or drops the critical check that stands for maintenance.
func (e *entries) maintain(q *route.Request, name, serviceID string) error {
	id := check.MaintenanceID(serviceID)
	enable, err := q.Bool("enable")
	switch {
	case err != nil:
		return err
	case q.Query.Get("enable") == "":
		return wire.BadRequest("Missing value for enable")
	case !enable:
		delete(e.checks, id)
		return nil
	}
	if err := catalog.ValidateName("maintenance check ID", id); err != nil {
		return err
	}
	e.putCheck(newMonitor(check.Definition{
		ID: id, Name: name, ServiceID: serviceID, Status: catalog.Critical, Token: q.Secret(),
		Notes: cmp.Or(q.Query.Get("reason"), "Maintenance mode is enabled, and no reason was given."),
	}, false))
	return nil
}
