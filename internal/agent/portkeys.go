package agent

import (
	"path/filepath"

	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/lib/tlsconf"
	"muster/internal/nomad/server/keys"
	"muster/internal/ops/upgrade"
)

// openPortKeys gives the cluster port, and the ways to other agents' ports, the keys of the pools.
func (a *Agent) openPortKeys(c *config.Config) error {
	a.plainText = &upgrade.PlainText{
		Server: a.server, LAN: a.pool, WAN: a.wanPool, Optional: !c.EncryptVerifyIncoming, Logger: a.logger.Named("server"),
		Federates: c.RetryJoinWAN != nil || c.RetryJoinWANLookups != nil || c.PrimaryDatacenter != c.Datacenter, WANTimeout: c.ReconnectTimeoutWAN,
		CatalogAgents: catalogAgents, SchedulerNodes: schedulerNodes,
	}
	if c.Server && c.GossipDir() != "" {
		a.plainText.File = filepath.Join(c.GossipDir(), "plain-text-ended")
	}
	a.plainText.Start()
	sources := cluster.KeySources{LAN: a.pool.Keys, PlainText: a.plainText}
	if a.wanPool != nil {
		sources.WAN = a.wanPool.Keys
	}
	if c.Server {
		sources.ForNodes = func() [][]byte { return keys.PortSecrets(a.State()) }
		a.group.Go(func() { a.plainText.Run(a.ctx) })
	}
	a.dialer.Keys.Open(sources)
	return nil
}

// serverPins returns what recognises the servers, or nothing while some of them may be unable to prove it.
func (a *Agent) serverPins() []tlsconf.Pin {
	if a.plainText == nil || !a.plainText.ServersProveKeys() {
		return nil
	}
	return a.dialer.Keys.Pins()
}
