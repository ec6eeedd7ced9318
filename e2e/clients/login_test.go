//go:build clients

package clients_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/auth/login/oidcauth/oidctest"
)

func TestNomadsOwnLoginGivesATokenForBothAPIs(t *testing.T) {
	consul, nomad := agenttest.StartBoth(t, agenttest.Deny, agenttest.NomadACL)
	provider := oidctest.Start(t)
	consul.Token("keys", `key_prefix "" { policy = "write" }`)
	nomad.NomadToken("nodes", `node { policy = "read" }`)

	// This stands in for the desktop, and leaves the address in a file for the test to visit.
	desktop := t.TempDir()
	opened := filepath.Join(desktop, "opened")
	script := fmt.Sprintf("#!/bin/sh\necho \"$1\" >%[1]s.new && mv %[1]s.new %[1]s\n", opened)
	if err := os.WriteFile(filepath.Join(desktop, "xdg-open"), []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	command := func(token string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), "nomad", args...)
		cmd.Env = []string{"NOMAD_ADDR=" + nomad.URL(), "NOMAD_TOKEN=" + token, "PATH=" + desktop + ":" + os.Getenv("PATH")}
		return cmd
	}
	for _, args := range []string{
		"acl auth-method create -name sso -type OIDC -token-locality local -max-token-ttl 1h -config @" + write(t, "sso.json", provider.Config()),
		"acl auth-method update -default sso",
		"acl binding-rule create -auth-method sso -bind-type policy -bind-name nodes",
	} {
		if out, err := command(root, strings.Fields(args)...).CombinedOutput(); err != nil || bytes.Contains(out, []byte(provider.ClientSecret)) {
			t.Fatalf("nomad %s: %v\n%s", args, err, out)
		}
	}
	consul.Do(root, "PUT", "/v1/acl/binding-rule", `{"AuthMethod": "sso", "BindType": "policy", "BindName": "keys"}`).Want(http.StatusOK)

	var out bytes.Buffer
	login := command("", "login", fmt.Sprint("-oidc-callback-addr=localhost:", agenttest.ReservePorts(t).HTTP))
	login.Stdout, login.Stderr = &out, &out
	if err := login.Start(); err != nil {
		t.Fatal(err)
	}
	var authURL []byte
	agenttest.Eventually(t, "an address to open", func() bool {
		authURL, _ = os.ReadFile(opened)
		return len(authURL) > 0
	})
	get(provider.SignIn(strings.TrimSpace(string(authURL))).String())
	err := login.Wait()
	secret := regexp.MustCompile(`(?s)Successfully logged in via OIDC and sso.*Secret ID += (\S+)`).FindStringSubmatch(out.String())
	if err != nil || secret == nil {
		t.Fatalf("nomad login: %v\n%s", err, &out)
	}
	nomad.Do(secret[1], "GET", "/v1/nodes", nil).Want(http.StatusOK)
	consul.Do(secret[1], "PUT", "/v1/kv/a", "1").Want(http.StatusOK)
}
