package config

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"muster/internal/acl"
	"muster/internal/consul/catalog"
	"muster/internal/lib/tlsconf"
)

// inDir makes the files, in a new working directory.
func inDir(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
}

func mustLoad(t *testing.T, args ...string) (*Config, string) {
	t.Helper()
	c, warnings, err := Load(args)
	if err != nil {
		t.Fatalf("Load(%q): %v", args, err)
	}
	return c, fmt.Sprint(warnings)
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s = %+v, want %+v", what, got, want)
	}
}

func TestDevRunsInMemoryOnLoopback(t *testing.T) {
	c, warnings := mustLoad(t, "-dev", "-data-dir", "x")
	equal(t, "switches", []bool{c.Dev, c.Server, c.Bootstrap, c.Connect.Enabled, c.EnableDebug}, []bool{true, true, true, true, true})
	equal(t, "settings", fmt.Sprintln(c.DataDir, c.LogLevel, c.BindAddr, c.AdvertiseAddr, c.HTTPAddrs, c.DNSAddrs),
		" debug 127.0.0.1 127.0.0.1 [127.0.0.1:8500] [127.0.0.1:8600]\n")
	equal(t, "warnings", warnings, "[-data-dir: data_dir is ignored: -dev keeps everything in memory]")
}

func TestSourcesMergeInOrderFilesThenFlagsThenHCL(t *testing.T) {
	inDir(t, map[string]string{
		"d/B.hcl":     `node_name = "B"` + "\n" + `node_meta { a = "B", b = "B" } ports { dns = 53 } service { name = "one" }`,
		"d/a.json":    `{"node_name": "a", "node_meta": {"b": "a"}, "ports": [{"http": 80}], "services": [{"name": "two"}], "retry_join": ["a"]}`,
		"d/empty.hcl": "", "d/empty.json": "", "d/notes.txt": "!", "d/sub/c.hcl": "!",
		"x.conf": `datacenter = "X" log_level = "ERR" start_join = ["x"]`,
	})
	c, warnings := mustLoad(t, "-dev", "-datacenter", "flag", "-hcl", `domain = "hcl"`, "-domain", "flag", "-config-dir", "d", "-config-file", "x.conf", "-node-meta", "c:1:2", "-join", "f")
	equal(t, "scalars", []string{c.NodeName, c.Datacenter, c.LogLevel, c.Domain}, []string{"a", "flag", "error", "hcl."})
	equal(t, "node_meta", c.NodeMeta, map[string]string{"a": "B", "b": "a", "c": "1:2"})
	equal(t, "ports", c.Ports, Ports{HTTP: 80, DNS: 53, SerfLAN: 8301, SerfWAN: 8302, Server: 8300, SidecarMin: 21000, SidecarMax: 21255, ExposeMin: 21500, ExposeMax: 21755})
	equal(t, "retry_join", c.RetryJoin, []string{"a", "f", "x"})
	equal(t, "services", []string{c.Services[0].ID, c.Services[1].ID}, []string{"one", "two"})
	equal(t, "warnings", warnings, "["+filepath.Join("d", "notes.txt")+": skipped: its name ends in neither .hcl nor .json]")

	if _, _, err := Load([]string{"-dev", "-config-dir", "d", "-config-format", "hcl"}); !strings.Contains(fmt.Sprint(err), "notes.txt: line 1") {
		t.Errorf("with -config-format every file should be read; got %v", err)
	}
}

func TestHCLAndJSONAgree(t *testing.T) {
	fromHCL, _ := mustLoad(t, "-config-file", "testdata/server.hcl")
	fromJSON, _ := mustLoad(t, "-config-file", "testdata/server.json")
	equal(t, "JSON", fromJSON, fromHCL)
	web := fromHCL.Services[0]
	equal(t, "weights", web.Weights, catalog.Weights{Passing: 5, Warning: 1})
	equal(t, "checks", []string{web.Checks[0].ID, web.Checks[1].ID, web.Checks[1].Token.Reveal()}, []string{"service:web:1", "service:web:2", "s3cret-web"})
	equal(t, "service_ttl", fromHCL.DNS.ServiceTTL, map[string]time.Duration{"*": 30 * time.Second})

	text, _ := os.ReadFile("testdata/server.hcl")
	saved, _ := mustLoad(t, "-hcl", "\ufeff"+strings.ReplaceAll(string(text), "\n", "\r\n"))
	equal(t, "with a byte-order mark and CRLF", saved, fromHCL)
	saved, _ = mustLoad(t, "-hcl", strings.ReplaceAll(string(text), "\n", "\r"))
	equal(t, "with CR alone", saved, fromHCL)
}

func TestNoSecretIsPrinted(t *testing.T) {
	c, _ := mustLoad(t, "-config-file", "testdata/server.hcl")
	encoded, err := json.Marshal(c)
	for _, text := range []string{string(encoded), fmt.Sprintf("%+v", c)} {
		if err != nil || strings.Contains(text, "s3cret") || strings.Contains(text, c.Encrypt.Reveal()) {
			t.Errorf("error %v, text %s", err, text)
		}
	}
	equal(t, "key length", len(c.GossipKey()), 32)
}

func TestKeysOf2017(t *testing.T) {
	c, warnings := mustLoad(t, "-dev", "-hcl", `{"acl_datacenter": "dc1", "acl_master_token": "m", "acl_agent_token": "old", "acl_token": "d",
		"acl_agent_master_token": "r", "acl_default_policy": "deny", "acl_down_policy": "deny", "acl_enforce_version_8": true,
		"disable_remote_exec": true, "recursor": "10.0.0.2", "acl": {"tokens": {"agent": "new"}}}`)
	equal(t, "acl", c.ACL, ACL{Enabled: true, DefaultPolicy: "deny", DownPolicy: "deny", TokenTTL: 30 * time.Second,
		Tokens: Tokens{InitialManagement: "m", Agent: "new", Default: "d", AgentRecovery: "r"}})
	equal(t, "recursors", c.Recursors, []string{"10.0.0.2:53"})
	equal(t, "warnings", warnings, "[-hcl: line 1: acl_agent_token is ignored: acl.tokens.agent is set too]")
}

func TestConfigOfTheOfficialClientsTests(t *testing.T) {
	c, warnings := mustLoad(t, "-config-file", "testdata/client-suite.json")
	equal(t, "listeners", fmt.Sprint(c.HTTPAddrs, c.HTTPSockets), "[] [/run/test.sock]")
	equal(t, "master", c.ACL.Tokens.InitialManagement, "root")
	if !strings.Contains(warnings, "ports.https is ignored") || strings.Contains(warnings, "disable_update_check") {
		t.Errorf("warnings: %s", warnings)
	}
}

func TestClientsLeaveWhenStoppedUnlessToldOtherwise(t *testing.T) {
	for args, want := range map[string][2]bool{
		"-server=false": {true, false},
		"-server":       {false, true},
		"-hcl leave_on_terminate=false -hcl skip_leave_on_interrupt=true": {false, true},
	} {
		c, _ := mustLoad(t, strings.Fields("-data-dir d -bind 127.0.0.1 "+args)...)
		equal(t, args, [2]bool{c.LeaveOnTerminate, c.SkipLeaveOnInterrupt}, want)
	}
}

func TestOnlyTheDefaultOfLeaveOnTerminateYieldsToTasks(t *testing.T) {
	for args, want := range map[string]bool{"-server=false": true, "-hcl leave_on_terminate=true": false} {
		c, _ := mustLoad(t, strings.Fields("-data-dir d -bind 127.0.0.1 "+args)...)
		equal(t, args, c.StayForTasks, want)
	}
}

func TestLookupsArePartedFromHostsAndKeptSecret(t *testing.T) {
	c, warnings := mustLoad(t, "-server", "-bootstrap-expect", "4", "-data-dir", "d", "-bind", "127.0.0.1", "-retry-join-ec2-tag-key", "role",
		"-hcl", `retry_join = ["a", "exec=find s3cret", "tag_key=k tag_value=v provider=aws"] retry_join_ec2 { tag_value = "a b" access_key_id = "i" secret_access_key = "s3cret" }`)
	equal(t, "hosts", c.RetryJoin, []string{"a"})
	equal(t, "look-ups", c.RetryJoinLookups, []acl.Secret{
		"exec=find s3cret", "tag_key=k tag_value=v provider=aws", `provider=aws tag_key="role" tag_value="a b" access_key_id="i" secret_access_key="s3cret"`,
	})
	equal(t, "warnings", warnings, "[-bootstrap-expect: bootstrap_expect is even: 4 servers survive no more failures than 3]")
	if encoded, _ := json.Marshal(c); strings.Contains(fmt.Sprintf("%s %+v", encoded, c), "s3cret") {
		t.Errorf("a look-up is printed: %s", encoded)
	}
}

func TestTLSBlocksInheritFromDefaultsAndFlatKeys(t *testing.T) {
	c, warnings := mustLoad(t, "-dev", "-domain", "Example", "-https-port", "8501", "-hcl", `
		ca_file = "ca", cert_file = "cert", key_file = "key", verify_incoming = true, verify_server_hostname = true
		tls_min_version = "tls12", tls_cipher_suites = "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305, TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"
		tls { https { verify_incoming = false, ca_path = "dir", tls_min_version = "TLSv1_3" } grpc { use_auto_cert = true } }`)
	equal(t, "tls", c.TLS, tlsconf.Config{
		HTTPS: tlsconf.Port{Files: tlsconf.Files{CAPath: "dir", CertFile: "cert", KeyFile: "key"}, MinVersion: tls.VersionTLS13},
		Cluster: tlsconf.Port{
			Files: tlsconf.Files{CAFile: "ca", CertFile: "cert", KeyFile: "key"}, VerifyIncoming: true, MinVersion: tls.VersionTLS12,
			CipherSuites: tlsconf.Suites{tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256},
		},
		VerifyOutgoing: true, VerifyServerHostname: true, ServerNames: []string{"server.dc1.example", "server.dc1.consul"},
	})
	equal(t, "the rest", fmt.Sprint(c.HTTPSAddrs, warnings), "[127.0.0.1:8501][-hcl: line 4: tls.grpc is ignored: Muster serves no gRPC or xDS]")
}

func TestAddresses(t *testing.T) {
	c, _ := mustLoad(t, "-dev", "-bind", `{{ GetAllInterfaces | include "network" "127.0.0.0/8" | limit 1 | attr "address" }}`,
		"-client", "127.0.0.2 [::1] 127.0.0.2", "-advertise-wan", "2001:db8::1", "-dns-port", "-1", "-recursor", "::1", "-domain", "Int.Example")
	equal(t, "bind", c.BindAddr, netip.MustParseAddr("127.0.0.1"))
	equal(t, "the rest", fmt.Sprint(c.HTTPAddrs, c.DNSAddrs, c.Recursors, c.Domain), "[127.0.0.2:8500 [::1]:8500] [] [[::1]:53]int.example.")
	equal(t, "tagged", c.TaggedAddresses, map[string]string{"lan": "127.0.0.1", "lan_ipv4": "127.0.0.1", "wan": "2001:db8::1", "wan_ipv6": "2001:db8::1"})
}

func TestFaultsNameFileLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		`node_nam = "a"`:                                                               `unknown key "node_nam"; the nearest known key is "node_name"`,
		`acl { tokens { mastr = "s3cret" } }`:                                          `the nearest known key is "acl.tokens.master"`,
		`service { name = "a" check { intervall = "1s" } }`:                            `the nearest known key is "service.check.interval"`,
		`verify_incoming = true`:                                                       "verify_incoming needs cert_file, key_file, and ca_file or ca_path",
		`tls { defaults { verify_outgoing = true } }`:                                  "verify_outgoing needs ca_file or ca_path",
		`verify_server_hostname = true, ca_file = "a"`:                                 "verify_server_hostname needs cert_file and key_file on a server",
		`verify_incoming_https = true, ports { https = 1 }`:                            "tls.https.verify_incoming needs cert_file",
		`tls { https { cert_file = "a" } }`:                                            "tls.https.cert_file needs key_file",
		`syslog_facility = "local8"`:                                                   "expected a facility",
		`snapshots { interval = "1h", path = "p", recipients = ["age1x"] }`:            "snapshots.recipients: recipient 1: expected one whole public key",
		`snapshots { interval = "1h", path = "p", recipients_file = "" }`:              "snapshots.recipients_file cannot be empty",
		`snapshots { restore_file = "backup.snap" }`:                                   "needs a data directory",
		`snapshots { interval = "1h" }`:                                                "needs snapshots.path with -dev",
		`snapshots { interval = "1h", path = "p", retain = 0 }`:                        "snapshots.retain must be from 1",
		`tls_min_version = "ssl3"`:                                                     "expected TLS_AUTO",
		`tls_cipher_suites = "s3cret"`:                                                 "suite 1 is unknown",
		`tls_cipher_suites = "TLS_RSA_WITH_RC4_128_SHA"`:                               "is broken",
		`bootstrap_expect = 3`:                                                         "cannot be above 1 with bootstrap",
		`retry_join_ec2 { secret_access_key = "s3cret" }`:                              "needs both tag_key and tag_value",
		`retry_join = ["secret_access_key=s3cret"]`:                                    "must start with exec= or name a provider=",
		`primary_datacenter = "d.c"`:                                                   "primary_datacenter must be 1 to 63",
		`retry_join = ["provider=gce secret_access_key=s3cret"]`:                       "provider=gce is not supported",
		`encrypt = "s3cret"`:                                                           "16, 24 or 32 bytes",
		`acl { tokens { agent = s3cret } }`:                                            "double quotes",
		`acl { tokens { agent = ["s3cret"] } }`:                                        "acl.tokens.agent: expected a single value, found a list",
		`acl { tokens { agent = "<hidden>" } }`:                                        "placeholder",
		`acl { default_policy = "denny" }`:                                             "must be one of: allow, deny",
		`acl = "s3cret"`:                                                               "acl: expected a block, found a string",
		`ports { http = 70000 }`:                                                       "ports.http must be from -1 to 65535",
		`ports { http = 1.5 }`:                                                         "expected a whole number",
		`session_ttl_min = 10`:                                                         "invalid duration",
		`bind_addr = "localhost"`:                                                      "must be an IP address",
		`bind_addr = "{{ Nonsense }}"`:                                                 "Nonsense",
		`advertise_addr = "0.0.0.0"`:                                                   "nobody can connect",
		`addresses { dns = "unix:///x" }`:                                              "must be an IP address",
		`unix_sockets { mode = "rw" }`:                                                 "octal",
		`http_config { allow_write_http_from = ["10.0.0.1"] }`:                         "allow_write_http_from",
		`node_meta { consul-x = "1" }`:                                                 "reserved",
		`service { port = 1 }`:                                                         "Missing service name",
		`service { name = "a" kind = "other-gateway" }`:                                "other-gateway",
		`service { name = "a" proxy { upstreams = [{ local_bind_port = 1 }] } }`:       "is no proxy",
		`check { name = "a" args = ["true"] interval = "1s" }`:                         "enable_local_script_checks",
		`check { name = "a" http = "u:s3cret@host" interval = "1s" }`:                  "must be a URL",
		`check { name = "a" docker_container_id = "x" args = ["ls"] interval = "1s" }`: "needs enable_local_script_checks",
	} {
		inDir(t, map[string]string{"a.hcl": "# one\nservice { name = \"fine\" }\n" + text + "\n"})
		_, _, err := Load([]string{"-dev", "-config-file", "a.hcl"})
		if got := fmt.Sprint(err); !strings.HasPrefix(got, "a.hcl: line 3: ") || !strings.Contains(got, want) || strings.Contains(got, "s3cret") {
			t.Errorf("%s\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"-dev -http-port x":                       "-http-port: ports.http: expected a whole number",
		"-dev -auto-reload-config":                "-auto-reload-config: auto_reload_config is not supported",
		"-dev -encrypt = s3cret":                  "argument 4 is not a flag",
		"-dev -config-file absent.hcl":            "absent.hcl",
		"-data-dir d -bootstrap":                  "bootstrap needs server = true",
		"-data-dir d -bootstrap-expect 3":         "bootstrap_expect needs server = true",
		"-dev -config-format yaml":                "hcl or json",
		"-server -bind 127.0.0.1":                 "data_dir is needed",
		"-dev -segment a -primary-gateway a -dev": "primary_gateways is not supported",
	} {
		if _, _, err := Load(strings.Fields(args)); !strings.Contains(fmt.Sprint(err), want) || strings.Contains(fmt.Sprint(err), "s3cret") {
			t.Errorf("%s: got %v, want %s", args, err, want)
		}
	}
	if _, _, err := Load([]string{"-h"}); !errors.Is(err, flag.ErrHelp) {
		t.Errorf("-h: %v", err)
	}
}

func TestValuesThatAskForNothingPassInSilence(t *testing.T) {
	_, warnings := mustLoad(t, "-dev", "-ui=false", "-hcl", `{"verify_incoming": false, "segments": null, "watches": [], "ca_file": "", "node_name": null,
		"tls": {"defaults": {"verify_outgoing": false}}, "ports": {"https": -1}, "encrypt_verify_incoming": true, "services": [null]}`)
	equal(t, "warnings", warnings, "[]")
}

func TestLoadServicesNeedsNoAgentSettings(t *testing.T) {
	inDir(t, map[string]string{"web.json": `{"Service": {"Name": "web", "EnableTagOverride": true, "Check": {"Args": ["true"], "Interval": "10ms"}}}`})
	services, _, err := LoadServices([]string{"web.json"})
	if err != nil || len(services) != 1 || !services[0].EnableTagOverride || services[0].Checks[0].Interval != time.Second {
		t.Errorf("got %+v, %v", services, err)
	}
	if _, _, err := Load([]string{"-config-file", "web.json"}); !strings.Contains(fmt.Sprint(err), "data_dir is needed") {
		t.Errorf("Load: %v", err)
	}
}

func FuzzLoad(f *testing.F) {
	samples, _ := filepath.Glob("testdata/*.*")
	for _, sample := range samples {
		text, _ := os.ReadFile(sample)
		f.Add(string(text))
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "{{") {
			t.Skip("a template is a program, and may loop")
		}
		c, _, err := Load([]string{"-dev", "-hcl", text})
		if err != nil {
			return
		}
		if _, err := json.Marshal(c); err != nil || slices.Contains([]bool{c.Server, c.BindAddr.IsValid(), c.AdvertiseAddr.IsValid()}, false) {
			t.Errorf("accepted %+v, %v", c, err)
		}
	})
}

func TestANullAmongChecksIsRefused(t *testing.T) {
	_, _, err := Load([]string{"-dev", "-hcl", `{"service": {"name": "web", "checks": [null]}}`})
	if err == nil || !strings.Contains(err.Error(), "holds a null") {
		t.Errorf("got %v", err)
	}
}
