package agent

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"

	metrics "github.com/hashicorp/go-metrics/compat"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/decisions"
	"muster/internal/auth/decisions/demand"
	"muster/internal/auth/identity"
	"muster/internal/auth/usage"
	"muster/internal/config"
	"muster/internal/consul/catalog"
	"muster/internal/consul/event"
	"muster/internal/consul/kv"
	"muster/internal/consul/query"
	"muster/internal/consul/reconcile"
	"muster/internal/consul/session"
	"muster/internal/consul/txn"
	"muster/internal/nomad/server/keys"
	"muster/internal/ops/member"
	"muster/internal/ops/snapshot"
	"muster/internal/ops/telemetry"
)

func slotTokens(t config.Tokens) map[identity.Slot]acl.Secret {
	return map[identity.Slot]acl.Secret{
		identity.DefaultSlot: t.Default, identity.AgentSlot: t.Agent, identity.RecoverySlot: t.AgentRecovery,
		identity.DNSSlot: t.DNS, identity.ReplicationSlot: t.Replication, identity.RegistrationSlot: t.ConfigFileServiceRegistration,
	}
}

// openIdentity sets up what every route depends on: tokens and the decision log.
func (a *Agent) openIdentity(c *config.Config) (err error) {
	settings := identity.Config{
		Enabled: c.ACL.Enabled, AllowByDefault: c.ACL.DefaultPolicy == "allow", DownPolicy: c.ACL.DownPolicy, TokenTTL: c.ACL.TokenTTL, Link: a.ownLink(),
		NodeName: c.NodeName, Datacenter: c.Datacenter, DataDir: c.DataDir, Logger: a.logger.Named("acl"), NomadOnly: c.NomadOnly,
		InitialManagement: c.ACL.Tokens.InitialManagement, InitialManagementIfNew: c.ACL.InitialManagementIfNew,
		Tokens: slotTokens(c.ACL.Tokens), PersistTokens: c.ACL.EnableTokenPersistence,
	}
	a.usage = usage.NewTracker(a.server, a.ownLink())
	a.usage.Others = a.otherAgents
	if a.nomad.link != nil {
		a.usage.NodeID = a.nomad.link.NodeName
	}
	settings.Tally, settings.Primary = a.usage.Tally, a.wayToPrimary(c)
	if s := c.Scheduler; s != nil {
		settings.MinTTL, settings.MaxTTL, settings.Workloads = s.TokenMinTTL, s.TokenMaxTTL, keys.Rights
		settings.WelcomeWorkloads = !c.NomadOnly
	}
	if a.identity, err = identity.New(settings, a.server); err != nil {
		return err
	}
	a.duties = append(a.duties, a.identity.LeaderTask(), a.identity.PodLeaderTask())
	a.reloaders = append(a.reloaders, func(c *config.Config) error { return a.identity.Slots.Reload(slotTokens(c.ACL.Tokens)) })
	a.decisions = decisions.NewLog(c.NodeName, !c.Server, a.logger.Named("acl"))
	return nil
}

func (a *Agent) openRouter(c *config.Config) error {
	headers := http.Header{}
	headers.Set("X-Consul-Default-ACL-Policy", "allow")
	if c.ACL.Enabled {
		headers.Set("X-Consul-Default-ACL-Policy", c.ACL.DefaultPolicy)
	}
	maps.Copy(headers, headersOf(c.HTTP.ResponseHeaders))
	settings := route.Config{
		Primary: c.PrimaryDatacenter, IsLocal: a.identity.IsLocal,
		NodeName: c.NodeName, Datacenter: c.Datacenter, Server: a.server, Resolver: a.identity, Recorder: a.decisions, Auditor: a.auditor,
		Link: a.link, VerifyNode: a.directory.Verify, IsServer: a.directory.IsServer,
		Logger: a.logger.Named("http"), Headers: headers, Pretty: c.Dev, DefaultWait: c.DefaultQueryTime, MaxWait: c.MaxQueryTime,
	}
	if a.wan != nil {
		settings.Federation = a.wan
	}
	a.router = route.New(settings)
	a.addRoutes(slices.Concat(a.identity.Routes(), decisions.Routes(a.decisions, a.link, a.server), a.decisions.NodeRoutes(), usage.Routes(a.identity, a.usage)))
	a.addRoutes([]route.Route{demand.Route(wire.Consul, a.router)})
	return nil
}

// addRoutes adds to the Consul API or, on an agent without it, keeps only what servers ask of each other.
func (a *Agent) addRoutes(routes []route.Route) {
	if a.config.Load().NomadOnly {
		routes = slices.DeleteFunc(routes, func(rt route.Route) bool { return rt.For == route.Users })
	}
	if a.router != nil {
		a.router.Add(routes...)
	}
}

func (a *Agent) addFeatures(c *config.Config) error {
	sessions := session.New(a.server, c.SessionTTLMin)
	members := reconcile.Reconciler{Server: a.server, Pool: a.pool, Datacenter: c.Datacenter, Logger: a.logger.Named("leader")}
	a.duties = append(a.duties, members.LeaderTask(), sessions.LeaderTask())
	a.router.Add(slices.Concat(
		a.selfRoutes(),
		member.Routes(a.server, a.pool, a.wanPool),
		catalog.Routes(c.Datacenter),
		kv.Routes(kv.Config{MaxValueSize: c.Limits.KVMaxValueSize, ListPolicy: c.ACL.EnableKeyListPolicy}),
		txn.Routes(txn.Config{Datacenter: c.Datacenter, MaxValueSize: c.Limits.KVMaxValueSize, MaxBodySize: c.Limits.TxnMaxReqLen}),
		sessions.Routes(),
		query.Routes(c.Datacenter, a.identity, a.decisions),
		event.Routes(a.pool, a.events),
		snapshot.Routes(a.server, a.restored),
	)...)
	return nil
}

func (a *Agent) restored() {
	for _, notify := range a.afterRestore {
		notify()
	}
}

func (a *Agent) startTelemetry(c *config.Config) error {
	t := c.Telemetry
	settings := telemetry.Config{
		Prefix: t.MetricsPrefix, DisableHostname: t.DisableHostname, PrometheusRetention: t.PrometheusRetentionTime,
		Statsd: t.StatsdAddress, Statsite: t.StatsiteAddress, FilterDefault: t.FilterDefault,
	}
	for _, filter := range t.PrefixFilter {
		if prefix, allowed := strings.CutPrefix(filter, "+"); allowed {
			settings.Allowed = append(settings.Allowed, prefix)
		} else {
			settings.Blocked = append(settings.Blocked, filter[1:])
		}
	}
	m, err := telemetry.NewMetrics(settings)
	if err != nil {
		return err
	}
	a.metrics = m
	a.spawn(func(ctx context.Context) error {
		m.Run(ctx, a.sample)
		return nil
	})
	debugging := func() bool { return a.config.Load().EnableDebug }
	a.addRoutes(slices.Concat(m.Routes(), telemetry.MonitorRoutes(a.logger), telemetry.ProfileRoutes(debugging)))
	return nil
}

func (a *Agent) sample() {
	if a.server == nil {
		return
	}
	var leading float32
	if a.server.Leading() {
		leading = 1
	}
	metrics.SetGauge([]string{"server", "isLeader"}, leading)
	for _, table := range a.server.Store().Snapshot().Sizes() {
		metrics.SetGaugeWithLabels([]string{"state", "rows"}, float32(table.Rows), []metrics.Label{{Name: "table", Value: table.Name}})
	}
}
