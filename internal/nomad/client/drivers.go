package client

import (
	"fmt"
	"path/filepath"

	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/jobspec"
)

func (c *Client) openDrivers() error {
	settings := c.config.Settings
	config := driver.Config{
		RawExec: driver.RawExecConfig{
			Dir: filepath.Join(settings.StateDir, "supervisor"), Withheld: settings.Options.EnvDenylist, Denied: settings.RawExec.DeniedEnvvars,
		},
		Exec:   settings.Exec,
		Docker: settings.Docker,
	}
	config.Exec.Enabled = settings.allowsDriver("exec")
	config.Exec.Private = []string{settings.StateDir, settings.AllocDir}
	config.Docker.Enabled = settings.allowsDriver("docker")
	config.Docker.NodeID = c.NodeID()
	config.Docker.StateDir = settings.StateDir
	drivers, err := driver.Open(config, c.logger)
	if err != nil {
		return err
	}
	c.drivers = drivers
	c.drivers[jobspec.ProxyDriver] = driver.NewProxy(drivers["raw_exec"])
	return nil
}

// enabledDriver returns the driver with that name, if it may start tasks.
func (c *Client) enabledDriver(name string) (driver.Driver, error) {
	if d := c.drivers[name]; d != nil && (c.config.allowsDriver(name) || name == jobspec.ProxyDriver) {
		return d, nil
	}
	return nil, fmt.Errorf("the driver %q is not enabled on this node", name)
}
