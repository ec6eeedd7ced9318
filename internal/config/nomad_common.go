package config

import (
	"cmp"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"muster/internal/lib/tlsconf"
)

// share handles a Nomad key that sets a field of the common Config. Beside
// Consul, the field keeps the value of Consul's key.
func share[T any](b *nomadBuilder, key, consulKey string, field *T, value T) {
	b.spelling[consulKey] = key
	switch {
	case !b.isSet(key):
	case !b.besideConsul:
		*field = value
	case !reflect.DeepEqual(*field, value):
		b.warn(b.origin(key), "%s is ignored: both APIs follow Consul's %s", key, consulKey)
	}
}

// shareOrRefuse is share for a key that both spell alike, and that would do harm if it were ignored.
func shareOrRefuse[T any](b *nomadBuilder, key string, field *T, value T) {
	if b.besideConsul && b.isSet(key) && !reflect.DeepEqual(*field, value) {
		b.fail(b.origin(key), "%s belongs in Consul's configuration: both APIs share one state", key)
		return
	}
	share(b, key, key, field, value)
}

func (b *nomadBuilder) shareSettings() {
	d := &b.nomad
	share(b, "log_level", "log_level", &b.LogLevel, strings.ToLower(d.LogLevel))
	share(b, "log_json", "log_json", &b.LogJSON, d.LogJSON)
	share(b, "log_file", "log_file", &b.LogFile, d.LogFile)
	share(b, "log_rotate_bytes", "log_rotate_bytes", &b.LogRotateBytes, d.LogRotateBytes)
	share(b, "log_rotate_duration", "log_rotate_duration", &b.LogRotateDuration, d.LogRotateDuration)
	share(b, "log_rotate_max_files", "log_rotate_max_files", &b.LogRotateMaxFiles, d.LogRotateMaxFiles)
	share(b, "enable_syslog", "enable_syslog", &b.EnableSyslog, d.EnableSyslog)
	share(b, "syslog_facility", "syslog_facility", &b.SyslogFacility, d.SyslogFacility)
	share(b, "enable_debug", "enable_debug", &b.EnableDebug, d.EnableDebug)
	share(b, "leave_on_terminate", "leave_on_terminate", &b.LeaveOnTerminate, d.LeaveOnTerminate)
	b.StayForTasks = b.StayForTasks && !d.LeaveOnTerminate
	share(b, "leave_on_interrupt", "skip_leave_on_interrupt", &b.SkipLeaveOnInterrupt, !d.LeaveOnInterrupt)
	share(b, "acl.token_ttl", "acl.token_ttl", &b.ACL.TokenTTL, d.ACL.TokenTTL)

	t := &d.Telemetry
	share(b, "telemetry.disable_hostname", "telemetry.disable_hostname", &b.Telemetry.DisableHostname, t.DisableHostname)
	share(b, "telemetry.statsd_address", "telemetry.statsd_address", &b.Telemetry.StatsdAddress, t.StatsdAddress)
	share(b, "telemetry.statsite_address", "telemetry.statsite_address", &b.Telemetry.StatsiteAddress, t.StatsiteAddress)
	share(b, "telemetry.datadog_address", "telemetry.dogstatsd_addr", &b.Telemetry.DogstatsdAddr, t.DatadogAddress)
	share(b, "telemetry.datadog_tags", "telemetry.dogstatsd_tags", &b.Telemetry.DogstatsdTags, t.DatadogTags)
	share(b, "telemetry.prefix_filter", "telemetry.prefix_filter", &b.Telemetry.PrefixFilter, t.PrefixFilter)
	share(b, "telemetry.filter_default", "telemetry.filter_default", &b.Telemetry.FilterDefault, t.FilterDefault)
	if d.Server.Enabled { // one file may serve every role
		b.shareServerSettings()
	}
}

func (b *nomadBuilder) shareServerSettings() {
	d, s := &b.nomad, &b.nomad.Server
	share(b, "ports.rpc", "ports.server", &b.Ports.Server, d.Ports.RPC)
	share(b, "ports.serf", "ports.serf_lan", &b.Ports.SerfLAN, d.Ports.Serf)
	share(b, "server.bootstrap_expect", "bootstrap_expect", &b.BootstrapExpect, s.BootstrapExpect)
	share(b, "server.encrypt", "encrypt", &b.Encrypt, s.Encrypt)
	share(b, "server.encrypt_verify_incoming", "encrypt_verify_incoming", &b.EncryptVerifyIncoming, s.EncryptVerifyIncoming)
	share(b, "server.encrypt_verify_outgoing", "encrypt_verify_outgoing", &b.EncryptVerifyOutgoing, s.EncryptVerifyOutgoing)
	share(b, "server.rejoin_after_leave", "rejoin_after_leave", &b.RejoinAfterLeave, s.RejoinAfterLeave)
	share(b, "server.raft_protocol", "raft_protocol", &b.RaftProtocol, cmp.Or(s.RaftProtocol, 3))
	share(b, "server.raft_multiplier", "performance.raft_multiplier", &b.Performance.RaftMultiplier, min(2*cmp.Or(s.RaftMultiplier, 1), 10))
	b.within("server.raft_multiplier", s.RaftMultiplier, 0, 10)
	share(b, "server.raft_snapshot_threshold", "raft_snapshot_threshold", &b.RaftSnapshotThreshold, s.RaftSnapshotThreshold)
	share(b, "server.raft_snapshot_interval", "raft_snapshot_interval", &b.RaftSnapshotInterval, s.RaftSnapshotInterval)
	share(b, "server.raft_trailing_logs", "raft_trailing_logs", &b.RaftTrailingLogs, s.RaftTrailingLogs)
	share(b, serverJoinKey+".retry_join", "retry_join", &b.RetryJoin, s.Join.RetryJoin)
	share(b, serverJoinKey+".retry_max", "retry_max", &b.RetryMax, s.Join.RetryMax)
	share(b, serverJoinKey+".retry_interval", "retry_interval", &b.RetryInterval, s.Join.RetryInterval)

	ours, theirs := &b.Autopilot, d.Autopilot
	share(b, "autopilot.cleanup_dead_servers", "autopilot.cleanup_dead_servers", &ours.CleanupDeadServers, theirs.CleanupDeadServers)
	share(b, "autopilot.last_contact_threshold", "autopilot.last_contact_threshold", &ours.LastContactThreshold, theirs.LastContactThreshold)
	share(b, "autopilot.max_trailing_logs", "autopilot.max_trailing_logs", &ours.MaxTrailingLogs, theirs.MaxTrailingLogs)
	share(b, "autopilot.min_quorum", "autopilot.min_quorum", &ours.MinQuorum, theirs.MinQuorum)
	share(b, "autopilot.server_stabilization_time", "autopilot.server_stabilization_time", &ours.ServerStabilizationTime, theirs.ServerStabilizationTime)
	share(b, "snapshots.interval", "snapshots.interval", &b.Snapshots.Interval, d.Snapshots.Interval)
	share(b, "snapshots.retain", "snapshots.retain", &b.Snapshots.Retain, d.Snapshots.Retain)
	share(b, "snapshots.path", "snapshots.path", &b.Snapshots.Path, d.Snapshots.Path)
	shareOrRefuse(b, "snapshots.recipients", &b.Snapshots.Recipients, d.Snapshots.Recipients)
	shareOrRefuse(b, "snapshots.recipients_file", &b.Snapshots.RecipientsFile, d.Snapshots.RecipientsFile)
	shareOrRefuse(b, "snapshots.restore_file", &b.Snapshots.RestoreFile, d.Snapshots.RestoreFile)
	share(b, "snapshots.restore_identity_file", "snapshots.restore_identity_file", &b.Snapshots.RestoreIdentityFile, d.Snapshots.RestoreIdentityFile)
}

// agreeWithConsul refuses what would leave the scheduler less guarded than its files say.
func (b *nomadBuilder) agreeWithConsul() {
	d, t := &b.nomad, &b.nomad.TLS
	b.Scheduler.Name = cmp.Or(strings.TrimSpace(d.Name), b.NodeName)
	b.require("name", !b.Membership.Managed || b.Scheduler.Name == b.NodeName, "must be node_name with cluster.managed: a machine has one name")
	b.require("server.enabled", d.Server.Enabled == b.Server, "must be %t, like Consul's server: both APIs share one Raft log", b.Server)
	b.require("acl.enabled", d.ACL.Enabled == b.ACL.Enabled, "must be %t, like Consul's acl.enabled: both APIs share their tokens", b.ACL.Enabled)
	b.require("server.encrypt", d.Server.Encrypt == "" || b.HasGossipKey, "needs Consul's encrypt: both APIs share one gossip pool")
	b.require("tls.rpc", !t.RPC || b.TLS.VerifyOutgoing && (b.TLS.Cluster.VerifyIncoming || !b.Server),
		"needs verify_incoming and verify_outgoing in Consul's tls.internal_rpc: both APIs share one cluster port")
	b.require("tls.verify_server_hostname", !t.VerifyServerHostname || b.TLS.VerifyServerHostname, "needs Consul's tls.internal_rpc.verify_server_hostname")
	b.require("tls.http", !t.HTTP || b.TLS.HTTPS.CertFile != "" || b.TLS.IsManaged, "needs cert_file and key_file in Consul's tls block")
	b.require("tls.verify_https_client", !t.VerifyHTTPSClient || b.TLS.HTTPS.VerifyIncoming, "needs Consul's tls.https.verify_incoming")
	for key := range strings.FieldsSeq(`tls.ca_file tls.cert_file tls.key_file tls.tls_min_version tls.tls_cipher_suites
		addresses.rpc addresses.serf advertise.rpc advertise.serf server.data_dir`) {
		if b.isSet(key) {
			b.warn(b.origin(key), "%s is ignored: both APIs follow Consul's configuration in that", key)
		}
	}
	if b.Dev && !b.BindAddr.IsLoopback() {
		b.warn(origin{}, "-dev runs the scheduler, so whoever reaches %s may submit jobs unless ACLs are on", b.Cluster.Bind)
	}
}

// completeWithoutConsul completes the common settings of an agent without the Consul API.
func (b *nomadBuilder) completeWithoutConsul() {
	d := &b.nomad
	b.spelling["node_name"] = "name"
	b.NodeName = d.Name
	b.DataDir = d.DataDir
	b.Server = d.Server.Enabled
	b.ACL.Enabled = d.ACL.Enabled
	b.checkName()
	b.checkDataDir()
	b.Scheduler.Name = b.NodeName
	b.Datacenter = d.Region
	b.PrimaryDatacenter = d.Region
	b.checkLogLevel()
	b.checkLogs()
	b.checkSystem()
	if info, err := os.Stat(b.LogFile); err == nil && info.IsDir() || strings.HasSuffix(b.LogFile, "/") {
		b.LogFile = filepath.Join(b.LogFile, "nomad.log")
	}
	b.checkPrefixFilter()
	b.resolveNomadTLS()
	if !b.Server {
		b.require("snapshots.restore_file", !b.isSet("snapshots.restore_file"), "is only for a server")
		return
	}
	b.NodeName += "." + d.Region
	if b.Dev {
		b.BootstrapExpect = cmp.Or(b.BootstrapExpect, 1)
	} else {
		b.DataDir = cmp.Or(d.Server.DataDir, filepath.Join(d.DataDir, "server"))
	}
	b.checkRole()
	b.checkRaft()
	b.checkGossip()
	b.resolveJoins()
	b.checkSnapshots()
	b.resolveEndpoints()
}

func (b *nomadBuilder) resolveNomadTLS() {
	t := b.nomad.TLS
	port := tlsconf.Port{Files: tlsconf.Files{CAFile: t.CAFile, CertFile: t.CertFile, KeyFile: t.KeyFile}, MinVersion: t.MinVersion, CipherSuites: t.CipherSuites}
	b.TLS.ServerNames = []string{"server." + b.nomad.Region + ".nomad"}
	const whole = "needs ca_file, cert_file and key_file"
	if t.RPC {
		b.require("tls.rpc", t.CAFile != "" && t.CertFile != "" && t.KeyFile != "", whole)
		b.TLS.Cluster = port
		b.TLS.VerifyOutgoing = true
		b.TLS.VerifyServerHostname = t.VerifyServerHostname
		b.TLS.Cluster.VerifyIncoming = b.Server
		if t.VerifyServerHostname {
			b.TLS.PeerNames = []string{b.TLS.ServerNames[0], "client." + b.nomad.Region + ".nomad"}
		}
	} else if t.VerifyServerHostname {
		b.warnIgnoredWithout("tls.verify_server_hostname", "tls.rpc")
	}
	if t.HTTP {
		b.require("tls.http", t.CertFile != "" && t.KeyFile != "", "needs cert_file and key_file")
		b.require("tls.verify_https_client", !t.VerifyHTTPSClient || t.CAFile != "", whole)
		b.TLS.HTTPS = port
		b.TLS.HTTPS.VerifyIncoming = t.VerifyHTTPSClient
	} else if t.VerifyHTTPSClient {
		b.warnIgnoredWithout("tls.verify_https_client", "tls.http")
	}
	if !t.HTTP && !t.RPC {
		b.warnIgnoredWithout("tls.cert_file", "tls.http or tls.rpc")
	}
}
