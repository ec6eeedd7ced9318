package agent

import (
	"context"
	"crypto/x509"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/serf/serf"

	"muster/internal/auth/doctor"
	"muster/internal/config"
	"muster/internal/consul/catalog"
	"muster/internal/consul/kv"
	"muster/internal/consul/session"
	"muster/internal/lib/metric"
	"muster/internal/lib/version"
	"muster/internal/mesh/ca"
	"muster/internal/mesh/entry"
	"muster/internal/nomad/client"
	"muster/internal/nomad/client/host"
	"muster/internal/nomad/server/gauges"
	"muster/internal/nomad/server/node"
	"muster/internal/ops/member"
	"muster/internal/ops/telemetry"
)

func (a *Agent) openMetrics(c *config.Config) (*telemetry.Metrics, error) {
	settings := telemetry.Config{Settings: c.Telemetry, HasConsul: !c.NomadOnly, Leading: a.leading, Logger: a.logger.Named("telemetry")}
	if c.Scheduler != nil {
		settings.Nomad = &c.Scheduler.Telemetry
		settings.NomadName = c.Scheduler.Name
	}
	metrics, err := telemetry.NewMetrics(settings)
	if err != nil {
		return nil, err
	}
	a.background(metrics.Run, metrics.Push)
	return metrics, nil
}

func (a *Agent) leading() bool { return a.cluster.server != nil && a.cluster.server.Leading() }

// metricSources reads the gauges of every feature. They must not be asked until the features have been added.
func (a *Agent) metricSources(c *config.Config, diagnostics *doctor.Service) telemetry.Sources {
	findings := &findingCounts{service: diagnostics}
	meter := &host.Meter{AllocDir: c.DataDir}
	return telemetry.Sources{
		Common: func(ctx context.Context, set *metric.Set) {
			set.Gauge("muster.build.info", 1, metric.Labels("version", version.Muster)...)
			a.auth.decisions.Metrics(set)
			a.certificateMetrics(set)
			findings.metrics(ctx, set, a.leading())
			if c.Server {
				a.serverMetrics(set)
			}
		},
		Consul: func(_ context.Context, set *metric.Set) {
			a.consulMetrics(c, set)
			if c.Telemetry.EnableHostMetrics {
				consulHostMetrics(meter, set)
			}
		},
		Nomad: func(ctx context.Context, set *metric.Set) { a.nomadMetrics(ctx, c.Scheduler.Telemetry, set) },
	}
}

func (a *Agent) serverMetrics(set *metric.Set) {
	set.Flag("server.isLeader", a.leading())
	for _, table := range a.State().Sizes() {
		set.Gauge("state.rows", float64(table.Rows), metric.Labels("table", table.Name)...)
	}
	a.backups.Metrics(set)
	if a.nomad != nil && a.leading() {
		node.AbsenceMetrics(set, a.State())
	}
}

// certificateMetrics gives, for each kind of certificate that the agent holds, the end of the one that ends first.
func (a *Agent) certificateMetrics(set *metric.Set) {
	ends := map[string]time.Time{}
	note := func(kind string, end time.Time) {
		if known, has := ends[kind]; !end.IsZero() && (!has || end.Before(known)) {
			ends[kind] = end
		}
	}
	for _, held := range a.tls.dialer.TLS.Load().Certificates() {
		if held.Authority {
			note("ca_file", held.Cert.NotAfter)
		} else {
			note("cert_file", held.Cert.NotAfter)
		}
	}
	if issued := a.issuedCertificate(); issued != nil {
		note("issued", issued.NotAfter)
	}
	if a.credentials != nil {
		note("cluster_ca", a.credentials.AuthorityExpiry())
	}
	if a.leading() {
		note("mesh_root", ca.RootExpiry(a.State()))
	}
	for kind, end := range ends {
		set.Gauge("muster.certificate.expiry_seconds", time.Until(end).Seconds(), metric.Labels("kind", kind)...)
	}
}

// issuedCertificate returns the certificate that the cluster gave this agent, or nil.
func (a *Agent) issuedCertificate() *x509.Certificate {
	if a.credentials != nil {
		return a.credentials.Certificate().Leaf
	}
	if issued := a.tls.autoEncrypt.Own.Load(); issued != nil {
		return issued.Leaf
	}
	return nil
}

func (a *Agent) consulMetrics(c *config.Config, set *metric.Set) {
	set.Gauge("consul.version", 1, metric.Labels("version", version.Consul, "pre_release", "")...)
	own := slices.Collect(maps.Values(a.tls.dialer.TLS.Load().Leaves()))
	if issued := a.issuedCertificate(); issued != nil {
		own = append(own, issued)
	}
	if len(own) > 0 {
		first := slices.MinFunc(own, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
		set.Gauge("consul.agent.tls.cert.expiry", time.Until(first.NotAfter).Seconds())
	}
	if !c.Server {
		return
	}
	raft := a.cluster.server.Raft()
	set.Gauge("consul.raft.applied_index", float64(raft.AppliedIndex()))
	set.Gauge("consul.raft.last_index", float64(raft.LastIndex()))
	set.Gauge("consul.rpc.queries_blocking", float64(a.router.Blocked()))
	if !a.leading() {
		return
	}
	s := a.State()
	datacenter := metric.Labels("datacenter", c.Datacenter)
	a.cluster.autopilot.Metrics(set, "consul.autopilot")
	catalog.Metrics(set, s, datacenter)
	kv.Metrics(set, s, datacenter)
	entry.Metrics(set, s, datacenter)
	session.Metrics(set, s)
	if end := ca.RootExpiry(s); !end.IsZero() {
		set.Gauge("consul.mesh.active-root-ca.expiry", time.Until(end).Seconds())
	}
	var servers, clients float64
	for _, m := range a.cluster.pool.Members() {
		switch {
		case m.Status != serf.StatusAlive:
		case member.ProfileOf(m).Server:
			servers++
		default:
			clients++
		}
	}
	set.Gauge("consul.members.servers", servers, datacenter...)
	set.Gauge("consul.members.clients", clients, datacenter...)
}

func consulHostMetrics(meter *host.Meter, set *metric.Set) {
	stats, err := meter.Measure()
	if err != nil {
		return
	}
	set.Gauge("consul.host.uptime", float64(stats.Uptime))
	host.MemoryMetrics(set, "consul.host", stats.Memory, nil)
	set.Gauge("consul.host.memory.used_percent", 100*float64(stats.Memory.Used)/float64(stats.Memory.Total))
	for _, core := range stats.CPU {
		host.CoreMetrics(set, "consul.host", core, metric.Labels("cpu", core.CPU))
	}
	if meter.AllocDir != "" {
		host.DiskMetrics(set, "consul.host", stats.AllocDirStats, metric.Labels("path", meter.AllocDir))
	}
}

func (a *Agent) nomadMetrics(ctx context.Context, settings telemetry.NomadSettings, set *metric.Set) {
	if a.nomad.client != nil {
		a.nomad.client.Metrics(ctx, set, client.MetricSettings{
			Node: settings.PublishNodeMetrics, Allocations: settings.PublishAllocationMetrics,
			IncludeMeta: settings.IncludeAllocMetadata, MetaKeys: settings.AllowedMetadataKeys,
		})
	}
	server := a.cluster.server
	if server == nil {
		return
	}
	set.Gauge("nomad.raft.appliedIndex", float64(server.Raft().AppliedIndex()))
	set.Gauge("nomad.raft.lastIndex", float64(server.Raft().LastIndex()))
	if a.leading() {
		a.cluster.autopilot.Metrics(set, "nomad.nomad.autopilot")
		node.Metrics(set, a.State())
		gauges.Evaluations(set, a.State(), time.Now())
		gauges.Jobs(set, a.State(), time.Now(), !settings.DisableDispatchedSummary)
	}
}
