package agent

import (
	"fmt"
	"net/netip"
	"slices"

	"muster/internal/acl"
	"muster/internal/agent/dryrun"
	_ "muster/internal/agent/lost" // its hooks are part of the state machine
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/decisions/demand"
	"muster/internal/config"
	"muster/internal/lib/version"
	"muster/internal/mesh/intention"
	"muster/internal/nomad/client"
	"muster/internal/nomad/client/consul"
	"muster/internal/nomad/client/taskapi"
	"muster/internal/nomad/client/vault"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server"
	"muster/internal/nomad/server/absent"
	"muster/internal/nomad/server/diagnose"
	"muster/internal/nomad/server/job"
	"muster/internal/nomad/server/node"
	"muster/internal/nomad/server/relay"
	"muster/internal/ops/member"
	"muster/internal/ops/snapshot"
	"muster/internal/ops/telemetry"
	"muster/internal/store"
)

// nomadParts are what an agent with the scheduler has beside the common parts.
type nomadParts struct {
	// link speaks for the client's node, if the agent has one: its NodeName is that node's ID.
	link      *link.Link
	router    *route.Router
	scheduler *server.Scheduler
	// learnt is what the client's heartbeats tell of the servers.
	learnt nodeapi.Servers
	// servers is how an agent that does not gossip knows the servers; nil on any other.
	servers *serverList
	// These are set if the client is enabled.
	stateDir, allocDir string
	volumesDir         string // of dynamic host volumes
	client             *client.Client
	taskAPI            *taskapi.Server
}

// newNomadRouter returns a router that has the ACL system's routes.
func (a *Agent) newNomadRouter(c *config.Config, auditor route.Auditor) *route.Router {
	s := c.Scheduler
	router := route.New(route.Config{
		API: wire.Nomad, NodeName: s.Name, Datacenter: s.Region, Server: a.cluster.server, Link: a.nomad.link,
		CheckNodeSecret: node.CheckSecret, IsServer: a.cluster.directory.IsServer, NodesIntroduced: c.Server && s.Server.Introduction.Enforcement.Refuses(),
		Resolver: a.auth.identity.Nomad, Recorder: a.auth.decisions, Auditor: auditor,
		Logger: a.logger.Named("http"), Headers: headersOf(s.ResponseHeaders), TimerName: nomadTimer,
	})
	router.Add(slices.Concat(a.auth.identity.NomadRoutes(), a.auth.logins.NomadRoutes(), a.explanationRoutes(a.nomad.link), []route.Route{demand.Route(wire.Nomad, router)})...)
	return router
}

// addScheduler adds the Nomad API: the servers' side, the client if it is enabled, and the routes about agents and the cluster.
func (a *Agent) addScheduler(c *config.Config, metrics *telemetry.Metrics) error {
	n := a.nomad
	n.router.Add(a.nomadOperationRoutes(c, metrics)...)
	n.scheduler = server.New(server.Config{
		Server: a.cluster.server, Region: c.Scheduler.Region, Logger: a.logger.Named("scheduler"), Pins: a.serverPins,
		Identity: a.auth.identity, Logins: a.auth.logins, Consul: a.consulForJobs(c), Intentions: a.intentionsForJobs(c),
		SearchSources: a.auth.identity.NomadSearchSources(),
		Settings:      c.Scheduler.Server, ConsulIdentities: c.Scheduler.Consul.ConsulDefaults, VaultIdentity: c.Scheduler.Vault.DefaultIdentity, Vault: c.Scheduler.Vault.ForPlans(),
	})
	a.add(n.router, n.scheduler.Feature)
	a.addWhy(wire.Nomad, diagnose.Routes(a.why))
	if c.Scheduler.Client.Enabled {
		if err := a.startClient(c); err != nil {
			return err
		}
	}
	// An agent without a client has these routes too, and relays them to the node concerned.
	n.router.Add(n.relayed(client.Routes(n.client))...)
	return nil
}

func (a *Agent) nomadOperationRoutes(c *config.Config, metrics *telemetry.Metrics) []route.Route {
	s := c.Scheduler
	m := &a.cluster
	// Beside Consul, Nomad's rules do not grant what reaches the shared pool or state.
	shared := func(permission acl.Permission) acl.Need {
		if c.NomadOnly {
			return permission.Need()
		}
		return acl.ACLWrite.Need()
	}
	return slices.Concat(
		a.nomadSelfRoutes(),
		member.NomadRoutes(member.NomadConfig{
			Server: m.server, Pool: m.pool, Name: s.Name, Region: s.Region, Datacenter: s.Datacenter, Change: shared(acl.NomadAgentWrite),
		}),
		m.keyring.NomadRoutes(shared(acl.NomadAgentWrite)),
		m.autopilot.NomadRoutes(shared(acl.NomadOperatorWrite)),
		snapshot.NomadRoutes(m.server, a.afterRestore, shared(acl.SnapshotSave), shared(acl.NomadOperatorWrite)),
		dryrun.Routes(m.server, shared(acl.NomadOperatorWrite), c.ACL.Tokens.InitialManagement),
		a.nomad.relayed(metrics.NomadRoutes(telemetry.NomadConfig{
			Logger: a.logger, CheckTarget: a.checkTarget, Monitor: shared(acl.NomadAgentRead),
			Profiling: func() bool { return c.ACL.Enabled && c.NomadOnly || a.config.Load().EnableDebug },
		})),
		absent.Routes(),
	)
}

// relayed makes a node's own routes pass on the requests that are for another node.
func (n *nomadParts) relayed(routes []route.Route) []route.Route {
	has := func(allocID string) bool { return n.client != nil && n.client.Has(allocID) }
	return relay.Relay{Link: n.link, Has: has}.Wrap(routes)
}

func (a *Agent) startClient(c *config.Config) (err error) {
	s := c.Scheduler
	n := a.nomad
	settings := client.Config{
		Link: n.link, Servers: &n.learnt, Logger: a.logger.Named("client"), Dev: c.Dev, Settings: s.Client,
		Name: s.Name, Region: s.Region, Datacenter: s.Datacenter, HTTPAddr: s.HTTPAdvertise, HTTPS: s.HTTPS,
	}
	settings.StateDir = n.stateDir
	settings.AllocDir = n.allocDir
	settings.VolumesDir = n.volumesDir
	settings.TaskAPI = n.taskAPI
	if a.consul != nil {
		settings.Consul = a.ownConsul(c)
	} else if settings.Consul, err = client.DialConsul(s.Consul); err != nil {
		return fmt.Errorf("consul: %w", err)
	}
	if settings.Vault, err = vault.New(s.Vault.Settings); err != nil {
		return fmt.Errorf("vault: %w", err)
	}
	a.onClose(settings.Vault.Close)
	if n.client, err = client.Open(settings); err != nil {
		return err
	}
	a.onClose(n.client.Close)
	a.essential(n.client.Run)
	return nil
}

// consulForJobs gives a server the Consul API in which it writes the config entries of jobs' gateways.
func (a *Agent) consulForJobs(c *config.Config) job.Consul {
	if !c.Server {
		return job.Consul{}
	}
	if a.consul != nil {
		own, serve := consul.InProcess(a.router)
		a.essential(serve)
		return job.Consul{Agent: own, Own: true}
	}
	dialled, err := client.DialConsul(c.Scheduler.Consul)
	if err != nil {
		a.logger.Warn("this server will refuse jobs with ingress or terminating gateways, since its consul block is not valid", "error", err)
		return job.Consul{}
	}
	a.onClose(dialled.Agent.Close)
	return job.Consul{Agent: dialled.Agent, Token: dialled.Token}
}

// intentionsForJobs lets a job's plan ask this agent's mesh about upstreams. It returns nil if there is none.
func (a *Agent) intentionsForJobs(c *config.Config) job.IntentionCheck {
	if a.consul == nil || !c.Connect.Enabled {
		return nil
	}
	allowByDefault := c.IntentionsAllow()
	return func(s *store.Snapshot, source, upstream string) (bool, string) {
		return intention.RefusesUpstream(s, allowByDefault, source, upstream)
	}
}

// ownConsul gives the client this agent's own Consul API.
func (a *Agent) ownConsul(c *config.Config) client.Consul {
	own, serve := consul.InProcess(a.router.OwnRequests())
	a.essential(serve)
	forTasks, serveTasks := consul.InProcess(a.router)
	a.essential(serveTasks)
	facts := consul.Facts{
		Version: version.Consul, Revision: version.Revision(), Datacenter: c.Datacenter, NodeName: c.NodeName, Server: c.Server,
		Connect: c.Connect.Enabled, DNS: c.DNSAddrs,
	}
	facts.Advertised, _ = netip.ParseAddr(a.cluster.pool.LocalMember().Addr.String())
	return client.Consul{Agent: own, ForTasks: forTasks, ConsulSettings: c.Scheduler.Consul, Own: &client.OwnConsul{Facts: facts, Remove: a.consul.Registry.Remove}}
}
