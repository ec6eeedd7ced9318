package driver

import (
	"cmp"
	"context"
	"errors"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
	"github.com/opencontainers/cgroups"

	"muster/internal/lib/cpuset"
	"muster/internal/nomad/client/driver/engine"
)

// unreserved returns all without reserved, or all if that would leave none.
func unreserved(all, reserved cpuset.Set) cpuset.Set {
	if left := all.Without(reserved); len(left) > 0 {
		return left
	}
	return all
}

// affinity returns the cores that a task's processes start on, or none for any.
func (t Task) affinity() cpuset.Set {
	if len(t.Cores) > 0 || len(t.OthersCores) == 0 {
		return t.Cores
	}
	return unreserved(cpuset.Usable(), t.OthersCores)
}

func (p *rawProcess) AvoidCores(reserved cpuset.Set) (err error) {
	cores := unreserved(cpuset.Usable(), reserved)
	members, _ := p.run.Members()
	for _, m := range members {
		err = cmp.Or(err, cores.Move(m.PID))
	}
	return err
}

func (p *execProcess) AvoidCores(reserved cpuset.Set) error {
	cores := unreserved(cpuset.Usable(), reserved)
	cgroup := p.run.Run.Cgroup
	pids, err := cgroups.GetPids(cmp.Or(cgroup[""], cgroup["cpu"]))
	for _, pid := range pids {
		err = errors.Join(err, cores.Move(pid))
	}
	return err
}

// AvoidCores keeps a container to what is left of its cpuset_cpus. If all of those are reserved, it runs on the node's other cores meanwhile.
func (p *containerProcess) AvoidCores(reserved cpuset.Set) error {
	all, err := cpuset.Online() // the engine is not bound to the agent's cores
	if err != nil {
		return err
	}
	return p.callEngine(func(ctx context.Context, c *client.Client) error {
		seen, err := c.ContainerInspect(ctx, p.container.ID, client.ContainerInspectOptions{})
		if err != nil {
			return err
		}
		asked, _ := cpuset.Parse(seen.Container.Config.Labels[cpusetLabel]) // none without the label
		cores := asked.Without(reserved)
		if len(cores) == 0 {
			cores = unreserved(all, reserved)
		}
		return p.setCores(ctx, c, cores)
	})
}

func (p *containerProcess) setCores(ctx context.Context, c *client.Client, cores cpuset.Set) error {
	if !p.container.Podman {
		_, err := c.ContainerUpdate(ctx, p.container.ID, client.ContainerUpdateOptions{Resources: &container.Resources{CpusetCpus: cores.String()}})
		return err
	}
	// Podman has this request from 4.3, and Docker's form of it only from 5.1.
	var limits podmanLimits
	limits.CPU.Cpus = cores.String()
	call, err := engine.LibpodPost("/containers/"+p.container.ID+"/update", limits)
	if err != nil {
		return err
	}
	return call.Do(ctx, c, nil)
}
