package agent

import (
	"muster/internal/config"
	"muster/internal/ops/snapshot"
)

func (a *Agent) scheduleSnapshots(c *config.Config) error {
	if s := c.Snapshots; s.Interval > 0 {
		a.duties = append(a.duties, snapshot.Schedule{
			Server: a.server, NodeID: a.nodeID, Datacenter: c.Datacenter, Logger: a.logger.Named("snapshot"),
			Dir: s.Path, Interval: s.Interval, Retain: s.Retain,
		}.LeaderTask())
	}
	return nil
}
