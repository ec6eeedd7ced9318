package autopilot

import (
	"time"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/store"
)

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

func (m *Manager) getSettings(r *route.Request) (any, error) {
	s := m.settings(r.State)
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
