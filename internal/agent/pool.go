package agent

import (
	"context"

	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/discovery/catalog"
	"muster/internal/discovery/event"
)

func (a *Agent) openPool(c *config.Config) (err error) {
	a.events = event.NewLog(c.NodeName, func() []*catalog.Service {
		if list := a.localServices.Load(); list != nil { // gossip starts before they are loaded
			return (*list)()
		}
		return nil
	})
	a.pool, err = cluster.OpenPool(cluster.GossipConfig{
		NodeName: c.NodeName, Tags: a.profile(c).Tags(), Key: c.GossipKey(), Logger: a.logger.Named("gossip"), OnEvent: a.events.Receive,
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
