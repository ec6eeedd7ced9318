package agent

import (
	"net"
	"path/filepath"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/auth/identity"
	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/mesh/ca"
	"muster/internal/mesh/entry"
	"muster/internal/mesh/intention"
)

// addMesh adds the CA, the intentions and the config entries.
func (a *Agent) addMesh(c *config.Config) error {
	logger := a.logger.Named("mesh")
	authority := &ca.CA{
		Server: a.server, Enabled: c.Connect.Enabled, Datacenter: c.Datacenter, Logger: logger, Primary: a.wayToPrimary(c), Token: a.replicationToken,
		ClusterID: c.Connect.CAConfig.ClusterID, Initial: c.Connect.CAConfig.Settings, SignsAgents: c.TLS.AcceptIssued,
	}
	a.duties = append(a.duties, authority.LeaderTask(), entry.Bootstrap(a.server, c.BootstrapEntries))
	roots := ca.NewFollower(a.link)
	a.group.Go(func() { roots.Run(a.ctx) })
	if c.TLS.UseIssued {
		a.enrol(c, roots)
	}
	gate := intention.Gate{Server: a.server, Copies: intention.NewCopies(a.link), AllowByDefault: c.IntentionsAllow(), Recorder: a.decisions}
	a.closers = append(a.closers, gate.Copies.Close)
	a.router.Add(slices.Concat(
		authority.Routes(),
		ca.WhenEnabled(c.Connect.Enabled, append(gate.Routes(), ca.NewLeaves(a.link, roots, c.Datacenter, logger).Route())...),
		intention.Routes(c.IntentionsAllow()),
		entry.Routes(),
	)...)
	return nil
}

// enrol keeps this client agent supplied with a certificate.
func (a *Agent) enrol(c *config.Config, roots *ca.Follower) {
	upstream := a.openUpstream(cluster.UpstreamConfig{Dialer: cluster.Dialer{Enrols: true}, Servers: a.directory.Servers}, c)
	enroller := &ca.Enroller{
		Link:  &link.Link{Upstream: upstream, NodeName: c.NodeName, NodeSecret: a.nodeSecret, DefaultToken: a.link.DefaultToken},
		Roots: roots, Install: a.autoEncrypt.Own.Store, Logger: a.logger.Named("auto_encrypt"),
		DNSNames: append([]string{"localhost"}, c.AutoEncrypt.DNSSAN...),
		IPs:      append([]net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}, c.AutoEncrypt.IPSAN...),
		Token: func() (acl.Secret, string) {
			secret, slot := a.identity.Slots.Effective(identity.AgentSlot)
			return secret, string(slot)
		},
	}
	if c.DataDir != "" {
		enroller.File = filepath.Join(c.DataDir, "auto-encrypt.json")
	}
	enroller.Load()
	a.group.Go(func() { enroller.Run(a.ctx) })
}
