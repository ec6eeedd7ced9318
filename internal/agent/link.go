package agent

import (
	"cmp"
	"context"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/auth/identity"
	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/mesh/ca"
	"muster/internal/ops/member"
)

// openLink prepares the way to the servers.
func (a *Agent) openLink(c *config.Config) error {
	a.directory = member.NewDirectory(a.pool, c.Datacenter)
	upstream := a.openUpstream(cluster.UpstreamConfig{Self: a.server, Servers: a.directory.Servers}, c)
	a.link = &link.Link{
		Upstream: upstream, NodeName: c.NodeName, NodeSecret: a.nodeSecret,
		DefaultToken: func() acl.Secret { return a.identity.Slots.Get(identity.DefaultSlot) },
	}
	return nil
}

func (a *Agent) openUpstream(settings cluster.UpstreamConfig, c *config.Config) *cluster.Upstream {
	settings.Dialer.TLS, settings.Dialer.Keys = a.dialer.TLS, a.dialer.Keys
	settings.HoldTimeout = c.Performance.RPCHoldTimeout
	upstream := cluster.NewUpstream(settings)
	a.closers = append(a.closers, func() error {
		upstream.Close()
		return nil
	})
	return upstream
}

// ownLink returns the link for the agent's own business, which either API's will do for.
func (a *Agent) ownLink() *link.Link { return cmp.Or(a.link, a.nomad.link) }

// takePart starts a server's or a client's share of the cluster's work, once every route is in the table.
func (a *Agent) takePart(c *config.Config) {
	if a.pool != nil {
		defer a.spawn(func(ctx context.Context) error { return a.retryJoin(ctx, c) })
	}
	if c.ACL.Enabled {
		a.group.Go(func() { a.usage.Run(a.ctx) })
	}
	if a.server == nil {
		a.group.Go(func() { a.identity.Follow(a.ctx) })
		a.group.Go(func() { a.decisions.Ship(a.ctx, a.ownLink()) })
		return
	}
	routers := []*route.Router{a.router}
	if a.nomad.router != nil {
		routers = append(routers, a.nomad.router)
	}
	a.server.Lead(a.duties...)
	if a.wanPool != nil {
		a.joinWAN(c)
	}
	a.spawn(func(ctx context.Context) error {
		return a.server.ServeForwarded(ctx, route.ClusterPortHandler(routers...))
	})
	if c.TLS.AcceptIssued {
		a.spawn(func(ctx context.Context) error {
			return a.server.ServeEnrolment(ctx, ca.OnlySigning(route.ClusterPortHandler(a.router)))
		})
	}
	a.group.Go(func() { a.pool.CompareNotes(a.ctx, func() bool { return a.server.Leader() == "" }) })
	a.group.Go(func() { a.server.CatchUp(a.ctx, a.link.LeaderIndex) })
}
