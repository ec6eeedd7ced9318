package node

import (
	"context"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/nomad/api"
	"golang.org/x/time/rate"

	"muster/internal/api/route"
	"muster/internal/cluster"
	"muster/internal/cluster/ttl"
	"muster/internal/lib/lru"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

const (
	// A sweep reads every node, so a large cluster is swept less often: every two seconds at 5,000 nodes, whose TTL is 100 s.
	sweepEvery    = 250 * time.Millisecond
	sweepPerNode  = 400 * time.Microsecond
	maxPerCommand = 64 // nodes marked down at once, each with all its allocations
)

// HeartbeatSettings say how long the leader waits for a node.
type HeartbeatSettings struct {
	// MinTTL is the least time that a node is given between heartbeats.
	MinTTL time.Duration `key:"min_heartbeat_ttl" json:"MinHeartbeatTTL"`
	// Grace is added to the TTL before the node is marked down.
	Grace time.Duration `key:"heartbeat_grace" json:"HeartbeatGrace"`
	// FailoverTTL is what a new leader gives a node that has not yet sent it a heartbeat.
	FailoverTTL time.Duration `key:"failover_heartbeat_ttl" json:"FailoverHeartbeatTTL"`
	// MaxPerSecond lengthens the TTL, so that all nodes together need no more heartbeats than this.
	MaxPerSecond float64 `key:"max_heartbeats_per_second" json:"MaxHeartbeatsPerSecond"`
}

// DefaultHeartbeatSettings are Nomad's.
var DefaultHeartbeatSettings = HeartbeatSettings{MinTTL: 10 * time.Second, Grace: 10 * time.Second, FailoverTTL: 5 * time.Minute, MaxPerSecond: 50}

// Heartbeats registers nodes and, on the leader, keeps the deadline of each. A heartbeat
// costs no write unless it brings back a node that was down.
type Heartbeats struct {
	server *cluster.Server
	timing HeartbeatSettings
	logger hclog.Logger

	introductions        Introductions
	introductionWarnings rate.Sometimes // limits the warnings in the log

	waiting *lru.Cache[string, waitingNode] // by ID

	deadlines ttl.Table[string] // by node ID, on the server's Clock
}

// NewHeartbeats returns a server's Heartbeats. server is nil on a client agent.
func NewHeartbeats(server *cluster.Server, t HeartbeatSettings, introductions Introductions, logger hclog.Logger) *Heartbeats {
	return &Heartbeats{
		server: server, timing: t, logger: logger, introductions: introductions, introductionWarnings: rate.Sometimes{Interval: time.Second},
		waiting: lru.New[string, waitingNode](maxWaitingBytes),
		// A node that was down heartbeats before the write that marks it ready.
		deadlines: ttl.Table[string]{KeepUntilDeadline: true},
	}
}

// Routes returns the routes that a nodeapi.Session calls, and those that introduce or adopt a node.
func (h *Heartbeats) Routes() []route.Route {
	return append([]route.Route{{
		Pattern: "PUT " + nodeapi.RegistrationPath, Doc: "Register this node, or describe it anew", For: route.NewNodes, MaxBody: maxDescription, Handle: h.register,
	}, {
		Pattern: "PUT " + nodeapi.HeartbeatPath, Doc: "Say that this node is alive", For: route.Nodes,
		Handle: func(r *route.Request) (_ any, err error) {
			reply := h.renew(r.AgentName())
			if !state.Nodes.Get(r.State, r.AgentName()).Up() {
				_, err = setStatus.Run(r.Context(), r, statusChange{IDs: []string{r.AgentName()}, Status: api.NodeStatusReady})
			}
			return reply, err
		},
	}, h.introductions.route()}, h.adoptionRoutes()...)
}

// renew gives a node its next deadline, and returns the reply to its heartbeat.
func (h *Heartbeats) renew(id string) nodeapi.HeartbeatReply {
	reply := nodeapi.HeartbeatReply{Pins: h.introductions.pins()}
	for _, peer := range h.server.Peers() {
		reply.Servers = append(reply.Servers, peer.Address)
		reply.Peers = append(reply.Peers, peer.ID)
	}
	if n := state.Nodes.Get(h.server.Store().Snapshot(), id); n != nil {
		reply.Ineligible = n.SchedulingEligibility == api.NodeSchedulingIneligible
	}
	reply.Crowded = h.deadlines.Len() >= nodeapi.CrowdedNodes
	secondsForAll := float64(h.deadlines.Len()) / h.timing.MaxPerSecond
	reply.TTL = max(h.timing.MinTTL, time.Duration(secondsForAll*float64(time.Second)))
	h.deadlines.Set(id, h.server.Clock().Now().Add(reply.TTL+h.timing.Grace))
	return reply
}

// LeaderTask marks the nodes as down that miss their deadlines.
func (h *Heartbeats) LeaderTask() cluster.LeaderTask {
	return cluster.LeaderTask{Name: "node heartbeats", Run: h.expire, Prepare: func(context.Context) error {
		h.deadlines.Reset()
		return nil
	}}
}

func (h *Heartbeats) expire(ctx context.Context) error {
	return h.server.Repeat(ctx, func(s *store.Snapshot) (time.Time, error) {
		late := h.late(s, h.server.Clock().Now())
		if len(late) == 0 {
			return time.Now().Add(max(sweepEvery, sweepPerNode*time.Duration(state.Nodes.Len(s)))), nil
		}
		h.logger.Warn("nodes missed their heartbeats and are down or disconnected", "ids", late)
		defer invalidateTimer.Since(time.Now())
		_, err := setStatus.Run(ctx, h.server, statusChange{IDs: late, Status: api.NodeStatusDown})
		return time.Now(), err
	})
}

// late returns some of the nodes that are up and have missed their deadlines.
func (h *Heartbeats) late(s *store.Snapshot, now time.Time) (ids []string) {
	return h.deadlines.Sweep(now, maxPerCommand, func(yield func(string, ttl.Lease) bool) {
		for n := range state.Nodes.Scan(s, "") {
			if !n.Up() {
				continue
			}
			if !yield(n.ID, ttl.Lease{TTL: h.timing.FailoverTTL}) {
				return
			}
		}
	})
}
