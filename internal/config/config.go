// Package config reads an agent's settings from Consul's and Nomad's flags and files.
//
// A key is honoured if a field of [document] takes it. Every other key that
// Consul knows has a row in keys.go, which renames, ignores or refuses it. To
// honour such a key, add its field and delete it from its row. Nomad's keys have
// [nomadDocument] and nomad_keys.go.
package config

import (
	"encoding/base64"
	"errors"
	"io/fs"
	"net/netip"
	"strconv"
	"time"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/auth/audit"
	"muster/internal/auth/enrol"
	"muster/internal/cluster"
	"muster/internal/consul/catalog"
	"muster/internal/consul/check"
	"muster/internal/consul/dns"
	"muster/internal/consul/local"
	"muster/internal/consul/watch"
	"muster/internal/lib/logging"
	"muster/internal/lib/tlsconf"
	"muster/internal/mesh"
	"muster/internal/mesh/entry"
	"muster/internal/ops/autopilot"
	"muster/internal/ops/snapshot"
	"muster/internal/ops/telemetry"
)

// Config is an agent's settings, with defaults filled in and every value
// checked. Its JSON holds no secret.
type Config struct {
	Dev bool `key:"-"`
	// NomadOnly leaves out the Consul API. Datacenter is then the region, and Consul's own settings mean nothing.
	NomadOnly bool       `key:"-" json:"-"`
	Scheduler *Scheduler `key:"-" json:"-"` // nil without the scheduler

	NodeName          string            `key:"node_name"`
	NodeID            string            `key:"node_id"` // empty unless configured
	DisableHostNodeID bool              `key:"disable_host_node_id"`
	NodeMeta          map[string]string `key:"node_meta"`
	Locality          *catalog.Locality
	Datacenter        string
	PrimaryDatacenter string `key:"primary_datacenter"`
	DataDir           string `key:"data_dir"` // empty if and only if Dev
	PidFile           string `key:"pid_file"`
	User              string // whom an agent that root starts becomes, unless it runs tasks

	Server          bool
	Bootstrap       bool          // also set by bootstrap_expect = 1
	BootstrapExpect int           `key:"bootstrap_expect"`
	Encrypt         acl.Secret    // see GossipKey
	HasGossipKey    bool          `key:"-"`          // in Encrypt, saved by an earlier run, or from the servers
	RetryJoin       []string      `key:"retry_join"` // hosts, with or without a port
	RetryInterval   time.Duration `key:"retry_interval"`
	RetryMax        int           `key:"retry_max"` // 0 is no limit
	Autopilot       autopilot.InitialSettings

	// RetryJoinLookups are the exec= and provider=aws entries of retry_join, as written.
	RetryJoinLookups      []acl.Secret         `key:"-"`
	RejoinAfterLeave      bool                 `key:"rejoin_after_leave"`
	ReconnectTimeout      time.Duration        `key:"reconnect_timeout"`
	GossipLAN             cluster.GossipTuning `key:"gossip_lan"`
	DisableKeyringFile    bool                 `key:"disable_keyring_file"`
	EncryptVerifyIncoming bool                 `key:"encrypt_verify_incoming"`
	EncryptVerifyOutgoing bool                 `key:"encrypt_verify_outgoing"`
	SerfLANAllowedCIDRs   []netip.Prefix       `key:"serf_lan_allowed_cidrs"` // empty admits any address
	DisableCoordinates    bool                 `key:"disable_coordinates"`

	// For servers, which gossip with other datacenters' too.
	RetryJoinWAN        []string             `key:"retry_join_wan"`
	RetryJoinWANLookups []acl.Secret         `key:"-"`
	RetryIntervalWAN    time.Duration        `key:"retry_interval_wan"`
	RetryMaxWAN         int                  `key:"retry_max_wan"`
	ReconnectTimeoutWAN time.Duration        `key:"reconnect_timeout_wan"`
	GossipWAN           cluster.GossipTuning `key:"gossip_wan"`
	SerfWANAllowedCIDRs []netip.Prefix       `key:"serf_wan_allowed_cidrs"`
	WAN                 Endpoint             `key:"-" json:"-"`

	// LoopbackOnly is set if the cluster port and gossip listen on loopback for want of an address and a guard.
	LoopbackOnly bool `key:"-" json:"-"`
	// Notices tell of choices that the configuration left to the agent, and that an operator may not expect.
	Notices []string `key:"-" json:"-"`

	BindAddr          netip.Addr        `key:"-"`
	AdvertiseAddr     netip.Addr        `key:"-"` // the node's, in the catalog
	AdvertiseAddrWAN  netip.Addr        `key:"-"`
	HTTPAddrs         []netip.AddrPort  `key:"-"` // empty if the port is off
	HTTPSockets       []string          `key:"-"` // paths of Unix sockets
	HTTPSAddrs        []netip.AddrPort  `key:"-"` // empty also without a certificate
	DNSAddrs          []netip.AddrPort  `key:"-"`
	TaggedAddresses   map[string]string `key:"tagged_addresses"` // with lan and wan filled in
	TranslateWANAddrs bool              `key:"translate_wan_addrs"`
	Cluster, Gossip   Endpoint          `key:"-" json:"-"`
	Ports             Ports
	UnixSockets       UnixSockets `key:"unix_sockets"`

	TLS                     tlsconf.Config `key:"-"`
	EnableAgentTLSForChecks bool           `key:"enable_agent_tls_for_checks"`
	AutoEncrypt             AutoEncrypt    `key:"auto_encrypt"`

	Domain    string       // in lower case, with a final dot
	AltDomain string       `key:"alt_domain"` // likewise, or empty
	Recursors []string     // each a host and a port
	DNS       dns.Settings `key:"dns_config"`

	LogLevel    string `key:"log_level"` // trace, debug, info, warn or error
	LogJSON     bool   `key:"log_json"`
	EnableDebug bool   `key:"enable_debug"`

	LogFile           string           `key:"log_file"`
	LogRotateBytes    int64            `key:"log_rotate_bytes"`
	LogRotateDuration time.Duration    `key:"log_rotate_duration"`
	LogRotateMaxFiles int              `key:"log_rotate_max_files"`
	EnableSyslog      bool             `key:"enable_syslog"`
	SyslogFacility    logging.Facility `key:"syslog_facility"`
	SyslogSocket      string           `key:"syslog_socket"`

	Audit        *logging.FileConfig `key:"-"` // nil without an audit log
	AuditFilters []audit.Filter      `key:"-"` // of both configurations

	EnableScriptChecks      bool          `key:"enable_script_checks"`
	EnableLocalScriptChecks bool          `key:"enable_local_script_checks"` // also set by EnableScriptChecks
	CheckUpdateInterval     time.Duration `key:"check_update_interval"`
	CheckOutputMaxSize      int           `key:"check_output_max_size"`
	DiscardCheckOutput      bool          `key:"discard_check_output"`

	SessionTTLMin        time.Duration `key:"session_ttl_min"`
	DefaultQueryTime     time.Duration `key:"default_query_time"`
	MaxQueryTime         time.Duration `key:"max_query_time"`
	LeaveOnTerminate     bool          `key:"leave_on_terminate"`
	SkipLeaveOnInterrupt bool          `key:"skip_leave_on_interrupt"`
	StayForTasks         bool          `key:"-"` // LeaveOnTerminate is only the default, which does not hold while the node has tasks

	// The snapshot settings are zero unless configured: cluster.Config has their defaults.
	RaftProtocol          int           `key:"raft_protocol"`
	RaftSnapshotThreshold uint64        `key:"raft_snapshot_threshold"`
	RaftSnapshotInterval  time.Duration `key:"raft_snapshot_interval"`
	RaftTrailingLogs      uint64        `key:"raft_trailing_logs"`

	Membership  enrol.Settings `key:"cluster"`
	Snapshots   snapshot.Settings
	Performance Performance
	Limits      Limits
	HTTP        HTTP `key:"http_config"`
	UI          UI   `key:"ui_config"`
	Telemetry   telemetry.Settings
	Connect     mesh.Settings
	ACL         ACL

	DefaultIntentionPolicy string         `key:"default_intention_policy"` // allow, deny or empty; see IntentionsAllow
	BootstrapEntries       []*entry.Entry `key:"-" json:"-"`

	// Definitions are normalized. They stay out of JSON: a check's URL or arguments may hold a password.
	Services []local.Definition `key:"service,services" json:"-"`
	Checks   []check.Definition `key:"check,checks" json:"-"`
	Watches  []watch.Definition `json:"-"`
}

// GossipKey returns the key that Encrypt encodes, which is empty if none is set.
func (c *Config) GossipKey() []byte {
	key, _ := base64.StdEncoding.DecodeString(c.Encrypt.Reveal())
	return key
}

// An Endpoint is where a port listens, and where other agents reach it.
type Endpoint struct{ Bind, Advertise netip.AddrPort }

// Ports are the ports to listen on. HTTP, HTTPS and DNS are off at -1 or 0; for the
// other two, 0 picks a free port.
type Ports struct {
	HTTP    int
	HTTPS   int
	DNS     int
	SerfLAN int `key:"serf_lan"`
	SerfWAN int `key:"serf_wan"`
	Server  int

	// Sidecars that name no port get one of these. With 0 for both, each must name its own.
	SidecarMin int `key:"sidecar_min_port"`
	SidecarMax int `key:"sidecar_max_port"`
	ExposeMin  int `key:"expose_min_port"`
	ExposeMax  int `key:"expose_max_port"`
}

// UnixSockets is the owner and mode of HTTPSockets. A zero field leaves what the system gives.
type UnixSockets struct {
	User, Group string // a name or a number
	Mode        FileMode
}

// A FileMode is written in octal.
type FileMode fs.FileMode

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *FileMode) UnmarshalText(text []byte) error {
	mode, err := strconv.ParseUint(string(text), 8, 9)
	if err != nil && len(text) > 0 {
		return errors.New(`expected permissions in octal, such as "0660"`)
	}
	*m = FileMode(mode)
	return nil
}

// Performance is the performance block.
type Performance struct {
	RaftMultiplier int           `key:"raft_multiplier"`
	RPCHoldTimeout time.Duration `key:"rpc_hold_timeout"`
	LeaveDrainTime time.Duration `key:"leave_drain_time"`
}

// defaultConnsFromHost is room for about 1,000 sidecars, which all share their host's address.
const defaultConnsFromHost = 16_384

// Limits is the limits block.
type Limits struct {
	HTTPMaxConnsPerClient int   `key:"http_max_conns_per_client"` // 0 is no limit
	HTTPMaxConnsFromHost  int   `key:"-"`                         // takes its place for clients on the agent's own host
	KVMaxValueSize        int64 `key:"kv_max_value_size"`
	TxnMaxReqLen          int64 `key:"txn_max_req_len"`
}

// HTTP is the http_config block.
type HTTP struct {
	ResponseHeaders    map[string]string `key:"response_headers"`
	BlockEndpoints     []string          `key:"block_endpoints"`
	AllowWriteHTTPFrom []netip.Prefix    `key:"allow_write_http_from"`
	MaxHeaderBytes     int               `key:"max_header_bytes"` // 0 is net/http's default
}

// UI says whether an API's port serves the console.
type UI struct{ Enabled bool }

// ACL is the acl block.
type ACL struct {
	Enabled                bool
	DefaultPolicy          string        `key:"default_policy"` // allow or deny
	DownPolicy             string        `key:"down_policy"`    // allow, deny, extend-cache or async-cache
	TokenTTL               time.Duration `key:"token_ttl"`
	EnableKeyListPolicy    bool          `key:"enable_key_list_policy"`
	EnableTokenPersistence bool          `key:"enable_token_persistence"`
	InitialManagementIfNew bool          `key:"initial_management_if_new"` // that token is made only where ACLs are not bootstrapped
	Tokens                 Tokens
}

// Tokens is the acl.tokens block.
type Tokens struct {
	InitialManagement             acl.Secret `key:"initial_management"`
	Default                       acl.Secret
	Agent                         acl.Secret
	AgentRecovery                 acl.Secret `key:"agent_recovery"`
	DNS                           acl.Secret
	Replication                   acl.Secret
	ConfigFileServiceRegistration acl.Secret `key:"config_file_service_registration"`
}

// A document is what the sources are merged into: a Config, and the addresses
// as written, which may be templates.
type document struct {
	Config
	Bind         string `key:"bind_addr"`
	Advertise    string `key:"advertise_addr"`
	AdvertiseWAN string `key:"advertise_addr_wan"`
	BindWAN      string `key:"serf_wan"`
	Client       string `key:"client_addr"`
	Addresses    struct{ HTTP, HTTPS, DNS string }
	TLSBlocks    tlsBlocks     `key:"tls"`
	ServerName   string        `key:"server_name"`
	EC2          ec2Join       `key:"retry_join_ec2"`
	Entries      configEntries `key:"config_entries"`
	AuditBlock   auditBlock    `key:"audit"`
}

const defaultReconnectTimeout = 72 * time.Hour

func defaults(dev bool) document {
	d := document{Client: "127.0.0.1", Config: Config{
		Datacenter: "dc1", DisableHostNodeID: true, Domain: "consul.", LogLevel: "info", RaftProtocol: 3,
		RetryInterval: 30 * time.Second, RetryIntervalWAN: 30 * time.Second, SkipLeaveOnInterrupt: true, EncryptVerifyIncoming: true, EncryptVerifyOutgoing: true,
		SyslogFacility: logging.Local0, Snapshots: snapshot.DefaultSettings, Membership: enrol.DefaultSettings,
		Autopilot:           autopilot.DefaultSettings,
		CheckUpdateInterval: 5 * time.Minute, CheckOutputMaxSize: check.DefaultOutputSize,
		SessionTTLMin: 10 * time.Second, DefaultQueryTime: route.DefaultWait, MaxQueryTime: route.MaxWait,
		Ports:       Ports{HTTP: 8500, DNS: 8600, SerfLAN: 8301, SerfWAN: 8302, Server: 8300, SidecarMin: 21000, SidecarMax: 21255, ExposeMin: 21500, ExposeMax: 21755},
		DNS:         dns.DefaultSettings,
		Performance: Performance{RaftMultiplier: cluster.DefaultMultiplier, RPCHoldTimeout: cluster.DefaultHoldTimeout, LeaveDrainTime: 5 * time.Second},
		Limits:      Limits{HTTPMaxConnsPerClient: 200, KVMaxValueSize: 512 << 10, TxnMaxReqLen: 512 << 10},
		UI:          UI{Enabled: true},
		Telemetry:   telemetry.DefaultSettings,
		Connect:     mesh.DefaultSettings,
		ACL:         ACL{DefaultPolicy: "allow", DownPolicy: "extend-cache", TokenTTL: 30 * time.Second},
	}}
	if dev {
		d.Dev = true
		d.Server = true
		d.Bootstrap = true
		d.EnableDebug = true
		d.Bind = "127.0.0.1"
		d.LogLevel = "debug"
		d.Performance.RaftMultiplier = 1
	}
	return d
}
