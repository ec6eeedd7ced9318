package agent

import (
	"context"
	"fmt"

	"github.com/hashicorp/serf/serf"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/auth/identity"
	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/ops/federation"
	"muster/internal/ops/join"
	"muster/internal/ops/member"
)

// openWAN gives a server its way to other datacenters.
func (a *Agent) openWAN(c *config.Config) (err error) {
	m := &a.cluster
	if c.Ports.SerfWAN >= 0 {
		m.wanPool, err = a.openGossip(c, cluster.GossipConfig{
			NodeName: c.NodeName + "." + c.Datacenter, WAN: true, Logger: a.logger.Named("gossip.wan"),
			Bind: c.WAN.Bind, Advertise: c.WAN.Advertise, AllowedCIDRs: c.SerfWANAllowedCIDRs,
			ReconnectTimeout: c.ReconnectTimeoutWAN, Tuning: c.GossipWAN,
		})
		if err != nil {
			return fmt.Errorf("WAN gossip (ports.serf_wan = -1 turns it off): %w", err)
		}
	}
	m.wan = federation.New(federation.Config{
		Server: m.server, Pool: m.wanPool, Datacenter: c.Datacenter, Primary: c.PrimaryDatacenter,
		NodeSecret: a.nodeSecret, Dialer: a.tls.dialer, HoldTimeout: c.Performance.RPCHoldTimeout,
	})
	a.onClose(m.wan.Close)
	return nil
}

// linkToPrimary is nil except on a secondary datacenter's servers.
func (a *Agent) linkToPrimary(c *config.Config) func() (*link.Link, error) {
	if a.cluster.wan == nil || c.PrimaryDatacenter == c.Datacenter {
		return nil
	}
	return a.cluster.wan.ToPrimary
}

func (a *Agent) replicationToken() acl.Secret {
	return a.auth.identity.Slots.Get(identity.ReplicationSlot)
}

// joinWAN keeps a server in the WAN pool.
func (a *Agent) joinWAN(c *config.Config) {
	a.background(func(ctx context.Context) { a.cluster.wan.JoinLocalServers(ctx, a.cluster.pool) })
	a.essential(func(ctx context.Context) error {
		finder, err := join.New(c.RetryJoinWAN, c.RetryJoinWANLookups)
		if err != nil {
			return err
		}
		port := a.cluster.wanPool.LocalMember().Port
		err = a.cluster.wanPool.RetryJoin(ctx, cluster.RetryJoinConfig{
			Find:     func(ctx context.Context) ([]string, error) { return finder.Find(ctx, port) },
			IsServer: func(m serf.Member) bool { return member.ProfileOf(m).Datacenter != c.Datacenter },
			Interval: c.RetryIntervalWAN, Attempts: c.RetryMaxWAN, JoinAll: true,
		})
		if err != nil {
			return fmt.Errorf("on the WAN (retry_max_wan): %w", err)
		}
		return nil
	})
}
