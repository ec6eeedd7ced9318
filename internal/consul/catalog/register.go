package catalog

import (
	"cmp"
	"context"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/store"
)

// A Registration stores a node and, on it, an instance and checks, all or nothing.
type Registration struct {
	Node           Node
	SkipNodeUpdate bool // leave the node as it is, if it exists
	Service        *Service
	Checks         []Check
}

// Normalize fills in defaults, and refuses a registration that cannot be stored.
func (reg *Registration) Normalize() error {
	if err := reg.Node.Validate(); err != nil {
		return err
	}
	if reg.Node.Address == "" && !reg.SkipNodeUpdate {
		return wire.BadRequest("Must provide address if SkipNodeUpdate is not set")
	}
	if reg.Service != nil {
		if err := reg.Service.Normalize(); err != nil {
			return err
		}
	}
	for i := range reg.Checks {
		check := &reg.Checks[i]
		if check.Node != "" && fold(check.Node) != fold(reg.Node.Node) {
			return wire.BadRequest("Check %.200q names the node %.200q, but the registration is for %q", check.CheckID, check.Node, reg.Node.Node)
		}
		check.Node = reg.Node.Node
		if err := check.Normalize(); err != nil {
			return err
		}
	}
	return nil
}

func (reg *Registration) changesNode(s *store.Snapshot) bool {
	stored := GetNode(s, reg.Node.Node)
	return stored == nil || !reg.SkipNodeUpdate && !reg.Node.Same(stored)
}

// Needs returns what it takes to apply reg to s. A node that stays as it is needs nothing.
func (reg *Registration) Needs(s *store.Snapshot) []acl.Need {
	var needs []acl.Need
	if reg.changesNode(s) {
		needs = reg.Node.WriteNeeds(s)
	}
	if reg.Service != nil {
		needs = append(needs, reg.Service.WriteNeeds(GetService(s, reg.Node.Node, reg.Service.ID))...)
	}
	for _, check := range reg.Checks {
		for _, need := range check.WriteNeeds(s, reg.Service) {
			if !slices.Contains(needs, need) {
				needs = append(needs, need)
			}
		}
	}
	return needs
}

// A clearance is part of the commands of this package and of those that build on it.
func init() {
	store.Enum(store.Level1, acl.One, acl.AnyCase, acl.Tree, acl.Stem, acl.Somewhere, acl.Folded)
}

type registerArgs struct {
	Registration Registration
	Clearance    acl.Clearance
}

var register = store.NewCommand("catalog.register", func(tx *store.Tx, args registerArgs) (struct{}, error) {
	reg := &args.Registration
	err := args.Clearance.Cover(reg.Needs(tx.Snapshot)...)
	if err == nil && reg.changesNode(tx.Snapshot) {
		_, err = PutNode(tx, reg.Node)
	}
	if err == nil && reg.Service != nil {
		_, err = PutService(tx, reg.Node.Node, *reg.Service)
	}
	for i := 0; err == nil && i < len(reg.Checks); i++ {
		_, err = PutCheck(tx, reg.Checks[i])
	}
	return struct{}{}, err
})

// Register applies a normalized registration whose Needs are in clearance.
func Register(ctx context.Context, log store.Log, reg Registration, clearance acl.Clearance) error {
	_, err := register.Run(ctx, log, registerArgs{reg, clearance})
	return err
}

// A Deregistration removes an instance, else a check, else the whole node.
type Deregistration struct {
	Node      string
	ServiceID string `json:",omitempty"`
	CheckID   string `json:",omitempty"`
}

// Needs returns what it takes to apply d to s, for a caller that holds(need).
// Write on the node suffices; failing that, write on the instance concerned.
func (d Deregistration) Needs(s *store.Snapshot, holds func(acl.Need) bool) acl.Need {
	onNode := nodeWriteNeed(s, d.Node)
	if holds(onNode) {
		return onNode
	}
	if service := GetService(s, d.Node, d.ServiceID); service != nil {
		return service.Need(acl.ServiceWrite)
	}
	if check := GetCheck(s, d.Node, d.CheckID); d.ServiceID == "" && check != nil && check.ServiceID != "" {
		return check.OwnerNeed(s, acl.Write)
	}
	return onNode
}

// Apply removes what d names. What is absent already is no error.
func (d Deregistration) Apply(tx *store.Tx) {
	switch {
	case d.ServiceID != "":
		DeleteService(tx, d.Node, d.ServiceID)
	case d.CheckID != "":
		DeleteCheck(tx, d.Node, d.CheckID)
	default:
		DeleteNode(tx, d.Node)
	}
}

type deregisterArgs struct {
	Deregistration Deregistration
	Clearance      acl.Clearance
}

var deregister = store.NewCommand("catalog.deregister", func(tx *store.Tx, args deregisterArgs) (struct{}, error) {
	holds := func(need acl.Need) bool { return args.Clearance.Cover(need) == nil }
	err := args.Clearance.Cover(args.Deregistration.Needs(tx.Snapshot, holds))
	if err == nil {
		args.Deregistration.Apply(tx)
	}
	return struct{}{}, err
})

// Deregister applies a deregistration whose Needs are in clearance.
func Deregister(ctx context.Context, log store.Log, d Deregistration, clearance acl.Clearance) error {
	_, err := deregister.Run(ctx, log, deregisterArgs{d, clearance})
	return err
}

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
	if err := cmp.Or(r.CheckDatacenter(body.Datacenter), reg.Normalize()); err != nil {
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

// Bounds on one call of the register route, which may carry the output of all of an instance's checks.
const (
	maxRegisteredChecks = 1024
	maxRegistration     = 8 << 20
)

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
