package config

import (
	"slices"
	"strings"

	"muster/internal/lib/hcltree"
)

// keyTables say what becomes of the keys that a document has no field for.
type keyTables struct {
	renamed          map[string]string
	ignored, refused []keyGroup
}

var consulKeys = keyTables{renamed, ignored, refused}

// renamed maps old keys to the current ones, which win if both are set.
var renamed = map[string]string{
	"acl_agent_master_token":     "acl.tokens.agent_recovery",
	"acl_agent_token":            "acl.tokens.agent",
	"acl_datacenter":             "primary_datacenter", // and turns ACLs on
	"acl_default_policy":         "acl.default_policy",
	"acl_down_policy":            "acl.down_policy",
	"acl_enable_key_list_policy": "acl.enable_key_list_policy",
	"acl_master_token":           "acl.tokens.initial_management",
	"acl_replication_token":      "acl.tokens.replication",
	"acl_token":                  "acl.tokens.default",
	"acl_ttl":                    "acl.token_ttl",
	"acl.tokens.agent_master":    "acl.tokens.agent_recovery",
	"acl.tokens.master":          "acl.tokens.initial_management",
	"http_api_response_headers":  "http_config.response_headers",
	"ca_file":                    "tls.defaults.ca_file",
	"ca_path":                    "tls.defaults.ca_path",
	"cert_file":                  "tls.defaults.cert_file",
	"key_file":                   "tls.defaults.key_file",
	"tls_cipher_suites":          "tls.defaults.tls_cipher_suites",
	"tls_min_version":            "tls.defaults.tls_min_version",
	"verify_incoming":            "tls.defaults.verify_incoming",
	"verify_outgoing":            "tls.defaults.verify_outgoing",
	"verify_incoming_https":      "tls.https.verify_incoming",
	"verify_incoming_rpc":        "tls.internal_rpc.verify_incoming",
	"verify_server_hostname":     "tls.internal_rpc.verify_server_hostname",
	"ui":                         "ui_config.enabled",
	"recursor":                   "recursors",
	"start_join":                 "retry_join",
	"serf_wan_bind":              "serf_wan",
	"start_join_wan":             "retry_join_wan",
	"dogstatsd_addr":             "telemetry.dogstatsd_addr",
	"dogstatsd_tags":             "telemetry.dogstatsd_tags",
	"statsd_addr":                "telemetry.statsd_address",
	"statsite_addr":              "telemetry.statsite_address",
	"statsite_prefix":            "telemetry.metrics_prefix",
	"telemetry.statsite_prefix":  "telemetry.metrics_prefix",
}

// A keyGroup lists keys that Muster does not honour for one reason. A block stands
// for all the keys in it, and "block.*" for those that have no field in it.
type keyGroup struct {
	keys   string // separated by white space
	reason string
	// harmless is the value that asks for nothing, and passes in silence; "*" is
	// any value. If it is empty, they are false, 0, -1 and whatever is empty.
	harmless string
}

// ignored keys get a warning: the agent is safe and correct without them.
var ignored = []keyGroup{
	{harmless: "*", reason: "Muster never phones home", keys: "disable_update_check disable_anonymous_signature reporting"},
	{harmless: "*", reason: "Muster reports its own version", keys: "version version_prerelease version_metadata revision build_date"},
	{harmless: "true", reason: "Muster has no remote execution", keys: "disable_remote_exec"},
	{harmless: "true", reason: "node and agent rules are always enforced", keys: "acl_enforce_version_8"},
	{harmless: "/ui/", reason: "the console is always at /ui/", keys: "ui_content_path ui_config.content_path"},
	{reason: "the console is built in, and has no such setting", keys: `ui_dir ui_config.dir ui_config.metrics_provider ui_config.metrics_provider_files
		ui_config.metrics_provider_options_json ui_config.metrics_proxy ui_config.dashboard_url_templates ui_config.hcp_enabled`},
	{reason: "a handshake has 5 seconds", harmless: "5s", keys: "limits.https_handshake_timeout"},
	{reason: "the order of cipher suites is not configurable", keys: "tls_prefer_server_cipher_suites"},
	{reason: "an agent never calls another's HTTPS port", keys: "tls.https.verify_outgoing"},
	{reason: "Muster serves no gRPC or xDS", keys: `ports.grpc ports.grpc_tls addresses.grpc addresses.grpc_tls tls.grpc xds
		enable_xds_load_balancing performance.enable_xds_load_balancing performance.grpc_keepalive_interval
		performance.grpc_keepalive_timeout limits.grpc_max_conns_per_client`},
	{reason: "the built-in proxy has no such setting", keys: `ports.proxy_min_port ports.proxy_max_port enable_central_service_config
		connect.enable_serverless_plugin`},
	{reason: "Muster's CA has no such setting", keys: `connect.ca_config.intermediate_cert_ttl connect.ca_config.rotation_period
		connect.ca_config.csr_max_concurrent`},
	{reason: "datacenters reach each other directly, at `advertise_addr_wan`", keys: `peering advertise_addr_wan_ipv4 advertise_addr_wan_ipv6
		primary_gateways_interval`},
	{harmless: "true", reason: "a secondary datacenter always replicates tokens", keys: "acl.enable_token_replication enable_acl_replication"},
	{reason: "Muster's gossip and Raft have no such setting", keys: "advertise_reconnect_timeout server_rejoin_age_max protocol raft_prevote_disabled"},
	{reason: "the cluster port has fixed limits", keys: `limits.rpc_rate limits.rpc_max_burst limits.rpc_max_conns_per_client
		limits.rpc_handshake_timeout limits.rpc_client_timeout`},
	{reason: "Muster's caches have no such setting", keys: `cache rpc use_streaming_backend http_config.use_cache discovery_max_stale
		dns_config.use_cache dns_config.cache_max_age acl.policy_ttl acl.role_ttl acl.disabled_ttl`},
	{reason: "Muster has one kind of Raft log", keys: "raft_logstore raft_boltdb"},
	{reason: "Muster's metrics go to Prometheus, statsd, statsite and DogStatsD", keys: `telemetry.circonus_api_app telemetry.circonus_api_token telemetry.circonus_api_url
		telemetry.circonus_broker_id telemetry.circonus_broker_select_tag telemetry.circonus_check_display_name
		telemetry.circonus_check_force_metric_activation telemetry.circonus_check_id telemetry.circonus_check_instance_id
		telemetry.circonus_check_search_tag telemetry.circonus_check_tags telemetry.circonus_submission_interval
		telemetry.circonus_submission_url`},
	{reason: "Muster lacks those metrics", keys: `telemetry.disable_compat_1.9
		telemetry.disable_per_tenancy_usage_metrics telemetry.certificate`},
	{reason: "Muster has its own rules for requests", keys: `disable_http_unprintable_char_filter disable_kv_key_validation
		http_config.read_timeout http_config.read_header_timeout http_config.write_timeout http_config.idle_timeout`},
	{reason: "it belongs to Consul Enterprise or HCP", keys: `license_path cloud experiments dns_config.prefer_namespace
		autopilot.redundancy_zone_tag autopilot.disable_upgrade_migration autopilot.upgrade_version_tag`},
}

// refused keys stop the agent: it would not do what the operator relies on.
var refused = []keyGroup{
	{reason: "Muster hands out no settings to agents", keys: "auto_config"},
	{reason: "gossip uses `bind_addr` and `advertise_addr`", keys: "serf_lan serf_lan_bind advertise_addr_ipv4 advertise_addr_ipv6 advertise_addrs"},
	{reason: "of the clouds, Muster looks up AWS only; use `retry_join` with `exec=`", keys: "retry_join_gce retry_join_azure"},
	{reason: "servers reach other datacenters directly, and mesh gateways carry only the traffic of services", keys: "primary_gateways connect.enable_mesh_gateway_wan_federation"},
	{reason: "Muster does not watch its files; use the `reload` command or SIGHUP", keys: "auto_reload_config"},
	{reason: "Muster does not limit request rates", keys: "limits.request_limits"},
	{harmless: "default", reason: "Muster has no admin partitions", keys: "partition"},
	{reason: "the audit log holds HTTP requests, and nothing else", keys: "audit.rpc_enabled"},
	{reason: "it belongs to Consul Enterprise", keys: `segment segments read_replica non_voting_server
		acl.msp_disable_bootstrap acl.tokens.managed_service_provider`},
}

// find returns the group that lists path, or a block that holds it.
func find(rows []keyGroup, path string) *keyGroup {
	for i, r := range rows {
		for key := range strings.FieldsSeq(r.keys) {
			if covers(hcltree.Fold(key), hcltree.Fold(path)) {
				return &rows[i]
			}
		}
	}
	return nil
}

func covers(key, path string) bool {
	block, isOpen := strings.CutSuffix(key, "*")
	if !isOpen {
		return strings.HasPrefix(path+".", key+".")
	}
	// An option's name holds dots. Elsewhere a dot means a block that has a field, and a mistake inside it.
	name, within := strings.CutPrefix(path, block)
	return within && (block == "client.options." || !strings.Contains(name, "."))
}

// isHarmless reports whether v asks for nothing.
func (r *keyGroup) isHarmless(v *hcltree.Value) bool {
	switch {
	case v.Kind == hcltree.Null || r.harmless == "*":
		return true
	case v.Kind == hcltree.List:
		return !slices.ContainsFunc(v.Items, func(item *hcltree.Value) bool { return !r.isHarmless(item) })
	case v.Kind == hcltree.Object:
		return !slices.ContainsFunc(v.Fields, func(member hcltree.Field) bool { return !r.isHarmless(member.Value) })
	case r.harmless != "":
		return v.Text == r.harmless || v.Text == ""
	}
	return slices.Contains([]string{"", "false", "0", "-1"}, v.Text)
}

// listedIn returns the keys of the tables that lie directly in a block, which is "" or ends in a dot.
func (t keyTables) listedIn(block string) (names []string) {
	var keys []string
	for key := range t.renamed {
		keys = append(keys, key)
	}
	for _, r := range slices.Concat(t.ignored, t.refused) {
		keys = append(keys, strings.Fields(r.keys)...)
	}
	for _, key := range keys {
		if name, ok := strings.CutPrefix(key, block); ok && !strings.ContainsAny(name, ".*") {
			names = append(names, name)
		}
	}
	return names
}
