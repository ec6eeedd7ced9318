package catalog

import (
	"cmp"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/route"
	"muster/internal/api/wire"
)

// Bounds on one call of the register route, which may carry the output of all of an instance's checks.
const (
	maxRegisteredChecks = 1024
	maxRegistration     = 8 << 20
)

func (a api) register(r *route.Request) (any, error) {
	var body struct {
		ID, Node, Address, Datacenter string
		TaggedAddresses               map[string]string
		NodeMeta                      map[string]string `key:"node_meta,meta"`
		Locality                      *Locality
		SkipNodeUpdate                bool
		Service                       *Service
		Check                         *Check
		Checks                        []Check
	}
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	reg := Registration{SkipNodeUpdate: body.SkipNodeUpdate, Service: body.Service, Checks: body.Checks, Node: Node{
		ID: body.ID, Node: body.Node, Address: body.Address, Datacenter: a.datacenter,
		TaggedAddresses: body.TaggedAddresses, Meta: body.NodeMeta, Locality: body.Locality,
	}}
	if body.Check != nil {
		reg.Checks = append(reg.Checks, *body.Check)
	}
	if len(reg.Checks) > maxRegisteredChecks {
		return nil, wire.BadRequest("A registration holds %d checks, limit %d", len(reg.Checks), maxRegisteredChecks)
	}
	if err := r.CheckDatacenter(body.Datacenter); err != nil {
		return nil, err
	}
	if err := reg.Normalize(); err != nil {
		return nil, err
	}
	needs := reg.Needs(r.State)
	if len(needs) == 0 { // nothing would change, and a caller with no rights must not fill the log
		if len(reg.Checks) > 0 {
			return nil, unknownService(reg.Checks[0])
		}
		return true, r.Require()
	}
	return guard.CheckedWrite(r, needs, func(clearance acl.Clearance) (bool, error) {
		return true, Register(r.Context(), r, reg, clearance)
	})
}

func (a api) deregister(r *route.Request) (any, error) {
	var body struct {
		Deregistration
		Datacenter string
	}
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	d := body.Deregistration
	if d.Node == "" {
		return nil, wire.BadRequest("Must provide node")
	}
	if err := cmp.Or(r.CheckDatacenter(body.Datacenter), ValidateName("node name", d.Node)); err != nil {
		return nil, err
	}
	if d.ServiceID == "" && d.CheckID == "" {
		if err := checkWholeNode(r); err != nil {
			return nil, err
		}
	}
	if d.ServiceID != "" && d.CheckID != "" {
		r.Warn("CheckID has no effect beside ServiceID: only the instance and its own checks are removed")
	}
	need := d.Needs(r.State, r.Allows)
	if !r.Allows(need) && d.ServiceID != "" && GetService(r.State, d.Node, d.ServiceID) == nil {
		// Someone who may write the service, and removes it twice, must not be told to get node:write.
		return nil, wire.NotFound("Unknown service ID %.200q on node %q", d.ServiceID, d.Node)
	}
	return guard.CheckedWrite(r, []acl.Need{need}, func(clearance acl.Clearance) (bool, error) {
		return true, Deregister(r.Context(), r, d, clearance)
	})
}
