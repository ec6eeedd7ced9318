// Package settings keeps the scheduler's configuration, which operators change while it runs.
package settings

import (
	"context"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cluster"
	"muster/internal/store"
)

// Table holds the one row, from the first leader on.
var Table = store.NewTable("scheduler-settings", func(*api.SchedulerConfiguration) string { return "" })

func init() { store.Enum(store.Level1, api.SchedulerAlgorithmBinpack, api.SchedulerAlgorithmSpread) }

// Initial is the server.default_scheduler_config block: the configuration of a cluster that has none stored.
type Initial struct {
	SchedulerAlgorithm            string     `key:"scheduler_algorithm"` // binpack or spread
	MemoryOversubscriptionEnabled bool       `key:"memory_oversubscription_enabled"`
	RejectJobRegistration         bool       `key:"reject_job_registration"`
	PauseEvalBroker               bool       `key:"pause_eval_broker"`
	Preemption                    Preemption `key:"preemption_config"`
}

// Preemption says which kinds of job may displace others.
type Preemption struct {
	System   bool `key:"system_scheduler_enabled"`
	SysBatch bool `key:"sysbatch_scheduler_enabled"`
	Batch    bool `key:"batch_scheduler_enabled"`
	Service  bool `key:"service_scheduler_enabled"`
}

// Default is Nomad's.
var Default = Initial{SchedulerAlgorithm: string(api.SchedulerAlgorithmBinpack), Preemption: Preemption{System: true}}

// DefaultRow is Default as it is stored.
var DefaultRow = Default.row()

func (i Initial) row() api.SchedulerConfiguration {
	return api.SchedulerConfiguration{
		SchedulerAlgorithm:            api.SchedulerAlgorithm(i.SchedulerAlgorithm),
		MemoryOversubscriptionEnabled: i.MemoryOversubscriptionEnabled,
		RejectJobRegistration:         i.RejectJobRegistration,
		PauseEvalBroker:               i.PauseEvalBroker,
		PreemptionConfig: api.PreemptionConfig{
			SystemSchedulerEnabled: i.Preemption.System, SysBatchSchedulerEnabled: i.Preemption.SysBatch,
			BatchSchedulerEnabled: i.Preemption.Batch, ServiceSchedulerEnabled: i.Preemption.Service,
		},
	}
}

// Get returns the configuration in force.
func Get(s *store.Snapshot) *api.SchedulerConfiguration {
	if stored := Table.Get(s, ""); stored != nil {
		return stored
	}
	return &DefaultRow
}

type change struct {
	Settings api.SchedulerConfiguration
	CAS      *uint64 // the ModifyIndex that must still hold
}

var set = store.NewCommand("scheduler-settings-set", func(tx *store.Tx, c change) (bool, error) {
	old := Get(tx.Snapshot)
	if c.CAS != nil && *c.CAS != old.ModifyIndex {
		return false, nil
	}
	stamp := store.Stamp{CreateIndex: old.CreateIndex}.Next(tx)
	c.Settings.CreateIndex = stamp.CreateIndex
	c.Settings.ModifyIndex = stamp.ModifyIndex
	Table.Put(tx, &c.Settings)
	return true, nil
})

// LeaderTask stores initial in a cluster that has no configuration yet.
func LeaderTask(server *cluster.Server, initial Initial) cluster.LeaderTask {
	return cluster.LeaderTask{Name: "scheduler settings", Prepare: func(ctx context.Context) (err error) {
		if Table.Len(server.Store().Snapshot()) == 0 {
			_, err = set.Run(ctx, server, change{initial.row(), new(uint64)})
		}
		return err
	}}
}
