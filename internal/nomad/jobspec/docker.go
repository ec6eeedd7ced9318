package jobspec

import (
	"cmp"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/go-units"

	"muster/internal/lib/cpuset"
)

// Docker is the config block of a docker task.
type Docker struct {
	Image, Load  string
	ForcePull    bool
	PullTimeout  time.Duration
	Auth         DockerAuth
	AuthSoftFail bool

	Command, WorkDir, Hostname string
	Args, Entrypoint, GroupAdd []string
	Labels                     map[string]string
	Init, Interactive, TTY     bool
	NoHealthchecks             bool
	LogType                    string
	LogOptions                 map[string]string

	DockerNetwork
	Addresses                  DockerAddresses
	AdvertiseIPv6              bool
	NetworkAliases, ExtraHosts []string
	DNSServers                 []netip.Addr
	DNSSearch, DNSOptions      []string

	Mounts         []DockerMount // including those from the volumes setting
	VolumeDriver   string
	ReadonlyRootfs bool

	CPUHardLimit       bool
	CPUPeriod, ShmSize int64
	PidsLimit          Limit
	Ulimits            []*units.Ulimit
	Sysctl             map[string]string
	MemoryHardLimit    int64 // bytes
	CpusetCPUs         string
	OOMScoreAdj        OOMScoreAdj
	StorageOpt         map[string]string

	Privileged                                      bool
	CapAdd, CapDrop                                 Capabilities
	SecurityOpt                                     []string
	Devices                                         []DockerDevice
	PIDMode, IPCMode, UTSMode, UsernsMode, Cgroupns string
	Runtime                                         string
}

// DockerAuth is the login to an image's registry.
type DockerAuth struct{ Username, Password, Server string }

// A DockerMount is a bind mount, a volume of the engine, or a tmpfs.
type DockerMount struct {
	Type, Source, Target string
	ReadOnly             bool
	Options              []string // those of an item in volumes that no other field stands for, such as z

	Propagation string // of a bind mount
	Create      bool   // its source is made if it is missing, as with docker run -v
	Size, Mode  int64  // of a tmpfs

	NoCopy                bool // the rest are a volume's
	Driver                string
	Labels, DriverOptions map[string]string
}

// A DockerDevice is a device of the host, in a container.
type DockerDevice struct{ Source, Target, Permissions string }

// DecodeDocker reads a docker task's config. The error is Faults.
func DecodeDocker(config map[string]any) (Docker, error) {
	return decodeConfig(DockerDriver, config, configReader.docker)
}

func (r configReader) docker(config map[string]any) (c Docker) {
	var volumes, servers []string
	var ulimits map[string]string
	var megabytes int64
	mount := func(r configReader, block map[string]any) { c.Mounts = append(c.Mounts, r.mount(block)) }
	c.DockerNetwork = r.dockerNetwork(config)
	c.Addresses = r.dockerAddresses(config)
	r.read(config, targets{
		"image": &c.Image, "load": &c.Load, "force_pull": &c.ForcePull, "image_pull_timeout": &c.PullTimeout, "auth_soft_fail": &c.AuthSoftFail,
		"auth": oneBlock(func(r configReader, block map[string]any) {
			r.read(block, targets{
				"username": &c.Auth.Username, "password": &c.Auth.Password, "server_address": &c.Auth.Server, "email": ignored("registries do not use it"),
			})
		}),

		"command": &c.Command, "args": &c.Args, "entrypoint": &c.Entrypoint, "work_dir": &c.WorkDir, "hostname": &c.Hostname, "group_add": &c.GroupAdd,
		"labels": &c.Labels, "init": &c.Init, "interactive": &c.Interactive, "tty": &c.TTY,
		"healthchecks": oneBlock(func(r configReader, block map[string]any) { r.read(block, targets{"disable": &c.NoHealthchecks}) }),
		"logging": oneBlock(func(r configReader, block map[string]any) {
			r.read(block, targets{"type": &c.LogType, "driver": &c.LogType, "config": &c.LogOptions})
		}),

		"network_mode": readApart{}, "ports": readApart{}, "port_map": readApart{},
		"ipv4_address": readApart{}, "ipv6_address": readApart{}, "mac_address": readApart{},
		"advertise_ipv6_address": &c.AdvertiseIPv6, "network_aliases": &c.NetworkAliases, "extra_hosts": &c.ExtraHosts,
		"dns_servers": &servers, "dns_search_domains": &c.DNSSearch, "dns_options": &c.DNSOptions,

		"volumes": &volumes, "volume_driver": &c.VolumeDriver, "mount": mount, "mounts": mount, "readonly_rootfs": &c.ReadonlyRootfs,

		"cpu_hard_limit": &c.CPUHardLimit, "cpu_cfs_period": &c.CPUPeriod, "pids_limit": &c.PidsLimit, "shm_size": &c.ShmSize,
		"ulimit": &ulimits, "sysctl": &c.Sysctl, "memory_hard_limit": &megabytes, "cpuset_cpus": &c.CpusetCPUs,
		"oom_score_adj": &c.OOMScoreAdj, "storage_opt": &c.StorageOpt,

		"privileged": &c.Privileged, "cap_add": &c.CapAdd, "cap_drop": &c.CapDrop, "security_opt": &c.SecurityOpt, "runtime": &c.Runtime,
		"pid_mode": &c.PIDMode, "ipc_mode": &c.IPCMode, "uts_mode": &c.UTSMode, "userns_mode": &c.UsernsMode, "cgroupns": &c.Cgroupns,
		"devices": func(r configReader, block map[string]any) { c.Devices = append(c.Devices, r.device(block)) },

		"isolation": lacks("Windows containers"),

		"container_exists_attempts": ignored("a container of an earlier run is removed first"),
	})

	c.Image = strings.TrimPrefix(c.Image, "https://")
	_, err := reference.ParseAnyReference(c.Image)
	r.need(err == nil || r.hasRuntimeValue(c.Image), "image", `must name an image, such as "redis:7"`)
	r.imageID(c.Image)
	r.need(c.Load == "" || !c.ForcePull, "load", "and force_pull may not both be set")
	if c.Load != "" {
		r.file("load", path.Join("local", c.Load))
	}
	r.absolute("work_dir", c.WorkDir)
	r.cpuPeriod(c)
	r.need(megabytes <= maxHardLimit, "memory_hard_limit", "is in MB, and must be at most %d", maxHardLimit)
	c.MemoryHardLimit = megabytes << 20
	r.matches("cpuset_cpus", c.CpusetCPUs, isCPUSet, `a list of cores, such as "0-3,6"`)
	c.DNSServers = r.addresses("dns_servers", servers)
	c.ExtraHosts = extraHosts(c.ExtraHosts)
	c.Ulimits = r.ulimits(ulimits)
	for _, m := range r.volumeList(volumes, SELinuxLabels) {
		if c.VolumeDriver != "" && !path.IsAbs(m.Source) { // the source is then a volume's name
			r.need(m.Propagation == "", "volumes", "cannot give a propagation mode to the volume %q", m.Source)
			m = DockerMount{Type: "volume", Source: m.Source, Target: m.Target, ReadOnly: m.ReadOnly, Options: m.Options, Driver: c.VolumeDriver}
		}
		c.Mounts = append(c.Mounts, m)
	}
	return c
}

// minImageID is how many digits of an image's ID `docker images` shows.
const minImageID = 12

// imageID refuses a short ID. An engine takes any unique prefix, with which a job could guess at the images that other namespaces have loaded.
func (r configReader) imageID(image string) {
	digits, isID := strings.CutPrefix(image, "sha256:")
	r.need(!isID || len(digits) >= minImageID || r.hasRuntimeValue(image), "image", "needs at least %d digits of an image's ID", minImageID)
}

// extraHosts takes the brackets off an IPv6 address, as the engines' commands do. Their APIs would not.
func extraHosts(items []string) []string {
	for i, item := range items {
		if name, address, _ := strings.Cut(item, ":"); strings.HasPrefix(address, "[") {
			items[i] = name + ":" + strings.Trim(address, "[]")
		}
	}
	return items
}

// maxHardLimit is a pebibyte, in MB.
const maxHardLimit = 1 << 30

func isCPUSet(text string) bool {
	_, err := cpuset.Parse(text)
	return err == nil
}

func (r configReader) cpuPeriod(c Docker) {
	r.need(c.CPUPeriod == 0 || 1000 <= c.CPUPeriod && c.CPUPeriod <= 1_000_000, "cpu_cfs_period", "must be from 1000 to 1000000 microseconds")
	if c.CPUPeriod != 0 && !c.CPUHardLimit {
		ignored("only cpu_hard_limit uses it").report(r.in("cpu_cfs_period"), "cpu_cfs_period")
	}
}

func (r configReader) addresses(key string, items []string) (addresses []netip.Addr) {
	for _, text := range items {
		address, err := netip.ParseAddr(text)
		r.need(err == nil || r.hasRuntimeValue(text), key, "has %q, which is not an IP address", text)
		addresses = append(addresses, address)
	}
	return addresses
}

func (r configReader) ulimits(byName map[string]string) (limits []*units.Ulimit) {
	for name, text := range byName {
		limit, err := units.ParseUlimit(name + "=" + text)
		r.need(err == nil || r.hasRuntimeValue(text), "ulimit", "has a fault: %v", err)
		limits = append(limits, limit)
	}
	return limits
}

// volumeList reads the volumes setting. extra are the options that the engine takes besides ro, rw and the propagation modes.
func (r configReader) volumeList(items, extra []string) (mounts []DockerMount) {
	for _, text := range items {
		if !r.hasRuntimeValue(text) {
			mounts = append(mounts, r.volume(text, extra))
		}
	}
	return mounts
}

// The options of a bind mount.
var (
	propagations  = []string{"private", "rprivate", "slave", "rslave", "shared", "rshared"}
	consistencies = []string{"cached", "delegated", "consistent"}
)

// SeccompFile returns the file that a security_opt names as its seccomp profile, or "".
func SeccompFile(option string) string {
	value, found := strings.CutPrefix(option, "seccomp=")
	if !found {
		value, found = strings.CutPrefix(option, "seccomp:") // Docker's older spelling
	}
	if !found || value == "unconfined" || value == "builtin" || strings.HasPrefix(strings.TrimSpace(value), "{") {
		return ""
	}
	return value
}

// volume reads "source:target" or "source:target:options".
func (r configReader) volume(text string, extra []string) DockerMount {
	parts := append(strings.Split(text, ":"), "", "")
	m := DockerMount{Type: "bind", Source: parts[0], Target: parts[1], Create: true}
	r.need(len(parts) <= 5 && m.Source != "" && path.IsAbs(m.Target), "volumes", `has %q, which is not like "local/conf:/etc/app:ro"`, text)
	for option := range strings.SplitSeq(parts[2], ",") {
		switch {
		case option == "ro":
			m.ReadOnly = true
		case slices.Contains(propagations, option):
			m.Propagation = option
		case slices.Contains(extra, option):
			m.Options = append(m.Options, option)
		case slices.Contains(consistencies, option):
			ignored("it matters only to Docker on macOS").report(r.in("volumes"), "the option "+option)
		case option != "" && option != "rw":
			r.need(false, "volumes", "has the option %q, which is not supported: ro, rw, %s and the propagation modes are", option, strings.Join(extra, ", "))
		}
	}
	return m
}

func (r configReader) mount(block map[string]any) (m DockerMount) {
	options := func(kind string, into targets) oneBlock {
		return func(inner configReader, block map[string]any) {
			r.need(cmp.Or(m.Type, "volume") == kind || r.hasRuntimeValue(m.Type), kind+"_options", "needs type = %q", kind)
			inner.read(block, into)
		}
	}
	m.Type, _ = block["type"].(string)
	r.read(block, targets{
		"type": &m.Type, "source": &m.Source, "target": &m.Target, "readonly": &m.ReadOnly,
		"bind_options":  options("bind", targets{"propagation": &m.Propagation}),
		"tmpfs_options": options("tmpfs", targets{"size": &m.Size, "mode": &m.Mode}),
		"volume_options": options("volume", targets{
			"no_copy": &m.NoCopy, "labels": &m.Labels,
			"driver_config": oneBlock(func(r configReader, block map[string]any) {
				r.read(block, targets{"name": &m.Driver, "options": &m.DriverOptions})
			}),
		}),
	})
	m.Type = cmp.Or(m.Type, "volume")
	r.choice("type", m.Type, "bind", "volume", "tmpfs")
	r.choice("propagation", m.Propagation, propagations...)
	r.need(m.Target != "", "target", "is missing")
	r.absolute("target", m.Target)
	r.need(m.Type != "bind" || m.Source != "", "source", "is missing")
	r.need(m.Type != "tmpfs" || m.Source == "", "source", "is not for a tmpfs")
	return m
}

func (r configReader) device(block map[string]any) (d DockerDevice) {
	r.read(block, targets{"host_path": &d.Source, "container_path": &d.Target, "cgroup_permissions": &d.Permissions})
	r.need(d.Source != "", "host_path", "is missing")
	r.absolute("host_path", d.Source)
	r.absolute("container_path", d.Target)
	r.need(strings.Trim(d.Permissions, "rwm") == "" || r.hasRuntimeValue(d.Permissions), "cgroup_permissions", "may hold only r, w and m")
	return DockerDevice{d.Source, cmp.Or(d.Target, d.Source), cmp.Or(d.Permissions, "rwm")}
}
