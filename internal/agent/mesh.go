package agent

import (
	"slices"

	"muster/internal/config"
	"muster/internal/discovery/mesh"
	"muster/internal/discovery/mesh/entry"
	"muster/internal/discovery/mesh/intention"
)

// addMesh adds the CA, the intentions and the config entries.
func (a *Agent) addMesh(c *config.Config) error {
	logger := a.logger.Named("mesh")
	ca := &mesh.CA{
		Server: a.server, Enabled: c.Connect.Enabled, Datacenter: c.Datacenter, Logger: logger,
		ClusterID: c.Connect.CAConfig.ClusterID, Initial: c.Connect.CAConfig.Settings,
	}
	a.duties = append(a.duties, ca.Duty(), entry.Bootstrap(a.server, c.BootstrapEntries))
	roots := mesh.NewFollower(a.link)
	a.group.Go(func() { roots.Run(a.ctx) })
	gate := intention.Gate{Server: a.server, Copies: intention.NewCopies(a.link), AllowByDefault: c.IntentionsAllow(), Recorder: a.decisions}
	a.closers = append(a.closers, gate.Copies.Close)
	a.router.Add(slices.Concat(
		ca.Routes(),
		mesh.WhenEnabled(c.Connect.Enabled, append(gate.Routes(), mesh.NewLeaves(a.link, roots, c.Datacenter, logger).Route())...),
		intention.Routes(c.IntentionsAllow()),
		entry.Routes(),
	)...)
	return nil
}
