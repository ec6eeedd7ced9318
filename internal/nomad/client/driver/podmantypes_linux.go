package driver

import "net/netip"

// A podmanSpec is the part of libpod's SpecGenerator that Muster uses.
type podmanSpec struct {
	Name         string            `json:"name"`
	Image        string            `json:"image"`
	RawImageName string            `json:"raw_image_name,omitempty"`
	Entrypoint   []string          `json:"entrypoint"`
	Command      []string          `json:"command,omitempty"`
	Env          map[string]string `json:"env"`
	WorkDir      string            `json:"work_dir,omitempty"`
	User         string            `json:"user,omitempty"`
	Hostname     string            `json:"hostname,omitempty"`
	Labels       map[string]string `json:"labels"`
	Terminal     bool              `json:"terminal"`
	Init         bool              `json:"init"`
	InitPath     string            `json:"init_path,omitempty"`
	Systemd      string            `json:"systemd"`
	Log          podmanLog         `json:"log_configuration"`

	// These turn off what Podman would do unasked: pass on its proxy variables and systemd's socket, and wait before a removal.
	HTTPProxy   bool   `json:"httpproxy"`
	SdNotify    string `json:"sdnotifyMode"`
	StopTimeout uint   `json:"stop_timeout"`

	Mounts   []podmanMount  `json:"mounts"`
	ReadOnly bool           `json:"read_only_filesystem"`
	Devices  []podmanDevice `json:"devices,omitempty"`
	ShmSize  int64          `json:"shm_size,omitempty"`

	Resources   podmanLimits      `json:"resource_limits"`
	Rlimits     []podmanRlimit    `json:"r_limits,omitempty"`
	OOMScoreAdj int               `json:"oom_score_adj,omitempty"`
	Sysctl      map[string]string `json:"sysctl,omitempty"`

	podmanSecurity
	podmanNetwork
	IpcNS      podmanNamespace   `json:"ipcns,omitzero"`
	UserNS     podmanNamespace   `json:"userns,omitzero"`
	IDMappings *podmanIDMappings `json:"idmappings,omitempty"`
}

type podmanLog struct {
	Driver  string            `json:"driver"`
	Size    int64             `json:"size,omitempty"`
	Options map[string]string `json:"options,omitempty"`
}

type podmanSecurity struct {
	Privileged      bool     `json:"privileged"`
	CapAdd          []string `json:"cap_add,omitempty"`
	CapDrop         []string `json:"cap_drop,omitempty"`
	NoNewPrivileges bool     `json:"no_new_privileges,omitempty"`
	SELinux         []string `json:"selinux_opts,omitempty"`
	AppArmor        string   `json:"apparmor_profile,omitempty"`
	Seccomp         string   `json:"seccomp_profile_path,omitempty"`
	Mask            []string `json:"mask,omitempty"`
	Unmask          []string `json:"unmask,omitempty"`
	ProcOptions     []string `json:"procfs_opts,omitempty"`
}

type podmanNetwork struct {
	NetNS          podmanNamespace             `json:"netns,omitzero"`
	Networks       map[string]podmanAttachment `json:"Networks,omitempty"`
	NetworkOptions map[string][]string         `json:"network_options,omitempty"`
	Ports          []podmanPort                `json:"portmappings,omitempty"`
	Hosts          []string                    `json:"hostadd,omitempty"`
	DNSServers     []netip.Addr                `json:"dns_server,omitempty"`
	DNSSearch      []string                    `json:"dns_search,omitempty"`
	DNSOptions     []string                    `json:"dns_option,omitempty"`
}

type podmanAttachment struct {
	StaticIPs []netip.Addr `json:"static_ips,omitempty"`
	StaticMAC string       `json:"static_mac,omitempty"`
}

type podmanPort struct {
	HostIP        netip.Addr `json:"host_ip"`
	HostPort      int        `json:"host_port"`
	ContainerPort uint16     `json:"container_port"`
	Protocol      string     `json:"protocol"`
}

type podmanNamespace struct {
	Mode  string `json:"nsmode"`
	Value string `json:"value,omitempty"`
}

type podmanIDMappings struct {
	AutoUserNs     bool
	AutoUserNsOpts struct{ Size int }
}

type podmanMount struct {
	Type        string   `json:"type"`
	Source      string   `json:"source"`
	Destination string   `json:"destination"`
	Options     []string `json:"options,omitempty"`
}

type podmanDevice struct {
	Path string `json:"path"` // as for podman run --device
}

type podmanRlimit struct {
	Type string `json:"type"`
	Soft uint64 `json:"soft"`
	Hard uint64 `json:"hard"`
}

type podmanLimits struct {
	CPU struct {
		Shares int64  `json:"shares,omitempty"`
		Quota  int64  `json:"quota,omitempty"`
		Period int64  `json:"period,omitempty"`
		Cpus   string `json:"cpus,omitempty"`
	} `json:"cpu"`
	Memory struct {
		Limit       int64  `json:"limit,omitempty"`
		Reservation int64  `json:"reservation,omitempty"`
		Swap        int64  `json:"swap,omitempty"`
		Swappiness  *int64 `json:"swappiness,omitempty"`
	} `json:"memory,omitzero"`
	Pids struct {
		Limit int64 `json:"limit"`
	} `json:"pids,omitzero"`
}
