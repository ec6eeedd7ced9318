package config

import (
	"flag"
	"fmt"
	"io"
	"text/tabwriter"
)

var nomadFlags = []keyFlag{
	{"acl-enabled", "acl.enabled", "Require tokens"},
	{"alloc-dir PATH", "client.alloc_dir", "Directory for the allocations (alloc in the data directory)"},
	{"bind ADDRESS", "bind_addr", "Address of every port (0.0.0.0 for one that is guarded, else loopback)"},
	{"bootstrap-expect N", "server.bootstrap_expect", "Number of servers to wait for before forming a cluster"},
	{"client", "client.enabled", "Run tasks"},
	{"client-intro-token SECRET", "client.intro_token", "Token from `node intro create`, with which a new node registers"},
	{"consul-address ADDRESS", "consul.address", "Consul agent for the services and templates of jobs (127.0.0.1:8500)"},
	{"consul-auth SECRET", "consul.auth", "Its user:password"},
	{"consul-ca-file PATH", "consul.ca_file", "CA of its certificate"},
	{"consul-cert-file PATH", "consul.cert_file", "Certificate to show it"},
	{"consul-key-file PATH", "consul.key_file", "Key of that certificate"},
	{"consul-ssl", "consul.ssl", "Reach it by HTTPS"},
	{"consul-token SECRET", "consul.token", "Token for the services that have no identity"},
	{"consul-verify-ssl", "consul.verify_ssl", "Check its certificate (true)"},
	{"consul-auto-advertise", "consul.auto_advertise", "Register this agent in Consul (true)"},
	{"consul-checks-use-advertise", "consul.checks_use_advertise", "Have Consul check the advertised addresses, not the bound ones"},
	{"consul-client-auto-join", "consul.client_auto_join", "Find this client's servers in Consul (true)"},
	{"consul-client-failures-before-critical N", "consul.client_failures_before_critical", "Failures before the client's check is critical"},
	{"consul-client-failures-before-warning N", "consul.client_failures_before_warning", "Failures before the client's check warns"},
	{"consul-client-http-check-name NAME", "consul.client_http_check_name", "Name of the client's check"},
	{"consul-client-service-name NAME", "consul.client_service_name", "Service of the clients (nomad-client)"},
	{"consul-server-auto-join", "consul.server_auto_join", "Find the other servers in Consul (true)"},
	{"consul-server-failures-before-critical N", "consul.server_failures_before_critical", "Failures before a server's check is critical"},
	{"consul-server-failures-before-warning N", "consul.server_failures_before_warning", "Failures before a server's check warns"},
	{"consul-server-http-check-name NAME", "consul.server_http_check_name", "Name of the server's HTTP check"},
	{"consul-server-rpc-check-name NAME", "consul.server_rpc_check_name", "Name of the check of its cluster port"},
	{"consul-server-serf-check-name NAME", "consul.server_serf_check_name", "Name of the check of its gossip port"},
	{"consul-server-service-name NAME", "consul.server_service_name", "Service of the servers (nomad)"},
	{"data-dir PATH", "data_dir", "Directory for the agent's state"},
	{"dc NAME", "datacenter", "Datacenter of this node (dc1)"},
	{"encrypt KEY", "server.encrypt", "Gossip key, in base64"},
	{"host-volume-plugin-dir PATH", "client.host_volume_plugin_dir", "Directory of the plugins for host volumes"},
	{"host-volumes-dir PATH", "client.host_volumes_dir", "Directory for dynamic host volumes"},
	{"join ADDRESS", "server.server_join.retry_join", "The same as -retry-join"},
	{"log-json", "log_json", "Log in JSON"},
	{"log-level LEVEL", "log_level", "trace, debug, info, warn or error (info)"},
	{"meta KEY=VALUE", "client.meta", "Metadata of this node; may be repeated"},
	{"network-interface NAME", "client.network_interface", "Interface whose address tasks get"},
	{"node NAME", "name", "Name of this node (the host name)"},
	{"node-class NAME", "client.node_class", "Class of this node"},
	{"node-pool NAME", "client.node_pool", "Pool of this node (default)"},
	{"raft-protocol N", "server.raft_protocol", "Raft protocol version; only 3"},
	{"region NAME", "region", "Name of the region (global)"},
	{"rejoin", "server.rejoin_after_leave", "Rejoin the last known servers, even after leaving"},
	{"restore FILE", "snapshots.restore_file", "Start a new cluster from this snapshot; the data directory must hold no state"},
	{"restore-identity FILE", "snapshots.restore_identity_file", "File of the age private key, if that snapshot is encrypted"},
	{"retry-interval DURATION", "server.server_join.retry_interval", "Pause between attempts to join (30s)"},
	{"retry-join ADDRESS", "server.server_join.retry_join", "Server to join, exec=COMMAND or provider=aws ...; may be repeated"},
	{"retry-max N", "server.server_join.retry_max", "Attempts to join before giving up (no limit)"},
	{"server", "server.enabled", "Hold the state and place tasks"},
	{"servers ADDRESSES", "client.servers", "Servers of this client, with commas between them"},
	{"state-dir PATH", "client.state_dir", "Directory for the client's state (client in the data directory)"},
	{"vault-address ADDRESS", "vault.address", "Vault for the secrets of jobs (https://vault.service.consul:8200)"},
	{"vault-ca-file PATH", "vault.ca_file", "CA of its certificate"},
	{"vault-ca-path PATH", "vault.ca_path", "Directory of such CAs"},
	{"vault-cert-file PATH", "vault.cert_file", "Certificate to show it"},
	{"vault-create-from-role NAME", "vault.create_from_role", "Role for the tasks that name none"},
	{"vault-enabled", "vault.enabled", "Let tasks use it"},
	{"vault-key-file PATH", "vault.key_file", "Key of -vault-cert-file"},
	{"vault-namespace NAME", "vault.namespace", "Its namespace, for the tasks that name none"},
	{"vault-tls-server-name NAME", "vault.tls_server_name", "Name that its certificate must have"},
	{"vault-tls-skip-verify", "vault.tls_skip_verify", "Do not check its certificate"},

	{"acl-replication-token SECRET", "acl.replication_token", ""},
	{"alloc-mounts-dir PATH", "client.alloc_mounts_dir", ""},
	{"authoritative-region NAME", "server.authoritative_region", ""},
	{"eventlog", "eventlog.enabled", ""},
	{"eventlog-level LEVEL", "eventlog.level", ""},
	{"log-include-location", "log_include_location", ""},
	{"network-speed MBITS", "client.network_speed", ""},
	{"plugin-dir PATH", "plugin_dir", ""},
	{"preferred-address-family FAMILY", "client.preferred_address_family", ""},
	{"vault-allow-unauthenticated", "vault.allow_unauthenticated", ""},
	{"vault-token SECRET", "vault.token", ""},
}

func (line *commandLine) defineNomadFlags(flags *flag.FlagSet) {
	flags.Func("config", "", line.addPath)
	line.defineKeyFlags(flags, nomadFlags)
}

func nomadUsage(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, `Usage: nomad agent [options]

  Runs a scheduler agent until it is interrupted. SIGHUP reloads its configuration.

Examples:

  nomad agent -dev
  nomad agent -server -bootstrap-expect 1 -data-dir /var/lib/nomad -bind 10.0.0.5
  nomad agent -client -servers 10.0.0.5 -data-dir /var/lib/nomad
  nomad agent -config /etc/nomad.d

Files, merged in the order given:

  -config PATH	A file of HCL or JSON, or the *.hcl and *.json files of a directory

Settings, which win over the files:

  -dev	Run one server and one client on loopback, and keep nothing
`)
	listFlags(table, nomadFlags)
	fmt.Fprint(table, "\nNomad's other flags are ignored with a warning.\n")
	_ = table.Flush()
}
