// Package server puts together the servers' side of the scheduler: jobs, nodes, allocations and their placement.
package server

import (
	"slices"

	"github.com/hashicorp/go-hclog"

	"muster/internal/api/route"
	"muster/internal/auth/identity"
	"muster/internal/auth/login"
	"muster/internal/cluster"
	"muster/internal/lib/tlsconf"
	"muster/internal/nomad/client/vault"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/alloc"
	"muster/internal/nomad/server/csi"
	"muster/internal/nomad/server/deploy"
	"muster/internal/nomad/server/diagnose"
	"muster/internal/nomad/server/drain"
	"muster/internal/nomad/server/gc"
	"muster/internal/nomad/server/hostvolume"
	"muster/internal/nomad/server/job"
	"muster/internal/nomad/server/keys"
	"muster/internal/nomad/server/namespace"
	"muster/internal/nomad/server/node"
	"muster/internal/nomad/server/pool"
	"muster/internal/nomad/server/relay"
	"muster/internal/nomad/server/rotation"
	"muster/internal/nomad/server/scheduler"
	"muster/internal/nomad/server/search"
	"muster/internal/nomad/server/service"
	"muster/internal/nomad/server/settings"
	"muster/internal/nomad/server/stream"
	"muster/internal/nomad/server/variable"
)

// Settings are the scheduler's part of Nomad's server block.
type Settings struct {
	Enabled bool
	node.HeartbeatSettings
	gc.Thresholds
	job.Settings
	stream.EventSettings
	keys.SigningSettings
	Introduction node.IntroductionSettings `key:"client_introduction"`
	Defaults     settings.Initial          `key:"default_scheduler_config"`
}

// DefaultSettings are Nomad's.
var DefaultSettings = Settings{
	HeartbeatSettings: node.DefaultHeartbeatSettings,
	Thresholds:        gc.DefaultThresholds,
	Settings:          job.DefaultSettings,
	EventSettings:     stream.DefaultSettings,
	SigningSettings:   keys.DefaultSettings,
	Introduction:      node.DefaultIntroductionSettings,
	Defaults:          settings.Default,
}

// Config is what New works with.
type Config struct {
	Server   *cluster.Server // nil on a client agent, which only passes requests on
	Region   string
	Logger   hclog.Logger
	Settings Settings
	// ConsulIdentities are for the services and tasks that name none of their own.
	ConsulIdentities nodeapi.ConsulDefaults
	// VaultIdentity is for the tasks that have a vault block.
	VaultIdentity keys.VaultIdentity
	// Identity tells who submits a job, and Logins what its workloads are granted. If Logins is nil, no submitter is recorded.
	Identity *identity.Service
	Logins   *login.Service
	// Consul takes the config entries of jobs' gateways.
	Consul job.Consul
	// Intentions tells a job's plan which upstreams would be refused. It may be nil.
	Intentions job.IntentionCheck
	// Vault is for the trial logins of a plan. It is not enabled unless this agent was told where Vault is.
	Vault vault.Settings
	// Pins returns the pins of the servers' keys, for introduction tokens. It may be nil.
	Pins func() []tlsconf.Pin
	// SearchSources find what the Nomad API has besides the scheduler's rows.
	SearchSources []search.Source
}

// A Scheduler is the routes and leader tasks of the Nomad API.
type Scheduler struct {
	route.Feature
	// Heartbeats knows, on the leader, the nodes that wait to be adopted.
	Heartbeats *node.Heartbeats
}

// New returns the scheduler's routes and leader tasks for one agent. Its router needs node.CheckSecret as CheckNodeSecret.
func New(c Config) *Scheduler {
	s := c.Settings
	jobs := &job.Service{Server: c.Server, Region: c.Region, Settings: s.Settings, Identity: c.Identity, Logins: c.Logins, Consul: c.Consul, VaultIdentity: c.VaultIdentity.Block()}
	jobs.Intentions = c.Intentions
	ring := &keys.Ring{Server: c.Server, Region: c.Region, SigningSettings: s.SigningSettings, Consul: c.ConsulIdentities, Vault: c.VaultIdentity}
	jobs.Vault = job.VaultTrial{Settings: c.Vault, Identity: ring.TrialIdentity}
	introductions := node.Introductions{IntroductionSettings: s.Introduction, Signer: ring, Pins: c.Pins}
	heartbeats := node.NewHeartbeats(c.Server, s.HeartbeatSettings, introductions, c.Logger)
	exchange := relay.NewExchange()
	variables := variable.New(ring)
	overviews := diagnose.NewOverviews()
	storage := csi.New(c.Server, c.Logger)
	return &Scheduler{Heartbeats: heartbeats, Feature: route.Feature{
		Routes: slices.Concat(
			namespace.Routes(),
			pool.Routes(),
			settings.Routes(),
			heartbeats.Routes(),
			node.Routes(),
			drain.Routes(),
			jobs.Routes(),
			scheduler.Routes(jobs),
			alloc.Routes(c.Server),
			deploy.Routes(jobs),
			service.Routes(),
			hostvolume.Routes(c.Server), // before CSI's, whose list of volumes serves all other requests
			storage.Routes(),
			gc.Routes(),
			exchange.Routes(),
			exchange.DiskRoutes(),
			ring.Routes(),
			rotation.Routes(ring),
			variables.Routes(),
			stream.New(c.Server, s.EventSettings).Routes(),
			overviews.Routes(),
			search.Routes(overviews, c.SearchSources),
		),
		LeaderTasks: []cluster.LeaderTask{
			settings.LeaderTask(c.Server, s.Defaults),
			heartbeats.LeaderTask(),
			heartbeats.AbsenceLeaderTask(),
			scheduler.LeaderTask(c.Server, c.Logger),
			jobs.LeaderTask(),
			deploy.LeaderTask(c.Server),
			drain.LeaderTask(c.Server),
			gc.LeaderTask(c.Server, s.Thresholds),
			exchange.LeaderTask(),
			storage.ControllerLeaderTask(),
			storage.AttachLeaderTask(),
			rotation.LeaderTask(ring),
			variables.LockLeaderTask(),
			variables.RekeyLeaderTask(),
		},
	}}
}
