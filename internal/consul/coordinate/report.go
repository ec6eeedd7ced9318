package coordinate

import (
	"context"
	"math/rand/v2"
	"net/http"
	"time"

	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/consul/catalog"
	"muster/internal/lib/wait"
)

const (
	reportPath = "/v1/muster/node/coordinate"

	probesPerReport  = 15
	probesPerBatch   = 5
	reportsPerSecond = 64 // that the leader gets, however large the cluster
)

// Report sends this agent's coordinate to the leader now and then, until ctx ends.
func (s *Service) Report(ctx context.Context) {
	for !s.Disabled {
		pause := max(probesPerReport*s.ProbeInterval, time.Duration(s.Pool.NumNodes())*time.Second/reportsPerSecond)
		if !wait.Sleep(ctx, pause/2+rand.N(pause)) {
			return
		}
		if s.Pool.Memberlist().NumMembers() < 2 { // it has measured nothing
			continue
		}
		coord, err := s.Pool.GetCoordinate()
		if err == nil {
			attempt, cancel := context.WithTimeout(ctx, max(pause, 10*time.Second))
			_, err = s.Link.Call(attempt, link.Call{Method: http.MethodPut, Path: reportPath, Body: catalog.NodeCoordinate{Coord: coord}}, nil)
			cancel()
		}
		if err != nil {
			s.Logger.Debug("could not report the network coordinate", "error", err)
		}
	}
}

// receive queues an agent's report, unless the coordinate has moved too little to store again.
func (s *Service) receive(r *route.Request) (any, error) {
	report, err := decode(r)
	if err != nil {
		return nil, err
	}
	node := catalog.GetNode(r.State, r.AgentName())
	if s.Disabled || node == nil || node.Node != r.AgentName() {
		return nil, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.pending, node.Node)
	if movedEnough(catalog.GetCoordinate(r.State, node.Node), report.Coord) {
		s.pending[node.Node] = catalog.NodeCoordinate{Node: node.Node, Coord: report.Coord}
	}
	return nil, nil
}
