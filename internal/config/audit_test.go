package config

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"muster/internal/auth/audit"
	"muster/internal/lib/logging"
)

// auditLoaders read one text as Consul's file, and as Nomad's.
var auditLoaders = map[string]func(*testing.T, string) (*Config, string, error){
	"consul": func(t *testing.T, text string) (*Config, string, error) {
		inDir(t, map[string]string{"file": text})
		c, warnings, err := Load([]string{"-data-dir", "data", "-bind", "127.0.0.1", "-config-file", "file"})
		return c, fmt.Sprint(warnings), err
	},
	"nomad": func(t *testing.T, text string) (*Config, string, error) { return loadNomad(t, text, "-server") },
}

func TestTheAuditBlock(t *testing.T) {
	_, example, _ := strings.Cut(page(t, "audit-log.md"), "```hcl\naudit")
	example, _, _ = strings.Cut("audit"+example, "```")
	usual := func(path string) *logging.FileConfig {
		return &logging.FileConfig{Path: path, MaxBytes: 100 << 20, MaxAge: 24 * time.Hour, MaxFiles: 10, Mode: 0o600}
	}
	own := &logging.FileConfig{Path: "a", MaxAge: time.Hour, Mode: 0o640}
	const ownJSON = `{"path": "a", "type": "FILE", "mode": "0640", "rotate_bytes": 0, "rotate_duration": "1h", "rotate_max_files": 0}`
	for text, want := range map[string]*logging.FileConfig{
		``: nil,
		`audit { enabled = false, sink "a" { path = "a" } }`: nil,
		`audit { enabled = true, rpc_enabled = false }`:      usual(filepath.Join("data", "audit", "audit.json")),
		example: usual("/var/log/muster/audit.json"),
		`{"audit": {"enabled": true, "sink": {"My sink": ` + ownJSON + `}}}`:       own,
		`{"audit": [{"enabled": true, "sink": [{"My sink": [` + ownJSON + `]}]}]}`: own,
	} {
		for program, load := range auditLoaders {
			c, warnings, err := load(t, text)
			if err != nil {
				t.Fatalf("%s: %s: %v", program, text, err)
			}
			equal(t, program+": "+text, c.Audit, want)
			equal(t, program+": warning of "+text, strings.Contains(warnings, "audit"), program == "nomad" && want != nil && text != example)
		}
	}
}

func TestAuditSettingsThatAreNotHonouredAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		`sink "a" { path = "a" } sink "b" { path = "b" }`: "a second audit.sink is not supported",
		`sink "a" { delivery_guarantee = "enforced" }`:    `audit.sink.delivery_guarantee "enforced" is not supported`,
		`sink "a" { type = "syslog" }`:                    `audit.sink.type "syslog" is not supported`,
		`sink "a" { format = "text" }`:                    `audit.sink.format "text" is not supported`,
		`sink "a" { path = "." }`:                         "audit.sink.path must name a file",
		`sink "a" { mode = "0400" }`:                      "audit.sink.mode must let the owner write",
		`sink "a" { rotate_bytes = -1 }`:                  "audit.sink.rotate_bytes cannot be negative",
		`sink "a" { rotate_max_files = -2 }`:              "audit.sink.rotate_max_files must be from -1",
		`sink "a" { paht = "a" }`:                         `unknown key "audit.sink.paht"`,
		`filter "f" { endpoints = ["*"] }`:                `audit.filter.type of "f" must be "HTTPEvent"`,
		`filter "f" { endpoints = ["v1/kv"] }`:            `audit.filter.endpoints of "f" has "v1/kv"`,
		`filter "f" { stages = ["Done"] }`:                `audit.filter.stages of "f" has "Done"`,
		`filter "f" { operations = ["READ"] }`:            `audit.filter.operations of "f" has "READ"`,
		`rpc_enabled = true`:                              "audit.rpc_enabled is not supported",
	} {
		for program, load := range auditLoaders {
			if _, _, err := load(t, "audit { enabled = true\n"+text+" }"); !strings.Contains(fmt.Sprint(err), "line 2: "+want) {
				t.Errorf("%s: %s: got %v, want %s", program, text, err, want)
			}
		}
	}
	if _, _, err := Load([]string{"-dev", "-hcl", "audit { enabled = true }"}); !strings.Contains(fmt.Sprint(err), "needs audit.sink.path with -dev") {
		t.Errorf("with -dev: %v", err)
	}
}

func TestAuditFilters(t *testing.T) {
	filter := func(keys string) string {
		return `filter "f" { type = "HTTPEvent", endpoints = ["/v1/kv/*"], ` + keys + ` }`
	}
	kept := []audit.Filter{{Endpoints: []string{"/v1/kv/*"}, Operations: []string{"get"}}}
	const all = `stages = ["*"], operations = ["get"]`
	for _, tc := range []struct {
		text, warning string
		want          []audit.Filter
	}{
		{"audit { enabled = true, " + filter(all) + " }", "", kept},
		{`{"audit": {"enabled": true, "filter": [{"f": {"type": "HTTPEvent", "endpoints": ["/v1/kv/*"], "stages": ["OperationComplete"], "operations": ["get"]}}]}}`, "", kept},
		{"audit { enabled = true, " + filter(`stages = ["OperationReceived"], operations = ["*"]`) + " }", "a request has one line", nil},
		{"audit { enabled = true, " + filter(`stages = ["*"]`) + " }", "it matches nothing", nil},
		{"audit { " + filter(all) + " }", "without audit.enabled", nil},
	} {
		for program, load := range auditLoaders {
			c, warnings, err := load(t, tc.text)
			if err != nil || !strings.Contains(warnings, tc.warning) || strings.Contains(warnings, "audit.filter") != (tc.warning != "") {
				t.Fatalf("%s: %s: got %q, %v", program, tc.text, warnings, err)
			}
			equal(t, program+": "+tc.text, c.AuditFilters, tc.want)
		}
	}
	inDir(t, map[string]string{"consul.hcl": "audit { " + filter(all) + " }", "nomad.hcl": `audit { enabled = true, sink "s" { path = "n" }, ` + filter(all) + " }"})
	c, warnings, err := Muster.Load([]string{"-dev", "-config-file", "consul.hcl", "-scheduler-config", "nomad.hcl"})
	if err != nil || len(c.AuditFilters) != 1 || !strings.Contains(fmt.Sprint(warnings), "without audit.enabled") {
		t.Errorf("with a filter in each configuration: got %v, %v, %v", c.AuditFilters, warnings, err)
	}
}

func TestBothHalvesShareOneAuditLog(t *testing.T) {
	to := func(path string) string {
		return fmt.Sprintf(`audit { enabled = true, sink "s" { path = %q, delivery_guarantee = "best-effort" } }`, path)
	}
	for _, tc := range []struct{ consul, nomad, path, warning string }{
		{to("c"), "", "c", "[]"},
		{"", to("n"), "n", "[]"},
		{to("c"), to("c"), "c", "[]"},
		{to("c"), to("n"), "c", "audit.sink is ignored"},
		{to("c"), "audit { enabled = true }", "c", "delivery_guarantee is not set"},
		{to("c"), "audit { enabled = false }", "c", "audit.enabled is ignored"},
	} {
		inDir(t, map[string]string{"consul.hcl": tc.consul, "nomad.hcl": tc.nomad})
		c, warnings, err := Muster.Load([]string{"-dev", "-config-file", "consul.hcl", "-scheduler-config", "nomad.hcl"})
		if err != nil || c.Audit.Path != tc.path || !strings.Contains(fmt.Sprint(warnings), tc.warning) {
			t.Errorf("%+v: got %v, %v", tc, warnings, err)
		}
	}
}
