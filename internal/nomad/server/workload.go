// Package server puts together the servers' side of the Nomad half.
package server

import (
	"cmp"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/auth/identity"
	"muster/internal/cluster"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/alloc"
	"muster/internal/nomad/server/deploy"
	"muster/internal/nomad/server/drain"
	"muster/internal/nomad/server/gc"
	"muster/internal/nomad/server/job"
	"muster/internal/nomad/server/keys"
	"muster/internal/nomad/server/namespace"
	"muster/internal/nomad/server/node"
	"muster/internal/nomad/server/pool"
	"muster/internal/nomad/server/relay"
	"muster/internal/nomad/server/scheduler"
	"muster/internal/nomad/server/search"
	"muster/internal/nomad/server/service"
	"muster/internal/nomad/server/settings"
	"muster/internal/nomad/server/stream"
	"muster/internal/nomad/server/variable"
)

// Config is what the half works with. A zero limit, time or setting takes Nomad's default.
type Config struct {
	Server *cluster.Server // nil on a client agent, which only passes requests on
	Region string
	Logger hclog.Logger

	Heartbeats      node.Timing
	Introductions   node.Introductions // New sets its Signer
	GC              gc.Thresholds
	Limits          jobspec.Limits
	MaxSourceSize   int // negative keeps no source
	TrackedVersions int
	OIDCIssuer      string
	KeyRotation     time.Duration
	Events          stream.Config
	// ConsulIdentities are for the services and tasks that name none of their own.
	ConsulIdentities keys.ConsulDefaults
	// Identity tells who submits a job. Nil records nobody.
	Identity *identity.Service
	// Settings are the scheduler's in a cluster that has none stored.
	Settings *api.SchedulerConfiguration
}

// A Half is the routes and the leader's duties of the Nomad API.
type Half struct {
	routes []route.Route
	duties []cluster.LeaderTask
	// Heartbeats knows, on the leader, the nodes that wait to be adopted.
	Heartbeats *node.Heartbeats
}

// New returns an agent's Half. Its router needs node.Admit as AdmitNode.
func New(c Config) *Half {
	jobs := &job.Service{
		Server: c.Server, Region: c.Region, Limits: c.Limits, MaxSourceSize: cmp.Or(c.MaxSourceSize, 1<<20), TrackedVersions: cmp.Or(c.TrackedVersions, 6),
		Identity: c.Identity,
	}
	ring := &keys.Ring{Server: c.Server, Region: c.Region, Issuer: c.OIDCIssuer, Rotation: c.KeyRotation, Consul: c.ConsulIdentities}
	c.Introductions.Signer = ring
	heartbeats := node.NewHeartbeats(c.Server, c.Heartbeats, c.Introductions, c.Logger)
	exchange := relay.NewExchange()
	variables := variable.New(ring)
	return &Half{
		Heartbeats: heartbeats,
		routes: slices.Concat(
			namespace.Routes(),
			pool.Routes(),
			settings.Routes(),
			heartbeats.Routes(),
			node.Routes(),
			drain.Routes(),
			jobs.Routes(),
			scheduler.Routes(jobs),
			alloc.Routes(),
			deploy.Routes(jobs),
			service.Routes(),
			gc.Routes(),
			exchange.Routes(),
			ring.Routes(),
			variables.Routes(),
			stream.New(c.Server, c.Events).Routes(),
			search.Routes(),
		),
		duties: []cluster.LeaderTask{
			settings.LeaderTask(c.Server, *cmp.Or(c.Settings, &settings.Default)),
			heartbeats.LeaderTask(),
			scheduler.LeaderTask(c.Server, c.Logger),
			jobs.LeaderTask(),
			deploy.LeaderTask(c.Server),
			drain.LeaderTask(c.Server),
			gc.LeaderTask(c.Server, c.GC),
			exchange.LeaderTask(),
			ring.LeaderTask(),
			variables.LockLeaderTask(),
			variables.RekeyLeaderTask(),
		},
	}
}

// Routes returns the routes.
func (h *Half) Routes() []route.Route { return h.routes }

// LeaderTasks returns the leader's duties.
func (h *Half) LeaderTasks() []cluster.LeaderTask { return h.duties }
