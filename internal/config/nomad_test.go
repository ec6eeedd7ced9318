package config

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"muster/internal/lib/hcltree"
	"muster/internal/nomad/client/host"
)

const (
	nomadBase   = `data_dir = "data", bind_addr = "127.0.0.1", name = "n1"` + "\n"
	nomadSecret = "pUqJrVyVRj5jsiYEkM/tFQYfWyJIv4s3XkvDwy7Cu5s="
)

func loadNomad(t *testing.T, text string, flags ...string) (*Config, string, error) {
	t.Helper()
	inDir(t, map[string]string{"base.hcl": nomadBase, "nomad": text})
	c, warnings, err := Nomad.Load(append([]string{"-config", "base.hcl", "-config", "nomad"}, flags...))
	return c, fmt.Sprint(warnings), err
}

func mustLoadNomad(t *testing.T, text string, flags ...string) (*Config, string) {
	t.Helper()
	c, warnings, err := loadNomad(t, text, flags...)
	if err != nil {
		t.Fatal(err)
	}
	return c, warnings
}

func TestANomadServer(t *testing.T) {
	c, warnings := mustLoadNomad(t, `
		region = "eu", datacenter = "ams", log_level = "WARN", leave_on_interrupt = true
		addresses { serf = "127.0.0.2" }
		advertise { rpc = "10.0.0.1:5647", http = "nomad.example" }
		autopilot { max_trailing_logs = 7 }
		tls { rpc = true, verify_server_hostname = true, ca_file = "ca", cert_file = "cert", key_file = "key" }
		server {
			enabled = true, bootstrap_expect = 3, encrypt = "`+nomadSecret+`", retry_join = ["10.0.0.2"], job_max_source_size = "2KiB"
			max_heartbeats_per_second = 12.5
			server_join { start_join = ["10.0.0.3:4648", "exec=echo hunter2"] }
		}`, "-retry-join", "10.0.0.4")
	equal(t, "warnings", warnings, "[]")
	equal(t, "names", []string{c.NodeName, c.Datacenter, c.Scheduler.Name, c.Scheduler.Datacenter}, []string{"n1.eu", "eu", "n1", "ams"})
	equal(t, "endpoints", fmt.Sprint(c.Cluster, c.Gossip, c.Scheduler.HTTPAddrs), "{127.0.0.1:4647 10.0.0.1:5647} {127.0.0.2:4648 127.0.0.2:4648} [127.0.0.1:4646]")
	equal(t, "advertised HTTP", c.Scheduler.HTTPAdvertise, "nomad.example:4646")
	equal(t, "joins", c.RetryJoin, []string{"10.0.0.3:4648", "10.0.0.4", "10.0.0.2"})
	equal(t, "data", c.DataDir, filepath.Join("data", "server"))
	equal(t, "peers", c.TLS.PeerNames, []string{"server.eu.nomad", "client.eu.nomad"})
	equal(t, "settings",
		fmt.Sprintln(c.LogLevel, c.SkipLeaveOnInterrupt, c.Autopilot.MaxTrailingLogs, c.Autopilot.CleanupDeadServers, c.Bootstrap, c.BootstrapExpect,
			c.Scheduler.Server.MaxSourceSize, c.Scheduler.Server.MaxPerSecond),
		"warn false 7 true false 3 2048 12.5\n")
	if text, _ := json.Marshal([]any{c, c.Scheduler}); strings.Contains(string(text), nomadSecret[:20]) || strings.Contains(string(text), "hunter2") {
		t.Errorf("a secret shows in %s", text)
	}
}

func TestANomadClientFromHCLOrJSON(t *testing.T) {
	for _, text := range []string{"\ufeff" + strings.ReplaceAll(`
		client {
			enabled = true, servers = ["10.0.0.1"]
			options = { "driver.allowlist" = "raw_exec, exec", "driver.raw_exec.enable" = "1", "fingerprint.denylist" = "env_aws" }
			host_network "lan" { cidr = "10.0.0.0/8", reserved_ports = "80, 22-23" }
			meta { "rack.row" = 4 }
		}
		consul { auto_advertise = false }`, "\n", "\r\n"), `{
		"Client": {"enabled": true, "servers": ["10.0.0.1"], "meta": [{"rack.row": "4"}],
			"options": {"driver.whitelist": "raw_exec,exec", "test.tighten_network_timeouts": "true"},
			"host_network": [{"lan": [{"cidr": "10.0.0.0/8", "reserved_ports": "22,23,80,22"}]}]},
		"plugin": [{"raw_exec": [{"config": {"enabled": true}}]}], "vault": {"enabled": false}}`,
	} {
		c, warnings := mustLoadNomad(t, text, "-servers", "10.0.0.2,10.0.0.3:5647", "-retry-join", "10.0.0.4", "-retry-interval", "2s", "-meta", "a=b=c")
		client := c.Scheduler.Client
		equal(t, "warnings", warnings, "[]")
		equal(t, "servers", slices.Sorted(slices.Values(client.Servers)), []string{"10.0.0.1", "10.0.0.2", "10.0.0.3:5647", "10.0.0.4"})
		equal(t, "meta", client.Meta, map[string]string{"rack.row": "4", "a": "b=c"})
		equal(t, "drivers", client.Options.DriverAllowlist, hcltree.Words{"raw_exec", "exec"})
		equal(t, "network", client.Networks["lan"].CIDR, netip.MustParsePrefix("10.0.0.0/8"))
		equal(t, "ports", client.Networks["lan"].ReservedPorts.Ports(), []int{22, 23, 80})
		if !client.RawExec.Enabled || c.Server || client.RetryInterval != 2*time.Second || !filepath.IsAbs(client.AllocDir) || c.LeaveOnTerminate {
			t.Errorf("got %+v", client)
		}
	}
}

func TestAClientsCores(t *testing.T) {
	c, warnings := mustLoadNomad(t, `client { reservable_cores = "4-7, 0", reserved { cores = 0 } }`, "-dev")
	equal(t, "warnings", strings.Contains(warnings, "cores"), false)
	equal(t, "reservable", c.Scheduler.Client.ReservableCores.Set().String(), "0,4-7")
	equal(t, "reserved", c.Scheduler.Client.Reserved.Cores.Set().String(), "0")
}

func TestTheOlderOptionsForDockerImagesAreObeyed(t *testing.T) {
	c, _ := mustLoadNomad(t, `client { options = { "docker.cleanup.image" = "false", "docker.cleanup.image.delay" = "1h" } }`, "-dev")
	if gc := c.Scheduler.Client.Docker.GC; gc.Image == nil || *gc.Image || gc.ImageDelay == nil || gc.ImageDelay.Hours() != 1 {
		t.Errorf("got %+v", gc)
	}
}

func TestNomadDevRunsBothRoles(t *testing.T) {
	c, _ := mustLoadNomad(t, `client { enabled = false }`, "-dev")
	if client := c.Scheduler.Client; !c.Server || !c.Bootstrap || !client.Enabled || !client.RawExec.Enabled || c.DataDir+client.StateDir != "" {
		t.Errorf("got %+v", c)
	}
}

func TestNomadFaultsAndWarningsNameTheirKeyAndLine(t *testing.T) {
	for text, want := range map[string]string{
		`server { bootstrap_expct = 1 }`:                               `unknown key "server.bootstrap_expct"; the nearest known key is "server.bootstrap_expect"`,
		`plugin "raw_exec" { config { enabeld = true } }`:              `unknown key "plugin.raw_exec.config.enabeld"`,
		`plugin "raw_exec" { config { denied_host_uids = "0-99" } }`:   "plugin.raw_exec.config.denied_host_uids is not supported",
		`server { encrypt = "hunter2" }`:                               "server.encrypt must be 16, 24 or 32 bytes",
		`server { bootstrap_expect = 500 }`:                            "server.bootstrap_expect must be from 0 to 127",
		`server { server_join { retry_join = ["provider=gce a=b"] } }`: "server.server_join.retry_join: provider=gce is not supported",
		`server { job_default_priority = 101 }`:                        "server.job_default_priority must be from 50 to 100",
		`server { max_heartbeats_per_second = "NaN" }`:                 "server.max_heartbeats_per_second: expected a number",
		`client { reserved { reserved_ports = "80-22" } }`:             "client.reserved.reserved_ports: expected ports",
		`client { node_pool = "all" }`:                                 "client.node_pool must be",
		`advertise { rpc = "0.0.0.0" }`:                                "advertise.rpc cannot be",
		`tls { rpc = true }`:                                           "tls.rpc needs ca_file",
		`audit { rpc_enabled = true }`:                                 "audit.rpc_enabled is not supported",
		`plugin "qemu" { config { image_paths = ["/srv"] } }`:          "plugin.qemu is ignored",
		`client { options { "docker.volumes.enabled" = "true" } }`:     "client.options.docker.volumes.enabled is ignored",
		`vault { token = "hunter2" }`:                                  "vault.token is ignored",
		`tls { verify_https_client = true }`:                           "tls.verify_https_client is ignored without tls.http",
		`client { enabled = true, servers = ["10.0.0.1"] }`:            "client.servers is ignored",
	} {
		_, warnings, err := loadNomad(t, "server { enabled = true }\n"+text)
		said := fmt.Sprint(warnings, err)
		if !strings.Contains(said, "nomad: line 2: "+want) || strings.Contains(said, "hunter2") || (err == nil) != strings.Contains(want, "ignored") {
			t.Errorf("%s: got %s, want %s", text, said, want)
		}
	}
}

func TestTheSchedulerRunsOnlyIfAskedFor(t *testing.T) {
	inDir(t, nil)
	for program, want := range map[Program]bool{Consul: false, Muster: true} {
		if c, _, err := program.Load([]string{"-dev", "-hcl", "acl { enabled = true }"}); err != nil || (c.Scheduler != nil) != want {
			t.Errorf("%s -dev: %+v, %v", program, c, err)
		}
	}
	if c, _, err := Muster.Load([]string{"-server", "-data-dir", "data", "-bind", "127.0.0.1"}); err != nil || c.Scheduler != nil {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestBesideConsulItsSettingsHold(t *testing.T) {
	const server = "server { enabled = true }\n"
	for text, want := range map[string]string{
		`client { enabled = true }`:                           "server.enabled must be true, like Consul's server",
		server + `acl { enabled = true }`:                     "line 2: acl.enabled must be false",
		server + `server { encrypt = "` + nomadSecret + `" }`: "line 2: server.encrypt needs Consul's encrypt",
		server + `tls { rpc = true }`:                         "line 2: tls.rpc needs",
		server + `log_level = "debug"`:                        "line 2: log_level is ignored: both APIs follow Consul's log_level",
		server + `ports { rpc = 4647 }`:                       "line 2: ports.rpc is ignored: both APIs follow Consul's ports.server",
		server + `log_level = "INFO", region = "eu"`:          "[] <nil>",
	} {
		inDir(t, map[string]string{"nomad.hcl": text})
		c, warnings, err := Muster.Load([]string{"-server", "-data-dir", "data", "-bind", "127.0.0.1", "-scheduler-config", "nomad.hcl"})
		if said := fmt.Sprint(warnings, err); !strings.Contains(said, want) {
			t.Errorf("%s: got %s, want %s", text, said, want)
		}
		if err == nil && (c.LogLevel != "info" || c.Cluster.Bind.Port() != 8300 || c.Datacenter != "dc1" || c.Scheduler.HTTPAdvertise != "127.0.0.1:4646") {
			t.Errorf("%s: got %+v", text, c)
		}
	}
}

func FuzzPortRanges(f *testing.F) {
	for _, seed := range []string{"", "22,80, 8500-8600", "1-65535,3-9", "0", "9-1", "-", "65536"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var ranges host.PortRanges
		if ranges.UnmarshalText([]byte(text)) != nil {
			return
		}
		last := 0
		for _, port := range ranges.Ports() {
			if port <= last || port > 65535 {
				t.Fatalf("%q gives %d after %d", text, port, last)
			}
			last = port
		}
	})
}

func TestAClientsZerosAreItsDefaults(t *testing.T) {
	c, _ := mustLoadNomad(t, `client {
		enabled = true, max_kill_timeout = "", min_dynamic_port = 0, max_dynamic_port = 0
		gc_interval = "", gc_max_allocs = 0, gc_disk_usage_threshold = 0, gc_inode_usage_threshold = 0
	}`)
	got := c.Scheduler.Client
	equal(t, "settings",
		fmt.Sprintln(got.MaxKillTimeout, got.MinDynamicPort, got.MaxDynamicPort, got.Interval, got.MaxAllocs, got.DiskPercent, got.InodePercent),
		"30s 20000 32000 1m0s 50 80 70\n")
}
