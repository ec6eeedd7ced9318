package agent

import (
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/config"
	"muster/internal/route"
	"muster/internal/workload/relay"
	"muster/internal/workload/runner"
	"muster/internal/workload/runner/artifact"
	"muster/internal/workload/runner/host"
	"muster/internal/workload/runner/template"
)

// startRunner starts the client, if it is enabled. Its routes are there in any case.
func (a *Agent) startRunner(c *config.Config) (err error) {
	if c.Scheduler.Client.Enabled {
		settings := a.runnerConfig(c)
		if settings.Consul, err = a.runnerConsul(c); err != nil {
			return err
		}
		if a.nomad.runner, err = runner.Open(settings); err != nil {
			return err
		}
		a.closers = append(a.closers, a.nomad.runner.Close)
		a.spawn(a.nomad.runner.Run)
	}
	a.nomad.router.Add(a.relayed(runner.Routes(a.nomad.runner))...)
	return nil
}

// relayed makes a node's own routes pass on the requests that are for another node.
func (a *Agent) relayed(routes []route.Route) []route.Route {
	has := func(allocID string) bool { return a.nomad.runner != nil && a.nomad.runner.Has(allocID) }
	return relay.Relay{Link: a.nomad.link, Has: has}.Wrap(routes)
}

func (a *Agent) runnerConfig(c *config.Config) runner.Config {
	s, client := c.Scheduler, c.Scheduler.Client
	options, t := client.Options, client.Template
	drivers := slices.DeleteFunc([]string{"raw_exec", "exec", "docker"}, func(name string) bool {
		allowed := options.DriverAllowlist
		return name == "raw_exec" && !client.RawExec.Enabled || len(allowed) > 0 && !slices.Contains(allowed, name) || slices.Contains(options.DriverDenylist, name)
	})
	volumes := map[string]*api.HostVolumeInfo{}
	for name, volume := range client.HostVolumes {
		volumes[name] = &api.HostVolumeInfo{Path: volume.Path, ReadOnly: volume.ReadOnly}
	}
	return runner.Config{
		Link: a.nomad.link, Servers: &a.nomad.heard, Logger: a.logger.Named("client"),
		Name: s.Name, Region: s.Region, Datacenter: s.Datacenter, Class: client.NodeClass, Pool: client.NodePool,
		HTTPAddr: s.HTTPAdvertise, HTTPS: s.HTTPS, Meta: client.Meta, Host: hostConfig(client), MaxAllocs: client.NodeMaxAllocs,
		StateDir: a.nomad.stateDir, AllocDir: a.nomad.allocDir, Dev: c.Dev,

		Drivers: drivers, WithheldEnv: options.EnvDenylist, RawExecDeniedEnv: client.RawExec.DeniedEnvvars,
		Exec: client.Exec, Docker: client.Docker, HostVolumes: volumes,
		DeniedUsers: options.UserDenylist, UserCheckedDrivers: options.UserCheckedDrivers,
		MaxKillTimeout: client.MaxKillTimeout, DisableRemoteExec: client.DisableRemoteExec,

		Template: template.Settings{
			Wait: template.Wait(t.Wait), WaitBounds: template.Wait(t.WaitBounds), Denied: t.FunctionDenylist, MaxStale: t.MaxStale, BlockQueryWait: t.BlockQueryWait,
		},
		Artifacts: artifact.Limits{
			Timeout: client.Artifact.Timeout, Download: int64(client.Artifact.MaxSize), Unpacked: int64(client.Artifact.MaxUnpacked), Files: client.Artifact.MaxFiles,
		},
		GC: runner.GC{
			Interval: client.GCInterval, MaxAllocs: client.GCMaxAllocs, DiskPercent: client.GCDiskUsageThreshold, InodePercent: client.GCInodeUsageThreshold,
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
