package config

import (
	"cmp"
	"errors"
	"math"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"muster/internal/lib/pattern"
	"muster/internal/nomad/client/template"
)

// A nomadBuilder merges Nomad's sources, and adds the scheduler to its builder's Config.
type nomadBuilder struct {
	*builder
	nomad nomadDocument
	// besideConsul is set when the Config is Consul's, whose settings then hold for both APIs.
	besideConsul bool
}

func newNomadBuilder(common document, beside bool) *nomadBuilder {
	b := &nomadBuilder{builder: newBuilder(common.Dev), nomad: nomadDefaults(common.Dev), besideConsul: beside}
	b.document = common
	b.target = &b.nomad
	b.keys = nomadKeys
	b.spelling = map[string]string{}
	b.hasScheduler = true
	return b
}

// addScheduler gives the settings of a Consul agent the scheduler that its scheduler blocks, and then the files at paths, describe.
func addScheduler(consul *builder, paths []string) (*Config, []Warning, error) {
	b := newNomadBuilder(document{Config: consul.Config}, true)
	b.paths = consul.paths
	if paths == nil || consul.schedulerBlocks != nil {
		b.nomad.ACL.Enabled = consul.ACL.Enabled
		b.nomad.Server.Enabled = consul.Server
	}
	for _, block := range consul.schedulerBlocks {
		b.merge(block.source, block.value)
	}
	for _, path := range paths {
		b.mergePath(path, false)
	}
	return b.build()
}

func (b *nomadBuilder) build() (*Config, []Warning, error) {
	b.mergeOldKeys()
	if b.faults == nil {
		b.finish()
	}
	if b.faults != nil {
		return nil, b.warnings, errors.Join(b.faults...)
	}
	return &b.Config, b.warnings, nil
}

var regionName = pattern.New(`^[\w.-]{1,63}$`)

func (b *nomadBuilder) finish() {
	d := &b.nomad
	b.chooseRoles()
	b.require("region", regionName.MatchString(d.Region), "must be 1 to 63 letters, digits, dots, dashes and underscores")
	b.require("datacenter", d.Datacenter != "" && len(d.Datacenter) <= 128 && !strings.ContainsAny(d.Datacenter, "*\x00"), "must be 1 to 128 characters, without a *")
	b.require("acl.token_min_expiration_ttl", d.ACL.MinTTL <= d.ACL.MaxTTL, "cannot be above acl.token_max_expiration_ttl")
	b.require("telemetry.collection_interval", d.Telemetry.CollectionInterval == 0 || d.Telemetry.CollectionInterval >= 100*time.Millisecond, "must be at least 100ms")
	b.Scheduler = &Scheduler{
		Region: d.Region, Datacenter: d.Datacenter, HTTPS: d.TLS.HTTP, Console: d.UI.Enabled, TokenMinTTL: d.ACL.MinTTL, TokenMaxTTL: d.ACL.MaxTTL,
		ResponseHeaders: d.ResponseHeaders, HTTPMaxConnsPerClient: max(d.Limits.HTTPMaxConnsPerClient, 0), Telemetry: d.Telemetry.NomadSettings,
	}
	b.moveJoinFlags()
	b.shareSettings()
	if b.besideConsul {
		b.agreeWithConsul()
	} else {
		b.completeWithoutConsul()
	}
	b.resolveAudit()
	b.addAuditFilters(b.nomad.Audit)
	b.resolveHTTP()
	b.checkServer()
	b.checkIntroduction()
	b.noteUpgrade()
	b.checkClient()
	b.noteKeyless()
	b.checkDrivers()
	b.checkCloud()
	b.checkDrainOnShutdown()
	b.checkNetworks()
	b.findServers()
	b.checkIntroToken()
	b.checkConsul()
	b.checkVault()
	b.Scheduler.Server, b.Scheduler.Client = d.Server.Settings, d.Client.Settings
}

func (b *nomadBuilder) checkServer() {
	s := &b.nomad.Server
	for key, value := range map[string]time.Duration{
		"min_heartbeat_ttl": s.MinTTL, "failover_heartbeat_ttl": s.FailoverTTL,
		"job_gc_interval": s.Interval, "root_key_rotation_threshold": s.Rotation, "heartbeat_grace": s.Grace,
		"node_gc_threshold": s.Node, "job_gc_threshold": s.Job, "eval_gc_threshold": s.Eval,
		"batch_eval_gc_threshold": s.BatchEval, "deployment_gc_threshold": s.Deployment,
	} {
		b.positive("server."+key, value)
	}
	b.require("server.max_heartbeats_per_second", s.MaxPerSecond > 0, "must be above zero")
	b.within("server.job_max_priority", s.MaxPriority, 100, math.MaxInt16-1)
	b.within("server.job_default_priority", s.DefaultPriority, 50, s.MaxPriority)
	b.within("server.job_max_count", s.MaxCount, 0, math.MaxInt32)
	b.within("server.job_max_source_size", int(s.MaxSourceSize), 0, maxValueLimit)
	b.within("server.job_tracked_versions", s.TrackedVersions, 1, 10_000)
	b.within("server.event_buffer_size", s.Replay, 0, 1_000_000)
	b.oneOf("server.default_scheduler_config.scheduler_algorithm", &s.Defaults.SchedulerAlgorithm, "binpack", "spread")
	issuer, err := url.Parse(s.Issuer)
	b.require("server.oidc_issuer", s.Issuer == "" || err == nil && issuer.Scheme != "" && issuer.Host != "", "must be a URL")
}

var poolName = pattern.New(`^[\w-]{1,128}$`)

func (b *nomadBuilder) checkClient() {
	c := &b.nomad.Client
	c.RawExec = b.nomad.Plugin.RawExec.Config
	c.RawExec.Enabled = c.RawExec.Enabled || c.Options.EnableRawExec
	// Nomad takes a zero or empty value for one that is not set.
	usual := nomadDefaults(b.Dev).Client
	c.NodePool = cmp.Or(c.NodePool, usual.NodePool)
	c.MaxKillTimeout = cmp.Or(c.MaxKillTimeout, usual.MaxKillTimeout)
	c.MinDynamicPort = cmp.Or(c.MinDynamicPort, usual.MinDynamicPort)
	c.MaxDynamicPort = cmp.Or(c.MaxDynamicPort, usual.MaxDynamicPort)
	c.Interval = cmp.Or(c.Interval, usual.Interval)
	c.MaxAllocs = cmp.Or(c.MaxAllocs, usual.MaxAllocs)
	c.DiskPercent = cmp.Or(c.DiskPercent, usual.DiskPercent)
	c.InodePercent = cmp.Or(c.InodePercent, usual.InodePercent)
	b.require("client.node_pool", poolName.MatchString(c.NodePool) && c.NodePool != "all", `must be 1 to 128 letters, digits, dashes and underscores, and not "all"`)
	for key := range c.Meta {
		b.require("client.meta", !slices.Contains(strings.Split(key, "."), ""), "cannot have the key %.200q, which is empty or has a stray dot", key)
	}
	for key, value := range map[string]int{
		"cpu_total_compute": c.CPU, "memory_total_mb": c.MemoryMB, "disk_total_mb": c.DiskTotalMB, "disk_free_mb": c.DiskFreeMB,
		"reserved.cpu": c.Reserved.CPU, "reserved.memory": c.Reserved.Memory, "reserved.disk": c.Reserved.Disk,
		"node_max_allocs": c.NodeMaxAllocs, "gc_max_allocs": c.MaxAllocs,
	} {
		b.within("client."+key, value, 0, math.MaxInt32)
	}
	b.within("client.max_dynamic_port", c.MaxDynamicPort, 1, math.MaxUint16)
	b.within("client.min_dynamic_port", c.MinDynamicPort, 1, c.MaxDynamicPort)
	b.positive("client.gc_interval", c.Interval)
	for key, value := range map[string]float64{"gc_disk_usage_threshold": c.DiskPercent, "gc_inode_usage_threshold": c.InodePercent} {
		b.require("client."+key, 0 <= value && value <= 100, "must be from 0 to 100")
	}
	for key, wait := range map[string]template.Wait{"wait": c.Template.Wait, "wait_bounds": c.Template.WaitBounds} {
		b.require("client.template."+key+".min", wait.Max == 0 || wait.Min <= wait.Max, "cannot be above max")
	}
	if c.Template.FunctionDenylist == nil {
		c.Template.FunctionDenylist = template.DefaultDenylist
	}
	if !c.Enabled {
		return
	}
	if b.Dev && c.Interface == "" {
		c.Interface = loopbackInterface()
	} else if strings.Contains(c.Interface, "{{") {
		c.Interface = strings.Join(b.expand(b.origin("client.network_interface"), "client.network_interface", c.Interface), " ")
	}
	c.StateDir = b.clientDir("client.state_dir", c.StateDir, "client")
	c.AllocDir = b.clientDir("client.alloc_dir", c.AllocDir, "alloc")
	c.VolumesDir = b.clientDir("client.host_volumes_dir", c.VolumesDir, "host_volumes")
	c.PluginDir = b.clientDir("client.host_volume_plugin_dir", c.PluginDir, "host_volume_plugins")
}

// clientDir returns an absolute path, since tasks start in directories of their own.
func (b *nomadBuilder) clientDir(key, dir, usual string) string {
	if dir == "" && b.Dev {
		return ""
	}
	dir, err := filepath.Abs(cmp.Or(dir, filepath.Join(cmp.Or(b.nomad.DataDir, b.DataDir), usual)))
	b.valid(key, err)
	return dir
}

func loopbackInterface() string {
	all, _ := net.Interfaces()
	for _, device := range all {
		if device.Flags&net.FlagLoopback != 0 {
			return device.Name
		}
	}
	return ""
}

const (
	serverJoinKey = "server.server_join"
	clientJoinKey = "client.server_join"
)

// moveJoinFlags gives an agent that is no server the flags about joining, which set a server's keys.
func (b *nomadBuilder) moveJoinFlags() {
	d := &b.nomad
	if d.Server.Enabled {
		return
	}
	isFlag := func(at origin) bool { return at.line == 0 && at.source != "" }
	for i, at := range b.origins[serverJoinKey+".retry_join"] {
		if isFlag(at) {
			d.Client.Join.RetryJoin = append(d.Client.Join.RetryJoin, d.Server.Join.RetryJoin[i])
			b.origins[clientJoinKey+".retry_join"] = append(b.origins[clientJoinKey+".retry_join"], at)
		}
	}
	if isFlag(b.origin(serverJoinKey + ".retry_max")) {
		d.Client.Join.RetryMax = d.Server.Join.RetryMax
	}
	if isFlag(b.origin(serverJoinKey + ".retry_interval")) {
		d.Client.Join.RetryInterval = d.Server.Join.RetryInterval
	}
}

// findServers gathers where a client looks for its servers.
func (b *nomadBuilder) findServers() {
	c := &b.nomad.Client
	if !c.Enabled {
		return
	}
	if b.besideConsul || b.Server {
		for _, key := range []string{"client.servers", clientJoinKey + ".retry_join"} {
			if b.isSet(key) {
				b.warn(b.origin(key), "%s is ignored: this agent knows the servers by gossip", key)
			}
		}
		c.Servers = nil
		return
	}
	written := c.Servers
	c.Servers, c.ServerLookups = b.joinEntries(clientJoinKey+".retry_join", c.Join.RetryJoin)
	for i, text := range written {
		c.Servers = b.addHosts(c.Servers, b.origins["client.servers"][i], "client.servers", text, "")
	}
	c.RetryInterval, c.RetryMax = c.Join.RetryInterval, c.Join.RetryMax
	b.positive(clientJoinKey+".retry_interval", c.RetryInterval)
	b.within(clientJoinKey+".retry_max", c.RetryMax, 0, math.MaxInt32)
	if c.Servers == nil && c.ServerLookups == nil && !b.nomad.Consul.ClientAutoJoin {
		b.warn(b.origin("client.enabled"), "the client knows no server: set client.servers or client.server_join")
	}
}
