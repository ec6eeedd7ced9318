package driver

import (
	"cmp"
	"context"
	"errors"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
	"github.com/opencontainers/cgroups"

	"muster/internal/lib/cpuset"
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

func (p *containerProcess) AvoidCores(reserved cpuset.Set) error {
	all, err := cpuset.Online() // the engine is not bound to the agent's cores
	if err != nil {
		return err
	}
	return p.callEngine(func(ctx context.Context, c *client.Client) error {
		resources := &container.Resources{CpusetCpus: unreserved(all, reserved).String()}
		_, err := c.ContainerUpdate(ctx, p.container.ID, client.ContainerUpdateOptions{Resources: resources})
		return err
	})
}
