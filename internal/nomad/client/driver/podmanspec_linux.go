package driver

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"

	"muster/internal/nomad/jobspec"
)

// maxPodmanLog bounds Podman's own copy of a task's output, in bytes.
const maxPodmanLog = 4 << 20

// namespaceFor reads a mode such as "host" or "ns:/run/netns/a".
func namespaceFor(text string) podmanNamespace {
	mode, value, _ := strings.Cut(text, ":")
	if mode == "ns" {
		mode = "path"
	}
	return podmanNamespace{mode, value}
}

// spec turns a task into what creates its container, but for the image. It starts from
// the request that docker would send, so that both drivers allow and give a task the same.
func (s podmanService) spec(t Task, c jobspec.Podman) (podmanSpec, error) {
	request, err := s.createRequest(t, c.Shared())
	if err := errors.Join(err, s.checkPodmanPrivileges(t, c)); err != nil {
		return podmanSpec{}, err
	}
	config, host := request.Config, request.HostConfig
	spec := podmanSpec{
		Name: request.Name, Entrypoint: config.Entrypoint, Command: config.Cmd, Env: map[string]string{}, WorkDir: config.WorkingDir, User: config.User,
		Hostname: config.Hostname, Labels: config.Labels, Terminal: config.Tty, Init: c.Init, InitPath: c.InitPath, Devices: cdiGPUs(t),
		Systemd: cmp.Or(c.Systemd, "false"), SdNotify: "ignore", Log: s.log(c),
		Mounts: podmanMounts(host, c.Tmpfs), ReadOnly: host.ReadonlyRootfs, ShmSize: host.ShmSize,
		Resources: podmanResources(host.Resources, c), OOMScoreAdj: host.OomScoreAdj, Sysctl: host.Sysctls,
		IpcNS: namespaceFor(c.IPCMode), UserNS: namespaceFor(c.Userns),
	}
	for _, entry := range config.Env {
		name, value, _ := strings.Cut(entry, "=")
		spec.Env[name] = value
	}
	for _, limit := range host.Ulimits {
		spec.Rlimits = append(spec.Rlimits, podmanRlimit{Type: limit.Name, Soft: uint64(limit.Soft), Hard: uint64(limit.Hard)})
	}
	for _, device := range host.Devices {
		path := device.PathOnHost
		if !jobspec.IsCDIDevice(path) {
			path += ":" + cmp.Or(device.PathInContainer, path) + ":" + cmp.Or(device.CgroupPermissions, "rwm")
		}
		spec.Devices = append(spec.Devices, podmanDevice{Path: path})
	}
	if spec.UserNS.Mode == "auto" {
		spec.IDMappings = &podmanIDMappings{AutoUserNs: true}
		spec.IDMappings.AutoUserNsOpts.Size, _ = strconv.Atoi(strings.TrimPrefix(spec.UserNS.Value, "size="))
	}
	if t.Network.Namespace != "" {
		allocID := filepath.Base(t.AllocDir)
		spec.Hostname = cmp.Or(spec.Hostname, t.Network.Hostname, allocID[:min(8, len(allocID))])
	}
	spec.podmanNetwork = s.network(t, c, host, spec.Hostname)
	spec.podmanSecurity, err = podmanSecurityFor(t, c, host)
	return spec, err
}

// checkPodmanPrivileges is checkPrivileges for the settings that only podman has.
func (s podmanService) checkPodmanPrivileges(t Task, c jobspec.Podman) error {
	var errs []error
	need := func(asked, allowed bool, what, setting string) {
		if asked && !allowed && !s.config.AllowPrivileged {
			errs = append(errs, s.notAllowed(what, setting))
		}
	}
	need(c.NetworkMode == jobspec.HostMode, s.config.AllowHostNetwork, "the host's network", "allow_host_network")
	need(c.Systemd != "" && c.Systemd != "false", false, "systemd, under which a container can write its own cgroup,", "allow_privileged")
	need(c.InitPath != "", s.config.Volumes.Enabled, "init_path, which mounts a file of the node,", "volumes.enabled")
	swaps := c.MemorySwap == jobspec.NoLimit || c.MemorySwap > t.Limits.MemoryMax
	need(swaps, s.config.AllowOvercommit, "a memory_swap above the task's memory", "allow_overcommit")
	need(c.MemoryReservation > t.Limits.Memory, s.config.AllowOvercommit, "a memory_reservation above the task's memory", "allow_overcommit")
	return errors.Join(errs...)
}

// log configures Podman's own copy of the output. Of a task's options only the tag is passed on, since others name files of the node.
func (s podmanService) log(c jobspec.Podman) podmanLog {
	log := podmanLog{Driver: cmp.Or(c.LogType, s.settings.Logging.Driver, "nomad")}
	if tag := cmp.Or(c.LogOptions["tag"], s.settings.Logging.Options["tag"]); tag != "" && log.Driver == "journald" {
		log.Options = map[string]string{"tag": tag}
	}
	if log.Driver != "journald" && log.Driver != "none" {
		log.Driver = "k8s-file"
		log.Size = maxPodmanLog
	}
	return log
}

func podmanMounts(host *container.HostConfig, tmpfs map[string]string) (mounts []podmanMount) {
	add := func(kind mount.Type, source, target string, options []string) {
		if kind == mount.TypeBind && !slices.Contains(options, "bind") && !slices.Contains(options, "rbind") {
			options = append(options, "rbind")
		}
		mounts = append(mounts, podmanMount{Type: string(kind), Source: source, Destination: target, Options: options})
	}
	split := func(options string) []string {
		return strings.FieldsFunc(options, func(r rune) bool { return r == ',' })
	}
	for _, m := range host.Mounts {
		add(m.Type, m.Source, m.Target, mountOptions(m))
	}
	for _, bind := range host.Binds {
		parts := strings.Split(bind, ":") // addMount has made sure of three
		add(mount.TypeBind, parts[0], parts[1], split(parts[2]))
	}
	for _, target := range slices.Sorted(maps.Keys(tmpfs)) {
		add(mount.TypeTmpfs, "tmpfs", target, split(tmpfs[target]))
	}
	return mounts
}

func podmanResources(r container.Resources, c jobspec.Podman) (l podmanLimits) {
	l.CPU.Shares = r.CPUShares
	l.CPU.Quota = r.CPUQuota
	l.CPU.Period = r.CPUPeriod
	l.CPU.Cpus = r.CpusetCpus
	l.Memory.Limit = r.Memory
	l.Memory.Reservation = cmp.Or(c.MemoryReservation, r.MemoryReservation)
	l.Memory.Swap = cmp.Or(c.MemorySwap, r.MemorySwap)
	l.Memory.Swappiness = c.MemorySwappiness
	l.Pids.Limit = *cmp.Or(r.PidsLimit, new(int64(c.PidsLimit))) // without any, Podman has a limit of its own
	return l
}

// podmanSecurityFor drops each capability that the task may not have. It cannot drop all and add the
// others, as docker does, because Podman makes those that are added effective for any user.
func podmanSecurityFor(t Task, c jobspec.Podman, host *container.HostConfig) (podmanSecurity, error) {
	security := podmanSecurity{Privileged: host.Privileged, CapAdd: capabilityNames(c.CapAdd)}
	if !host.Privileged {
		granted := func(name string) bool { return slices.Contains(host.CapAdd, name) }
		security.CapDrop = slices.DeleteFunc(capabilityNames(jobspec.MustCapabilities("all")), granted)
	}
	for _, option := range host.SecurityOpt {
		name, value := option, "true"
		if i := strings.IndexAny(option, "=:"); i >= 0 {
			name, value = option[:i], option[i+1:]
		}
		switch name {
		case "no-new-privileges":
			security.NoNewPrivileges = value == "true"
		case "label":
			security.SELinux = append(security.SELinux, value)
		case "apparmor":
			security.AppArmor = value
		case "mask":
			security.Mask = append(security.Mask, strings.Split(value, ":")...)
		case "unmask":
			security.Unmask = append(security.Unmask, strings.Split(value, ":")...)
		case "proc-opts":
			security.ProcOptions = strings.Split(value, ",")
		case "seccomp":
			var err error
			if security.Seccomp, err = seccompPath(t, value); err != nil {
				return security, fmt.Errorf("keep the seccomp profile: %w", err)
			}
		}
	}
	return security, nil
}

// seccompPath puts a profile's text in a file that no task can reach, since Podman takes only a path.
func seccompPath(t Task, profile string) (string, error) {
	switch profile {
	case "unconfined":
		return profile, nil
	case "builtin":
		return "", nil
	}
	path := filepath.Join(t.AllocDir, ".seccomp-"+shortHash(t.Name))
	return path, os.WriteFile(path, []byte(profile), 0o644)
}

// network says where a container is. Podman joins the allocation's namespace by its path, so it needs no holder.
func (s podmanService) network(t Task, c jobspec.Podman, host *container.HostConfig, hostname string) podmanNetwork {
	n := podmanNetwork{Hosts: host.ExtraHosts, DNSServers: host.DNS, DNSSearch: host.DNSSearch, DNSOptions: host.DNSOptions}
	mode := c.NetworkMode
	if mode == "" && s.Info().Attributes[rootlessAttribute] == "true" {
		mode = s.settings.Networking.DefaultRootlessMode
	}
	attachment := podmanAttachment{StaticIPs: c.StaticIPs, StaticMAC: c.Addresses.MAC.String()}
	hasAddress := len(attachment.StaticIPs) > 0 || attachment.StaticMAC != ""
	switch {
	case t.Network.Namespace != "":
		n.NetNS = podmanNamespace{"path", t.Network.Namespace}
		if t.Network.Address != "" {
			n.Hosts = slices.Concat([]string{hostname + ":" + t.Network.Address}, n.Hosts)
		}
		return n
	case (mode == "" || mode == "default") && !hasAddress: // Podman chooses
	case mode == "" || mode == "default" || mode == "bridge":
		n.NetNS.Mode = "bridge"
		n.Networks = map[string]podmanAttachment{"default": attachment}
	case jobspec.OnPodmanNetwork(mode):
		n.NetNS.Mode = "bridge"
		n.Networks = map[string]podmanAttachment{mode: attachment}
	default:
		n.NetNS = namespaceFor(mode)
	}
	switch n.NetNS.Mode {
	case "task", "container": // it has the other container's ports, hosts and resolv.conf
		return podmanNetwork{NetNS: n.NetNS, Hosts: c.ExtraHosts, DNSServers: c.DNSServers}
	case jobspec.NoneMode:
		return podmanNetwork{NetNS: n.NetNS, Hosts: c.ExtraHosts}
	case "path":
		return n
	case "slirp4netns", "pasta":
		if n.NetNS.Value != "" {
			n.NetworkOptions = map[string][]string{n.NetNS.Mode: strings.Split(n.NetNS.Value, ",")}
			n.NetNS.Value = ""
		}
	}
	for port, bindings := range host.PortBindings {
		for _, binding := range bindings {
			number, _ := strconv.Atoi(binding.HostPort) // portBindings wrote it
			n.Ports = append(n.Ports, podmanPort{binding.HostIP, number, port.Num(), string(port.Proto())})
		}
	}
	return n
}
