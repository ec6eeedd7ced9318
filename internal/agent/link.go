package agent

import (
	"context"

	"muster/internal/acl"
	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/discovery/member"
	"muster/internal/identity"
	"muster/internal/route"
)

// openLink prepares the way to the servers.
func (a *Agent) openLink(c *config.Config) error {
	a.directory = member.NewDirectory(a.pool, c.Datacenter)
	upstream := cluster.NewUpstream(cluster.UpstreamConfig{
		Dialer: a.dialer, Self: a.server, Servers: a.directory.Servers, HoldTimeout: c.Performance.RPCHoldTimeout,
	})
	a.closers = append(a.closers, func() error {
		upstream.Close()
		return nil
	})
	a.link = &route.Link{
		Upstream: upstream, NodeName: c.NodeName, NodeSecret: a.nodeSecret,
		DefaultToken: func() acl.Secret { return a.identity.Slots.Get(identity.DefaultSlot) },
	}
	return nil
}

// takePart starts a server's or a client's share of the cluster's work, once every route is in the table.
func (a *Agent) takePart() {
	if a.server == nil {
		a.group.Go(func() { a.identity.Follow(a.ctx) })
		return
	}
	a.server.Lead(a.duties...)
	a.spawn(func(ctx context.Context) error { return a.server.ServeForwarded(ctx, route.Forwarded(a.router)) })
	a.group.Go(func() { a.pool.CompareNotes(a.ctx, func() bool { return a.server.Leader() == "" }) })
	a.group.Go(func() { a.server.CatchUp(a.ctx, a.link.LeaderIndex) })
}
