package agent

import (
	"context"
	"crypto/x509"
	"net/netip"

	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/mesh/ca"
	"muster/internal/ops/member"
	"muster/internal/store"
)

func (a *Agent) openServer(c *config.Config) (err error) {
	state := store.New()
	a.autoEncrypt.VerifyAgent = func(chain []*x509.Certificate) error { return ca.VerifyAgent(state.Snapshot(), c.Datacenter, chain) }
	a.server, err = cluster.Open(cluster.Config{
		NodeID: a.nodeID, DataDir: c.DataDir, Bootstrap: c.Bootstrap, Dialer: a.dialer, Logger: a.logger.Named("server"),
		Bind: c.Cluster.Bind, Advertise: c.Cluster.Advertise,
		Multiplier: c.Performance.RaftMultiplier, HoldTimeout: c.Performance.RPCHoldTimeout,
		SnapshotThreshold: c.RaftSnapshotThreshold, SnapshotInterval: c.RaftSnapshotInterval, TrailingLogs: c.RaftTrailingLogs,
	}, state)
	if err != nil {
		return err
	}
	a.closers = append(a.closers, a.server.Close)
	a.spawn(func(ctx context.Context) error {
		select {
		case err := <-a.server.Failed():
			return err
		case <-ctx.Done():
			return nil
		}
	})
	return nil
}

// profile is what the agent says of itself in gossip.
func (a *Agent) profile(c *config.Config) member.Profile {
	profile := member.Profile{NodeID: a.nodeID, Datacenter: c.Datacenter, Server: c.Server, SecretDigest: member.Digest(a.nodeSecret)}
	if c.LoopbackOnly && !c.NomadOnly {
		profile.Address = c.AdvertiseAddr.String()
	}
	if s := c.Scheduler; s != nil {
		profile.Region, profile.NomadDatacenter = s.Region, s.Datacenter
	}
	if c.Server {
		profile.Port = int(netip.MustParseAddrPort(a.server.Addr()).Port())
		profile.Expect, profile.Bootstrap = c.BootstrapExpect, c.Bootstrap
	}
	if a.wanPool != nil {
		profile.WAN = a.wanPool.Addr()
	}
	return profile
}
