package enrol

import (
	"net/http"

	"github.com/hashicorp/serf/serf"

	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/ops/member"
)

// This file compares what an agent says of itself with its machine's row. Every agent has the gossip key, so gossip alone proves nothing.

// Vouches reports whether a member of gossip has the name, node ID, role and address of a machine. In a cluster that is not managed, any member does.
func (s *Service) Vouches(gossiped serf.Member) bool {
	if !s.Managed {
		return true
	}
	m := named(s.state(), gossiped.Name)
	profile := member.ProfileOf(gossiped)
	return m != nil && m.Name == gossiped.Name && m.NodeID == profile.NodeID && m.Server == profile.Server && m.Address == gossiped.Addr.String()
}

// MayBePeer reports whether a node ID is that of a machine that joined as a server. In a cluster that is not managed, any may be a Raft peer.
func (s *Service) MayBePeer(nodeID string) bool {
	if !s.Managed {
		return true
	}
	m := machinesByNodeID.First(s.state(), nodeID)
	return m != nil && m.Server && !m.IsEvicted()
}

// CheckSenders refuses a request on the cluster port whose agent names itself otherwise than its machine.
// On the Nomad API an agent goes by a node's ID, which CheckNodeName ties to the machine.
func (s *Service) CheckSenders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sender := link.SenderOf(r.Header)
		m := Machines.Get(s.state(), string(keyOf(cluster.PeerCertificate(r.Context()))))
		if m != nil && sender.API == wire.Consul && sender.Agent != m.Name {
			http.Error(w, "Permission denied: this machine joined under another name", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
