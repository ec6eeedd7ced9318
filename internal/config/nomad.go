package config

import (
	"time"

	"muster/internal/acl"
	"muster/internal/auth/login"
	"muster/internal/lib/logging"
	"muster/internal/lib/tlsconf"
	"muster/internal/nomad/autojoin"
	"muster/internal/nomad/client"
	"muster/internal/nomad/client/device"
	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/server"
	"muster/internal/ops/autopilot"
	"muster/internal/ops/snapshot"
	"muster/internal/ops/telemetry"
)

// NomadClusterPort is where a client expects a server whose address has no port.
const NomadClusterPort = 4647

// A nomadDocument is what Nomad's files and flags are merged into. Every other
// key that Nomad knows has a row in nomad_keys.go.
type nomadDocument struct {
	Region, Datacenter, Name string
	DataDir                  string `key:"data_dir"`
	Bind                     string `key:"bind_addr"`
	Addresses, Advertise     struct{ HTTP, RPC, Serf string }
	Ports                    struct{ HTTP, RPC, Serf int }

	LogLevel          string           `key:"log_level"`
	LogJSON           bool             `key:"log_json"`
	LogFile           string           `key:"log_file"`
	LogRotateBytes    int64            `key:"log_rotate_bytes"`
	LogRotateDuration time.Duration    `key:"log_rotate_duration"`
	LogRotateMaxFiles int              `key:"log_rotate_max_files"`
	EnableSyslog      bool             `key:"enable_syslog"`
	SyslogFacility    logging.Facility `key:"syslog_facility"`
	EnableDebug       bool             `key:"enable_debug"`

	LeaveOnInterrupt bool              `key:"leave_on_interrupt"`
	LeaveOnTerminate bool              `key:"leave_on_terminate"`
	ResponseHeaders  map[string]string `key:"http_api_response_headers"`
	Limits           struct {
		HTTPMaxConnsPerClient int `key:"http_max_conns_per_client"`
	}

	ACL       nomadACL
	Audit     auditBlock
	Autopilot autopilot.InitialSettings
	Snapshots snapshot.Settings
	Telemetry nomadTelemetry
	TLS       nomadTLS
	UI        UI
	Server    nomadServer
	Client    nomadClient
	Consul    client.ConsulSettings
	Vault     Vault
	Plugin    struct {
		RawExec struct{ Config client.RawExec } `key:"raw_exec"`
		Exec    struct{ Config driver.ExecConfig }
		Java    struct{ Config driver.ExecConfig }
		Docker  struct{ Config driver.DockerConfig }
		Podman  struct{ Config driver.PodmanConfig } `key:"podman,nomad-driver-podman"`

		NVIDIA struct{ Config device.NVIDIASettings } `key:"nomad-device-nvidia,nvidia-gpu,nvidia"`
	}
}

type nomadACL struct {
	Enabled  bool
	TokenTTL time.Duration `key:"token_ttl"`
	MinTTL   time.Duration `key:"token_min_expiration_ttl"`
	MaxTTL   time.Duration `key:"token_max_expiration_ttl"`
}

type nomadTelemetry struct {
	telemetry.NomadSettings
	DisableHostname bool     `key:"disable_hostname"`
	DatadogAddress  string   `key:"datadog_address"`
	DatadogTags     []string `key:"datadog_tags"`
	StatsdAddress   string   `key:"statsd_address"`
	StatsiteAddress string   `key:"statsite_address"`
	PrefixFilter    []string `key:"prefix_filter"`
	FilterDefault   bool     `key:"filter_default"`
}

type nomadTLS struct {
	HTTP, RPC            bool
	CAFile               string          `key:"ca_file"`
	CertFile             string          `key:"cert_file"`
	KeyFile              string          `key:"key_file"`
	VerifyHTTPSClient    bool            `key:"verify_https_client"`
	VerifyServerHostname bool            `key:"verify_server_hostname"`
	MinVersion           tlsconf.Version `key:"tls_min_version"`
	CipherSuites         tlsconf.Suites  `key:"tls_cipher_suites"`
}

type nomadServer struct {
	server.Settings
	DataDir               string `key:"data_dir"`
	BootstrapExpect       int    `key:"bootstrap_expect"`
	Encrypt               acl.Secret
	EncryptVerifyIncoming bool          `key:"encrypt_verify_incoming"`
	EncryptVerifyOutgoing bool          `key:"encrypt_verify_outgoing"`
	RejoinAfterLeave      bool          `key:"rejoin_after_leave"`
	RaftProtocol          int           `key:"raft_protocol"`
	RaftMultiplier        int           `key:"raft_multiplier"`
	RaftSnapshotThreshold uint64        `key:"raft_snapshot_threshold"`
	RaftSnapshotInterval  time.Duration `key:"raft_snapshot_interval"`
	RaftTrailingLogs      uint64        `key:"raft_trailing_logs"`
	Join                  serverJoin    `key:"server_join"`
}

type nomadClient struct {
	client.Settings
	Join serverJoin `key:"server_join"`
}

type serverJoin struct {
	RetryJoin     []string      `key:"retry_join,start_join"`
	RetryMax      int           `key:"retry_max"`
	RetryInterval time.Duration `key:"retry_interval"`
}

// nomadCommon returns the common settings of an agent that is only Nomad, before any file.
func nomadCommon(dev bool) document {
	d := defaults(dev)
	d.Bootstrap = false
	d.Telemetry.MetricsPrefix = "nomad"
	d.ACL.DefaultPolicy = "deny"
	d.Performance.RaftMultiplier = 2 // which gives Nomad's timeouts
	return d
}

func nomadDefaults(dev bool) nomadDocument {
	d := nomadDocument{Region: "global", Datacenter: "dc1", UI: UI{Enabled: true}}
	d.Ports.HTTP = 4646
	d.Ports.RPC = NomadClusterPort
	d.Ports.Serf = 4648
	d.Limits.HTTPMaxConnsPerClient = 100
	d.ACL.MinTTL, d.ACL.MaxTTL = time.Minute, 24*time.Hour
	d.Server.Settings = server.DefaultSettings
	d.Consul.Settings = autojoin.DefaultSettings
	d.Consul.VerifySSL = true
	d.Consul.ServiceAuthMethod = login.WorkloadMethod
	d.Consul.TaskAuthMethod = login.WorkloadMethod
	d.Client.Join.RetryInterval = 30 * time.Second
	d.Plugin.NVIDIA.Config = device.DefaultNVIDIASettings
	d.Client.Settings = client.DefaultSettings(dev)
	if dev {
		d.Bind = "127.0.0.1"
		d.Plugin.RawExec.Config.Enabled = true
		d.Telemetry.PrometheusMetrics = true
	}
	return d
}
