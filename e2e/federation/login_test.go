package federation_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
	"muster/internal/auth/login/oidcauth/oidctest"
	"muster/internal/config"
)

func TestAGlobalLoginsNomadPoliciesStayInThePrimary(t *testing.T) {
	t.Parallel()
	start := func(ports agenttest.Ports, wan, acls string) (*agenttest.Agent, agenttest.API) {
		scheduler := agenttest.API{T: t, Ports: agenttest.ReservePorts(t)}
		file := agenttest.File(t, fmt.Sprintf("ports { http = %d }\n%s\n%s", scheduler.Ports.HTTP, agenttest.NomadServer, agenttest.NomadACL))
		a := agenttest.RunAs(t, config.Muster, ports, "-server", "-bootstrap", "-data-dir", t.TempDir(), "-node", "alpha",
			"-hcl", ports.HCL(), "-hcl", wan, "-hcl", acls, "-scheduler-config", file)
		a.AwaitLeader()
		return a, scheduler
	}
	first, second := agenttest.ReservePorts(t), agenttest.ReservePorts(t)
	dc1, nomad1 := start(first, first.WAN("dc1"), agenttest.Deny)
	dc2, nomad2 := start(second, second.WAN("dc2", first), agenttest.DenyAbroad)
	dc2.AwaitCopy()
	nomad1.NomadToken("ops", `node { policy = "read" }`)
	nomad2.NomadToken("ops", `node { policy = "write" }`)

	provider := oidctest.Start(t)
	method := fmt.Sprintf(`{"Name": "sso", "Type": "oidc", "MaxTokenTTL": "1h", "TokenLocality": "global", "Config": %s}`, provider.Config())
	dc1.Do(root, "PUT", "/v1/acl/auth-method", method).Want(http.StatusOK)
	nomad1.Do(root, "PUT", "/v1/acl/binding-rule", `{"AuthMethod": "sso", "BindType": "policy", "BindName": "ops"}`).Want(http.StatusOK)
	var begun struct{ AuthURL string }
	dc1.Do("", "POST", "/v1/acl/oidc/auth-url", api.ACLOIDCAuthURLParams{AuthMethod: "sso", RedirectURI: oidctest.Callback}).Into(&begun)
	back := provider.SignIn(begun.AuthURL).Query()
	var made api.ACLToken
	dc1.Do("", "POST", "/v1/acl/oidc/callback", api.ACLOIDCCallbackParams{AuthMethod: "sso", State: back.Get("state"), Code: back.Get("code")}).Into(&made)

	nomad1.Do(made.SecretID, "GET", "/v1/nodes", nil).Want(http.StatusOK)
	nomad2.Do(made.SecretID, "GET", "/v1/nodes", nil).Want(http.StatusForbidden)
	agenttest.Eventually(t, "the token's copy", func() bool {
		return dc2.Do(root, "GET", "/v1/acl/token/"+made.AccessorID, nil).Status == http.StatusOK
	})
	nomad2.Do(made.SecretID, "GET", "/v1/nodes", nil).Want(http.StatusForbidden)
}
