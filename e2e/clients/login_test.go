//go:build clients

package clients_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	vault "github.com/hashicorp/vault/api"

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

func TestVaultAsTheOIDCProvider(t *testing.T) {
	s := newVaultSetup(t)
	write := func(path, body string) *vault.Secret {
		t.Helper()
		written, err := s.vault.Logical().WriteBytes(path, []byte(body))
		s.must(err)
		return written
	}
	write("sys/auth/userpass", `{"type": "userpass"}`)
	write("auth/userpass/users/ann", `{"password": "secret"}`)
	user := write("auth/userpass/login/ann", `{"password": "secret"}`).Auth
	write("identity/group", fmt.Sprintf(`{"name": "shop", "member_entity_ids": [%q]}`, user.EntityID))
	write("identity/oidc/scope/groups", `{"template": "{\"groups\": {{identity.entity.groups.names}} }"}`)
	write("identity/oidc/provider/default", `{"allowed_client_ids": ["*"], "scopes_supported": ["groups"]}`)
	browser, err := s.vault.Clone()
	s.must(err)
	browser.SetToken(user.ClientToken)

	a := agenttest.Start(t, agenttest.Deny)
	for _, kind := range []string{"confidential", "public"} {
		write("identity/oidc/client/"+kind, fmt.Sprintf(`{"client_type": %q, "redirect_uris": [%q], "assignments": ["allow_all"]}`, kind, oidctest.Callback))
		client, err := s.vault.Logical().Read("identity/oidc/client/" + kind)
		s.must(err)
		a.Do(root, "PUT", "/v1/acl/auth-method", api.ACLAuthMethod{Name: kind, Type: "oidc", MaxTokenTTL: time.Hour, Config: map[string]any{
			"OIDCDiscoveryURL": s.vault.Address() + "/v1/identity/oidc/provider/default", "OIDCClientID": client.Data["client_id"], "OIDCClientSecret": client.Data["client_secret"],
			"OIDCScopes": []string{"groups"}, "AllowedRedirectURIs": []string{oidctest.Callback}, "ListClaimMappings": map[string]string{"groups": "groups"},
		}}).Want(http.StatusOK)
		a.Do(root, "PUT", "/v1/acl/binding-rule", api.ACLBindingRule{AuthMethod: kind, Selector: "shop in list.groups", BindType: "service", BindName: "shop"}).Want(http.StatusOK)

		authURL, _, err := a.Client("").ACL().OIDCAuthURL(&api.ACLOIDCAuthURLParams{AuthMethod: kind, RedirectURI: oidctest.Callback}, nil)
		s.must(err)
		asked, err := url.Parse(authURL)
		s.must(err)
		reply, err := browser.Logical().ReadRawWithData("identity/oidc/provider/default/authorize", asked.Query()) // as Vault's own page does
		s.must(err)
		back := api.ACLOIDCCallbackParams{AuthMethod: kind}
		s.must(json.NewDecoder(reply.Body).Decode(&back))
		s.must(reply.Body.Close())
		a.Do("", "POST", "/v1/acl/oidc/callback", back).Want(http.StatusOK, `"ServiceName":"shop"`, user.EntityID)
	}
}
