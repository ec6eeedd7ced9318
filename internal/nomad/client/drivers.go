package client

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"strconv"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/wait"
	"muster/internal/nomad/client/artifact"
	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
)

func (c *Client) openDrivers() error {
	settings := c.config.Settings
	config := driver.Config{
		RawExec: driver.RawExecConfig{
			Dir: filepath.Join(settings.StateDir, "supervisor"), Withheld: settings.Options.EnvDenylist, Denied: settings.RawExec.DeniedEnvvars,
		},
		Exec:   settings.Exec,
		Java:   settings.Java,
		Docker: settings.Docker,
		Podman: settings.Podman,
	}
	config.Exec.Enabled = settings.allowsDriver("exec")
	config.Exec.Private = []string{settings.StateDir, settings.AllocDir}
	config.Java.Enabled = settings.allowsDriver(jobspec.JavaDriver)
	config.Java.Private = config.Exec.Private
	config.Docker.Enabled = settings.allowsDriver("docker")
	config.Docker.NodeID = c.NodeID()
	config.Docker.StateDir = settings.StateDir
	config.Podman.Enabled = settings.allowsDriver(jobspec.PodmanDriver)
	config.Podman.NodeID = c.NodeID()
	config.Podman.StateDir = settings.StateDir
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

func (c *Client) driverInfo() map[string]*api.DriverInfo {
	all := map[string]*api.DriverInfo{}
	for name := range c.drivers {
		all[name] = &api.DriverInfo{HealthDescription: "disabled"}
		if d, err := c.enabledDriver(name); err == nil {
			all[name] = d.Info()
		}
	}
	return all
}

// withDrivers returns n with those drivers, their attributes and that of git. A driver that has been detected keeps its
// attributes while it is away, so that no constraint on them stops a task. With a fault of the node, no driver is healthy.
func withDrivers(n api.Node, drivers map[string]*api.DriverInfo, fault string) api.Node {
	n.Drivers = map[string]*api.DriverInfo{}
	n.Attributes = maps.Clone(n.Attributes)
	delete(n.Attributes, nodeapi.FaultAttribute)
	if fault != "" {
		n.Attributes[nodeapi.FaultAttribute] = fault
	}
	n.Attributes[nodeapi.GitAttribute] = strconv.FormatBool(artifact.HasGit())
	for name, info := range drivers {
		n.Drivers[name] = new(*info)
		if info.Detected {
			maps.Copy(n.Attributes, info.Attributes)
			n.Attributes["driver."+name] = "1"
		}
		if info.Healthy && fault != "" {
			n.Drivers[name].Healthy = false
			n.Drivers[name].HealthDescription = "The node cannot start tasks: " + fault
		}
	}
	return n
}

// watchDrivers tells the servers of a driver or git that comes or goes, and of a disk that fills or is freed.
func (c *Client) watchDrivers(ctx context.Context) {
	same := func(a, b *api.DriverInfo) bool {
		return a.Detected == b.Detected && a.Healthy == b.Healthy && a.HealthDescription == b.HealthDescription && maps.Equal(a.Attributes, b.Attributes)
	}
	for s := c.node; wait.Sleep(ctx, time.Second); {
		drivers := c.driverInfo()
		fault := c.diskFault()
		s.mu.Lock()
		before := s.current.Load()
		now := withDrivers(*before, drivers, fault)
		changed := fault != before.Attributes[nodeapi.FaultAttribute]
		gitChanged := now.Attributes[nodeapi.GitAttribute] != before.Attributes[nodeapi.GitAttribute]
		if changed || gitChanged || !maps.EqualFunc(now.Drivers, before.Drivers, same) {
			s.publish(now)
		}
		s.mu.Unlock()
		if changed && fault != "" {
			c.logger.Error("the node cannot start tasks, and takes no more", "reason", fault)
		} else if changed {
			c.logger.Info("the node can start tasks again")
		}
	}
}
