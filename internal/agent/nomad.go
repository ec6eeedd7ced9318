package agent

import (
	"slices"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/decisions"
	"muster/internal/auth/decisions/demand"
	"muster/internal/auth/usage"
	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/nomad/client"
	"muster/internal/nomad/server"
	"muster/internal/nomad/server/absent"
	"muster/internal/nomad/server/node"
	"muster/internal/ops/member"
	"muster/internal/ops/snapshot"
	"muster/internal/ops/telemetry"
)

// nomadHalf is what an agent with a scheduler has beside the common parts.
type nomadHalf struct {
	// link speaks for the client's node, if the agent has one: its NodeName is that node's ID.
	link   *link.Link
	router *route.Router
	half   *server.Half
	// heard is for the client's node.Session to fill.
	heard node.Servers
	// servers is how an agent that does not gossip knows the servers; nil on any other.
	servers *serverList
	// stateDir and allocDir exist if the client is enabled.
	stateDir, allocDir string
	runner             *client.Runner // nil unless it is
}

// openNomadLink prepares the scheduler's way to the servers.
func (a *Agent) openNomadLink(c *config.Config) error {
	servers := &link.Link{API: wire.Nomad, NodeName: a.nodeID, NodeSecret: a.nodeSecret}
	a.nomad.link = servers
	if c.Scheduler.Client.Enabled {
		if err := a.openClientState(c); err != nil {
			return err
		}
	}
	if a.link != nil {
		servers.Upstream = a.link.Upstream
		return nil
	}
	a.nodeID = servers.NodeName
	known, err := newServerList(c.Scheduler.Client, &a.nomad.heard, a.logger.Named("client"))
	if err != nil {
		return err
	}
	a.nomad.servers = known
	a.spawn(known.seek)
	dialer := cluster.Dialer{Pins: a.nomad.heard.Trust.Pins}
	servers.Upstream = a.openUpstream(cluster.UpstreamConfig{Dialer: dialer, Servers: known.All, NoServers: errNoNomadServers}, c)
	return nil
}

func (a *Agent) openNomadRouter(c *config.Config) error {
	s := c.Scheduler
	a.nomad.router = route.New(route.Config{
		API: wire.Nomad, NodeName: s.Name, Datacenter: s.Region, Server: a.server, Link: a.nomad.link, AdmitNode: node.Admit, IsServer: a.directory.IsServer,
		NodesIntroduced: c.Server && s.Server.Introduction.Enforcement.Refuses(),
		Resolver:        a.identity.Nomad, Recorder: a.decisions, Auditor: a.auditor, Logger: a.logger.Named("http"), Headers: headersOf(s.ResponseHeaders),
	})
	a.nomad.router.Add(slices.Concat(a.identity.NomadRoutes(), decisions.Routes(a.decisions, a.nomad.link, a.server), a.decisions.NodeRoutes(), usage.Routes(a.identity, a.usage))...)
	a.nomad.router.Add(demand.Route(wire.Nomad, a.nomad.router))
	return nil
}

// addNomadOperations adds the routes about agents and the cluster.
func (a *Agent) addNomadOperations(c *config.Config) error {
	s := c.Scheduler
	// Beside Consul, what reaches the shared pool or state is not Nomad's rules' to grant.
	shared := func(permission acl.Permission) acl.Need {
		if c.NomadOnly {
			return permission.Need()
		}
		return acl.ACLWrite.Need()
	}
	a.nomad.router.Add(slices.Concat(
		a.nomadSelfRoutes(),
		member.NomadRoutes(member.NomadConfig{
			Server: a.server, Pool: a.pool, Name: s.Name, Region: s.Region, Datacenter: s.Datacenter, Change: shared(acl.NomadAgentWrite),
		}),
		a.keyring.NomadRoutes(shared(acl.NomadAgentWrite)),
		a.quorum.NomadRoutes(shared(acl.NomadOperatorWrite)),
		snapshot.NomadRoutes(a.server, a.restored, shared(acl.SnapshotSave), shared(acl.NomadOperatorWrite)),
		a.relayed(a.metrics.NomadRoutes(telemetry.NomadConfig{
			Logger: a.logger, Prometheus: s.PrometheusMetrics, GuardMetrics: !c.NomadOnly, CheckTarget: a.checkTarget, Monitor: shared(acl.NomadAgentRead),
			Profiling: func() bool { return c.ACL.Enabled && c.NomadOnly || a.config.Load().EnableDebug },
		})),
		absent.Routes(),
	)...)
	return nil
}
