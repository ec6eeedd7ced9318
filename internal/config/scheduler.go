package config

import (
	"errors"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"muster/internal/acl"
	"muster/internal/nomad/client/driver"
)

// Scheduler is the settings that only the Nomad half has. Its JSON holds no secret.
type Scheduler struct {
	Region, Datacenter string
	Name               string // of the node; a server's name in gossip is Config.NodeName

	HTTPAddrs     []netip.AddrPort
	HTTPAdvertise string // a host and a port
	HTTPS         bool   // HTTPAddrs speak TLS, by Config.TLS.HTTPS
	// WritesFrom is Consul's allow_write_http_from, if HTTPAddrs are Consul's too.
	WritesFrom []netip.Prefix
	// The four settings below are those of the Nomad port, which may differ from Consul's.
	Console               bool
	ResponseHeaders       map[string]string
	HTTPMaxConnsPerClient int
	PrometheusMetrics     bool

	TokenMinTTL, TokenMaxTTL time.Duration // the bounds on a new token's expiry

	Server SchedulerServer
	Client SchedulerClient
	Consul SchedulerConsul
}

// SchedulerServer is the scheduler's part of the server block.
type SchedulerServer struct {
	Enabled bool

	HeartbeatGrace         time.Duration `key:"heartbeat_grace"`
	MinHeartbeatTTL        time.Duration `key:"min_heartbeat_ttl"`
	MaxHeartbeatsPerSecond float64       `key:"max_heartbeats_per_second"`
	FailoverHeartbeatTTL   time.Duration `key:"failover_heartbeat_ttl"`

	NodeGCThreshold       time.Duration `key:"node_gc_threshold"`
	JobGCInterval         time.Duration `key:"job_gc_interval"`
	JobGCThreshold        time.Duration `key:"job_gc_threshold"`
	EvalGCThreshold       time.Duration `key:"eval_gc_threshold"`
	BatchEvalGCThreshold  time.Duration `key:"batch_eval_gc_threshold"`
	DeploymentGCThreshold time.Duration `key:"deployment_gc_threshold"`

	JobDefaultPriority int      `key:"job_default_priority"`
	JobMaxPriority     int      `key:"job_max_priority"`
	JobMaxCount        int      `key:"job_max_count"`       // 0 is a million
	JobMaxSourceSize   ByteSize `key:"job_max_source_size"` // 0 keeps no sources
	JobTrackedVersions int      `key:"job_tracked_versions"`

	EnableEventBroker        bool          `key:"enable_event_broker"`
	EventBufferSize          int           `key:"event_buffer_size"`
	OIDCIssuer               string        `key:"oidc_issuer"`
	RootKeyRotationThreshold time.Duration `key:"root_key_rotation_threshold"`

	Introduction Introduction      `key:"client_introduction"`
	Defaults     SchedulerDefaults `key:"default_scheduler_config"`
}

// SchedulerDefaults is the scheduler configuration of a cluster that has none stored.
type SchedulerDefaults struct {
	SchedulerAlgorithm            string     `key:"scheduler_algorithm"` // binpack or spread
	MemoryOversubscriptionEnabled bool       `key:"memory_oversubscription_enabled"`
	RejectJobRegistration         bool       `key:"reject_job_registration"`
	PauseEvalBroker               bool       `key:"pause_eval_broker"`
	Preemption                    Preemption `key:"preemption_config"`
}

// Preemption says which kinds of job may displace others.
type Preemption struct {
	System   bool `key:"system_scheduler_enabled"`
	SysBatch bool `key:"sysbatch_scheduler_enabled"`
	Batch    bool `key:"batch_scheduler_enabled"`
	Service  bool `key:"service_scheduler_enabled"`
}

// SchedulerClient is the settings of the part that runs tasks.
type SchedulerClient struct {
	Enabled bool

	// Servers are hosts, with or without a port: those of servers and of server_join.
	Servers       []string
	ServerLookups []acl.Secret  `key:"-"` // the exec= and provider=aws entries
	RetryInterval time.Duration `key:"-"`
	RetryMax      int           `key:"-"` // 0 is no limit
	IntroToken    acl.Secret    `key:"intro_token"`

	// Under -dev these are empty unless configured, and the agent makes temporary ones.
	StateDir string `key:"state_dir"`
	AllocDir string `key:"alloc_dir"`

	NodeClass string `key:"node_class"`
	NodePool  string `key:"node_pool"`
	Meta      map[string]string
	Options   ClientOptions
	RawExec   RawExec             `key:"-"`
	Exec      driver.ExecConfig   `key:"-"`
	Docker    driver.DockerConfig `key:"-" json:"-"`

	ChrootEnv    map[string]string     `key:"chroot_env"`
	CgroupParent string                `key:"cgroup_parent"`
	HostVolumes  map[string]HostVolume `key:"host_volume"`

	NetworkInterface string                 `key:"network_interface"` // empty for that of the default route
	HostNetworks     map[string]HostNetwork `key:"host_network"`
	MinDynamicPort   int                    `key:"min_dynamic_port"`
	MaxDynamicPort   int                    `key:"max_dynamic_port"`

	// Each of these four is measured if it is 0.
	CPUTotalCompute int `key:"cpu_total_compute"`
	MemoryTotalMB   int `key:"memory_total_mb"`
	DiskTotalMB     int `key:"disk_total_mb"`
	DiskFreeMB      int `key:"disk_free_mb"`
	Reserved        Reserved
	NodeMaxAllocs   int `key:"node_max_allocs"` // 0 is no limit

	MaxKillTimeout    time.Duration `key:"max_kill_timeout"`
	DisableRemoteExec bool          `key:"disable_remote_exec"`

	GCInterval            time.Duration `key:"gc_interval"`
	GCMaxAllocs           int           `key:"gc_max_allocs"`
	GCDiskUsageThreshold  float64       `key:"gc_disk_usage_threshold"` // per cent
	GCInodeUsageThreshold float64       `key:"gc_inode_usage_threshold"`

	Template Template
	Artifact Artifact
}

// Artifact is the client.artifact block. A zero field leaves the default.
type Artifact struct {
	Timeout     time.Duration `key:"http_read_timeout"`
	MaxSize     ByteSize      `key:"http_max_size"`
	MaxUnpacked ByteSize      `key:"decompression_size_limit"`
	MaxFiles    int           `key:"decompression_file_count_limit"`
}

// ClientOptions is the client.options block.
type ClientOptions struct {
	DriverAllowlist Words `key:"driver.allowlist,driver.whitelist"` // empty allows all
	DriverDenylist  Words `key:"driver.denylist,driver.blacklist"`
	EnableRawExec   bool  `key:"driver.raw_exec.enable"` // folded into RawExec.Enabled
	EnvDenylist     Words `key:"env.denylist,env.blacklist"`
	// UserDenylist binds only the tasks of UserCheckedDrivers.
	UserDenylist       Words `key:"user.denylist,user.blacklist"`
	UserCheckedDrivers Words `key:"user.checked_drivers"`
	// These are the older spellings of the docker plugin's gc.image and gc.image_delay.
	CleanupImage      *bool          `key:"docker.cleanup.image"`
	CleanupImageDelay *time.Duration `key:"docker.cleanup.image.delay"`
}

// RawExec is the config block of the raw_exec plugin.
type RawExec struct {
	Enabled       bool
	DeniedEnvvars []string `key:"denied_envvars"` // a * stands for any text
}

// A HostVolume is a directory or file of the node that jobs may mount.
type HostVolume struct {
	Path     string
	ReadOnly bool `key:"read_only"`
}

// A HostNetwork is a named part of the node's addresses.
type HostNetwork struct {
	CIDR          netip.Prefix // invalid unless configured
	Interface     string
	ReservedPorts PortRanges `key:"reserved_ports"`
}

// Reserved is what tasks cannot have of the node: MHz, MB and ports.
type Reserved struct {
	CPU, Memory, Disk int
	ReservedPorts     PortRanges `key:"reserved_ports"`
}

// Template is the client.template block.
type Template struct {
	Wait             Wait
	WaitBounds       Wait          `key:"wait_bounds"`
	FunctionDenylist []string      `key:"function_denylist,function_blacklist"`
	MaxStale         time.Duration `key:"max_stale"`
	BlockQueryWait   time.Duration `key:"block_query_wait"`
	UseConsulToken   bool          `key:"use_client_consul_token"` // for a task that has no identity
}

// A Wait is how long a template's input must be quiet, at least and at most. Zero is not set.
type Wait struct{ Min, Max time.Duration }

// Words are written as one string, with commas between them.
type Words []string

// UnmarshalText implements encoding.TextUnmarshaler.
func (w *Words) UnmarshalText(text []byte) error {
	*w = strings.Fields(strings.ReplaceAll(string(text), ",", " "))
	return nil
}

// A ByteSize is written with a unit, as in "1MB" or "512KiB".
type ByteSize int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *ByteSize) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	if err != nil || n > math.MaxInt64 {
		return errors.New(`expected a size, such as "1MB"`)
	}
	*s = ByteSize(n)
	return nil
}

// PortRanges is a valid text such as "22,80,8500-8600".
type PortRanges string

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *PortRanges) UnmarshalText(text []byte) error {
	if _, ok := PortRanges(text).expand(); !ok {
		return errors.New(`expected ports and ranges from 1 to 65535, such as "22,80,8500-8600"`)
	}
	*p = PortRanges(text)
	return nil
}

// Ports returns each port once, in order.
func (p PortRanges) Ports() []int {
	ports, _ := p.expand()
	return ports
}

func (p PortRanges) expand() (ports []int, ok bool) {
	var ranges [][2]int
	for part := range strings.SplitSeq(strings.ReplaceAll(string(p), " ", ""), ",") {
		if part == "" {
			continue
		}
		first, last, isRange := strings.Cut(part, "-")
		if !isRange {
			last = first
		}
		from, badFrom := strconv.ParseUint(first, 10, 16)
		to, badTo := strconv.ParseUint(last, 10, 16)
		if badFrom != nil || badTo != nil || from == 0 || to < from {
			return nil, false
		}
		ranges = append(ranges, [2]int{int(from), int(to)})
	}
	slices.SortFunc(ranges, func(a, b [2]int) int { return a[0] - b[0] })
	next := 0
	for _, r := range ranges {
		for next = max(next, r[0]); next <= r[1]; next++ {
			ports = append(ports, next)
		}
	}
	return ports, true
}
