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
	s := liveMember{
		Node: catalog.Node{ID: profile.NodeID, Node: m.Name, Address: cmp.Or(profile.Address, m.Addr.String()), Datacenter: profile.Datacenter},
		Health: catalog.Check{
			Node: m.Name, CheckID: catalog.SerfCheckID, Name: "Serf Health Status",
			Status: catalog.Passing, Output: "Agent alive and reachable",
		},
	}
	if !profile.Server {
		return s, s.Node.Validate()
	}
	s.Service = &catalog.Service{Service: catalog.ServerService, Port: profile.Port, Meta: map[string]string{
		"raft_version": m.Tags["raft_vsn"], "version": strings.Split(m.Tags["build"], ":")[0], "muster_version": m.Tags["muster"],
	}}
	badService := s.Service.Normalize()
	return s, errors.Join(s.Node.Validate(), badService)
}

// node returns the row to store. Metadata and tagged addresses are the agent's own to report.
func (s *liveMember) node(stored *catalog.Node) catalog.Node {
	node := s.Node
	if stored != nil {
		node.Meta = stored.Meta
		node.TaggedAddresses = stored.TaggedAddresses
		node.Locality = stored.Locality
	}
	return node
}

// nameIsExternal reports whether the member's name belongs to an external node, one that has rows but no agent.
// Joining takes no token, so it must not give an agent power over that node's rows.
func (s *liveMember) nameIsExternal(state *store.Snapshot) bool {
	stored := catalog.GetNode(state, s.Node.Node)
	return stored != nil && !strings.EqualFold(stored.ID, s.Node.ID) && !catalog.IsAgent(state, stored.Node) &&
		len(catalog.ServicesOn(state, stored.Node))+len(catalog.ChecksOn(state, stored.Node)) > 0
}

func (s *liveMember) recorded(state *store.Snapshot) bool {
	stored := catalog.GetNode(state, s.Node.Node)
	service := catalog.GetService(state, s.Node.Node, catalog.ServerService)
	node := s.node(stored)
	return node.Same(stored) && s.Health.Same(catalog.GetCheck(state, s.Node.Node, catalog.SerfCheckID)) &&
		(s.Service == nil && service == nil || s.Service != nil && s.Service.Same(service))
}

var record = store.NewCommand("member.record", func(tx *store.Tx, s liveMember) (struct{}, error) {
	name := s.Node.Node
	if stored := catalog.GetNode(tx.Snapshot, name); stored != nil && stored.ID != "" && !strings.EqualFold(stored.ID, s.Node.ID) {
		catalog.DeleteNode(tx, name) // another machine has the name now, and gossip allows it only one holder
	}
	_, err := catalog.PutNode(tx, s.node(catalog.GetNode(tx.Snapshot, name)))
	if err == nil {
		_, err = catalog.PutCheck(tx, s.Health)
	}
	if s.Service == nil {
		catalog.DeleteService(tx, name, catalog.ServerService)
	} else if err == nil {
		_, err = catalog.PutService(tx, name, *s.Service)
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
