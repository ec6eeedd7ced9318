package agent

import (
	"context"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"

	"muster/internal/acl"
	"muster/internal/agent/dryrun"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/decisions/demand"
	"muster/internal/auth/identity"
	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/consul"
	"muster/internal/consul/catalog"
	"muster/internal/consul/dns"
	"muster/internal/consul/kv"
	"muster/internal/consul/local"
	"muster/internal/lib/version"
	"muster/internal/mesh"
	"muster/internal/mesh/ca"
	"muster/internal/mesh/diagnose"
	"muster/internal/mesh/entry"
	"muster/internal/mesh/intention"
	"muster/internal/ops/keyring"
	"muster/internal/ops/member"
	"muster/internal/ops/replica"
	"muster/internal/ops/search"
	"muster/internal/ops/snapshot"
	"muster/internal/ops/telemetry"
)

// consulParts are what an agent with the Consul API has beside the common parts.
type consulParts struct {
	*consul.API
	replicator *replica.Replicator
	reloaded   chan struct{} // tells runWatches of a new configuration
}

// newConsulRouter returns a router that has the ACL system's routes.
func (a *Agent) newConsulRouter(c *config.Config, auditor route.Auditor) *route.Router {
	headers := http.Header{}
	headers.Set("X-Consul-Default-ACL-Policy", "allow")
	if c.ACL.Enabled {
		headers.Set("X-Consul-Default-ACL-Policy", c.ACL.DefaultPolicy)
	}
	if c.TranslateWANAddrs {
		headers.Set("X-Consul-Translate-Addresses", "true")
	}
	maps.Copy(headers, headersOf(c.HTTP.ResponseHeaders))
	m := &a.cluster
	settings := route.Config{
		NodeName: c.NodeName, Datacenter: c.Datacenter, Primary: c.PrimaryDatacenter,
		Server: m.server, Link: m.link, VerifyNode: m.directory.Verify, IsServer: m.directory.IsServer,
		Resolver: a.auth.identity, IsLocal: a.auth.identity.IsLocal, Recorder: a.auth.decisions, Auditor: auditor,
		Logger: a.logger.Named("http"), Headers: headers, Pretty: c.Dev, DefaultWait: c.DefaultQueryTime, MaxWait: c.MaxQueryTime,
		TranslateWAN: c.TranslateWANAddrs,
	}
	if m.wan != nil {
		settings.Federation = m.wan
	}
	settings.TimerName = consulTimer
	router := route.New(settings)
	routes := slices.Concat(a.auth.identity.Routes(), a.auth.logins.Routes, a.explanationRoutes(m.link), []route.Route{demand.Route(wire.Consul, router)})
	router.Add(servedBy(c, routes)...)
	return router
}

// addConsulRoutes is for the routes of a feature that an agent has with or without the Consul API.
func (a *Agent) addConsulRoutes(routes []route.Route) {
	if a.router != nil {
		a.router.Add(servedBy(a.config.Load(), routes)...)
	}
}

// servedBy returns those of the Consul API's routes that an agent serves. One that is only Nomad keeps what servers ask of each other.
func servedBy(c *config.Config, routes []route.Route) []route.Route {
	if !c.NomadOnly {
		return routes
	}
	return slices.DeleteFunc(routes, func(rt route.Route) bool { return rt.For == route.Users })
}

// addConsul adds the Consul API: discovery and keys, the mesh, replication, and the routes about agents and the cluster.
func (a *Agent) addConsul(c *config.Config) (*consulParts, error) {
	m := &a.cluster
	api, err := consul.New(a.consulConfig(c), a.reloadableConsul(c))
	if err != nil {
		return nil, err
	}
	a.add(a.router, api.Feature)
	a.add(a.router, mesh.New(a.meshConfig(c)))
	a.router.Add(search.Route(slices.Concat(api.SearchSources, []search.Source{intention.SearchSource}, a.auth.identity.SearchSources())...))
	connections := diagnose.Connections{Services: api.Diagnoser, Datacenter: c.Datacenter, Enabled: c.Connect.Enabled, AllowByDefault: c.IntentionsAllow()}
	a.addWhy(wire.Consul, []route.Route{api.Diagnoser.Route(a.why), connections.Route(a.why)})

	// Replication comes after the leader tasks that prepare what it replicates.
	replicator := &replica.Replicator{
		Server: m.server, Datacenter: c.Datacenter, Primary: c.PrimaryDatacenter, ACLs: c.ACL.Enabled, Logger: a.logger.Named("replication"),
		Link: m.wan.ToPrimary, Token: a.replicationToken,
	}
	a.add(a.router, route.Feature{Routes: replicator.Routes(), LeaderTasks: []cluster.LeaderTask{replicator.LeaderTask()}})

	a.router.Add(slices.Concat(
		a.consulSelfRoutes(),
		member.Routes(m.server, m.pool, m.wanPool),
		keyring.Federated{LAN: m.keyring, WAN: m.wanPool, Link: m.link}.Routes(),
		snapshot.Routes(m.server, a.afterRestore),
		dryrun.Routes(m.server, acl.ACLWrite.Need(), c.ACL.Tokens.InitialManagement),
		[]route.Route{route.EpochRoute(), route.BatchRoute(), telemetry.HostRoute(c.DataDir)},
	)...)
	if !c.Server {
		a.background(func(ctx context.Context) { member.Rejoin(ctx, m.pool, m.link) })
	}
	return &consulParts{api, replicator, make(chan struct{}, 1)}, nil
}

func (a *Agent) consulConfig(c *config.Config) consul.Config {
	m := &a.cluster
	return consul.Config{
		NodeName: c.NodeName, Datacenter: c.Datacenter, Server: m.server, LAN: m.pool, WAN: m.wanPool, Link: m.link, Events: m.events,
		Vouches: m.machines.Vouches, Identity: a.auth.identity, Decisions: a.auth.decisions, CentralConfig: entry.CentralConfig, Logger: a.logger,
		KV:         kv.Config{MaxValueSize: c.Limits.KVMaxValueSize, ListPolicy: c.ACL.EnableKeyListPolicy},
		MaxTxnSize: c.Limits.TxnMaxReqLen, SessionTTLMin: c.SessionTTLMin, DisableCoordinates: c.DisableCoordinates,
		ACLs: c.ACL.Enabled, Local: a.localConfig(c), DNSAddrs: c.DNSAddrs, TranslateWAN: c.TranslateWANAddrs,
	}
}

func (a *Agent) localConfig(c *config.Config) local.Config {
	beyondLoopback := slices.ContainsFunc(slices.Concat(c.HTTPAddrs, c.HTTPSAddrs), func(addr netip.AddrPort) bool { return !addr.Addr().IsLoopback() })
	deniesByDefault := c.ACL.Enabled && c.ACL.DefaultPolicy == "deny"
	settings := local.Config{
		NodeName: c.NodeName, Datacenter: c.Datacenter, Link: a.cluster.link, Logger: a.logger.Named("local"),
		SidecarPorts: local.PortRange{Min: c.Ports.SidecarMin, Max: c.Ports.SidecarMax},
		ExposePorts:  local.PortRange{Min: c.Ports.ExposeMin, Max: c.Ports.ExposeMax},
		FileToken:    func() acl.Secret { return a.auth.identity.Slots.Get(identity.RegistrationSlot) },
		Scripts:      local.ScriptPolicy{Enabled: c.EnableScriptChecks, Guarded: c.Dev || !beyondLoopback || deniesByDefault},
	}
	if c.DataDir != "" {
		settings.Dir = filepath.Join(c.DataDir, "local")
	}
	if c.EnableAgentTLSForChecks {
		settings.CheckTLS = a.tls.forChecks
	}
	return settings
}

func (a *Agent) reloadableConsul(c *config.Config) consul.Reloadable {
	meta := map[string]string{"consul-network-segment": "", "consul-version": version.Consul} // clients expect both
	maps.Copy(meta, c.NodeMeta)
	return consul.Reloadable{
		DNS: dns.Options{Domain: c.Domain, AltDomain: c.AltDomain, Recursors: c.Recursors, Settings: c.DNS},
		Local: local.Settings{
			Node: catalog.Node{
				ID: a.nodeID, Node: c.NodeName, Address: c.AdvertiseAddr.String(), Datacenter: c.Datacenter,
				TaggedAddresses: c.TaggedAddresses, Meta: meta, Locality: c.Locality,
			},
			Services: c.Services, Checks: c.Checks,
			OutputMaxSize: c.CheckOutputMaxSize, DiscardOutput: c.DiscardCheckOutput, UpdateInterval: c.CheckUpdateInterval,
		},
	}
}

func (a *Agent) meshConfig(c *config.Config) mesh.Config {
	settings := mesh.Config{
		Server: a.cluster.server, Link: a.cluster.link, Datacenter: c.Datacenter, Decisions: a.auth.decisions, Logger: a.logger,
		Primary: a.linkToPrimary(c), ReplicationToken: a.replicationToken,
		Settings: c.Connect, AllowByDefault: c.IntentionsAllow(), BootstrapEntries: c.BootstrapEntries, SignsAgents: c.TLS.AcceptIssued,
	}
	if c.TLS.UseIssued {
		settings.Enroller = a.newEnroller(c)
	}
	return settings
}

// newEnroller returns what keeps a client agent supplied with a certificate, for auto_encrypt.
func (a *Agent) newEnroller(c *config.Config) *ca.Enroller {
	upstream := a.openUpstream(cluster.UpstreamConfig{Dialer: cluster.Dialer{Enrols: true}, Servers: a.cluster.directory.Servers}, c)
	enroller := &ca.Enroller{
		Link:    &link.Link{Upstream: upstream, NodeName: c.NodeName, NodeSecret: a.nodeSecret, DefaultToken: a.cluster.link.DefaultToken},
		Install: a.tls.autoEncrypt.Own.Store, Logger: a.logger.Named("auto_encrypt"),
		DNSNames: append([]string{"localhost"}, c.AutoEncrypt.DNSSAN...),
		IPs:      append([]net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}, c.AutoEncrypt.IPSAN...),
		Token: func() (acl.Secret, string) {
			secret, slot := a.auth.identity.Slots.Effective(identity.AgentSlot)
			return secret, string(slot)
		},
	}
	if c.DataDir != "" {
		enroller.File = filepath.Join(c.DataDir, "auto-encrypt.json")
	}
	return enroller
}
