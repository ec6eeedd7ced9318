package autopilot

import (
	"context"
	"time"

	"muster/internal/api/route"
	"muster/internal/api/wire"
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

// wireSettings are Settings as clients see them.
type wireSettings struct {
	CleanupDeadServers      bool
	LastContactThreshold    wire.Duration
	MaxTrailingLogs         uint64
	MinQuorum               uint
	ServerStabilizationTime wire.Duration
	RedundancyZoneTag       string
	DisableUpgradeMigration bool
	UpgradeVersionTag       string
	// Nomad's switches for the same two features.
	EnableRedundancyZones, EnableCustomUpgrades bool `json:",omitempty"`
	store.Stamp
}

func (k *Keeper) getSettings(r *route.Request) (any, error) {
	s := k.settings(r.State)
	return wireSettings{
		CleanupDeadServers: s.CleanupDeadServers, LastContactThreshold: wire.Duration(s.LastContactThreshold), MaxTrailingLogs: s.MaxTrailingLogs,
		MinQuorum: s.MinQuorum, ServerStabilizationTime: wire.Duration(s.ServerStabilizationTime), Stamp: s.Stamp,
	}, nil
}

func setSettings(r *route.Request) (any, error) {
	var w wireSettings
	if err := r.Decode(&w); err != nil {
		return nil, err
	}
	switch {
	case w.RedundancyZoneTag != "", w.UpgradeVersionTag != "":
		return nil, wire.BadRequest("RedundancyZoneTag and UpgradeVersionTag must be empty: Muster has no redundancy zones or upgrade migrations")
	case w.EnableRedundancyZones, w.EnableCustomUpgrades:
		return nil, wire.BadRequest("EnableRedundancyZones and EnableCustomUpgrades must be false: Muster has no redundancy zones or upgrade migrations")
	case w.LastContactThreshold < 0, w.ServerStabilizationTime < 0:
		return nil, wire.BadRequest("LastContactThreshold and ServerStabilizationTime cannot be negative")
	}
	if w.DisableUpgradeMigration {
		r.Warn("DisableUpgradeMigration is not stored: Muster has no upgrade migrations")
	}
	if w.LastContactThreshold == 0 { // as in Consul, a field that is left out becomes zero
		r.Warn("with a LastContactThreshold of 0 no follower counts as healthy, and no new server gets a vote")
	}
	change := settingsChange{Settings: Settings{
		CleanupDeadServers: w.CleanupDeadServers, LastContactThreshold: time.Duration(w.LastContactThreshold), MaxTrailingLogs: w.MaxTrailingLogs,
		MinQuorum: w.MinQuorum, ServerStabilizationTime: time.Duration(w.ServerStabilizationTime),
	}}
	if r.Query.Has("cas") {
		index, err := r.Uint("cas")
		if err != nil {
			return nil, err
		}
		change.CAS = &index
	}
	return putSettings.Run(r.Context(), r, change)
}
