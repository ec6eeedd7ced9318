package node

import (
	"context"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cluster"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

const (
	// reconnectGrace is how long nodes have to find a new leader before it acts on their allocations' deadlines.
	reconnectGrace = 15 * time.Second
	maxExpiries    = 1024 // allocations in one command
	absenceSweep   = time.Second
)

// AbsenceLeaderTask acts on the deadlines of unknown allocations. They are in the state, so a new leader keeps to them.
func (h *Heartbeats) AbsenceLeaderTask() cluster.LeaderTask {
	return cluster.LeaderTask{Name: "disconnect deadlines", Run: func(ctx context.Context) error {
		// A restore, or a stall of this server, has kept nodes from reconnecting as an election does.
		type period struct {
			floor   uint64
			stalled time.Duration
		}
		var current period
		listeningSince := time.Now()
		return h.server.Repeat(ctx, func(s *store.Snapshot) (time.Time, error) {
			now := time.Now()
			if latest := (period{s.Floor(), h.server.Clock().Lost()}); latest != current {
				current = latest
				listeningSince = now
			}
			found := findAbsences(s, now)
			if len(found.overdue) == 0 || now.Sub(listeningSince) < min(reconnectGrace, h.timing.FailoverTTL) {
				return now.Add(absenceSweep), nil
			}
			_, err := setStatus.Run(ctx, h.server, statusChange{Overdue: found.overdue})
			return now, err
		})
	}}
}

// absences are what one look at the unknown allocations found.
type absences struct {
	unknown, disconnected int // allocations and nodes
	overdue               []string
}

func findAbsences(s *store.Snapshot, now time.Time) (found absences) {
	lastNode := ""
	for a := range state.UnknownAllocs.Scan(s, "") {
		found.unknown++
		if a.NodeID != lastNode && state.Nodes.Get(s, a.NodeID).Status == api.NodeStatusDisconnected {
			found.disconnected++
		}
		lastNode = a.NodeID
		if due, has := a.Deadline(); has && !now.Before(due) && len(found.overdue) < maxExpiries {
			found.overdue = append(found.overdue, a.ID)
		}
	}
	return found
}
