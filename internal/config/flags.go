package config

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"muster/internal/lib/hcltree"
)

// A keyFlag sets one key. A flag with no help is for a key that is not honoured.
type keyFlag struct {
	usage string // the name and, unless it is a switch, a word for its value
	key   string
	help  string
}

var keyFlags = []keyFlag{
	{"advertise ADDRESS", "advertise_addr", "Address that other machines use to reach this one"},
	{"advertise-wan ADDRESS", "advertise_addr_wan", "Address that other datacenters use to reach this server"},
	{"allow-write-http-from CIDR", "http_config.allow_write_http_from", "Take writes only from this network; may be repeated"},
	{"alt-domain DOMAIN", "alt_domain", "A second DNS domain"},
	{"bind ADDRESS", "bind_addr", "Address of the cluster and gossip ports (0.0.0.0 if they are guarded, else loopback)"},
	{"bootstrap", "bootstrap", "Start a new cluster if the data directory holds none"},
	{"bootstrap-expect N", "bootstrap_expect", "Number of servers to wait for; 1 is the same as -bootstrap"},
	{"check_output_max_size BYTES", "check_output_max_size", "Output kept of each check (4096)"},
	{"client ADDRESSES", "client_addr", "Addresses of the HTTP and DNS ports (127.0.0.1)"},
	{"data-dir PATH", "data_dir", "Directory for the agent's state"},
	{"datacenter NAME", "datacenter", "Name of the datacenter (dc1)"},
	{"default-query-time DURATION", "default_query_time", "Wait of a blocking query that names none (5m)"},
	{"disable-host-node-id", "disable_host_node_id", "Make up the node ID, rather than derive it from the host (true)"},
	{"disable-keyring-file", "disable_keyring_file", "Do not save the gossip keyring in the data directory"},
	{"dns-port PORT", "ports.dns", "DNS port, or -1 for none (8600)"},
	{"domain DOMAIN", "domain", "DNS domain (consul.)"},
	{"enable-local-script-checks", "enable_local_script_checks", "Run script checks from config files"},
	{"enable-script-checks", "enable_script_checks", "Run script checks from config files and from the API"},
	{"encrypt KEY", "encrypt", "Gossip key, in base64"},
	{"http-port PORT", "ports.http", "HTTP port, or -1 for none (8500)"},
	{"https-port PORT", "ports.https", "HTTPS port (none)"},
	{"join ADDRESS", "retry_join", "The same as -retry-join"},
	{"join-wan ADDRESS", "retry_join_wan", "Like -retry-join-wan"},
	{"log-file PATH", "log_file", "Also log to this file, or to consul.log in this directory"},
	{"log-json", "log_json", "Log in JSON"},
	{"log-level LEVEL", "log_level", "trace, debug, info, warn or error (info)"},
	{"log-rotate-bytes N", "log_rotate_bytes", "Size at which the log file is rotated (no limit)"},
	{"log-rotate-duration DURATION", "log_rotate_duration", "Age at which the log file is rotated (24h)"},
	{"log-rotate-max-files N", "log_rotate_max_files", "Rotated files to keep, or -1 for none (all)"},
	{"max-query-time DURATION", "max_query_time", "Longest wait of a blocking query (10m)"},
	{"node NAME", "node_name", "Name of this node (the host name)"},
	{"node-id UUID", "node_id", "ID of this node"},
	{"node-meta KEY:VALUE", "node_meta", "Metadata of this node; may be repeated"},
	{"pid-file PATH", "pid_file", "File to write the process ID to"},
	{"raft-protocol N", "raft_protocol", "Raft protocol version; only 3"},
	{"recursor ADDRESS", "recursors", "DNS server for other domains; may be repeated"},
	{"rejoin", "rejoin_after_leave", "Rejoin the last known members, even after leaving"},
	{"restore FILE", "snapshots.restore_file", "Start a new cluster from this snapshot; the data directory must hold no state"},
	{"restore-identity FILE", "snapshots.restore_identity_file", "File of the age private key, if that snapshot is encrypted"},
	{"retry-interval DURATION", "retry_interval", "Pause between attempts to join (30s)"},
	{"retry-interval-wan DURATION", "retry_interval_wan", "Time between attempts to join on the WAN (30s)"},
	{"retry-join ADDRESS", "retry_join", "Agent to join, exec=COMMAND or provider=aws ...; may be repeated"},
	{"retry-join-ec2-region REGION", "retry_join_ec2.region", "Region of the EC2 instances to join"},
	{"retry-join-ec2-tag-key KEY", "retry_join_ec2.tag_key", "Tag of the EC2 instances to join"},
	{"retry-join-ec2-tag-value VALUE", "retry_join_ec2.tag_value", "Value of that tag"},
	{"retry-join-wan ADDRESS", "retry_join_wan", "Another datacenter's server to join; may be repeated"},
	{"retry-max N", "retry_max", "Attempts to join before giving up (no limit)"},
	{"retry-max-wan N", "retry_max_wan", "Attempts to join on the WAN before giving up; 0 is no limit"},
	{"serf-lan-allowed-cidrs CIDR", "serf_lan_allowed_cidrs", "Gossip only with this network; may be repeated"},
	{"serf-lan-port PORT", "ports.serf_lan", "Gossip port (8301)"},
	{"serf-wan-allowed-cidrs CIDR", "serf_wan_allowed_cidrs", "Admit WAN members only from this network; may be repeated"},
	{"serf-wan-bind ADDRESS", "serf_wan", "Address of the WAN gossip port, if not that of -bind"},
	{"serf-wan-port PORT", "ports.serf_wan", "WAN gossip port (8302); -1 turns it off"},
	{"server", "server", "Run as a server, not as a client agent"},
	{"server-port PORT", "ports.server", "Cluster port (8300)"},
	{"syslog", "enable_syslog", "Also log to syslog"},
	{"ui", "ui_config.enabled", "Serve the console at /ui/ (true)"},
	{"user NAME", "user", "Become this user, unless the agent runs tasks, which takes root"},

	{"auto-reload-config", "auto_reload_config", ""},
	{"grpc-port PORT", "ports.grpc", ""},
	{"grpc-tls-port PORT", "ports.grpc_tls", ""},
	{"non-voting-server", "non_voting_server", ""},
	{"primary-gateway ADDRESS", "primary_gateways", ""},
	{"protocol N", "protocol", ""},
	{"read-replica", "read_replica", ""},
	{"segment NAME", "segment", ""},
	{"serf-lan-bind ADDRESS", "serf_lan", ""},
	{"ui-content-path PATH", "ui_content_path", ""},
	{"ui-dir PATH", "ui_dir", ""},
}

// A commandLine is the merges that the arguments ask for.
type commandLine struct {
	dev       bool
	format    string
	scheduler []string // the paths of -scheduler-config
	// Each kind wins over the one before, wherever it stands on the line, as in Consul.
	files, settings, fragments []func(*builder)
}

func parseFlags(p Program, args []string) (*commandLine, error) {
	line := &commandLine{}
	flags := line.flagSet(p)
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if flags.NArg() > 0 { // not quoted: it may be a key that has lost its flag
		return nil, fmt.Errorf("argument %d is not a flag; write a switch as -server or -server=false", len(args)-flags.NArg()+1)
	}
	if line.format != "" && line.format != "hcl" && line.format != "json" {
		return nil, errors.New("-config-format must be hcl or json")
	}
	return line, nil
}

// Flags returns the agent command's flags, for shell completion.
func (p Program) Flags() *flag.FlagSet { return new(commandLine).flagSet(p) }

func (line *commandLine) flagSet(p Program) *flag.FlagSet {
	flags := flag.NewFlagSet("agent", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.BoolVar(&line.dev, "dev", false, "")
	if p == Nomad {
		line.defineNomadFlags(flags)
		return flags
	}
	flags.StringVar(&line.format, "config-format", "", "")
	flags.Func("config-file", "", line.addPath)
	flags.Func("config-dir", "", line.addPath)
	flags.Func("hcl", "", func(text string) error {
		line.fragments = append(line.fragments, func(b *builder) { b.mergeText("-hcl", []byte(text)) })
		return nil
	})
	if p != Consul {
		flags.Func("scheduler-config", "", func(path string) error {
			line.scheduler = append(line.scheduler, path)
			return nil
		})
	}
	line.defineKeyFlags(flags, keyFlags)
	return flags
}

func (line *commandLine) addPath(path string) error {
	line.files = append(line.files, func(b *builder) { b.mergePath(path, line.format != "") })
	return nil
}

func (line *commandLine) defineKeyFlags(flags *flag.FlagSet, table []keyFlag) {
	for _, f := range table {
		name, _, hasValue := strings.Cut(f.usage, " ")
		define := flags.BoolFunc
		if hasValue {
			define = flags.Func
		}
		define(name, f.help, func(text string) error {
			line.settings = append(line.settings, func(b *builder) { b.mergeKey("-"+name, f.key, f.value(text)) })
			return nil
		})
	}
}

// value reads a flag's text by the word that its usage has for it.
func (f keyFlag) value(text string) *hcltree.Value {
	value := &hcltree.Value{Kind: hcltree.String, Text: text}
	if _, separator, isPair := strings.Cut(strings.TrimSuffix(f.usage, "VALUE"), " KEY"); isPair && separator != "" {
		var key string
		key, value.Text, _ = strings.Cut(text, separator)
		return block(key, value)
	}
	if f.key == "client.servers" && !strings.Contains(text, "{{") {
		value.Text = strings.ReplaceAll(text, ",", " ")
	}
	return value
}

func listFlags(w io.Writer, table []keyFlag) {
	for _, f := range table {
		if f.help != "" {
			fmt.Fprintf(w, "  -%s\t%s\n", f.usage, f.help)
		}
	}
}

// Usage writes the agent command's help.
func (p Program) Usage(w io.Writer) {
	if p == Nomad {
		nomadUsage(w)
		return
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, `Usage: muster agent [options]

  Runs an agent until it is interrupted. SIGHUP reloads its configuration.

Examples:

  muster agent -dev
  muster agent -dev -hcl 'acl { enabled = true, default_policy = "deny" }'
  muster agent -server -bootstrap -data-dir /var/lib/muster -bind 10.0.0.5
  muster agent -data-dir /var/lib/muster -bind 10.0.0.6 -retry-join 10.0.0.5
  muster agent -config-dir /etc/consul.d

Files, merged in the order given:

  -config-file PATH	A file of HCL or JSON
  -config-dir PATH	The *.hcl and *.json files of a directory, by name
  -config-format FORMAT	hcl or json: read every file of a directory, whatever its name
`)
	if p != Consul {
		fmt.Fprint(table, "  -scheduler-config PATH\tNomad's configuration, which adds the scheduler; so does -dev\n")
	}
	fmt.Fprint(table, `
Settings, which win over the files:

  -hcl TEXT	Configuration given in place; it wins over the other flags too
  -dev	Run one server in memory, on loopback
`)
	listFlags(table, keyFlags)
	fmt.Fprint(table, "\nConsul's other flags are ignored with a warning, or refused with the reason.\n")
	_ = table.Flush()
}
