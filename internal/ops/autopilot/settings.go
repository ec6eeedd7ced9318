package autopilot

import (
	"context"
	"time"

	"muster/internal/store"
)

// InitialSettings are the autopilot block. The first leader stores them; from then on only the API changes them.
type InitialSettings struct {
	CleanupDeadServers      bool          `key:"cleanup_dead_servers"`
	LastContactThreshold    time.Duration `key:"last_contact_threshold"`
	MaxTrailingLogs         uint64        `key:"max_trailing_logs"`
	MinQuorum               uint          `key:"min_quorum"`
	ServerStabilizationTime time.Duration `key:"server_stabilization_time"`
}

// DefaultSettings are Consul's and Nomad's.
var DefaultSettings = InitialSettings{
	CleanupDeadServers: true, LastContactThreshold: 200 * time.Millisecond, MaxTrailingLogs: 250, ServerStabilizationTime: 10 * time.Second,
}

// Settings are autopilot's settings in force, as they are stored.
type Settings struct {
	InitialSettings
	store.Stamp
}

var settingsTable = store.NewTable("autopilot", func(*Settings) string { return "" })

type settingsChange struct {
	Settings Settings
	CAS      *uint64 // if set, the ModifyIndex that the stored settings must have, or 0 if none may be stored
}

var putSettings = store.NewCommand("autopilot.put", func(tx *store.Tx, change settingsChange) (bool, error) {
	var stamp store.Stamp
	if stored := settingsTable.Get(tx.Snapshot, ""); stored != nil {
		stamp = stored.Stamp
	}
	if change.CAS != nil && *change.CAS != stamp.ModifyIndex {
		return false, nil
	}
	change.Settings.Stamp = stamp.Next(tx)
	settingsTable.Put(tx, &change.Settings)
	return true, nil
})

func (m *Manager) settings(state *store.Snapshot) Settings {
	if stored := settingsTable.Get(state, ""); stored != nil {
		return *stored
	}
	return Settings{InitialSettings: m.Autopilot}
}

func (m *Manager) storeInitialSettings(ctx context.Context) error {
	if settingsTable.Get(m.Server.Store().Snapshot(), "") != nil {
		return nil
	}
	_, err := putSettings.Run(ctx, m.Server, settingsChange{Settings{InitialSettings: m.Autopilot}, new(uint64)})
	return err
}
