package agent

import (
	"context"
	"slices"

	"github.com/hashicorp/serf/serf"

	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/consul/catalog"
	"muster/internal/consul/coordinate"
	"muster/internal/consul/event"
	"muster/internal/ops/join"
	"muster/internal/ops/keyring"
	"muster/internal/ops/member"
)

func (a *Agent) openPool(c *config.Config) (err error) {
	a.events = event.NewLog(c.NodeName, func() []*catalog.Service {
		if list := a.localServices.Load(); list != nil { // gossip starts before they are loaded
			return (*list)()
		}
		return nil
	})
	if a.finder, err = join.New(c.RetryJoin, c.RetryJoinLookups); err != nil {
		return err
	}
	gossip := a.gossipConfig(c)
	gossip.NodeName, gossip.Logger, gossip.OnEvent = c.NodeName, a.logger.Named("gossip"), a.events.Receive
	gossip.Bind, gossip.Advertise, gossip.AllowedCIDRs = c.Gossip.Bind, c.Gossip.Advertise, c.SerfLANAllowedCIDRs
	gossip.ReconnectTimeout, gossip.Tuning = c.ReconnectTimeout, cluster.GossipTuning(c.GossipLAN)
	if a.pool, err = cluster.OpenPool(gossip); err == nil {
		a.closers = append(a.closers, a.pool.Close)
		a.keyring = keyring.New(a.pool, c.Datacenter)
	}
	return err
}

// gossipConfig returns what the LAN and WAN pools have in common.
func (a *Agent) gossipConfig(c *config.Config) cluster.GossipConfig {
	return cluster.GossipConfig{
		Tags: a.profile(c).Tags(), RejoinAfterLeave: c.RejoinAfterLeave, Dir: c.GossipDir(),
		Key: c.GossipKey(), NoKeyringFile: c.DisableKeyringFile, AcceptPlain: !c.EncryptVerifyIncoming, SendPlain: !c.EncryptVerifyOutgoing,
	}
}

func (a *Agent) retryJoin(ctx context.Context, c *config.Config) error {
	port := a.pool.LocalMember().Port
	return a.pool.Seek(ctx, cluster.Search{
		Find:     func(ctx context.Context) ([]string, error) { return a.finder.Find(ctx, port) },
		IsServer: func(m serf.Member) bool { return member.ProfileOf(m).Server },
		Interval: c.RetryInterval, Attempts: c.RetryMax, Thorough: c.Server,
	})
}

// addGossipFeatures adds the keyring and the network coordinates.
func (a *Agent) addGossipFeatures(c *config.Config) error {
	coordinates := coordinate.New(coordinate.Config{
		Server: a.server, Pool: a.pool, WAN: a.wanPool, Link: a.link, Datacenter: c.Datacenter, Disabled: c.DisableCoordinates,
		ProbeInterval: a.pool.ProbeInterval(), Logger: a.logger.Named("gossip"),
	})
	a.duties = append(a.duties, coordinates.LeaderTask())
	a.router.Add(slices.Concat(keyring.Federated{LAN: a.keyring, WAN: a.wanPool, Link: a.link}.Routes(), coordinates.Routes())...)
	a.group.Go(func() { coordinates.Report(a.ctx) })
	return nil
}
