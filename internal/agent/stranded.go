package agent

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/workload/node"
)

// refuseToStrandNodes stops a server that has fallen back to loopback although it has nodes on other
// machines, before it marks them down. Only the state tells of them, so the configuration's check cannot.
func (a *Agent) refuseToStrandNodes(*config.Config) error {
	elsewhere := func(n *node.Node) bool {
		at, err := netip.ParseAddrPort(n.HTTPAddr)
		return err == nil && !at.Addr().IsLoopback() && !config.IsOwnAddr(at.Addr())
	}
	check := func(context.Context) error {
		for n := range node.Table.Scan(a.State(), "") {
			if n.Up() && n.ID != a.nomad.link.NodeName && elsewhere(n) {
				err := fmt.Errorf("this server has the node %.128q at %.128s, which cannot reach it on loopback: set bind_addr to the address to listen on", n.Name, n.HTTPAddr)
				a.stop(err)
				return err
			}
		}
		return nil
	}
	a.duties = slices.Insert(a.duties, 0, cluster.Duty{Name: "look for nodes beyond loopback", Prepare: check})
	return nil
}
