package agent

import (
	"muster/internal/config"
	"muster/internal/discovery/quorum"
)

func (a *Agent) keepQuorum(c *config.Config) error {
	pilot := c.Autopilot
	a.quorum = quorum.New(quorum.Config{
		Server: a.server, Pool: a.pool, Link: a.link, Datacenter: c.Datacenter, Expect: c.BootstrapExpect, Logger: a.logger.Named("server"),
		Autopilot: quorum.Settings{
			CleanupDeadServers: pilot.CleanupDeadServers, LastContactThreshold: pilot.LastContactThreshold, MaxTrailingLogs: pilot.MaxTrailingLogs,
			MinQuorum: pilot.MinQuorum, ServerStabilizationTime: pilot.ServerStabilizationTime,
		},
	})
	a.addRoutes(a.quorum.Routes())
	if a.server != nil {
		a.duties = append(a.duties, a.quorum.Duties()...)
		a.group.Go(func() { a.quorum.Found(a.ctx) })
	}
	return nil
}
