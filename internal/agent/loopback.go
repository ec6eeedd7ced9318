package agent

import (
	"context"
	"fmt"
	"net/netip"

	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/nomad/server/state"
)

// checkNodesCanReachLoopback stops a server that has fallen back to loopback although it has nodes on other
// machines, before it marks them down. Only the state tells of them, so the configuration's check cannot.
func (a *Agent) checkNodesCanReachLoopback() cluster.LeaderTask {
	elsewhere := func(n *state.Node) bool {
		api, _ := netip.ParseAddrPort(n.HTTPAddr)
		network, _ := netip.ParseAddr(n.Attributes["unique.network.ip-address"])
		return isForeign(api.Addr()) || isForeign(network)
	}
	check := func(context.Context) error {
		for n := range state.Nodes.Scan(a.State(), "") {
			if n.Up() && n.ID != a.nomad.link.NodeName && elsewhere(n) {
				err := fmt.Errorf("this server has the node %.128q on another machine, which cannot reach it on loopback: set bind_addr to the address to listen on", n.Name)
				a.stop(err)
				return err
			}
		}
		return nil
	}
	return cluster.LeaderTask{Name: "look for nodes beyond loopback", Prepare: check}
}

func isForeign(addr netip.Addr) bool {
	return addr.IsValid() && !addr.IsLoopback() && !config.IsOwnAddr(addr)
}
