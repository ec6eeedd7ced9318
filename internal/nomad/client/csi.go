package client

import (
	"maps"
	"path/filepath"
	"strings"

	"muster/internal/nomad/client/csi"
	"muster/internal/nomad/jobspec"
)

func (c *Client) openCSI() (err error) {
	c.csi, err = csi.Open(csi.Config{
		Dir: filepath.Join(c.config.StateDir, "csi"), Servers: c.config.Link, Logger: c.logger, BootID: c.bootID, OnPlugins: c.node.setCSIPlugins,
	})
	return err
}

func (s *localNode) setCSIPlugins(plugins csi.Plugins) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := *s.current.Load()
	n.CSIControllerPlugins = plugins.Controllers
	n.CSINodePlugins = plugins.Nodes
	n.Attributes = maps.Clone(n.Attributes)
	maps.DeleteFunc(n.Attributes, func(name, _ string) bool { return strings.HasPrefix(name, jobspec.CSIAttributes) })
	for id, identity := range plugins.Identities {
		n.Attributes[jobspec.CSIProviderAttribute(id)] = identity.Provider
		n.Attributes[jobspec.CSIVersionAttribute(id)] = identity.Version
	}
	s.publish(n)
}
