package nomadcmd

import (
	"errors"
	"flag"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

func operatorCommand(shared Shared) *command.Command {
	return &command.Command{
		Name:    "operator",
		Summary: "Look after the servers",
		Absent:  map[string]string{"utilization": "utilization reports", "client-state": "dump of a client's state"},
		Sub: []*command.Command{
			raftCommand, autopilotCommand, schedulerCommand, rootKeyCommand, gossipCommand(shared.Keygen), shared.Snapshot, shared.Debug, metricsCommand,
			apiCommand,
		},
	}
}

var raftCommand = &command.Command{
	Name:    "raft",
	Summary: "List and change the Raft peers",
	Sub: []*command.Command{
		{
			Name:     "list-peers",
			Summary:  "List the servers in the Raft configuration",
			Help:     "While there is no leader, only -stale gets an answer.",
			Examples: []string{"-stale"},
			Reach:    command.Scheduler,
			Setup: sharedOnly(stale|formats, func(c *call) error {
				raft, err := c.api.Operator().RaftGetConfiguration(&c.page)
				return show(c, raft, err, func(c *call, raft *api.RaftConfiguration) {
					c.table("Node|ID|Address|State|Voter|RaftProtocol", each(raft.Servers, func(s *api.RaftServer) row {
						state := "follower"
						if s.Leader {
							state = "leader"
						}
						return row{s.Node, s.ID, s.Address, state, s.Voter, s.RaftProtocol}
					}))
				})
			}),
		},
		{
			Name:     "remove-peer",
			Summary:  "Take a server out of the Raft configuration",
			Examples: []string{"-peer-address 10.0.0.3:4647"},
			Reach:    command.Scheduler,
			Setup:    withFlags(noShared, onPeer("Removed peer %q", (*api.Operator).RaftRemovePeerByID, (*api.Operator).RaftRemovePeerByAddress)),
		},
		{
			Name:     "transfer-leadership",
			Summary:  "Pass leadership to another voter",
			Examples: []string{"-peer-address 10.0.0.3:4647"},
			Reach:    command.Scheduler,
			Setup:    withFlags(noShared, onPeer("Transferred leadership to peer %q", (*api.Operator).RaftTransferLeadershipByID, (*api.Operator).RaftTransferLeadershipByAddress)),
		},
	},
}

func onPeer(success string, byID, byAddress func(*api.Operator, string, *api.WriteOptions) error) setup {
	return func(f *command.Flags) action {
		id := f.String("peer-id", "", "The server's `ID`")
		address := f.String("peer-address", "", "The server's `IP:port`")
		return func(c *call) error {
			if (*id == "") == (*address == "") {
				return errors.New("give either -peer-id or -peer-address")
			}
			if *id != "" {
				err := byID(c.api.Operator(), *id, nil)
				return c.printSuccess(err, success, *id)
			}
			err := byAddress(c.api.Operator(), *address, nil)
			return c.printSuccess(err, success, *address)
		}
	}
}

var errChangedMeanwhile = errors.New("the configuration was changed by someone else meanwhile, so nothing was set")

// declareSettings declares flags that are bound to the fields of a T. It returns a function that copies the flags that were
// given into current.
func declareSettings[T any](f *command.Flags, bind func(*flag.FlagSet, *T)) func(current *T) error {
	bind(f.FlagSet, new(T))
	return func(current *T) error {
		// Binding a flag resets its field, so bind defaults each to the field's present value.
		stored := flag.NewFlagSet("", flag.ContinueOnError)
		given := 0
		bind(stored, current)
		var err error
		stored.VisitAll(func(setting *flag.Flag) {
			if f.Given(setting.Name) {
				given++
				text := f.Lookup(setting.Name).Value.String()
				err = errors.Join(err, setting.Value.Set(text))
			}
		})
		if given == 0 {
			return errors.New("give a setting to change")
		}
		return err
	}
}

var autopilotCommand = &command.Command{
	Name:    "autopilot",
	Summary: "See and set how servers are promoted and cleaned up",
	Sub: []*command.Command{
		{
			Name:     "get-config",
			Summary:  "Show autopilot's settings",
			Examples: []string{""},
			Reach:    command.Scheduler,
			Setup: sharedOnly(formats, func(c *call) error {
				s, _, err := c.api.Operator().AutopilotGetConfiguration(nil)
				return show(c, s, err, func(c *call, s *api.AutopilotConfiguration) {
					c.Printf("CleanupDeadServers = %v\nLastContactThreshold = %v\nMaxTrailingLogs = %v\nMinQuorum = %v\nServerStabilizationTime = %v\n",
						s.CleanupDeadServers, s.LastContactThreshold, s.MaxTrailingLogs, s.MinQuorum, s.ServerStabilizationTime)
				})
			}),
		},
		{
			Name:     "set-config",
			Summary:  "Change some of autopilot's settings",
			Examples: []string{"-min-quorum 3"},
			Reach:    command.Scheduler,
			Setup: withFlags(noShared, func(f *command.Flags) action {
				edit := declareSettings(f, func(f *flag.FlagSet, s *api.AutopilotConfiguration) {
					f.BoolVar(&s.CleanupDeadServers, "cleanup-dead-servers", s.CleanupDeadServers, "Remove servers that have failed")
					f.DurationVar(&s.LastContactThreshold, "last-contact-threshold", s.LastContactThreshold, "How long a healthy server may go without hearing from the leader")
					f.Uint64Var(&s.MaxTrailingLogs, "max-trailing-logs", s.MaxTrailingLogs, "How many Raft entries a healthy server may lag by")
					f.UintVar(&s.MinQuorum, "min-quorum", s.MinQuorum, "The number of voters below which clean-up never goes")
					f.DurationVar(&s.ServerStabilizationTime, "server-stabilization-time", s.ServerStabilizationTime, "How long a new server must be healthy before it votes")
				})
				return func(c *call) error {
					s, _, err := c.api.Operator().AutopilotGetConfiguration(nil)
					if err != nil {
						return err
					}
					if err := edit(s); err != nil {
						return err
					}
					stored, _, err := c.api.Operator().AutopilotCASConfiguration(s, nil)
					if err == nil && !stored {
						err = errChangedMeanwhile
					}
					return c.printSuccess(err, "Configuration updated!")
				}
			}),
		},
		{
			Name:     "health",
			Summary:  "Show each server's health, and how many may fail",
			Examples: []string{""},
			Reach:    command.Scheduler,
			Setup: sharedOnly(formats, func(c *call) error {
				health, _, err := c.api.Operator().AutopilotServerHealth(nil)
				return show(c, health, err, func(c *call, h *api.OperatorHealthReply) {
					c.fields("Healthy", h.Healthy, "FailureTolerance", h.FailureTolerance, "Leader", h.Leader)
					c.heading("Servers")
					c.table("ID|Name|Address|SerfStatus|Version|Leader|Voter|Healthy|LastContact|LastTerm|LastIndex|StableSince", each(h.Servers, func(s api.ServerHealth) row {
						return row{s.ID, s.Name, s.Address, s.SerfStatus, s.Version, s.Leader, s.Voter, s.Healthy, s.LastContact, s.LastTerm, s.LastIndex, s.StableSince}
					}))
				})
			}),
		},
	},
}

var schedulerCommand = &command.Command{
	Name:    "scheduler",
	Summary: "See and set how the scheduler works",
	Sub: []*command.Command{
		{
			Name:     "get-config",
			Summary:  "Show the scheduler's settings",
			Examples: []string{""},
			Reach:    command.Scheduler,
			Setup: sharedOnly(formats, func(c *call) error {
				reply, _, err := c.api.Operator().SchedulerGetConfiguration(nil)
				return show(c, reply, err, func(c *call, reply *api.SchedulerConfigurationResponse) {
					s := reply.SchedulerConfig
					preempt := reply.SchedulerConfig.PreemptionConfig
					c.fields(
						"Scheduler Algorithm", s.SchedulerAlgorithm,
						"Memory Oversubscription", s.MemoryOversubscriptionEnabled,
						"Reject Job Registration", s.RejectJobRegistration,
						"Pause Eval Broker", s.PauseEvalBroker,
						"Preemption System Scheduler", preempt.SystemSchedulerEnabled,
						"Preemption Service Scheduler", preempt.ServiceSchedulerEnabled,
						"Preemption Batch Scheduler", preempt.BatchSchedulerEnabled,
						"Preemption SysBatch Scheduler", preempt.SysBatchSchedulerEnabled,
						"Modify Index", s.ModifyIndex,
					)
				})
			}),
		},
		{
			Name:     "set-config",
			Summary:  "Change some of the scheduler's settings",
			Examples: []string{"-scheduler-algorithm spread"},
			Reach:    command.Scheduler,
			Setup:    withFlags(noShared, setScheduler),
		},
	},
}

func setScheduler(f *command.Flags) action {
	edit := declareSettings(f, func(f *flag.FlagSet, s *api.SchedulerConfiguration) {
		f.StringVar((*string)(&s.SchedulerAlgorithm), "scheduler-algorithm", string(s.SchedulerAlgorithm), "Fill few nodes or many, `binpack|spread`")
		f.BoolVar(&s.MemoryOversubscriptionEnabled, "memory-oversubscription", s.MemoryOversubscriptionEnabled, "Honour tasks' memory_max")
		f.BoolVar(&s.RejectJobRegistration, "reject-job-registration", s.RejectJobRegistration, "Refuse to register, scale or dispatch jobs, except for a management token")
		f.BoolVar(&s.PauseEvalBroker, "pause-eval-broker", s.PauseEvalBroker, "Leave evaluations waiting")
		p := &s.PreemptionConfig
		for kind, on := range map[string]*bool{
			"batch":    &p.BatchSchedulerEnabled,
			"service":  &p.ServiceSchedulerEnabled,
			"sysbatch": &p.SysBatchSchedulerEnabled,
			"system":   &p.SystemSchedulerEnabled,
		} {
			f.BoolVar(on, "preempt-"+kind+"-scheduler", *on, "Let "+kind+" jobs evict allocations of lower priority")
		}
		f.Uint64Var(&s.ModifyIndex, "check-index", s.ModifyIndex, "Change them only if their modify `index` is this")
	})
	return func(c *call) error {
		current, _, err := c.api.Operator().SchedulerGetConfiguration(nil)
		if err != nil {
			return err
		}
		if err := edit(current.SchedulerConfig); err != nil {
			return err
		}
		reply, _, err := c.api.Operator().SchedulerCASConfiguration(current.SchedulerConfig, nil)
		if err == nil && !reply.Updated {
			err = errChangedMeanwhile
		}
		return c.printSuccess(err, "Scheduler configuration updated!")
	}
}
