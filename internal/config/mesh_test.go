package config

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"muster/internal/lib/tlsconf/tlstest"
	"muster/internal/mesh/ca"
	"muster/internal/mesh/entry"
)

func TestMeshMistakesAreNamed(t *testing.T) {
	const client = "server = false, bootstrap = false\n"
	for hcl, want := range map[string]string{
		"\nconnect { ca_config { leaf_cert_ttl = \"1m\" } }":                    "line 2: connect.ca_config is not valid: LeafCertTTL",
		`connect { ca_config { root_cert = "x" } }`:                             "needs private_key",
		`default_intention_policy = "maybe"`:                                    "must be one of",
		"config_entries { bootstrap {\nkind = \"sameness-group\" } }":           "line 2: the kind sameness-group",
		`config_entries { bootstrap = ["mesh"] }`:                               "expected a block",
		`config_entries { bootstrap = [{ kind = "mesh" }, { kind = "mesh" }] }`: "twice",
		`auto_encrypt { tls = true }`:                                           "is for client agents",
		`auto_encrypt { allow_tls = true }`:                                     "needs cert_file",
		client + `auto_encrypt { tls = true }`:                                  "auto_encrypt.tls needs ca_file",
		client + `auto_encrypt { tls = true, dns_san = ["server.dc1.consul"] }`: "server's name",
		client + `auto_encrypt { tls = true, ip_san = ["host"] }`:               "auto_encrypt.ip_san",
	} {
		if _, _, err := Load([]string{"-dev", "-hcl", hcl}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot %v, want %s", hcl, err, want)
		}
	}
}

func TestTheCAsKeyDoesNotPrint(t *testing.T) {
	key, err := os.ReadFile(tlstest.NewCA(t).KeyFile)
	if err != nil {
		t.Fatal(err)
	}
	c, _ := mustLoad(t, "-dev", "-hcl", fmt.Sprintf("connect { ca_config { private_key = %q } }", key))
	text, err := json.Marshal(c)
	if err != nil || c.Connect.CAConfig.PrivateKey == "" || strings.Contains(fmt.Sprintf("%s %+v", text, c), "PRIVATE KEY") {
		t.Errorf("%v: %s", err, text)
	}
}

func TestTheIntentionDefaultFollowsACLsUnlessSet(t *testing.T) {
	const deny = "acl { enabled = true, default_policy = \"deny\" }\n"
	for hcl, want := range map[string]bool{
		`acl { enabled = true }`: true, deny: false, deny + `default_intention_policy = "Allow"`: true, `default_intention_policy = "deny"`: false,
	} {
		if c, _ := mustLoad(t, "-dev", "-hcl", hcl); c.IntentionsAllow() != want {
			t.Errorf("%s: want %v", hcl, want)
		}
	}
}

func TestTheMeshExamplesLoad(t *testing.T) {
	example := func(language string) []byte {
		_, text, _ := strings.Cut(page(t, "mesh.md"), "```"+language+"\n")
		text, _, _ = strings.Cut(text, "```")
		return []byte(text)
	}
	if _, warnings, err := entry.Parse(example("hcl")); err != nil || warnings != nil {
		t.Error(warnings, err)
	}
	if _, warnings, err := ca.ParseConfiguration(example("json")); err != nil || warnings != nil {
		t.Error(warnings, err)
	}
}
