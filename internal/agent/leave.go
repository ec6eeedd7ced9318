package agent

import (
	"errors"
	"slices"
	"strings"
	"time"

	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/consul/catalog"
)

// leavesOnTerminate is leave_on_terminate, whose default does not take running tasks out of the catalog.
func (a *Agent) leavesOnTerminate(c *config.Config) bool {
	if !c.StayForTasks || !c.LeaveOnTerminate {
		return c.LeaveOnTerminate
	}
	// The tasks may be those of a scheduler client in another process.
	ofJob := func(s *catalog.Service) bool { return strings.HasPrefix(s.ID, "_nomad-task-") }
	hasJobs := a.consul != nil && slices.ContainsFunc(a.consul.Registry.Services(), ofJob)
	runsTasks := a.nomad != nil && a.nomad.client.Busy()
	return !hasJobs && !runsTasks
}

// Leave tells the cluster that the agent is going for good, and ends it. A
// second call waits for the first.
func (a *Agent) Leave() (err error) {
	a.leaving.Do(func() {
		defer a.stop(errStopped)
		a.notifyStopping()
		a.drainNode()
		a.logger.Info("leaving the cluster")
		a.withdraw()
		a.auth.usage.Finish()
		drain := a.leaveRaft()
		for _, pool := range []*cluster.Pool{a.cluster.pool, a.cluster.wanPool} {
			if pool != nil {
				err = errors.Join(err, pool.Leave())
			}
		}
		select { // other agents learn of it, and turn to other servers
		case <-time.After(drain):
		case <-a.Done():
		}
	})
	return err
}

// drainNode carries out client.drain_on_shutdown.
func (a *Agent) drainNode() {
	if a.nomad == nil {
		return
	}
	if err := a.nomad.client.DrainOnShutdown(a.drainCtx); err != nil {
		a.logger.Error("the node was not drained, and the tasks that are left keep running", "error", err)
	}
}

// leaveRaft returns how long to go on serving afterwards.
func (a *Agent) leaveRaft() time.Duration {
	if a.cluster.server == nil {
		return 0
	}
	others, err := a.cluster.autopilot.Leave(a.ctx)
	if err != nil {
		a.logger.Warn("this server stays a Raft peer until a leader can remove it", "reason", err)
	}
	if !others {
		return 0
	}
	return a.config.Load().Performance.LeaveDrainTime
}
