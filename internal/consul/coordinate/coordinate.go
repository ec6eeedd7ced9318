// Package coordinate brings the agents' network coordinates into the catalog, and serves them.
package coordinate

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	vivaldi "github.com/hashicorp/serf/coordinate"

	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/consul/catalog"
	"muster/internal/store"
)

const (
	maxBatch   = 1024 // coordinates in one command
	maxSeconds = 3600 // of any part of a coordinate, so that no distance overflows

	// A coordinate is stored again once it has moved by more than both of these.
	minMoveSeconds = 0.0001
	minMoveShare   = 0.05 // of its distance from the origin
)

var origin = vivaldi.NewCoordinate(vivaldi.DefaultConfig())

func validate(c *vivaldi.Coordinate) error {
	if c == nil || !c.IsCompatibleWith(origin) {
		return wire.BadRequest("Invalid coordinate: Coord.Vec must have %d dimensions", len(origin.Vec))
	}
	wild := func(part float64) bool { return math.Abs(part) > maxSeconds }
	if !c.IsValid() || c.Height < 0 || wild(c.Height) || wild(c.Adjustment) || slices.ContainsFunc(c.Vec, wild) {
		return wire.BadRequest("Invalid coordinate: its parts must be within %d seconds of 0, and Height not below it", maxSeconds)
	}
	return nil
}

// shift returns the most, in seconds, by which a move from a to b changes any estimate.
func shift(a, b *vivaldi.Coordinate) float64 {
	var length float64
	for i := range a.Vec {
		length = math.Hypot(length, a.Vec[i]-b.Vec[i])
	}
	return length + math.Abs(a.Height-b.Height) + math.Abs(a.Adjustment-b.Adjustment)
}

func movedEnough(stored *catalog.NodeCoordinate, c *vivaldi.Coordinate) bool {
	return stored == nil || shift(stored.Coord, c) > max(minMoveSeconds, minMoveShare*shift(origin, c))
}

// put stores validated coordinates, and returns how many had a node of exactly that name.
var put = store.NewCommand("coordinate.put", func(tx *store.Tx, coords []catalog.NodeCoordinate) (stored int, _ error) {
	for _, coord := range coords {
		if node := catalog.GetNode(tx.Snapshot, coord.Node); node != nil && node.Node == coord.Node {
			catalog.Coordinates.Put(tx, &coord)
			stored++
		}
	}
	return stored, nil
})

// Config is what a Service works with.
type Config struct {
	Server     *cluster.Server // nil on a client agent
	Pool       *cluster.Pool
	WAN        *cluster.Pool // nil on an agent without one
	Link       *link.Link
	Datacenter string
	Disabled   bool
	// ProbeInterval is gossip's. Each probe moves the coordinate once, so it sets the pace.
	ProbeInterval time.Duration
	Logger        hclog.Logger
}

// A Service reports its agent's coordinate to the leader and, on the leader, stores the coordinates of all agents.
type Service struct {
	Config

	mu      sync.Mutex
	pending map[string]catalog.NodeCoordinate // the latest report of each member
}

// New returns a service that is not yet running.
func New(config Config) *Service {
	return &Service{Config: config, pending: map[string]catalog.NodeCoordinate{}}
}

func (s *Service) take() []catalog.NodeCoordinate {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer clear(s.pending)
	return slices.Collect(maps.Values(s.pending))
}

// LeaderTask returns the task that stores the reports, those of several seconds in one command.
func (s *Service) LeaderTask() cluster.LeaderTask {
	return cluster.LeaderTask{Name: "store coordinates", Run: func(ctx context.Context) error {
		s.take() // discards reports left from an earlier term
		ticker := time.NewTicker(probesPerBatch * s.ProbeInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
			case <-ctx.Done():
				return nil
			}
			for batch := range slices.Chunk(s.take(), maxBatch) {
				if _, err := put.Run(ctx, s.Server, batch); err != nil {
					return err
				}
			}
		}
	}}
}
