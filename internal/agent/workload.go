package agent

import (
	"cmp"

	"github.com/hashicorp/nomad/api"

	_ "muster/internal/agent/lost" // its hooks are part of the state machine
	"muster/internal/config"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server"
	"muster/internal/nomad/server/gc"
	"muster/internal/nomad/server/keys"
	"muster/internal/nomad/server/node"
	"muster/internal/nomad/server/stream"
)

// addWorkload adds jobs, nodes and allocations, and the leader's duty to schedule them.
func (a *Agent) addWorkload(c *config.Config) error {
	s := c.Scheduler.Server
	d, preempt := s.Defaults, s.Defaults.Preemption
	half := server.New(server.Config{
		Server: a.server, Region: c.Scheduler.Region, Logger: a.logger.Named("scheduler"), Identity: a.identity,
		Heartbeats: node.Timing{MinTTL: s.MinHeartbeatTTL, Grace: s.HeartbeatGrace, FailoverTTL: s.FailoverHeartbeatTTL, MaxPerSecond: s.MaxHeartbeatsPerSecond},
		Introductions: node.Introductions{
			Enforcement: s.Introduction.Enforcement, DefaultTTL: s.Introduction.DefaultTTL, MaxTTL: s.Introduction.MaxTTL, Pins: a.serverPins,
		},
		GC: gc.Thresholds{
			Job: s.JobGCThreshold, Eval: s.EvalGCThreshold, BatchEval: s.BatchEvalGCThreshold, Deployment: s.DeploymentGCThreshold,
			Node: s.NodeGCThreshold, Interval: s.JobGCInterval,
		},
		// There a zero is the default; in the configuration it is no limit, and no source.
		Limits:        jobspec.Limits{DefaultPriority: s.JobDefaultPriority, MaxPriority: s.JobMaxPriority, MaxCount: cmp.Or(s.JobMaxCount, 1_000_000)},
		MaxSourceSize: cmp.Or(int(s.JobMaxSourceSize), -1), TrackedVersions: s.JobTrackedVersions,
		OIDCIssuer: s.OIDCIssuer, KeyRotation: s.RootKeyRotationThreshold,
		ConsulIdentities: keys.ConsulDefaults{Service: consulIdentity(c.Scheduler.Consul.ServiceIdentity), Task: consulIdentity(c.Scheduler.Consul.TaskIdentity)},
		Events:           stream.Config{Disabled: !s.EnableEventBroker, Replay: cmp.Or(s.EventBufferSize, -1)},
		Settings: &api.SchedulerConfiguration{
			SchedulerAlgorithm: api.SchedulerAlgorithm(d.SchedulerAlgorithm), MemoryOversubscriptionEnabled: d.MemoryOversubscriptionEnabled,
			RejectJobRegistration: d.RejectJobRegistration, PauseEvalBroker: d.PauseEvalBroker,
			PreemptionConfig: api.PreemptionConfig{
				SystemSchedulerEnabled: preempt.System, SysBatchSchedulerEnabled: preempt.SysBatch,
				BatchSchedulerEnabled: preempt.Batch, ServiceSchedulerEnabled: preempt.Service,
			},
		},
	})
	a.nomad.half = half
	a.nomad.router.Add(half.Routes()...)
	a.duties = append(a.duties, half.LeaderTasks()...)
	return nil
}

func consulIdentity(id config.ConsulIdentity) *api.WorkloadIdentity {
	if len(id.Audience) == 0 {
		return nil
	}
	return &api.WorkloadIdentity{Audience: id.Audience, TTL: id.TTL}
}
