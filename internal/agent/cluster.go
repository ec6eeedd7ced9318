package agent

import (
	"context"
	"net/netip"

	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/discovery/catalog"
	"muster/internal/discovery/event"
	"muster/internal/discovery/member"
	"muster/internal/store"
)

func (a *Agent) openCluster(c *config.Config) (err error) {
	at := func(addr netip.Addr, port int) netip.AddrPort { return netip.AddrPortFrom(addr, uint16(port)) }
	a.server, err = cluster.Open(cluster.Config{
		NodeID: a.nodeID, DataDir: c.DataDir, Bootstrap: c.Bootstrap, Logger: a.logger.Named("server"),
		Bind: at(c.BindAddr, c.Ports.Server), Advertise: at(c.AdvertiseAddr, c.Ports.Server),
		Multiplier: c.Performance.RaftMultiplier, HoldTimeout: c.Performance.RPCHoldTimeout,
		SnapshotThreshold: c.RaftSnapshotThreshold, SnapshotInterval: c.RaftSnapshotInterval, TrailingLogs: c.RaftTrailingLogs,
	}, store.New())
	if err != nil {
		return err
	}
	a.closers = append(a.closers, a.server.Close)
	a.spawn(func(ctx context.Context) error {
		select {
		case err := <-a.server.Failed():
			return err
		case <-ctx.Done():
			return nil
		}
	})

	a.events = event.NewLog(c.NodeName, func() []*catalog.Service {
		if list := a.localServices.Load(); list != nil { // gossip starts before they are loaded
			return (*list)()
		}
		return nil
	})
	profile := member.Profile{NodeID: a.nodeID, Datacenter: c.Datacenter, Server: true, Port: int(netip.MustParseAddrPort(a.server.Addr()).Port())}
	a.pool, err = cluster.OpenPool(cluster.GossipConfig{
		NodeName: c.NodeName, Tags: profile.Tags(), Key: c.GossipKey(), Logger: a.logger.Named("gossip"), OnEvent: a.events.Receive,
		Bind: at(c.BindAddr, c.Ports.SerfLAN), Advertise: at(c.AdvertiseAddr, c.Ports.SerfLAN),
	})
	if err == nil {
		a.closers = append(a.closers, a.pool.Close)
	}
	return err
}

func (a *Agent) retryJoin(ctx context.Context, c *config.Config) error {
	return a.pool.RetryJoin(ctx, c.RetryJoin, c.RetryInterval, c.RetryMax)
}
