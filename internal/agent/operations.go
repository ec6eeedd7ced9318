package agent

import (
	"slices"

	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/ops/autopilot"
	"muster/internal/ops/snapshot"
	"muster/internal/ops/telemetry"
	"muster/internal/ops/upgrade"
)

// addOperations adds what an agent has whichever APIs it serves: metrics, autopilot, the
// feature level, the ACL system's leader tasks and scheduled snapshots.
func (a *Agent) addOperations(c *config.Config, sink *telemetry.Metrics) {
	m := &a.cluster
	m.autopilot = autopilot.New(autopilot.Config{
		Server: m.server, Pool: m.pool, Link: m.link, Datacenter: c.Datacenter, Expect: c.BootstrapExpect, Autopilot: c.Autopilot, Logger: a.logger.Named("server"),
	})
	debugging := func() bool { return a.config.Load().EnableDebug }
	a.addConsulRoutes(slices.Concat(sink.Routes(), telemetry.MonitorRoutes(a.logger), telemetry.ProfileRoutes(debugging), m.autopilot.Routes()))
	schedule := a.addSnapshotStatus(c)
	a.backups = schedule
	if !c.Server {
		return
	}

	m.levels = &upgrade.Tracker{
		Server: m.server, LAN: m.pool, WAN: m.wanPool, Datacenter: c.Datacenter, Primary: c.PrimaryDatacenter,
		SchedulerNodes: schedulerNodes, Logger: a.logger.Named("server"),
	}
	m.server.SetFeatureCheck(m.levels.CheckFeatures)
	a.background(m.levels.Advertise, m.autopilot.Bootstrap)
	if c.Scheduler != nil && c.LoopbackOnly {
		a.leaderTasks = append(a.leaderTasks, a.checkNodesCanReachLoopback())
	}
	// The level is raised before any other task writes, so that each writes at the new level.
	a.leaderTasks = slices.Concat(
		a.leaderTasks,
		[]cluster.LeaderTask{m.autopilot.LevelLeaderTask(), a.auth.identity.LeaderTask()},
		a.auth.logins.LeaderTasks,
		m.autopilot.LeaderTasks(),
	)
	if c.Snapshots.Interval > 0 {
		a.leaderTasks = append(a.leaderTasks, schedule.LeaderTask())
	}
}

// addSnapshotStatus returns the schedule of snapshots, whose status both APIs serve even if it takes none.
func (a *Agent) addSnapshotStatus(c *config.Config) *snapshot.Schedule {
	schedule := &snapshot.Schedule{
		Server: a.cluster.server, NodeID: a.nodeID, NodeName: c.NodeName, Datacenter: c.Datacenter, Settings: c.Snapshots, Logger: a.logger.Named("snapshot"),
	}
	if a.cluster.link != nil {
		a.addConsulRoutes(schedule.StatusRoutes(a.cluster.link))
	}
	if a.nomad != nil {
		a.nomad.router.Add(schedule.StatusRoutes(a.nomad.link)...)
	}
	return schedule
}

// afterRestore is called on the server that has restored a snapshot, whose catalog may lack this agent's entries.
func (a *Agent) afterRestore() {
	if a.consul != nil {
		a.consul.Registry.Resync()
	}
}
