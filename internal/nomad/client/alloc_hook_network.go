package client

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/client/network"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
)

// A networkHook gives the allocation its own network, if its group has one, and the files for its DNS settings.
type networkHook struct {
	noopHook
	alloc *allocRunner
}

// restore forgets the addresses of a network that a reboot has ended, so that no service advertises them.
func (h *networkHook) restore() error {
	a := h.alloc
	lost := jobspec.HasOwnNetwork(a.group()) && !a.ended() && !a.client.networks.Intact(a.id)
	// A container counts as running until its engine is back.
	if lost && (a.client.networks.Rebooted(a.id) || !a.anyTask((*taskRunner).hasLiveProcess)) {
		a.Network = nil
	}
	return nil
}

func (h *networkHook) resume(ctx context.Context, scope *hookScope) error {
	return h.prestart(ctx, scope)
}

func (h *networkHook) prestart(ctx context.Context, _ *hookScope) error {
	a := h.alloc
	var asked api.NetworkResource
	var request network.Request
	var running []driver.Process
	a.locked(func() {
		asked = a.expandedNetwork()
		request = a.networkRequest(asked)
		running = a.processesInNetwork()
	})
	own := asked.Mode != jobspec.HostMode
	if !own && asked.DNS == nil {
		return nil
	}
	wasSetUp := a.holds(func() bool { return a.Network != nil })
	// What has been made stays as it is, even if a value of the node that it was made from has changed.
	made := wasSetUp && (!own || a.client.networks.Intact(a.id))
	if err := jobspec.CheckNetwork(&asked); err != nil && !made {
		return err
	}
	var status nodeapi.NetworkStatus
	if own {
		request.Running = len(running) > 0
		if wasSetUp && !made {
			request.InUse = namespacesOf(running)
		}
		var err error
		if status, err = a.client.networks.Attach(ctx, request); err != nil {
			return fmt.Errorf("set up the network %q: %w", asked.Mode, err)
		}
	}
	if made {
		return nil
	}
	if dns := asked.DNS; dns != nil {
		status.DNS = nodeapi.DNS{Servers: dns.Servers, Searches: dns.Searches, Options: dns.Options}
	}
	var recursors []string
	if request.Redirect != nil && request.Redirect.DNSPort != 0 {
		recursors = network.NameServers(status.DNS)
		status.DNS.Servers = redirectedServers(recursors)
	}
	if err := h.writeFiles(asked, status); err != nil && !wasSetUp {
		return fmt.Errorf("write the network's DNS settings: %w", err)
	}
	a.update(func() {
		a.Network = &status
		a.Hostname = asked.Hostname
		a.Recursors = recursors
	})
	return nil
}

func namespacesOf(running []driver.Process) (paths []string) {
	for _, p := range running {
		if found, err := p.Network(); err == nil {
			paths = append(paths, found.Namespace)
		}
	}
	return paths
}

// networkDir holds the files that the tasks see in place of the node's. No task can write it.
func (a *allocRunner) networkDir() string {
	return filepath.Join(a.client.config.StateDir, "networks", a.id)
}

func (h *networkHook) writeFiles(asked api.NetworkResource, status nodeapi.NetworkStatus) error {
	files := map[string]string{network.ResolvConfPath: network.ResolvConf(status.DNS, asked.Mode != jobspec.HostMode)}
	if asked.Hostname != "" {
		files[network.HostsPath] = network.Hosts(asked.Hostname, status)
	}
	dir := h.alloc.networkDir()
	for name, text := range files {
		path := filepath.Join(dir, filepath.Base(name))
		if text == "" {
			_ = os.Remove(path) // one from before a reboot
			continue
		}
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			return err
		}
		if err := os.Chmod(path, 0o644); err != nil { // past the umask
			return err
		}
	}
	return nil
}

func (h *networkHook) poststop(ctx context.Context) {
	a := h.alloc
	if a.holds(func() bool { return jobspec.HasOwnNetwork(a.group()) }) {
		if err := a.client.networks.Detach(ctx, a.id); err != nil && ctx.Err() == nil {
			a.client.logger.Warn("an allocation's network could not be removed yet", "alloc", a.id, "error", err)
		}
	}
	_ = h.destroy() // garbage collection tries again
}

func (h *networkHook) destroy() error { return os.RemoveAll(h.alloc.networkDir()) }

// The methods below need the allocation's lock.

// expandedNetwork returns the group's network block, with its run-time values filled in.
func (a *allocRunner) expandedNetwork() api.NetworkResource {
	n := jobspec.Network(a.group())
	if n.Hostname == "" && n.DNS == nil && n.CNI == nil {
		return n
	}
	env := a.env(nil, nil, nil)
	n.Hostname = env.Expand(n.Hostname)
	if dns := n.DNS; dns != nil {
		n.DNS = &api.DNSConfig{Servers: env.ExpandAll(dns.Servers), Searches: env.ExpandAll(dns.Searches), Options: env.ExpandAll(dns.Options)}
	}
	if n.CNI != nil {
		args := map[string]string{}
		for key, value := range n.CNI.Args {
			args[env.Expand(key)] = env.Expand(value)
		}
		n.CNI = &api.CNIConfig{Args: args}
	}
	return n
}

func (a *allocRunner) networkRequest(asked api.NetworkResource) network.Request {
	args := map[string]string{}
	if asked.CNI != nil {
		maps.Copy(args, asked.CNI.Args)
	}
	maps.Copy(args, map[string]string{
		"NOMAD_REGION": a.client.config.Region, "NOMAD_NAMESPACE": a.namespace, "NOMAD_JOB_ID": a.jobID,
		"NOMAD_GROUP_NAME": a.assignment.TaskGroup, "NOMAD_ALLOC_ID": a.id,
	})
	request := network.Request{AllocID: a.id, Mode: asked.Mode, Ports: a.portsInNetwork(), LowPorts: jobspec.HasGateway(a.group()), Redirect: a.redirect()}
	for _, key := range slices.Sorted(maps.Keys(args)) {
		if jobspec.CheckCNIArg(key, args[key]) == nil { // a job's ID may hold ";"
			request.Args = append(request.Args, [2]string{key, args[key]})
		}
	}
	return request
}

// portsInNetwork returns the allocation's ports, but for those of the docker tasks that stay out of its network.
func (a *allocRunner) portsInNetwork() []api.PortMapping {
	group := a.group()
	ports := slices.Clone(a.assignment.AllocatedResources.Shared.Ports)
	for _, task := range group.Tasks {
		if !jobspec.HasOwnNetwork(group) || jobspec.JoinsGroupNetwork(group, task) {
			continue
		}
		for _, label := range jobspec.PublishedPorts(task, jobspec.Ports(group)) {
			outside, _ := a.assignment.Port(task.Name, label)
			ports = slices.DeleteFunc(ports, func(port api.PortMapping) bool { return port == outside })
		}
	}
	return ports
}

func (a *allocRunner) processesInNetwork() (running []driver.Process) {
	for _, t := range a.tasks {
		if t.hasLiveProcess() && jobspec.JoinsGroupNetwork(a.group(), t.spec()) {
			running = append(running, t.process)
		}
	}
	return running
}

// hasNetwork reports whether the allocation has the network that its group asks for.
func (a *allocRunner) hasNetwork() bool { return a.Network != nil || !jobspec.HasOwnNetwork(a.group()) }

// network returns the network that the task runs in.
func (t *taskRunner) network() (n driver.Network) {
	a := t.alloc
	if jobspec.JoinsGroupNetwork(a.group(), t.spec()) {
		n.Namespace = network.Path(a.id)
		n.Hostname = a.Hostname
	}
	if a.Network == nil {
		return n
	}
	n.Address = network.OwnAddress(*a.Network)
	n.DNS = a.Network.DNS
	n.Files = map[string]string{}
	for _, name := range []string{network.ResolvConfPath, network.HostsPath} {
		if path, err := filepath.EvalSymlinks(filepath.Join(a.networkDir(), filepath.Base(name))); err == nil {
			n.Files[name] = path
		}
	}
	return n
}
