package agent

import (
	"context"
	"crypto/x509"
	"net/netip"
	"path/filepath"

	"github.com/hashicorp/serf/serf"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/auth/enrol"
	"muster/internal/auth/identity"
	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/consul"
	"muster/internal/lib/tlsconf"
	"muster/internal/mesh/ca"
	"muster/internal/nomad/server/keys"
	"muster/internal/ops/autopilot"
	"muster/internal/ops/federation"
	"muster/internal/ops/join"
	"muster/internal/ops/keyring"
	"muster/internal/ops/member"
	"muster/internal/ops/upgrade"
	"muster/internal/store"
)

// A membership is what an agent that gossips has of the cluster.
type membership struct {
	pool      *cluster.Pool
	events    *consul.EventLog
	finder    *join.Finder // for retry_join
	directory *member.Directory
	keyring   keyring.API
	link      *link.Link
	autopilot *autopilot.Manager
	plainText *upgrade.PlainText // nil unless the gossip key guards the cluster port
	machines  *enrol.Service     // nil without the Consul API

	// These are nil on a client agent.
	server *cluster.Server
	levels *upgrade.Tracker
	// These are for servers with the Consul API. wanPool is nil too if its port is turned off.
	wan     *federation.WAN
	wanPool *cluster.Pool
}

// openCluster fills a.cluster. The LAN pool comes after Raft and the WAN pool, because its tags tell of both.
func (a *Agent) openCluster(c *config.Config) error {
	if c.Server {
		if err := a.openServer(c); err != nil {
			return err
		}
	}
	if c.Server && !c.NomadOnly {
		if err := a.openWAN(c); err != nil {
			return err
		}
	}
	if err := a.openPool(c); err != nil {
		return err
	}
	if a.tls.dialer.Keys != nil {
		a.openPortKeys(c)
	}
	m := &a.cluster
	m.directory = member.NewDirectory(m.pool, c.Datacenter)
	m.keyring = keyring.New(m.pool, c.Datacenter)
	m.keyring.Managed = c.Membership.Managed
	m.link = &link.Link{
		Upstream: a.openUpstream(cluster.UpstreamConfig{Self: m.server, Servers: m.directory.Servers}, c),
		NodeName: c.NodeName, NodeSecret: a.nodeSecret,
		DefaultToken: func() acl.Secret { return a.auth.identity.Slots.Get(identity.DefaultSlot) },
	}
	return nil
}

func (a *Agent) openServer(c *config.Config) error {
	state := store.New()
	a.tls.autoEncrypt.VerifyAgent = func(chain []*x509.Certificate) error { return ca.VerifyAgent(state.Snapshot(), c.Datacenter, chain) }
	bootstrap := c.Bootstrap
	if a.credentials != nil {
		a.credentials.UseState(state.Snapshot)
		bootstrap = a.credentials.IsFirstServer()
	}
	server, err := cluster.Open(cluster.Config{
		NodeID: a.nodeID, DataDir: c.DataDir, Bootstrap: bootstrap, Dialer: a.tls.dialer, Logger: a.logger.Named("server"),
		Bind: c.Cluster.Bind, Advertise: c.Cluster.Advertise,
		Multiplier: c.Performance.RaftMultiplier, HoldTimeout: c.Performance.RPCHoldTimeout,
		SnapshotThreshold: c.RaftSnapshotThreshold, SnapshotInterval: c.RaftSnapshotInterval, TrailingLogs: c.RaftTrailingLogs,
	}, state)
	if err != nil {
		return err
	}
	a.cluster.server = server
	a.onClose(server.Close)
	a.essential(func(ctx context.Context) error {
		select {
		case err := <-server.Failed():
			return err
		case <-ctx.Done():
			return nil
		}
	})
	return nil
}

func (a *Agent) openPool(c *config.Config) (err error) {
	m := &a.cluster
	if m.finder, err = join.New(c.RetryJoin, c.RetryJoinLookups); err != nil {
		return err
	}
	m.events = consul.NewEventLog(c.NodeName)
	m.pool, err = a.openGossip(c, cluster.GossipConfig{
		NodeName: c.NodeName, Logger: a.logger.Named("gossip"), OnEvent: m.events.Receive,
		Bind: c.Gossip.Bind, Advertise: c.Gossip.Advertise, AllowedCIDRs: c.SerfLANAllowedCIDRs,
		ReconnectTimeout: c.ReconnectTimeout, Tuning: c.GossipLAN,
	})
	return err
}

// openGossip opens a pool, after adding to its settings what the LAN and WAN pools have in common.
func (a *Agent) openGossip(c *config.Config, settings cluster.GossipConfig) (*cluster.Pool, error) {
	settings.Tags = a.profile(c).Tags()
	settings.RejoinAfterLeave = c.RejoinAfterLeave
	settings.Dir = c.GossipDir()
	settings.Key = c.GossipKey()
	settings.NoKeyringFile = c.DisableKeyringFile
	settings.AcceptPlain = !c.EncryptVerifyIncoming
	settings.SendPlain = !c.EncryptVerifyOutgoing
	if a.credentials != nil {
		settings.ManagedKeys = a.credentials.GossipKeys()
	}
	pool, err := cluster.OpenPool(settings)
	if err != nil {
		return nil, err
	}
	a.onClose(pool.Close)
	return pool, nil
}

// profile is what the agent says of itself in gossip.
func (a *Agent) profile(c *config.Config) member.Profile {
	profile := member.Profile{NodeID: a.nodeID, Datacenter: c.Datacenter, Server: c.Server, SecretDigest: member.Digest(a.nodeSecret)}
	if c.LoopbackOnly && !c.NomadOnly {
		profile.Address = c.AdvertiseAddr.String()
	}
	if s := c.Scheduler; s != nil {
		profile.Region = s.Region
		profile.NomadDatacenter = s.Datacenter
	}
	if c.Server {
		profile.Port = int(netip.MustParseAddrPort(a.cluster.server.Addr()).Port())
		profile.Expect = c.BootstrapExpect
		profile.Bootstrap = c.Bootstrap
	}
	if a.cluster.wanPool != nil {
		profile.WAN = a.cluster.wanPool.Addr()
	}
	return profile
}

// openPortKeys gives the gossip keys to the cluster port, and to the dialer of other agents' cluster ports.
func (a *Agent) openPortKeys(c *config.Config) {
	m := &a.cluster
	m.plainText = &upgrade.PlainText{
		Server: m.server, LAN: m.pool, WAN: m.wanPool, Optional: !c.EncryptVerifyIncoming, Logger: a.logger.Named("server"),
		Federates: c.RetryJoinWAN != nil || c.RetryJoinWANLookups != nil || c.PrimaryDatacenter != c.Datacenter, WANTimeout: c.ReconnectTimeoutWAN,
		CatalogAgents: catalogAgents, SchedulerNodes: schedulerNodes,
	}
	if c.Server && c.GossipDir() != "" {
		m.plainText.File = filepath.Join(c.GossipDir(), "plain-text-ended")
	}
	m.plainText.Start()
	sources := cluster.KeySources{LAN: m.pool.Keys, PlainText: m.plainText}
	if m.wanPool != nil {
		sources.WAN = m.wanPool.Keys
	}
	if c.Server {
		sources.ForNodes = func() [][]byte { return keys.PortSecrets(a.State()) }
		a.background(m.plainText.Run)
	}
	a.tls.dialer.Keys.Open(sources)
}

// serverPins returns what recognises the servers, or nothing while some of them may be unable to prove it.
func (a *Agent) serverPins() []tlsconf.Pin {
	if a.cluster.plainText == nil || !a.cluster.plainText.ServersProveKeys() {
		return nil
	}
	return a.tls.dialer.Keys.Pins()
}

// openUpstream returns connections to the servers that settings name, with this agent's certificates and keys.
func (a *Agent) openUpstream(settings cluster.UpstreamConfig, c *config.Config) *cluster.Upstream {
	settings.Dialer.TLS = a.tls.dialer.TLS
	settings.Dialer.Keys = a.tls.dialer.Keys
	settings.HoldTimeout = c.Performance.RPCHoldTimeout
	upstream := cluster.NewUpstream(settings)
	a.onClose(func() error {
		upstream.Close()
		return nil
	})
	return upstream
}

// ownLink returns a link for the agent's own calls, for which either API's will do.
func (a *Agent) ownLink() *link.Link {
	if a.cluster.link != nil {
		return a.cluster.link
	}
	return a.nomad.link
}

// joinCluster starts the work that involves other agents. Every route must be in its table by now.
func (a *Agent) joinCluster(c *config.Config) {
	if c.ACL.Enabled {
		a.background(a.auth.usage.Run)
	}
	if c.Server {
		a.serveClusterPort(c)
	} else {
		a.background(a.auth.identity.Follow, func(ctx context.Context) { a.auth.decisions.SendToServers(ctx, a.ownLink()) })
	}
	if a.follower != nil {
		a.essential(a.followLeader)
	}
	if a.cluster.wanPool != nil {
		a.joinWAN(c)
	}
	if a.cluster.pool != nil {
		a.essential(func(ctx context.Context) error { return a.retryJoin(ctx, c) })
	}
}

// serveClusterPort lets a server lead, and answer the requests of other agents.
func (a *Agent) serveClusterPort(c *config.Config) {
	m := &a.cluster
	routers := []*route.Router{a.router}
	if a.nomad != nil {
		routers = append(routers, a.nomad.router)
	}
	m.server.Lead(a.leaderTasks...)
	handler := route.ClusterPortHandler(routers...)
	if c.Membership.Managed {
		handler = m.machines.CheckSenders(handler)
		a.essential(func(ctx context.Context) error { return m.server.ServeEnrolment(ctx, m.machines.Handler()) })
	}
	a.essential(func(ctx context.Context) error { return m.server.ServeForwarded(ctx, handler) })
	if c.TLS.AcceptIssued {
		a.essential(func(ctx context.Context) error {
			return m.server.ServeEnrolment(ctx, ca.OnlySigning(route.ClusterPortHandler(a.router)))
		})
	}
	a.background(
		func(ctx context.Context) { m.pool.SyncMembers(ctx, func() bool { return m.server.Leader() == "" }) },
		func(ctx context.Context) { m.server.CatchUp(ctx, m.link.LeaderIndex) },
	)
}

func (a *Agent) retryJoin(ctx context.Context, c *config.Config) error {
	port := a.cluster.pool.LocalMember().Port
	return a.cluster.pool.RetryJoin(ctx, cluster.RetryJoinConfig{
		Find:     func(ctx context.Context) ([]string, error) { return a.cluster.finder.Find(ctx, port) },
		IsServer: func(m serf.Member) bool { return member.ProfileOf(m).Server },
		Interval: c.RetryInterval, Attempts: c.RetryMax, JoinAll: c.Server,
	})
}
