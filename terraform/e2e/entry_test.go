//go:build clients

package e2e_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/lib/tlsconf/tlstest"
)

func TestConfigEntriesOfEveryKind(t *testing.T) {
	t.Parallel()
	a := agenttest.Start(t, agenttest.Deny)
	files := tlstest.NewCA(t).Issue("shop")
	config := strings.NewReplacer(`file("cert.pem")`, fmt.Sprintf("file(%q)", files.CertFile), `file("key.pem")`, fmt.Sprintf("file(%q)", files.KeyFile)).
		Replace(fixture(t, "entries.tf"))
	ids := map[string]string{"muster_config_entry.proxies": "proxy-defaults/global", "muster_config_entry.certificate": "inline-certificate/shop"}
	for _, match := range regexp.MustCompile(`(?m)^    ("(.*?)") +=`).FindAllStringSubmatch(config, -1) {
		ids["muster_config_entry.each["+match[1]+"]"] = match[2]
	}
	_, kinds, _ := strings.Cut(a.Do(root, "GET", "/v1/config/none", nil).Body, "is none of ")
	if n := len(strings.Fields(kinds)) - 1; n != len(ids) { // One word is "and".
		t.Fatalf("the test has %d kinds, and the server %d: %s", len(ids), n, kinds)
	}
	key, err := os.ReadFile(files.KeyFile)
	if err != nil {
		t.Fatal(err)
	}
	keyLine := strings.Split(string(key), "\n")[1]

	p := newProject(t, a.URL(), nowhere, config)
	p.token = a.Token("mesh", `mesh = "write", service "api" { policy = "write" }`)
	p.fails("plan", refused, `'intention:write' on "api"`, `'service:read' on "v2"`)
	p.token = root
	hides(t, p.must("apply"), keyLine)
	p.edit(`{ name = "web", action = "allow" }, { name = "cron", action = "allow" }`, `{ Name = "cron", Action = "allow" }, { Name = "web", Action = "allow" }`, `"90s"`, `"1m30s"`)
	p.settled()

	t.Log("drift")
	change(a, "PUT", "/v1/connect/intentions/exact?source=stray&destination=api", `{"Action": "allow"}`)
	change(a, "DELETE", "/v1/config/service-router/api", nil)
	heir := newProject(t, a.URL(), nowhere, config)
	heir.fails("apply", "service-intentions/api exists already: import it")
	says(t, p.must("apply"), "stray", "0 added, 1 changed, 0 destroyed")
	hides(t, a.Do(root, "GET", "/v1/config/service-intentions/api", nil).Body, "stray")

	t.Log("import")
	heir = newProject(t, a.URL(), nowhere, config)
	heir.write("import.tf", importing(ids))
	out := heir.must("apply")
	says(t, out, "15 imported, 0 added, 1 changed, 0 destroyed") // The private key is in no reply.
	hides(t, out, keyLine)
	heir.write("import.tf", "")
	heir.settled()

	p.edit("private_key = file", "# file", "{ Certificate =", `{ private_key = "x", Certificate =`, `\"Meta\"`, `\"Mtea\": 1, \"Meta\"`)
	p.fails("plan", "give the key as private_key", `unknown key "Mtea"`)
	says(t, heir.must("destroy"), "15 destroyed")
	lacks(a, "/v1/config/proxy-defaults/global", "/v1/config/inline-certificate/shop")
}
