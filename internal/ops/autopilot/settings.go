package autopilot

import (
	"context"
	"time"

	"muster/internal/api/route"
	"muster/internal/api/wire"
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

// Settings are those in force, as they are stored.
type Settings struct {
	InitialSettings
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
	return Settings{InitialSettings: k.Autopilot}
}

func (k *Keeper) seedSettings(ctx context.Context) error {
	if settingsTable.Get(k.Server.Store().Snapshot(), "") != nil {
		return nil
	}
	_, err := putSettings.Run(ctx, k.Server, settingsChange{Settings{InitialSettings: k.Autopilot}, new(uint64)})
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
	change := settingsChange{Settings: Settings{InitialSettings: InitialSettings{
		CleanupDeadServers: w.CleanupDeadServers, LastContactThreshold: time.Duration(w.LastContactThreshold), MaxTrailingLogs: w.MaxTrailingLogs,
		MinQuorum: w.MinQuorum, ServerStabilizationTime: time.Duration(w.ServerStabilizationTime),
	}}}
	if r.Query.Has("cas") {
		index, err := r.Uint("cas")
		if err != nil {
			return nil, err
		}
		change.CAS = &index
	}
	return putSettings.Run(r.Context(), r, change)
}
