//go:build browser

package console_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/auth/login/oidcauth/oidctest"
)

func TestSingleSignOnOnEitherPort(t *testing.T) {
	t.Parallel()
	consul, nomad := startBoth(t, agenttest.Deny, agenttest.NomadACL)
	provider := oidctest.Start(t)
	redirects := []string{originOf(consul.API) + "/ui/", originOf(nomad) + "/ui/"}
	put(consul.API, "/v1/acl/auth-method", fmt.Sprintf(`{"Name": "sso", "DisplayName": "Work", "Type": "oidc", "MaxTokenTTL": "1h", "Config": %s}`, provider.Config(redirects...)))
	consul.Token("keys", `key_prefix "" { policy = "read" }`)
	put(consul.API, "/v1/kv/greeting", "hello")
	put(consul.API, "/v1/acl/binding-rule", `{"AuthMethod": "sso", "Selector": "design in list.groups", "BindType": "policy", "BindName": "keys"}`)
	for _, port := range []agenttest.API{consul.API, nomad} {
		b := browse(t, port)
		provider.Next("sam", "sales")
		b.open("sign-in")
		b.click("Sign in with Work")
		b.awaitReturn(`list.groups is ["sales"]`)

		b.open("keys")
		b.click("Sign in")
		b.click("Sign in with Work")
		b.awaitReturn("greeting")
		if address := eval[string](b, "return location.href"); strings.Contains(address, "code=") {
			t.Errorf("the address is still %s", address)
		}
		secret := eval[string](b, `return sessionStorage.getItem('muster-token')`)
		consul.Do(secret, "GET", "/v1/kv/greeting", nil).Want(http.StatusOK)
		b.click("Sign out")
		agenttest.Eventually(t, "the token's end", func() bool { return consul.Do(secret, "GET", "/v1/kv/greeting", nil).Status == http.StatusForbidden })
	}
}

// awaitReturn waits for the page to hold a fragment. A script fails while the tab is between pages.
func (b *browser) awaitReturn(fragment string) {
	b.Helper()
	b.until(func() error {
		var text string
		err := b.command("POST", "/execute/sync", object{"script": "return document.body.innerText", "args": []any{}}, &text)
		if err == nil && !strings.Contains(text, fragment) {
			return fmt.Errorf("want %q in %q", fragment, text)
		}
		return err
	})
}
