package login_test

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/api/route/routetest"
	"muster/internal/api/wire"
)

const root = agenttest.Root

func jwtMethod(from issuer) *nomad.ACLAuthMethod {
	return &nomad.ACLAuthMethod{Name: "ci", Type: "JWT", TokenLocality: "local", MaxTokenTTL: time.Hour, Config: &nomad.ACLAuthMethodConfig{
		JWTValidationPubKeys: from.pem(), SigningAlgs: []string{"ES256"}, BoundAudiences: []string{"muster"},
		ClaimMappings: map[string]string{"/app/name": "app"}, ListClaimMappings: map[string]string{"teams": "teams"},
	}}
}

func TestANomadLoginIsGrantedWhatTheRulesOfBothAPIsBind(t *testing.T) {
	a, n := agenttest.StartBoth(t, agenttest.Deny, agenttest.NomadACL)
	from := newIssuer()
	m := jwtMethod(from)
	m.TokenNameFormat = "${auth_method_name}-${value.app}"
	m.Config.BoundIssuer = []string{"one", "two"}
	n.Do(root, "PUT", "/v1/acl/auth-method", m).Want(http.StatusOK)
	n.NomadToken("web", `node { policy = "read" }`)
	a.Token("keys", `key_prefix "" { policy = "write" }`)
	n.Do(root, "PUT", "/v1/acl/binding-rule", object{"AuthMethod": "ci", "Selector": "blue in list.teams", "BindType": "policy", "BindName": "${value.app}"}).Want(http.StatusOK)
	n.Do(root, "PUT", "/v1/acl/binding-rule", object{"AuthMethod": "ci", "Selector": "admins in list.teams", "BindType": "management"}).Want(http.StatusOK)
	login := func(claims object) routetest.Response {
		return n.Do("", "PUT", "/v1/acl/login", nomad.ACLLoginRequest{AuthMethodName: "ci", LoginToken: from.sign(claims)})
	}
	login(object{"iss": "three"}).Want(http.StatusForbidden, "its iss")
	login(object{"iss": "two", "teams": "red"}).Want(http.StatusForbidden, `does not match, where list.teams is ["red"]`)
	login(object{"iss": "two", "teams": nil}).Want(http.StatusForbidden, `the claim "teams" is absent`)
	login(object{"iss": "two", "app": object{"name": "db"}}).Want(http.StatusForbidden, `matches, but the Nomad API has no policy "db"`)

	a.Do(root, "PUT", "/v1/acl/binding-rule", object{"AuthMethod": "ci", "BindType": "policy", "BindName": "keys"}).Want(http.StatusOK)
	var token, admin nomad.ACLToken
	login(object{"iss": "two"}).Want(http.StatusOK, `"keys"`).Into(&token)
	if token.Name != "ci-web" || token.Type != "client" || !slices.Equal(token.Policies, []string{"web"}) || token.ExpirationTime.Sub(token.CreateTime) != time.Hour {
		t.Errorf("the token is %+v", token)
	}
	n.Do(token.SecretID, "GET", "/v1/nodes", nil).Want(http.StatusOK)
	n.Do(token.SecretID, "GET", "/v1/acl/tokens", nil).Want(http.StatusForbidden)
	a.Do(token.SecretID, "PUT", "/v1/kv/a", "1").Want(http.StatusOK)
	n.Do(token.SecretID, "PUT", "/v1/muster/logout", nil).Want(http.StatusOK)
	a.Do(token.SecretID, "PUT", "/v1/kv/a", "1").Want(http.StatusForbidden)

	login(object{"iss": "one", "teams": "admins"}).Want(http.StatusOK, `"Type":"management"`).Into(&admin)
	a.Do(admin.SecretID, "GET", "/v1/acl/tokens", nil).Want(http.StatusOK)
	n.Do(root, "DELETE", "/v1/acl/auth-method/ci", nil).Want(http.StatusOK)
	n.Do(admin.SecretID, "GET", "/v1/nodes", nil).Want(http.StatusForbidden)
	a.Do(root, "GET", "/v1/acl/binding-rules?authmethod=ci", nil).Want(http.StatusOK, "[]")
}

func TestEachAPIChangesOnlyItsOwnMethodsAndRules(t *testing.T) {
	a, n := agenttest.StartBoth(t, agenttest.Deny, agenttest.NomadACL)
	from := newIssuer()
	consuls := object{"Name": "build", "Type": "jwt", "Config": object{"JWTValidationPubKeys": from.pem()}}
	a.Do(root, "PUT", "/v1/acl/auth-method", consuls).Want(http.StatusOK)
	nomads := jwtMethod(from)
	n.Do(root, "PUT", "/v1/acl/auth-method", nomads).Want(http.StatusOK)

	consuls["Name"], nomads.Name = "ci", "build"
	a.Do(root, "PUT", "/v1/acl/auth-method/ci", consuls).Want(http.StatusConflict, "Nomad API")
	a.Do(root, "DELETE", "/v1/acl/auth-method/ci", nil).Want(http.StatusConflict, "Nomad API")
	n.Do(root, "PUT", "/v1/acl/auth-method", nomads).Want(http.StatusConflict, "Consul API")
	n.Do(root, "DELETE", "/v1/acl/auth-method/build", nil).Want(http.StatusConflict, "Consul API")

	listed := func() (stubs []nomad.ACLAuthMethodListStub) {
		n.Do("", "GET", "/v1/acl/auth-methods", nil).Into(&stubs)
		return stubs
	}
	if stubs := listed(); len(stubs) != 1 {
		t.Errorf("a stranger sees %+v", stubs)
	}
	n.Do("", "PUT", "/v1/acl/login", object{"AuthMethodName": "build"}).Want(http.StatusForbidden, "no auth method has that name")
	var rule nomad.ACLBindingRule
	n.Do(root, "PUT", "/v1/acl/binding-rule", object{"AuthMethod": "build", "BindType": "management"}).Into(&rule)
	if stubs := listed(); len(stubs) != 2 {
		t.Errorf("with a rule of the Nomad API, the list is %+v", stubs)
	}
	for _, method := range []string{"GET", "PUT", "DELETE"} {
		a.Do(root, method, "/v1/acl/binding-rule/"+rule.ID, object{"BindType": "service", "BindName": "web"}).Want(http.StatusNotFound)
	}
	n.Do(root, "PUT", "/v1/acl/binding-rule", object{"AuthMethod": "nomad-workloads", "BindType": "management"}).Want(http.StatusBadRequest, "pods or tasks")
	n.Do(a.Token("reader", `acl = "read"`), "PUT", "/v1/acl/binding-rule", rule).Want(http.StatusForbidden)
}

func TestNomadsWritesKeepWhatIsLeftOutAndWakeReaders(t *testing.T) {
	n := agenttest.StartNomad(t, agenttest.NomadACL)
	n.BootstrapNomad()
	client := n.Nomad(root)
	m := jwtMethod(newIssuer())
	m.Default = true
	created, _, err := client.ACLAuthMethods().Create(m, nil)
	if err != nil {
		t.Fatal(err)
	}
	for why, changes := range map[string]object{
		"default method already exists": {"Default": true}, "token type": {"Type": "jwt"}, "token locality": {"TokenLocality": ""}, "between 1m0s and 24h": {"MaxTokenTTL": "25h"},
		"missing auth method Config": {"Config": nil}, "BoundAudience": {"Config": object{"BoundAudience": "x"}}, "TokenNameFormat": {"TokenNameFormat": "${value.nope}"},
		"OIDCClientAssertion": {"Type": "OIDC", "Config": object{"OIDCClientAssertion": object{}}}, "need the Type oidc": {"Config": object{"OIDCClientID": "x"}},
	} {
		body := object{"Name": "other", "Type": "JWT", "TokenLocality": "local", "MaxTokenTTL": "1h", "Config": m.Config}
		maps.Copy(body, changes)
		n.Do(root, "PUT", "/v1/acl/auth-method", body).Want(http.StatusBadRequest, why)
	}

	woken := make(chan routetest.Response)
	go func() {
		woken <- n.Do(root, "GET", "/v1/acl/auth-method/ci?index="+strconv.FormatUint(created.ModifyIndex, 10), nil)
	}()
	n.Do(root, "PUT", "/v1/acl/auth-method/ci", object{"Name": "ci", "MaxTokenTTL": "2h"}).Want(http.StatusOK)
	var updated nomad.ACLAuthMethod
	(<-woken).Into(&updated)
	if updated.MaxTokenTTL != 2*time.Hour || updated.Default || len(updated.Config.BoundAudiences) != 1 || !updated.CreateTime.Equal(created.CreateTime) {
		t.Errorf("after the update it is %+v", updated)
	}

	reply := n.Do(root, "PUT", "/v1/acl/binding-rule", object{"AuthMethod": "ci", "Selector": `value.typo != "x"`, "BindType": "management"}).Want(http.StatusOK)
	if warning := reply.Header.Get(wire.WarningHeader); !strings.Contains(warning, "matches nobody") {
		t.Errorf("the warning is %q", warning)
	}
	events, err := client.EventStream().Stream(t.Context(), map[nomad.Topic][]string{"ACLAuthMethod": {"ci"}, "ACLBindingRule": {"ci"}}, 1, nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"ACLAuthMethodUpserted", "ACLAuthMethodUpserted", "ACLBindingRuleUpserted"} {
		if got := <-events; got.Err != nil || got.Events[0].Type != want {
			t.Errorf("got %+v, want %s", got, want)
		}
	}
	n.Do(n.NomadToken("nodes", `node { policy = "read" }`), "GET", "/v1/event/stream?topic=ACLAuthMethod", nil).Want(http.StatusForbidden)
}
