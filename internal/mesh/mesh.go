// Package mesh puts together the agents' side of the service mesh: the CA, leaf certificates, intentions, config entries and gateways.
package mesh

import (
	"context"
	"slices"

	"github.com/hashicorp/go-hclog"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/cluster"
	"muster/internal/mesh/ca"
	"muster/internal/mesh/entry"
	"muster/internal/mesh/gateway"
	"muster/internal/mesh/intention"
)

// Settings are Consul's connect block.
type Settings struct {
	Enabled    bool
	CAProvider string     `key:"ca_provider"`
	CAConfig   CASettings `key:"ca_config"`
}

// CASettings are the connect.ca_config block. They count only when a cluster makes its CA.
type CASettings struct {
	ClusterID string `key:"cluster_id"`
	ca.Settings
}

// DefaultSettings are Consul's.
var DefaultSettings = Settings{Enabled: true, CAProvider: "consul"}

// Config is what New works with.
type Config struct {
	Server     *cluster.Server // nil on a client agent
	Link       *link.Link
	Datacenter string
	Decisions  guard.Recorder
	Logger     hclog.Logger
	// Primary returns the link to the primary datacenter. It is nil except on a secondary's servers, whose calls there carry ReplicationToken.
	Primary          func() (*link.Link, error)
	ReplicationToken func() acl.Secret

	Settings Settings
	// AllowByDefault decides a connection that no intention matches.
	AllowByDefault bool
	// BootstrapEntries are written by the leader if they do not exist.
	BootstrapEntries []*entry.Entry
	// SignsAgents lets client agents get their certificates from the CA, for auto_encrypt.
	SignsAgents bool
	// Enroller is set on such a client agent. New gives it the roots, and runs it.
	Enroller *ca.Enroller
}

// New returns an agent's part in the mesh.
func New(c Config) route.Feature {
	logger := c.Logger.Named("mesh")
	authority := &ca.CA{
		Server: c.Server, Enabled: c.Settings.Enabled, Datacenter: c.Datacenter, Logger: logger, Primary: c.Primary, Token: c.ReplicationToken,
		ClusterID: c.Settings.CAConfig.ClusterID, Initial: c.Settings.CAConfig.Settings, SignsAgents: c.SignsAgents, IngressHosts: gateway.SignedHosts,
	}
	roots := ca.NewFollower(c.Link)
	leaves := ca.NewLeaves(c.Link, roots, c.Datacenter, logger)
	authorizer := intention.Authorizer{Server: c.Server, Cache: intention.NewPolicyCache(c.Link), AllowByDefault: c.AllowByDefault, Recorder: c.Decisions}
	feature := route.Feature{
		Routes: slices.Concat(
			authority.Routes(),
			ca.WhenEnabled(c.Settings.Enabled, append(authorizer.Routes(), leaves.Route())...),
			intention.Routes(c.AllowByDefault),
			entry.Routes(),
			entry.ChainRoutes(c.Datacenter),
			gateway.Routes(c.Datacenter),
		),
		LeaderTasks: []cluster.LeaderTask{authority.LeaderTask(), entry.Bootstrap(c.Server, c.BootstrapEntries)},
		Background:  []func(context.Context){roots.Run},
		Close:       authorizer.Cache.Close,
	}
	if c.Enroller != nil {
		c.Enroller.Roots = roots
		c.Enroller.Load()
		feature.Background = append(feature.Background, c.Enroller.Run)
	}
	return feature
}
