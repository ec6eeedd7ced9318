package driver

import (
	"fmt"
	"strings"
	"time"

	"muster/internal/nomad/jobspec"
)

// Config is the operator's settings for all the drivers.
type Config struct {
	RawExec RawExecConfig
	Exec    ExecConfig
	Java    ExecConfig
	Docker  DockerConfig
	Podman  PodmanConfig
}

// ExecConfig is the operator's settings for exec, or for java.
type ExecConfig struct {
	AllowCaps *[]jobspec.Capabilities `key:"allow_caps"` // nil for the default

	Enabled      bool              `key:"-"`
	Chroot       map[string]string `key:"-"` // the host's paths, and where tasks see them; empty for the default
	CgroupParent string            `key:"-"`
	// No task sees what is Private or Hidden. A path within a Hidden one may still be mounted by its own name.
	Private, Hidden []string `key:"-"`
}

// DockerConfig is the operator's settings for docker.
type DockerConfig struct {
	ContainerConfig
	Endpoint string // empty for DOCKER_HOST, or else the usual socket
	TLS      struct{ CA, Cert, Key string }

	AllowRuntimes       *[]string     `key:"allow_runtimes"` // nil for the default
	NVIDIARuntime       string        `key:"nvidia_runtime"` // empty for nvidia
	PullActivityTimeout time.Duration `key:"pull_activity_timeout"`
	Logging             struct {
		Type   string
		Config map[string]string
	}
}

// ContainerConfig is the settings that docker and podman both have.
type ContainerConfig struct {
	Auth RegistryAuth

	AllowPrivileged  bool                    `key:"allow_privileged"`
	AllowHostNetwork bool                    `key:"allow_host_network"`
	AllowOvercommit  bool                    `key:"allow_overcommit"`
	AllowCaps        *[]jobspec.Capabilities `key:"allow_caps"` // nil for the default
	Volumes          struct {
		Enabled      bool
		SELinuxLabel string
	}

	ExtraLabels          []string      `key:"extra_labels"`
	PidsLimit            int64         `key:"pids_limit"`
	OOMScoreAdj          int           `key:"oom_score_adj"`
	PullTimeout          time.Duration `key:"image_pull_timeout"`
	DisableLogCollection bool          `key:"disable_log_collection"`

	GC struct {
		Image      *bool          // nil for the default, like the next two
		ImageDelay *time.Duration `key:"image_delay"`
		Container  *bool
		Dangling   struct {
			Enabled       *bool // nil for the default
			DryRun        bool  `key:"dry_run"`
			Period        time.Duration
			CreationGrace time.Duration `key:"creation_grace"`
		} `key:"dangling_containers"`
	}

	Enabled  bool   `key:"-"`
	NodeID   string `key:"-"`
	StateDir string `key:"-"`
}

// RegistryAuth says where the client's logins to registries are.
type RegistryAuth struct {
	Config string // the path of a config.json
	Helper string // the NAME of a program docker-credential-NAME
}

// allowedCapabilities returns the set that allow_caps lists, or byDefault if it is not given.
func allowedCapabilities(allowed *[]jobspec.Capabilities, byDefault jobspec.Capabilities) (limit jobspec.Capabilities) {
	if allowed == nil {
		return byDefault
	}
	for _, one := range *allowed {
		limit |= one
	}
	return limit
}

// taskCapabilities returns a task's capabilities: those of defaults that allow_caps lists, minus cap_drop and plus cap_add.
func taskCapabilities(driver string, allowed *[]jobspec.Capabilities, byDefault, defaults, add, drop jobspec.Capabilities) (jobspec.Capabilities, error) {
	limit := allowedCapabilities(allowed, byDefault)
	if denied := add &^ limit; denied != 0 {
		return 0, fmt.Errorf("cap_add asks for %s, which allow_caps in the client's plugin %q does not list", strings.Join(denied.Names(), ", "), driver)
	}
	return defaults&limit&^drop | add, nil
}
