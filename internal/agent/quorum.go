package agent

import (
	"slices"

	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/ops/autopilot"
	"muster/internal/ops/upgrade"
)

func (a *Agent) keepQuorum(c *config.Config) error {
	pilot := c.Autopilot
	a.quorum = autopilot.New(autopilot.Config{
		Server: a.server, Pool: a.pool, Link: a.link, Datacenter: c.Datacenter, Expect: c.BootstrapExpect, Logger: a.logger.Named("server"),
		Autopilot: autopilot.Settings{
			CleanupDeadServers: pilot.CleanupDeadServers, LastContactThreshold: pilot.LastContactThreshold, MaxTrailingLogs: pilot.MaxTrailingLogs,
			MinQuorum: pilot.MinQuorum, ServerStabilizationTime: pilot.ServerStabilizationTime,
		},
	})
	a.addRoutes(a.quorum.Routes())
	if a.server != nil {
		a.duties = slices.Concat([]cluster.LeaderTask{a.quorum.LevelLeaderTask()}, a.duties, a.quorum.LeaderTasks())
		a.levels = &upgrade.Tracker{
			Server: a.server, LAN: a.pool, WAN: a.wanPool, Datacenter: c.Datacenter, Primary: c.PrimaryDatacenter, Logger: a.logger.Named("server"),
			SchedulerNodes: schedulerNodes,
		}
		a.server.CheckFeaturesBy(a.levels.CheckFeatures)
		a.group.Go(func() { a.levels.Advertise(a.ctx) })
		a.group.Go(func() { a.quorum.Found(a.ctx) })
	}
	return nil
}
