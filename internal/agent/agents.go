package agent

import (
	"github.com/hashicorp/serf/serf"

	"muster/internal/auth/usage"
	"muster/internal/consul/catalog"
	"muster/internal/nomad/server/state"
	"muster/internal/ops/member"
	"muster/internal/ops/upgrade"
	"muster/internal/store"
)

// otherAgents lists, on a server, the datacenter's other agents that have not left: those in gossip, and the scheduler's clients.
func (a *Agent) otherAgents() (others []usage.Agent) {
	for _, m := range a.cluster.pool.Members() {
		if m.Name != a.cluster.link.NodeName && m.Status != serf.StatusLeft {
			others = append(others, usage.Agent{Name: m.Name, Caller: m.Name, Old: member.ProfileOf(m).Level < store.Level2, Down: m.Status != serf.StatusAlive})
		}
	}
	for n := range state.Nodes.Scan(a.cluster.server.Store().Snapshot(), "") {
		if n.ID != a.auth.usage.NodeID {
			others = append(others, usage.Agent{Name: n.Name, Caller: n.ID, Old: n.Level() < store.Level2, Down: !n.Up()})
		}
	}
	return others
}

// catalogAgents names the catalog's nodes that were registered from gossip.
func catalogAgents(snapshot *store.Snapshot) (names []string) {
	for n := range catalog.Nodes.Scan(snapshot, "") {
		if catalog.GetCheck(snapshot, n.Node, catalog.SerfCheckID) != nil {
			names = append(names, n.Node)
		}
	}
	return names
}

// schedulerNodes lists the nodes that run tasks, with their versions.
func schedulerNodes(snapshot *store.Snapshot) (agents []upgrade.Agent) {
	for n := range state.Nodes.Scan(snapshot, "") {
		agents = append(agents, upgrade.Agent{Name: n.Name, Role: upgrade.Client, Version: n.Version(), Level: n.Level(), Down: !n.Up()})
	}
	return agents
}
