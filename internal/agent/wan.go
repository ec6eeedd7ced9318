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
	"muster/internal/ops/replica"
)

// openWAN gives a server its way to other datacenters. It comes before the LAN pool, whose tags tell of it.
func (a *Agent) openWAN(c *config.Config) (err error) {
	if c.Ports.SerfWAN >= 0 {
		gossip := a.gossipConfig(c)
		gossip.NodeName, gossip.WAN, gossip.Logger = c.NodeName+"."+c.Datacenter, true, a.logger.Named("gossip.wan")
		gossip.Bind, gossip.Advertise, gossip.AllowedCIDRs = c.WAN.Bind, c.WAN.Advertise, c.SerfWANAllowedCIDRs
		gossip.ReconnectTimeout, gossip.Tuning = c.ReconnectTimeoutWAN, cluster.GossipTuning(c.GossipWAN)
		if a.wanPool, err = cluster.OpenPool(gossip); err != nil {
			return fmt.Errorf("WAN gossip (ports.serf_wan = -1 turns it off): %w", err)
		}
		a.closers = append(a.closers, a.wanPool.Close)
	}
	a.wan = federation.New(federation.Config{
		Server: a.server, Pool: a.wanPool, Datacenter: c.Datacenter, Primary: c.PrimaryDatacenter,
		NodeSecret: a.nodeSecret, Dialer: a.dialer, HoldTimeout: c.Performance.RPCHoldTimeout,
	})
	a.closers = append(a.closers, a.wan.Close)
	return nil
}

// addReplication comes after the duties that prepare what it replicates.
func (a *Agent) addReplication(c *config.Config) error {
	a.replicator = &replica.Replicator{
		Server: a.server, Datacenter: c.Datacenter, Primary: c.PrimaryDatacenter, ACLs: c.ACL.Enabled, Logger: a.logger.Named("replication"),
		Link: a.wan.ToPrimary, Token: a.replicationToken,
	}
	a.duties = append(a.duties, a.replicator.LeaderTask())
	a.router.Add(a.replicator.Routes()...)
	return nil
}

// wayToPrimary is nil except on a secondary datacenter's servers.
func (a *Agent) wayToPrimary(c *config.Config) func() (*link.Link, error) {
	if a.wan == nil || c.PrimaryDatacenter == c.Datacenter {
		return nil
	}
	return a.wan.ToPrimary
}

func (a *Agent) replicationToken() acl.Secret { return a.identity.Slots.Get(identity.ReplicationSlot) }

// joinWAN keeps a server in the WAN pool.
func (a *Agent) joinWAN(c *config.Config) {
	a.group.Go(func() { a.wan.BringIn(a.ctx, a.pool) })
	a.spawn(func(ctx context.Context) error {
		finder, err := join.New(c.RetryJoinWAN, c.RetryJoinWANLookups)
		if err != nil {
			return err
		}
		port := a.wanPool.LocalMember().Port
		err = a.wanPool.Seek(ctx, cluster.Search{
			Find:     func(ctx context.Context) ([]string, error) { return finder.Find(ctx, port) },
			IsServer: func(m serf.Member) bool { return member.ProfileOf(m).Datacenter != c.Datacenter },
			Interval: c.RetryIntervalWAN, Attempts: c.RetryMaxWAN, Thorough: true,
		})
		if err != nil {
			return fmt.Errorf("on the WAN (retry_max_wan): %w", err)
		}
		return nil
	})
}
