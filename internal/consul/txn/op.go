package txn

import (
	"cmp"
	"fmt"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/consul/kv"
	"muster/internal/store"
)

// An op is one step of a transaction. Exactly one field is set.
type op struct {
	KV      *kv.Op     `cbor:",omitempty"`
	Node    *nodeOp    `cbor:",omitempty"`
	Service *serviceOp `cbor:",omitempty"`
	Check   *checkOp   `cbor:",omitempty"`
}

// A result is one row that an op returns. Exactly one of the rows is set.
type result struct {
	KV      *kv.Entry        `json:",omitempty"`
	Node    *catalog.Node    `json:",omitempty"`
	Service *catalog.Service `json:",omitempty"`
	Check   *catalog.Check   `json:",omitempty"`

	checkNeed acl.Need // what it takes to see Check, by the owner that it had when the op ran
}

// A verb is what an op does to a catalog row.
type verb string

const (
	get       verb = "get"
	set       verb = "set"
	cas       verb = "cas"
	remove    verb = "delete"
	removeCAS verb = "delete-cas"
)

func init() { store.Enum(store.Level1, get, set, cas, remove, removeCAS) }

func (v verb) stores() bool { return v == set || v == cas }

type nodeOp struct {
	Verb verb
	Node catalog.Node
}

type serviceOp struct {
	Verb    verb
	Node    string
	Service catalog.Service
}

type checkOp struct {
	Verb  verb
	Check catalog.Check
}

// target returns a catalog op's verb, the row that it concerns, and the index that it expects there.
func (o *op) target() (verb, catalog.Deregistration, uint64) {
	switch {
	case o.Node != nil:
		return o.Node.Verb, catalog.Deregistration{Node: o.Node.Node.Node}, o.Node.Node.ModifyIndex
	case o.Service != nil:
		return o.Service.Verb, catalog.Deregistration{Node: o.Service.Node, ServiceID: o.Service.Service.ID}, o.Service.Service.ModifyIndex
	}
	return o.Check.Verb, catalog.Deregistration{Node: o.Check.Check.Node, CheckID: o.Check.Check.CheckID}, o.Check.Check.ModifyIndex
}

func (o *op) writes() bool {
	if o.KV != nil {
		return o.KV.Writes()
	}
	v, _, _ := o.target()
	return v != get
}

// normalize fills in defaults, and refuses an op that could not be applied to any state.
func (o *op) normalize(config Config) error {
	kinds := 0
	for _, isSet := range []bool{o.KV != nil, o.Node != nil, o.Service != nil, o.Check != nil} {
		if isSet {
			kinds++
		}
	}
	if kinds != 1 {
		return wire.BadRequest("an operation has exactly one of KV, Node, Service and Check")
	}
	if o.KV != nil {
		return o.KV.Validate(config.MaxValueSize)
	}
	if o.Node != nil && o.Node.Verb == get && o.Node.Node.ID != "" { // the ID wins, and op.stored uses it only if there is no name
		o.Node.Node.Node = ""
	}
	v, row, _ := o.target()
	switch {
	case !v.stores() && v != get && v != remove && v != removeCAS:
		return wire.BadRequest("unknown verb %.64q", v)
	case row.Node == "" && (o.Node == nil || v != get || o.Node.Node.ID == ""):
		return wire.BadRequest("Must provide node")
	case v.stores() && o.Node != nil && o.Node.Node.Address == "":
		return wire.BadRequest("Must provide address")
	case v.stores() && o.Node != nil:
		o.Node.Node.Datacenter = config.Datacenter
		return o.Node.Node.Validate()
	case v.stores() && o.Service != nil:
		if err := o.Service.Service.Normalize(); err != nil {
			return err
		}
	case v.stores():
		if err := o.Check.Check.Normalize(); err != nil {
			return err
		}
	case o.Node == nil && row.ServiceID == "" && row.CheckID == "": // it would stand for the whole node
		return wire.BadRequest("Must provide the ID of the service or check")
	}
	return catalog.ValidateName("node name", row.Node)
}

// needs returns what it takes to apply o to s, for a caller that holds(need).
// The rows that an op fetches are filtered instead.
func (o *op) needs(s *store.Snapshot, holds func(acl.Need) bool) []acl.Need {
	if o.KV != nil && o.KV.Fetches() {
		return nil
	}
	if o.KV != nil {
		return []acl.Need{o.KV.Need()}
	}
	switch v, row, _ := o.target(); {
	case v == get:
		return nil
	case !v.stores():
		return []acl.Need{row.Needs(s, holds)}
	case o.Node != nil:
		return o.Node.Node.WriteNeeds(s)
	case o.Service != nil:
		return o.Service.Service.WriteNeeds(catalog.GetService(s, row.Node, row.ServiceID))
	}
	return o.Check.Check.WriteNeeds(s, nil)
}

// stored returns the catalog row that o concerns and its modify index, which is 0 if there is none.
func (o *op) stored(s *store.Snapshot) (found result, index uint64) {
	switch _, row, _ := o.target(); {
	case o.Node != nil:
		if row.Node != "" {
			found.Node = catalog.GetNode(s, row.Node)
		} else {
			found.Node = catalog.FindNode(s, o.Node.Node.ID)
		}
		if found.Node != nil {
			index = found.Node.ModifyIndex
		}
	case o.Service != nil:
		found.Service = catalog.GetService(s, row.Node, row.ServiceID)
		if found.Service != nil {
			index = found.Service.ModifyIndex
		}
	default:
		found.Check = catalog.GetCheck(s, row.Node, row.CheckID)
		if found.Check != nil {
			index = found.Check.ModifyIndex
			found.checkNeed = found.Check.OwnerNeed(s, acl.Read)
			if found.Check.ServiceID == "" { // here, unlike in lists, clients expect null
				found.Check = new(*found.Check)
				found.Check.ServiceTags = nil
			}
		}
	}
	return found, index
}

func (o *op) describe() string {
	switch _, row, _ := o.target(); {
	case o.Node != nil:
		return fmt.Sprintf("node %q", cmp.Or(row.Node, o.Node.Node.ID))
	case o.Service != nil:
		return fmt.Sprintf("service %q on node %q", row.ServiceID, row.Node)
	default:
		return fmt.Sprintf("check %q on node %q", row.CheckID, row.Node)
	}
}

// read runs an op that does not write.
func (o *op) read(s *store.Snapshot) ([]result, error) {
	if o.KV != nil {
		return o.kvResults(o.KV.Read(s))
	}
	found, index := o.stored(s)
	if index == 0 {
		return nil, fmt.Errorf("%s doesn't exist", o.describe())
	}
	return []result{found}, nil
}

func (o *op) apply(tx *store.Tx) ([]result, error) {
	if !o.writes() {
		return o.read(tx.Snapshot)
	}
	if o.KV != nil {
		return o.kvResults(o.KV.Apply(tx))
	}
	v, row, expected := o.target()
	if _, index := o.stored(tx.Snapshot); (v == cas || v == removeCAS) && index != expected {
		return nil, fmt.Errorf("%s has another modify index: index is stale", o.describe())
	}
	var written result
	var err error
	switch {
	case !v.stores():
		row.Apply(tx)
		return nil, nil
	case o.Node != nil:
		written.Node, err = catalog.PutNode(tx, o.Node.Node)
	case o.Service != nil:
		written.Service, err = catalog.PutService(tx, row.Node, o.Service.Service)
	default:
		written.Check, err = catalog.PutCheck(tx, o.Check.Check)
		if err == nil {
			written.checkNeed = written.Check.OwnerNeed(tx.Snapshot, acl.Read)
		}
	}
	return []result{written}, err
}

// kvResults turns entries into results, which carry values only if o asked for them.
func (o *op) kvResults(entries []*kv.Entry, err error) ([]result, error) {
	results := make([]result, len(entries))
	for i, entry := range entries {
		if !o.KV.Fetches() {
			bare := *entry
			bare.Value = nil
			entry = &bare
		}
		results[i].KV = entry
	}
	return results, err
}
