package agent

import (
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/config"
	"muster/internal/nomad/client"
	"muster/internal/nomad/client/artifact"
	"muster/internal/nomad/client/host"
	"muster/internal/nomad/client/template"
	"muster/internal/nomad/server/relay"
)

// startRunner starts the client, if it is enabled. Its routes are there in any case.
func (a *Agent) startRunner(c *config.Config) (err error) {
	if c.Scheduler.Client.Enabled {
		settings := a.runnerConfig(c)
		if settings.Consul, err = a.runnerConsul(c); err != nil {
			return err
		}
		if a.nomad.runner, err = client.Open(settings); err != nil {
			return err
		}
		a.closers = append(a.closers, a.nomad.runner.Close)
		a.spawn(a.nomad.runner.Run)
	}
	a.nomad.router.Add(a.relayed(client.Routes(a.nomad.runner))...)
	return nil
}

// relayed makes a node's own routes pass on the requests that are for another node.
func (a *Agent) relayed(routes []route.Route) []route.Route {
	has := func(allocID string) bool { return a.nomad.runner != nil && a.nomad.runner.Has(allocID) }
	return relay.Relay{Link: a.nomad.link, Has: has}.Wrap(routes)
}

func (a *Agent) runnerConfig(c *config.Config) client.Config {
	s, own := c.Scheduler, c.Scheduler.Client
	options, t := own.Options, own.Template
	drivers := slices.DeleteFunc([]string{"raw_exec", "exec", "docker"}, func(name string) bool {
		allowed := options.DriverAllowlist
		return name == "raw_exec" && !own.RawExec.Enabled || len(allowed) > 0 && !slices.Contains(allowed, name) || slices.Contains(options.DriverDenylist, name)
	})
	volumes := map[string]*api.HostVolumeInfo{}
	for name, volume := range own.HostVolumes {
		volumes[name] = &api.HostVolumeInfo{Path: volume.Path, ReadOnly: volume.ReadOnly}
	}
	return client.Config{
		Link: a.nomad.link, Servers: &a.nomad.heard, Logger: a.logger.Named("client"),
		Name: s.Name, Region: s.Region, Datacenter: s.Datacenter, Class: own.NodeClass, Pool: own.NodePool,
		HTTPAddr: s.HTTPAdvertise, HTTPS: s.HTTPS, Meta: own.Meta, Host: hostConfig(own), MaxAllocs: own.NodeMaxAllocs,
		StateDir: a.nomad.stateDir, AllocDir: a.nomad.allocDir, Dev: c.Dev,

		Drivers: drivers, WithheldEnv: options.EnvDenylist, RawExecDeniedEnv: own.RawExec.DeniedEnvvars,
		Exec: own.Exec, Docker: own.Docker, HostVolumes: volumes,
		DeniedUsers: options.UserDenylist, UserCheckedDrivers: options.UserCheckedDrivers,
		MaxKillTimeout: own.MaxKillTimeout, DisableRemoteExec: own.DisableRemoteExec,

		Template: template.Settings{
			Wait: template.Wait(t.Wait), WaitBounds: template.Wait(t.WaitBounds), Denied: t.FunctionDenylist, MaxStale: t.MaxStale, BlockQueryWait: t.BlockQueryWait,
		},
		Artifacts: artifact.Limits{
			Timeout: own.Artifact.Timeout, Download: int64(own.Artifact.MaxSize), Unpacked: int64(own.Artifact.MaxUnpacked), Files: own.Artifact.MaxFiles,
		},
		GC: client.GC{
			Interval: own.GCInterval, MaxAllocs: own.GCMaxAllocs, DiskPercent: own.GCDiskUsageThreshold, InodePercent: own.GCInodeUsageThreshold,
		},
	}
}

func hostConfig(c config.SchedulerClient) host.Config {
	h := host.Config{
		CPU: c.CPUTotalCompute, MemoryMB: c.MemoryTotalMB, DiskTotalMB: c.DiskTotalMB, DiskFreeMB: c.DiskFreeMB,
		Interface: c.NetworkInterface, Networks: map[string]*api.HostNetworkInfo{}, MinDynamicPort: c.MinDynamicPort, MaxDynamicPort: c.MaxDynamicPort,
	}
	h.Reserved.Cpu.CpuShares, h.Reserved.Memory.MemoryMB, h.Reserved.Disk.DiskMB = uint64(c.Reserved.CPU), uint64(c.Reserved.Memory), uint64(c.Reserved.Disk)
	h.Reserved.Networks.ReservedHostPorts = string(c.Reserved.ReservedPorts)
	for name, network := range c.HostNetworks {
		h.Networks[name] = &api.HostNetworkInfo{Name: name, Interface: network.Interface, ReservedPorts: string(network.ReservedPorts)}
		if network.CIDR.IsValid() {
			h.Networks[name].CIDR = network.CIDR.String()
		}
	}
	return h
}
