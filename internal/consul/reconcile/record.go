package reconcile

import (
	"cmp"
	"errors"
	"strings"

	"github.com/hashicorp/serf/serf"

	"muster/internal/consul/catalog"
	"muster/internal/ops/member"
	"muster/internal/store"
)

// A liveMember is what the catalog should hold for one agent that is alive in gossip.
type liveMember struct {
	Node    catalog.Node // ID, name, address and datacenter
	Health  catalog.Check
	Service *catalog.Service // if it is a server
}

func newLiveMember(m serf.Member) (liveMember, error) {
	profile := member.ProfileOf(m)
	live := liveMember{
		Node: catalog.Node{ID: profile.NodeID, Node: m.Name, Address: cmp.Or(profile.Address, m.Addr.String()), Datacenter: profile.Datacenter},
		Health: catalog.Check{
			Node: m.Name, CheckID: catalog.SerfCheckID, Name: "Serf Health Status",
			Status: catalog.Passing, Output: "Agent alive and reachable",
		},
	}
	if !profile.Server {
		return live, live.Node.Validate()
	}
	live.Service = &catalog.Service{Service: catalog.ServerService, Port: profile.Port, Meta: map[string]string{
		"raft_version": m.Tags["raft_vsn"], "version": strings.Split(m.Tags["build"], ":")[0], "muster_version": m.Tags["muster"],
	}}
	badService := live.Service.Normalize()
	return live, errors.Join(live.Node.Validate(), badService)
}

// node returns the row to store. Metadata and tagged addresses are the agent's own to report.
func (live *liveMember) node(stored *catalog.Node) catalog.Node {
	node := live.Node
	if stored != nil {
		node.Meta = stored.Meta
		node.TaggedAddresses = stored.TaggedAddresses
		node.Locality = stored.Locality
	}
	return node
}

// nameIsExternal reports whether the member's name belongs to an external node, one that has rows but no agent.
// Joining takes no token, so it must not give an agent power over that node's rows.
func (live *liveMember) nameIsExternal(state *store.Snapshot) bool {
	stored := catalog.GetNode(state, live.Node.Node)
	return stored != nil && !strings.EqualFold(stored.ID, live.Node.ID) && !catalog.IsAgent(state, stored.Node) &&
		len(catalog.ServicesOn(state, stored.Node))+len(catalog.ChecksOn(state, stored.Node)) > 0
}

func (live *liveMember) recorded(state *store.Snapshot) bool {
	stored := catalog.GetNode(state, live.Node.Node)
	service := catalog.GetService(state, live.Node.Node, catalog.ServerService)
	node := live.node(stored)
	return node.Same(stored) && live.Health.Same(catalog.GetCheck(state, live.Node.Node, catalog.SerfCheckID)) &&
		(live.Service == nil && service == nil || live.Service != nil && live.Service.Same(service))
}

var record = store.NewCommand("member.record", func(tx *store.Tx, live liveMember) (struct{}, error) {
	name := live.Node.Node
	if stored := catalog.GetNode(tx.Snapshot, name); stored != nil && stored.ID != "" && !strings.EqualFold(stored.ID, live.Node.ID) {
		catalog.DeleteNode(tx, name) // another machine has the name now, and gossip allows it only one holder
	}
	_, err := catalog.PutNode(tx, live.node(catalog.GetNode(tx.Snapshot, name)))
	if err == nil {
		_, err = catalog.PutCheck(tx, live.Health)
	}
	if live.Service == nil {
		catalog.DeleteService(tx, name, catalog.ServerService)
	} else if err == nil {
		_, err = catalog.PutService(tx, name, *live.Service)
	}
	return struct{}{}, err
})

// A lostMember is a node whose agent has failed or, if Gone, has left or been forgotten.
type lostMember struct {
	Name, ID string
	Gone     bool
}

var lose = store.NewCommand("member.lose", func(tx *store.Tx, l lostMember) (struct{}, error) {
	stored := catalog.GetNode(tx.Snapshot, l.Name)
	health := catalog.GetCheck(tx.Snapshot, l.Name, catalog.SerfCheckID)
	if stored == nil || health == nil || stored.ID != l.ID { // the name has a new holder
		return struct{}{}, nil
	}
	if l.Gone {
		catalog.DeleteNode(tx, l.Name)
		return struct{}{}, nil
	}
	failed := *health
	failed.Status = catalog.Critical
	failed.Output = "Agent not live or unreachable"
	_, err := catalog.PutCheck(tx, failed)
	return struct{}{}, err
})
