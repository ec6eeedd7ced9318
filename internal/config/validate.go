package config

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"muster/internal/acl"
	"muster/internal/consul/catalog"
	"muster/internal/consul/check"
	"muster/internal/consul/watch"
	"muster/internal/lib/pattern"
)

const (
	maxValueLimit = 64 << 20 // the highest that the limits on values and transactions can be set
	maxNodeMeta   = 62       // the catalog's limit, less the two pairs that the agent adds
)

// finish turns the merged document into a valid Config, or records why it cannot.
func (b *builder) finish() {
	b.checkNode()
	b.checkManaged()
	b.checkRole()
	b.checkRaft()
	b.checkGossip()
	b.resolveJoins()
	b.checkDNS()
	b.resolveTLS()
	b.resolveAddresses()
	b.checkServing()
	b.checkACL()
	b.checkMesh()
	b.checkWAN()
	b.checkListening()
	b.checkLogs()
	b.checkSystem()
	b.Audit = b.auditFile(b.AuditBlock, b.DataDir)
	b.addAuditFilters(b.AuditBlock)
	b.checkSnapshots()
	b.EnableLocalScriptChecks = b.EnableLocalScriptChecks || b.EnableScriptChecks
	b.normalizeServices()
	b.normalizeChecks()
	for i, w := range b.Watches {
		if err := w.Validate(); err != nil {
			b.fail(b.origins["watches"][i], "watches: %v", err)
		}
	}
	b.require("watches", len(b.Watches) <= watch.MaxWatches, "may hold at most %d watches", watch.MaxWatches)
}

// require records a fault at key's last origin unless ok.
func (b *builder) require(key string, ok bool, format string, args ...any) {
	if !ok {
		b.fail(b.origin(key), "%s %s", b.spell(key), fmt.Sprintf(format, args...))
	}
}

func (b *builder) within(key string, value, least, most int) {
	b.require(key, least <= value && value <= most, "must be from %d to %d, not %d", least, most, value)
}

func (b *builder) positive(key string, value time.Duration) {
	b.require(key, value > 0, "must be above zero")
}

// oneOf puts value in lower case and requires it to be among choices.
func (b *builder) oneOf(key string, value *string, choices ...string) {
	*value = strings.ToLower(*value)
	b.require(key, slices.Contains(choices, *value), "must be one of: %s", strings.Join(choices, ", "))
}

func (b *builder) valid(key string, err error) {
	b.require(key, err == nil, "is not valid: %v", err)
}

var datacenterName = pattern.New(`^[a-z0-9_-]{1,63}$`)

func (b *builder) checkName() {
	b.NodeName = strings.TrimSpace(b.NodeName)
	if b.NodeName == "" {
		var err error
		b.NodeName, err = os.Hostname()
		b.require("node_name", err == nil && b.NodeName != "", "is needed, since the host has no name")
	}
	b.valid("node_name", catalog.ValidateName("node name", b.NodeName))
}

func (b *builder) checkNode() {
	b.checkName()
	b.NodeID = strings.ToLower(b.NodeID)
	b.require("node_id", b.NodeID == "" || catalog.IsUUID(b.NodeID), "must be a UUID")
	b.valid("node_meta", catalog.ValidateMeta("node", b.NodeMeta))
	b.require("node_meta", len(b.NodeMeta) <= maxNodeMeta, "can have at most %d pairs", maxNodeMeta)
	for key := range b.NodeMeta {
		b.require("node_meta", !strings.HasPrefix(key, "consul-"), "cannot have the key %.200q: the prefix consul- is reserved", key)
	}
	b.Datacenter = strings.ToLower(b.Datacenter)
	b.require("datacenter", datacenterName.MatchString(b.Datacenter), "must be 1 to 63 letters, digits, dashes and underscores")
	b.PrimaryDatacenter = cmp.Or(strings.ToLower(b.PrimaryDatacenter), b.Datacenter)
	b.require("primary_datacenter", datacenterName.MatchString(b.PrimaryDatacenter), "must be 1 to 63 letters, digits, dashes and underscores")
	b.checkDataDir()
	b.checkLogLevel()
}

func (b *builder) checkDataDir() {
	if b.Dev && b.DataDir != "" {
		b.warn(b.origin("data_dir"), "data_dir is ignored: -dev keeps everything in memory")
		b.DataDir = ""
	}
	b.require("data_dir", b.Dev || b.DataDir != "", "is needed, unless the agent runs with -dev")
	if info, err := os.Stat(b.DataDir); err == nil {
		b.require("data_dir", info.IsDir(), "%q is not a directory", b.DataDir)
	}
}

func (b *builder) checkLogLevel() {
	if alias, ok := map[string]string{"err": "error", "warning": "warn"}[strings.ToLower(b.LogLevel)]; ok {
		b.LogLevel = alias
	}
	b.oneOf("log_level", &b.LogLevel, "trace", "debug", "info", "warn", "error")
}

func (b *builder) checkDNS() {
	b.Domain = b.domain("domain", b.Domain)
	if b.AltDomain != "" {
		b.AltDomain = b.domain("alt_domain", b.AltDomain)
	}
	b.oneOf("dns_config.recursor_strategy", &b.DNS.RecursorStrategy, "sequential", "random")
	b.positive("dns_config.recursor_timeout", b.DNS.RecursorTimeout)
	b.within("dns_config.udp_answer_limit", b.DNS.UDPAnswerLimit, 1, math.MaxInt32)
	b.within("dns_config.a_record_limit", b.DNS.ARecordLimit, 0, math.MaxInt32)
}

func (b *builder) domain(key, name string) string {
	name = dns.CanonicalName(strings.TrimPrefix(name, "."))
	_, ok := dns.IsDomainName(name)
	b.require(key, ok && name != "." && !strings.ContainsAny(name, " \t\n/"), "must be a domain name, such as consul.")
	return name
}

func (b *builder) checkServing() {
	b.positive("session_ttl_min", b.SessionTTLMin)
	b.positive("default_query_time", b.DefaultQueryTime)
	b.positive("max_query_time", b.MaxQueryTime)
	b.within("check_output_max_size", b.CheckOutputMaxSize, 1, check.MaxOutputSize)
	b.Limits.HTTPMaxConnsPerClient = max(b.Limits.HTTPMaxConnsPerClient, 0)
	b.Limits.HTTPMaxConnsFromHost = defaultConnsFromHost
	if b.isSet("limits.http_max_conns_per_client") {
		b.Limits.HTTPMaxConnsFromHost = b.Limits.HTTPMaxConnsPerClient
	}
	b.within("limits.kv_max_value_size", int(b.Limits.KVMaxValueSize), 1, maxValueLimit)
	b.within("limits.txn_max_req_len", int(b.Limits.TxnMaxReqLen), 1, maxValueLimit)
	b.HTTP.MaxHeaderBytes = max(b.HTTP.MaxHeaderBytes, 0)
	for _, prefix := range b.HTTP.AllowWriteHTTPFrom {
		b.require("http_config.allow_write_http_from", prefix.IsValid(), "must hold networks, such as 10.0.0.0/8")
	}
	for _, path := range b.HTTP.BlockEndpoints {
		b.require("http_config.block_endpoints", strings.HasPrefix(path, "/"), "must hold paths that start with a slash, not %.100q", path)
	}
	b.checkPrefixFilter()
}

func (b *builder) checkPrefixFilter() {
	for _, rule := range b.Telemetry.PrefixFilter {
		b.require("telemetry.prefix_filter", strings.IndexAny(rule, "+-") == 0, "must hold rules that start with + or -, not %.100q", rule)
	}
}

func (b *builder) checkACL() {
	b.oneOf("acl.default_policy", &b.ACL.DefaultPolicy, "allow", "deny")
	b.oneOf("acl.down_policy", &b.ACL.DownPolicy, "allow", "deny", "extend-cache", "async-cache")
	t := b.ACL.Tokens
	for slot, secret := range map[string]acl.Secret{
		"initial_management": t.InitialManagement, "default": t.Default, "agent": t.Agent,
		"agent_recovery": t.AgentRecovery, "dns": t.DNS, "config_file_service_registration": t.ConfigFileServiceRegistration,
	} {
		b.require("acl.tokens."+slot, secret != acl.Hidden, "is the placeholder for a hidden secret")
	}
	if !b.ACL.Enabled && b.ACL.DefaultPolicy == "deny" {
		b.warn(b.origin("acl.default_policy"), "acl.default_policy is ignored, and everything is allowed: acl.enabled is not true")
	}
}

func (b *builder) normalizeServices() {
	seen := map[string]bool{}
	for i := range b.Services {
		service, at := &b.Services[i], b.origins["service"][i]
		if err := service.Normalize(); err != nil {
			b.fail(at, "service: %v", err)
			continue
		}
		if seen[service.ID] {
			b.warn(at, "service %q replaces an earlier one with that ID", service.ID)
		}
		seen[service.ID] = true
		for _, warning := range service.Warnings() {
			b.warn(at, "%s", warning)
		}
		for _, part := range service.Parts() {
			for _, c := range part.Checks {
				b.checkScript(at, c)
			}
		}
	}
}

func (b *builder) normalizeChecks() {
	seen := map[string]bool{}
	for i := range b.Checks {
		c, at := &b.Checks[i], b.origins["check"][i]
		if err := c.Normalize(); err != nil {
			b.fail(at, "check: %v", err)
			continue
		}
		if seen[c.ID] {
			b.warn(at, "check %q replaces an earlier one with that ID", c.ID)
		}
		seen[c.ID] = true
		b.checkScript(at, *c)
	}
}

func (b *builder) checkScript(at origin, c check.Definition) {
	if c.RunsProgram() && !b.EnableLocalScriptChecks {
		b.fail(at, "check %q runs a script, which needs enable_local_script_checks = true", c.ID)
	}
}
