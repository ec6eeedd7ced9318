//go:build clients

package e2e_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/auth/login/oidcauth/oidctest"
)

// A signOn is a cluster with both APIs, and an identity provider.
type signOn struct {
	consul, nomad agenttest.API
	idp           oidctest.Provider
}

func startSignOn(t *testing.T) signOn {
	consul, nomad := agenttest.StartBoth(t, agenttest.Deny, agenttest.NomadACL)
	return signOn{consul.API, nomad, oidctest.Start(t)}
}

// project returns a project that has the example module in ./team, and the provider's settings in variables.
func (s signOn) project(t *testing.T, config string) *project {
	p := newProject(t, s.consul.URL(), s.nomad.URL(), "")
	if err := os.CopyFS(filepath.Join(p.dir, "team"), os.DirFS("../../examples/team")); err != nil {
		t.Fatal(err)
	}
	p.env = []string{"TF_VAR_issuer=" + s.idp.Issuer(), "TF_VAR_client_id=" + s.idp.ClientID, "TF_VAR_client_secret=" + s.idp.ClientSecret}
	p.configure(config)
	p.must("get")
	return p
}

// login signs a member of group in, and returns the token's secret.
func (s signOn) login(t *testing.T, method, group string) (string, error) {
	s.idp.Next("member", group)
	auth := s.nomad.Nomad("").ACLAuth()
	begun, _, err := auth.GetAuthURL(&nomad.ACLOIDCAuthURLRequest{AuthMethodName: method, RedirectURI: oidctest.Callback, ClientNonce: "nonce"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	back := s.idp.SignIn(begun.AuthURL).Query()
	token, _, err := auth.CompleteAuth(&nomad.ACLOIDCCompleteAuthRequest{
		AuthMethodName: method, RedirectURI: oidctest.Callback, ClientNonce: "nonce", State: back.Get("state"), Code: back.Get("code"),
	}, nil)
	if err != nil {
		return "", err
	}
	return token.SecretID, nil
}

// teamJob returns the body of a job that runs nothing, and would register a service.
func teamJob(namespace, service, driver string) string {
	return fmt.Sprintf(`{"Job": {"ID": "app", "Namespace": %q, "TaskGroups": [{"Name": "app", "Count": 0, "Services": [{"Name": %q}],
		"Tasks": [{"Name": "app", "Driver": %q, "Config": {"command": "/bin/true"}}]}]}}`, namespace, service, driver)
}

func TestATeamsMembersHaveItsRightsAndNoOthers(t *testing.T) {
	t.Parallel()
	s := startSignOn(t)
	p := s.project(t, fixture(t, "logins.tf"))
	hides(t, p.must("apply"), s.idp.ClientSecret)
	p.settled()
	if _, err := s.login(t, "sso", "visitors"); err == nil {
		t.Error("a stranger has logged in")
	}
	member, err := s.login(t, "sso", `/Teams/Shop "EU"`)
	if err != nil {
		t.Fatal(err)
	}
	const allow = `{"Action": "allow"}`
	const items = `{"Items": {"a": "b"}}`
	for _, c := range []struct {
		api           agenttest.API
		request, body string
		want          int
	}{
		{s.consul, "PUT /v1/kv/shop/colour", "red", http.StatusOK},
		{s.consul, "PUT /v1/kv/shopping/colour", "red", http.StatusForbidden},
		{s.consul, "GET /v1/kv/bank/colour", "", http.StatusForbidden},
		{s.consul, "PUT /v1/agent/service/register", `{"Name": "basket"}`, http.StatusOK},
		{s.consul, "PUT /v1/agent/service/register", `{"Name": "bank"}`, http.StatusForbidden},
		{s.consul, "GET /v1/discovery-chain/bank", "", http.StatusOK},
		{s.consul, "GET /v1/discovery-chain/vault", "", http.StatusForbidden},
		{s.consul, "PUT /v1/connect/intentions/exact?source=bank&destination=shop", allow, http.StatusOK},
		{s.consul, "PUT /v1/connect/intentions/exact?source=shop&destination=bank", allow, http.StatusForbidden},
		{s.consul, "GET /v1/acl/tokens", "", http.StatusForbidden},
		{s.nomad, "PUT /v1/jobs", teamJob("shop", "shop", "exec"), http.StatusOK},
		{s.nomad, "PUT /v1/jobs", teamJob("shop", "bank", "exec"), http.StatusForbidden},
		{s.nomad, "PUT /v1/jobs", teamJob("bank", "shop", "exec"), http.StatusForbidden},
		{s.nomad, "PUT /v1/jobs", teamJob("shop", "shop", "raw_exec"), http.StatusBadRequest},
		{s.nomad, "PUT /v1/var/db?namespace=shop", items, http.StatusOK},
		{s.nomad, "GET /v1/var/db?namespace=bank", "", http.StatusForbidden},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		if reply := c.api.Do(member, method, path, c.body); reply.Status != c.want {
			t.Errorf("%s %s: got %d %s, want %d", c.request, c.body, reply.Status, reply.Body, c.want)
		}
	}

	t.Log("a member's plan sees that a job has another team's service")
	own := newProject(t, nowhere, s.nomad.URL(), fmt.Sprintf("resource \"muster_job\" \"app\" {\n jobspec = %q\n}\n", teamJob("shop", "bank", "exec")))
	own.nomadToken = member
	own.fails("plan", refused, `'service:write' on "bank"`)

	p.edit(`"basket"`, `"x\" { policy = \"write\" } service_prefix \""`)
	p.fails("plan", "Use lower-case letters")
}

func TestAuthMethodsAndBindingRulesLiveAndDie(t *testing.T) {
	t.Parallel()
	s := startSignOn(t)
	sso, _, _ := strings.Cut(fixture(t, "logins.tf"), "module ")
	config := sso + fixture(t, "methods.tf")
	p := s.project(t, config)
	p.token = s.consul.Token("reader", `acl = "read"`)
	p.nomadToken = p.token
	reader := p.token
	if out := p.fails("plan", refused); strings.Count(out, refused) != 3 {
		t.Errorf("not every method is refused:\n%s", out)
	}
	p.token, p.nomadToken = root, root
	hides(t, p.must("apply"), "hunter2", s.idp.ClientSecret)
	p.token = reader // to which the Kubernetes method's secret is hidden too
	p.settled()
	p.token = root
	consulRule, nomadRule := p.attribute("muster_acl_binding_rule.pods", "id"), p.attribute("muster_nomad_acl_binding_rule.admins", "id")

	t.Log("drift")
	change := func(api agenttest.API, path, body string) { api.Do(root, "PUT", path, body).Want(http.StatusOK) }
	change(s.consul, "/v1/acl/auth-method/pods", `{"Type": "kubernetes", "Config": {"Host": "127.0.0.1:1", "ServiceAccountJWT": "hunter3"}}`)
	change(s.consul, "/v1/acl/binding-rule/"+consulRule, `{"BindType": "service", "BindName": "any"}`)
	change(s.nomad, "/v1/acl/binding-rule/"+nomadRule, `{"Selector": ""}`)
	change(s.nomad, "/v1/acl/auth-method/admins", `{"Name": "admins", "Config": {"OIDCDiscoveryURL": "http://127.0.0.1:1", "OIDCClientID": "other"}}`)
	out := p.must("apply")
	says(t, out, "0 added, 4 changed, 0 destroyed")
	hides(t, out, "hunter", s.idp.ClientSecret)
	says(t, s.consul.Do(root, "GET", "/v1/acl/binding-rule/"+consulRule, nil).Body, "== shop", "${serviceaccount.name}")
	if _, err := s.login(t, "admins", "visitors"); err == nil {
		t.Error("a stranger has logged in")
	}
	admin, err := s.login(t, "admins", "admins")
	if err != nil {
		t.Fatal(err)
	}

	t.Log("import")
	heir := s.project(t, config)
	heir.nomadToken = admin
	heir.fails("apply -target=muster_nomad_acl_auth_method.admins", "exists already: import it")
	heir.write("import.tf", importing(map[string]string{
		"muster_acl_auth_method.sso": "sso", "muster_acl_auth_method.pods": "pods", "muster_acl_binding_rule.pods": consulRule,
		"muster_nomad_acl_auth_method.admins": "admins", "muster_nomad_acl_binding_rule.admins": nomadRule,
	}))
	says(t, heir.must("apply"), "5 imported, 0 added, 2 changed, 0 destroyed") // The client secrets are in no reply.

	heir.edit("{ Host =", "{ Hots =")
	heir.fails("validate", `unknown field "Hots"`)
	heir.edit("Hots", "serviceaccountjwt")
	heir.fails("validate", "give a secret as oidc_client_secret or service_account_jwt")
	says(t, p.must("destroy"), "5 destroyed")
	s.nomad.Do(admin, "GET", "/v1/acl/tokens", nil).Want(http.StatusForbidden)
}
