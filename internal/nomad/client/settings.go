package client

import (
	"slices"
	"time"

	"muster/internal/acl"
	"muster/internal/lib/hcltree"
	"muster/internal/nomad/autojoin"
	"muster/internal/nomad/client/artifact"
	"muster/internal/nomad/client/device"
	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/client/host"
	"muster/internal/nomad/client/host/cloud"
	"muster/internal/nomad/client/network"
	"muster/internal/nomad/client/template"
	"muster/internal/nomad/nodeapi"
)

// Settings are Nomad's client block, with the drivers' plugin blocks.
type Settings struct {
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
	Options   Options
	RawExec   RawExec             `key:"-"`
	Exec      driver.ExecConfig   `key:"-"`
	Java      driver.ExecConfig   `key:"-"`
	Docker    driver.DockerConfig `key:"-" json:"-"`
	Podman    driver.PodmanConfig `key:"-" json:"-"`

	ChrootEnv    map[string]string     `key:"chroot_env"`
	CgroupParent string                `key:"cgroup_parent"`
	HostVolumes  map[string]HostVolume `key:"host_volume"`
	HostVolumeSettings

	Devices map[string]device.Group `key:"device"`
	NVIDIA  device.NVIDIASettings   `key:"-"`

	host.Settings
	NetworkSettings
	NodeMaxAllocs int `key:"node_max_allocs"` // 0 is no limit

	MaxKillTimeout    time.Duration `key:"max_kill_timeout"`
	DisableRemoteExec bool          `key:"disable_remote_exec"`

	Cloud cloud.Settings
	Drain *DrainSettings `key:"drain_on_shutdown" json:"DrainOnShutdown"` // nil unless the block is there

	GCSettings
	Template template.Settings
	Artifact artifact.Settings
}

// NetworkSettings lets Settings embed two types of that name.
type NetworkSettings = network.Settings

// Options are the client.options block.
type Options struct {
	DriverAllowlist hcltree.Words `key:"driver.allowlist,driver.whitelist"` // empty allows all
	DriverDenylist  hcltree.Words `key:"driver.denylist,driver.blacklist"`
	EnableRawExec   bool          `key:"driver.raw_exec.enable"` // folded into RawExec.Enabled
	EnvDenylist     hcltree.Words `key:"env.denylist,env.blacklist"`
	// UserDenylist binds only the tasks of UserCheckedDrivers.
	UserDenylist       hcltree.Words `key:"user.denylist,user.blacklist"`
	UserCheckedDrivers hcltree.Words `key:"user.checked_drivers"`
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

// IntroTokenVariable is the environment variable that takes the place of client.intro_token.
const IntroTokenVariable = "NOMAD_CLIENT_INTRO_TOKEN"

// DefaultSettings returns Nomad's, which differ under -dev.
func DefaultSettings(dev bool) Settings {
	s := Settings{
		NodePool: "default", MaxKillTimeout: 30 * time.Second, Settings: host.DefaultSettings, NetworkSettings: network.DefaultSettings, Template: template.DefaultSettings,
		GCSettings: GCSettings{Interval: time.Minute, MaxAllocs: 50, DiskPercent: 80, InodePercent: 70},
		Options: Options{
			UserDenylist:       hcltree.Words{"root", "Administrator"},
			UserCheckedDrivers: hcltree.Words{"exec", "qemu", "java"},
			EnvDenylist: hcltree.Words{
				"CONSUL_TOKEN", "CONSUL_HTTP_TOKEN", "CONSUL_HTTP_TOKEN_FILE", "CONSUL_HTTP_AUTH", "VAULT_TOKEN", "NOMAD_TOKEN", "NOMAD_LICENSE",
				"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "GOOGLE_APPLICATION_CREDENTIALS", IntroTokenVariable,
			},
		},
	}
	if dev {
		s.GCSettings = GCSettings{Interval: 10 * time.Minute, MaxAllocs: s.MaxAllocs, DiskPercent: 99, InodePercent: 99}
	}
	return s
}

// allowsDriver reports whether the settings let a driver start tasks.
func (s Settings) allowsDriver(name string) bool {
	if name == "raw_exec" && !s.RawExec.Enabled || slices.Contains(s.Options.DriverDenylist, name) {
		return false
	}
	return len(s.Options.DriverAllowlist) == 0 || slices.Contains(s.Options.DriverAllowlist, name)
}

// ConsulSettings are Nomad's consul block. What is empty comes from the CONSUL_* variables.
type ConsulSettings struct {
	Address     string
	Token, Auth acl.Secret
	SSL         bool
	VerifySSL   bool   `key:"verify_ssl"`
	CAFile      string `key:"ca_file"`
	CertFile    string `key:"cert_file"`
	KeyFile     string `key:"key_file"`

	ServiceAuthMethod string `key:"service_auth_method"`
	TaskAuthMethod    string `key:"task_auth_method"`
	autojoin.Settings
	// The servers sign these, so it is their block that counts.
	nodeapi.ConsulDefaults
}
