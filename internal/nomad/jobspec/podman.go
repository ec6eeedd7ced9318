package jobspec

import (
	"cmp"
	"net"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/distribution/reference"
	"github.com/docker/go-units"
	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/pattern"
	"muster/internal/store"
)

// PodmanDriver runs its tasks in Podman's containers.
const PodmanDriver = "podman"

// InContainer reports whether a driver has a container engine run its tasks.
func InContainer(driver string) bool { return driver == DockerDriver || driver == PodmanDriver }

// A node of feature level 1 has no podman.
func init() {
	store.NewFeature(store.Level2, "the podman driver", func(t api.Task) bool { return t.Driver == PodmanDriver })
}

// Podman is the config block of a podman task. The settings that docker has too are in Docker, under its names.
type Podman struct {
	Docker

	Socket            string
	Archive           ImageArchive // set instead of Image
	SkipTLSVerify     bool
	OS, Arch, Variant string

	InitPath  string
	Systemd   string // true, false or always
	Userns    string
	Tmpfs     map[string]string // the options, by path
	StaticIPs []netip.Addr      // all that the task asks for, with those of Addresses

	MemoryReservation int64 // bytes, like the next, which may be NoLimit
	MemorySwap        int64
	MemorySwappiness  *int64 // nil for the kernel's
}

// An ImageArchive is a file that holds an image, as `podman save` writes it.
type ImageArchive struct {
	Path string
	Name string // of the image in it; empty if there is only one
}

// DecodePodman reads a podman task's config. The error is Faults.
func DecodePodman(config map[string]any) (Podman, error) {
	return decodeConfig(PodmanDriver, config, configReader.podman)
}

// DecodeContainer reads the settings that docker and podman have in common.
func DecodeContainer(driver string, config map[string]any) (Docker, error) {
	if driver == PodmanDriver {
		c, err := DecodePodman(config)
		return c.Docker, err
	}
	return DecodeDocker(config)
}

func (r configReader) podman(config map[string]any) (c Podman) {
	var volumes, tmpfs, devices, servers, labels, addresses, macs []string
	var ulimits map[string]string
	var profile, reservation, swap, shm, mac, entrypoint string
	var swappiness int64
	verify := true
	entrypointTarget := any(&c.Entrypoint)
	if _, single := config["entrypoint"].(string); single { // as the driver's first releases took it
		entrypointTarget = &entrypoint
	}
	c.DockerNetwork = r.dockerNetwork(config)
	c.Addresses = r.dockerAddresses(pick(config, []string{"ipv4_address", "ipv6_address"}))
	r.read(config, targets{
		"image": &c.Image, "force_pull": &c.ForcePull, "image_pull_timeout": &c.PullTimeout, "auth_soft_fail": &c.AuthSoftFail,
		"os": &c.OS, "arch": &c.Arch, "variant": &c.Variant, "socket": &c.Socket,
		"auth": oneBlock(func(r configReader, block map[string]any) {
			r.read(block, targets{"username": &c.Auth.Username, "password": &c.Auth.Password, "tls_verify": &verify})
		}),

		"command": &c.Command, "args": &c.Args, "entrypoint": entrypointTarget, "working_dir": &c.WorkDir, "hostname": &c.Hostname,
		"labels": &c.Labels, "init": &c.Init, "init_path": &c.InitPath, "tty": &c.TTY, "systemd": &c.Systemd,
		"logging": oneBlock(func(r configReader, block map[string]any) {
			r.read(block, targets{"driver": &c.LogType, "options": &c.LogOptions})
			r.choice("driver", c.LogType, PodmanLogDrivers...)
			for name := range c.LogOptions {
				if name != "tag" {
					ignored("of Podman's options, only tag applies").report(r.in("options"), "the option "+strconv.Quote(name))
				}
			}
		}),

		"network_mode": readApart{}, "ports": readApart{}, "port_map": readApart{}, "ipv4_address": readApart{}, "ipv6_address": readApart{},
		"static_ips": &addresses, "static_mac": &mac, "static_macs": &macs, "extra_hosts": &c.ExtraHosts, "dns": &servers,

		"volumes": &volumes, "tmpfs": &tmpfs, "readonly_rootfs": &c.ReadonlyRootfs,

		"cpu_hard_limit": &c.CPUHardLimit, "cpu_cfs_period": &c.CPUPeriod, "pids_limit": &c.PidsLimit, "shm_size": &shm,
		"memory_reservation": &reservation, "memory_swap": &swap, "memory_swappiness": &swappiness,
		"oom_score_adj": &c.OOMScoreAdj, "ulimit": &ulimits, "sysctl": &c.Sysctl,

		"privileged": &c.Privileged, "cap_add": &c.CapAdd, "cap_drop": &c.CapDrop, "devices": &devices,
		"security_opt": &c.SecurityOpt, "selinux_opts": &labels, "apparmor_profile": &profile, "userns": &c.Userns, "ipc_mode": &c.IPCMode,
	})

	c.SkipTLSVerify = !verify
	c.Image, c.Archive = r.podmanImage(c.Image)
	if entrypoint != "" {
		c.Entrypoint = []string{entrypoint}
	}
	r.absolute("working_dir", c.WorkDir)
	r.absolute("init_path", c.InitPath)
	if c.InitPath != "" && !c.Init {
		ignored("only init uses it").report(r.in("init_path"), "init_path")
		c.InitPath = ""
	}
	r.choice("systemd", c.Systemd, "true", "false", "always")
	r.matches("userns", c.Userns, usernsMode.MatchString, "auto, auto:size=N, keep-id, keep-id:uid=N,gid=N, nomap, host, container:ID or ns:PATH")
	r.matches("ipc_mode", c.IPCMode, ipcMode.MatchString, "private, shareable, none, host, task:NAME, container:ID or ns:PATH")
	r.matches("network_mode", c.NetworkMode, podmanNetworkMode.MatchString,
		"bridge, host, none, slirp4netns, pasta, task:NAME, container:ID, ns:PATH or a network's name")

	r.cpuPeriod(c.Docker)
	c.Ulimits = r.ulimits(ulimits)
	c.ShmSize = r.byteSize("shm_size", shm)
	c.MemoryReservation = r.byteSize("memory_reservation", reservation)
	c.MemorySwap = NoLimit
	if swap != strconv.Itoa(NoLimit) {
		c.MemorySwap = r.byteSize("memory_swap", swap)
	}
	r.need(swappiness <= 100, "memory_swappiness", "must be from 0 to 100")
	if config["memory_swappiness"] != nil {
		c.MemorySwappiness = &swappiness
	}

	c.DNSServers = r.addresses("dns", servers)
	c.ExtraHosts = extraHosts(c.ExtraHosts)
	c.StaticIPs = slices.DeleteFunc(append([]netip.Addr{c.Addresses.IPv4, c.Addresses.IPv6}, r.addresses("static_ips", addresses)...),
		func(address netip.Addr) bool { return !address.IsValid() })
	for _, address := range c.StaticIPs {
		if address.Is4() {
			c.Addresses.IPv4 = cmp.Or(c.Addresses.IPv4, address)
		} else {
			c.Addresses.IPv6 = cmp.Or(c.Addresses.IPv6, address)
		}
	}
	r.need(len(macs) == 0 || len(macs) == 1 && mac == "", "static_macs", "may give one address, and only without static_mac")
	mac = cmp.Or(mac, strings.Join(macs, ""))
	c.Addresses.MAC, _ = net.ParseMAC(mac)
	r.need(mac == "" || len(c.Addresses.MAC) == 6 || r.hasRuntimeValue(mac), "static_mac", `must be like "02:00:00:00:00:01", not %q`, mac)

	c.Mounts = r.volumeList(volumes, podmanVolumeOptions)
	c.Tmpfs = r.tmpfs(tmpfs)
	c.Devices = r.podmanDevices(devices)
	for _, option := range c.SecurityOpt {
		r.matches("security_opt", option, podmanSecurityOption.MatchString, "no-new-privileges, or a value for seccomp, apparmor, label, mask, unmask or proc-opts")
	}
	for _, label := range labels {
		c.SecurityOpt = append(c.SecurityOpt, "label="+label)
	}
	if profile != "" {
		c.SecurityOpt = append(c.SecurityOpt, "apparmor="+profile)
	}
	return c
}

// PodmanLogDrivers say where Podman keeps its own copy of a task's output. With nomad, that is a file.
var PodmanLogDrivers = []string{"nomad", "journald", "k8s-file", "json-file", "none"}

var (
	podmanVolumeOptions = []string{"z", "Z", "U", "exec", "noexec", "suid", "nosuid", "dev", "nodev", "bind", "rbind"}

	usernsMode           = pattern.New(`^(auto(:size=\d{1,9})?|keep-id(:[ug]id=\d+(,[ug]id=\d+)?)?|nomap|host|(container|ns):.+)$`)
	ipcMode              = pattern.New(`^(private|shareable|none|host|(task|container|ns):.+)$`)
	podmanNetworkMode    = pattern.New(`^([a-zA-Z0-9][a-zA-Z0-9_.-]*|(task|container|ns|slirp4netns|pasta):.+)$`)
	podmanSecurityOption = pattern.New(`(?s)^(no-new-privileges([:=](true|false))?|(seccomp|apparmor|label|mask|unmask|proc-opts)[:=].+)$`)
	tmpfsOption          = pattern.New(`^(r[ow]|U|(no)?(exec|suid|dev|tmpcopyup)|size=\d+[kKmMgG%]?|mode=[0-7]{3,5})$`)
)

// matches checks a text that may be left out. want describes what it may be.
func (r configReader) matches(key, value string, valid func(string) bool, want string) {
	r.need(value == "" || valid(value) || r.hasRuntimeValue(value), key, "must be %s, not %.200q", want, value)
}

// podmanImage reads an image's name, with or without docker://, or the path of an archive after its transport.
func (r configReader) podmanImage(text string) (string, ImageArchive) {
	transport, rest, _ := strings.Cut(text, ":")
	if transport != "oci-archive" && transport != "docker-archive" {
		name := strings.TrimPrefix(text, "docker://")
		_, err := reference.ParseAnyReference(name)
		r.need(err == nil || r.hasRuntimeValue(name), "image", `must name an image, such as "docker.io/library/redis:7" or "oci-archive:local/app.tar"`)
		r.imageID(name)
		return name, ImageArchive{}
	}
	var archive ImageArchive
	archive.Path, archive.Name, _ = strings.Cut(strings.TrimPrefix(rest, "//"), ":")
	if strings.HasPrefix(rest, "//") && !strings.HasPrefix(archive.Path, "/") { // as in oci-archive://srv/app.tar
		archive.Path = "/" + archive.Path
	}
	r.need(archive.Path != "", "image", "needs the archive's path after %s:", transport)
	r.need(!strings.HasPrefix(archive.Name, "//"), "image", `cannot be an archive at a URL: fetch it with an artifact block, and write "%s:local/FILE"`, transport)
	return "", archive
}

// byteSize reads a size such as "100m", which may be left out.
func (r configReader) byteSize(key, text string) int64 {
	if text == "" || r.hasRuntimeValue(text) {
		return 0
	}
	size, err := units.RAMInBytes(text)
	r.need(err == nil && size >= 0, key, `must be a size, such as "100m"`)
	return size
}

// tmpfs reads items such as "/run" and "/tmp:size=10m,noexec".
func (r configReader) tmpfs(items []string) map[string]string {
	mounts := map[string]string{}
	for _, item := range slices.DeleteFunc(items, r.hasRuntimeValue) {
		target, options, _ := strings.Cut(item, ":")
		r.need(path.IsAbs(target), "tmpfs", `has %q, which is not like "/tmp:size=10m"`, item)
		for option := range strings.SplitSeq(options, ",") {
			r.need(option == "" || tmpfsOption.MatchString(option), "tmpfs", "has the option %q, which is not supported", option)
		}
		mounts[target] = options
	}
	return mounts
}

// podmanDevices reads items of the form "host[:container][:permissions]".
func (r configReader) podmanDevices(items []string) (devices []DockerDevice) {
	for _, item := range slices.DeleteFunc(items, r.hasRuntimeValue) {
		parts := strings.Split(item, ":")
		d := DockerDevice{Source: parts[0], Target: parts[0], Permissions: "rwm"}
		rest := parts[1:]
		if len(rest) > 0 && path.IsAbs(rest[0]) {
			d.Target, rest = rest[0], rest[1:]
		}
		if len(rest) > 0 && rest[0] != "" && strings.Trim(rest[0], "rwm") == "" {
			d.Permissions, rest = rest[0], rest[1:]
		}
		if IsCDIDevice(item) {
			d, rest = DockerDevice{Source: item}, nil
		}
		r.need(len(rest) == 0 && (path.IsAbs(d.Source) || IsCDIDevice(item)), "devices", `has %q, which is not like "/dev/fuse:/dev/fuse:rw"`, item)
		devices = append(devices, d)
	}
	return devices
}

// IsCDIDevice reports whether a device is named as the Container Device Interface does, such as nvidia.com/gpu=all.
func IsCDIDevice(name string) bool { return !path.IsAbs(name) && strings.Contains(name, "=") }

// JoinedTask returns NAME for a network_mode or ipc_mode of the form task:NAME.
func JoinedTask(mode string) (name string, joins bool) { return strings.CutPrefix(mode, "task:") }

func taskNamed(group *api.TaskGroup, name string) *api.Task {
	for _, task := range group.Tasks {
		if task != nil && task.Name == name {
			return task
		}
	}
	return nil
}

// podmanInGroup checks a podman task's settings against its group's.
func (r configReader) podmanInGroup(group *api.TaskGroup, task *api.Task, c Podman) {
	r.dockerInGroup(group, task, c.Docker)
	for _, setting := range [][2]string{{"network_mode", c.NetworkMode}, {"ipc_mode", c.IPCMode}} {
		if name, joins := JoinedTask(setting[1]); joins && !r.hasRuntimeValue(name) {
			other := taskNamed(group, name)
			r.need(other != nil && other != task && other.Driver == PodmanDriver, setting[0], "must name another podman task of the group, not %q", name)
		}
	}
	if _, joins := JoinedTask(c.NetworkMode); joins && !JoinsGroupNetwork(group, task) && len(c.Ports) > 0 {
		ignored("the task whose network it joins must publish them").report(r.in("ports"), "ports")
	}
	if len(c.StaticIPs) > 0 || c.Addresses.MAC != nil {
		onBridge := !JoinsGroupNetwork(group, task) && (OnPodmanNetwork(c.NetworkMode) || r.hasRuntimeValue(c.NetworkMode))
		r.need(onBridge, "network_mode", "must be bridge or a network's name, in a group on the host's network, for a task with addresses of its own")
	}
}

// OnPodmanNetwork reports whether a network_mode puts a container on one of the networks that `podman network ls` lists.
func OnPodmanNetwork(mode string) bool {
	return !strings.Contains(mode, ":") && !slices.Contains([]string{HostMode, NoneMode, "slirp4netns", "pasta"}, mode)
}
