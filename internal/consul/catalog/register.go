package catalog

import (
	"context"
	"slices"

	"muster/internal/acl"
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

// The commands of this package, and of those that import it, carry an acl.Clearance, whose needs hold these scopes.
func init() {
	store.Enum(store.Level1, acl.One, acl.AnyCase, acl.Tree, acl.Stem, acl.Somewhere, acl.Folded)
}

type registerArgs struct {
	Registration Registration
	Clearance    acl.Clearance
}

var register = store.NewCommand("catalog.register", func(tx *store.Tx, args registerArgs) (struct{}, error) {
	if err := args.Clearance.Cover(args.Registration.Needs(tx.Snapshot)...); err != nil {
		return struct{}{}, err
	}
	return struct{}{}, args.Registration.apply(tx)
})

func (reg *Registration) apply(tx *store.Tx) error {
	if reg.changesNode(tx.Snapshot) {
		if _, err := PutNode(tx, reg.Node); err != nil {
			return err
		}
	}
	if reg.Service != nil {
		if _, err := PutService(tx, reg.Node.Node, *reg.Service); err != nil {
			return err
		}
	}
	for _, check := range reg.Checks {
		if _, err := PutCheck(tx, check); err != nil {
			return err
		}
	}
	return nil
}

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
	onNode := NodeWriteNeed(s, d.Node)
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

// Apply removes what d names. It is no error if that does not exist.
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
