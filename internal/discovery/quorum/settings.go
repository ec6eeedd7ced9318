package quorum

import (
	"context"
	"time"

	"muster/internal/store"
)

// Settings are autopilot's. The first leader stores those of its configuration;
// from then on only the API changes them.
type Settings struct {
	CleanupDeadServers      bool
	LastContactThreshold    time.Duration
	MaxTrailingLogs         uint64
	MinQuorum               uint
	ServerStabilizationTime time.Duration
	store.Stamp
}

var settingsTable = store.NewTable("autopilot", func(*Settings) string { return "" })

type settingsChange struct {
	Settings Settings
	CAS      *uint64 // the ModifyIndex that must be stored; 0 for none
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

func (k *Keeper) settings(state *store.Snapshot) Settings {
	if stored := settingsTable.Get(state, ""); stored != nil {
		return *stored
	}
	return k.Autopilot
}

func (k *Keeper) seedSettings(ctx context.Context) error {
	if settingsTable.Get(k.Server.Store().Snapshot(), "") != nil {
		return nil
	}
	_, err := putSettings.Run(ctx, k.Server, settingsChange{k.Autopilot, new(uint64)})
	return err
}
