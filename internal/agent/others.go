package agent

import (
	"github.com/hashicorp/serf/serf"

	"muster/internal/access"
	"muster/internal/discovery/member"
	"muster/internal/store"
	"muster/internal/workload/node"
)

// otherAgents lists, on a server, the datacenter's other agents that have not left: those in gossip, and the scheduler's clients.
func (a *Agent) otherAgents() (others []access.Agent) {
	for _, m := range a.pool.Members() {
		if m.Name != a.link.NodeName && m.Status != serf.StatusLeft {
			others = append(others, access.Agent{Name: m.Name, Caller: m.Name, Old: member.ProfileOf(m).Level < store.Level2, Down: m.Status != serf.StatusAlive})
		}
	}
	for n := range node.Table.Scan(a.server.Store().Snapshot(), "") {
		if n.ID != a.usage.NodeID {
			others = append(others, access.Agent{Name: n.Name, Caller: n.ID, Old: n.Level() < store.Level2, Down: !n.Up()})
		}
	}
	return others
}
