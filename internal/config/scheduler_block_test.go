package config

import (
	"strings"
	"testing"
)

func loadBoth(p Program, text string) (*Config, error) {
	c, _, err := p.Load([]string{"-data-dir", "data", "-bind", "127.0.0.1", "-hcl", text})
	return c, err
}

func TestTheSchedulerBlockHoldsNomadsSettings(t *testing.T) {
	const server = "server = true, bootstrap = true, acl { enabled = true }\n"
	for _, text := range []string{
		server + `scheduler { region = "eu", client { enabled = true } }`,
		server + "Scheduler { region = \"eu\" }\r\nscheduler { client { enabled = true } }",
		`{"server": true, "bootstrap": true, "acl": {"enabled": true}, "scheduler": [{"region": "eu", "client": {"enabled": true}}]}`,
	} {
		c, err := loadBoth(Muster, text)
		if err != nil || c.Scheduler.Region != "eu" || !c.Scheduler.Server.Enabled || !c.Scheduler.Client.Enabled {
			t.Errorf("%s: %v", text, err)
		}
	}
	if c, err := loadBoth(Muster, server+"scheduler {}"); err != nil || c.Scheduler == nil {
		t.Errorf("an empty block: %v", err)
	}
	for text, want := range map[string]string{
		"scheduler {\n  regoin = 1\n}":             `line 3: unknown key "regoin"`,
		"scheduler = true":                         "line 2: scheduler must be a block",
		"scheduler { acl { enabled = false } }":    "line 2: acl.enabled must be true",
		"scheduler { server { enabled = false } }": "server.enabled",
	} {
		if _, err := loadBoth(Muster, server+text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
	if _, err := loadBoth(Consul, server+"scheduler {}"); err == nil || !strings.Contains(err.Error(), "needs `muster agent`") {
		t.Errorf("as consul: %v", err)
	}
}

func TestAManagedAgentRefusesTheKeysThatItWouldIgnore(t *testing.T) {
	const managed = "server = true, cluster { managed = true }, acl { enabled = true }\n"
	for text, want := range map[string]string{
		`bootstrap_expect = 3`:                    "bootstrap_expect cannot be set",
		`retry_join_wan = ["10.0.0.1"]`:           "one datacenter",
		`verify_incoming = false`:                 "cannot be set with cluster.managed",
		`tls { defaults { ca_file = "ca.pem" } }`: "use tls.https",
		`acl { enabled = false }`:                 "needs acl.enabled",
		`cluster { certificate_ttl = "8760h" }`:   "must be from",
		`datacenter = "node"`:                     `cannot be "node"`,
		`scheduler { name = "other" }`:            "a machine has one name",
	} {
		if _, err := loadBoth(Muster, managed+text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}
