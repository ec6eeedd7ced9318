package login_test

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/auth/login/oidcauth/oidctest"
)

// A site serves both APIs, and has the Consul API's auth method sso, which lets the group engineering write keys and read nodes.
type site struct {
	*agenttest.Agent
	scheduler agenttest.API
	provider  oidctest.Provider
}

func newSite(t *testing.T) site {
	a, n := agenttest.StartBoth(t, agenttest.Deny+"\nlog_level = \"debug\"", agenttest.NomadACL)
	s := site{a, n, oidctest.Start(t)}
	a.Do(root, "PUT", "/v1/acl/auth-method", s.method(nil)).Want(http.StatusOK)
	a.Token("keys", `key_prefix "" { policy = "write" }`)
	n.NomadToken("nodes", `node { policy = "read" }`)
	n.Do(root, "PUT", "/v1/acl/role", object{"Name": "nodes", "Policies": []object{{"Name": "nodes"}}}).Want(http.StatusOK)
	const selector = "engineering in list.groups"
	a.Do(root, "PUT", "/v1/acl/binding-rule", object{"AuthMethod": "sso", "Selector": selector, "BindType": "policy", "BindName": "keys"}).Want(http.StatusOK)
	n.Do(root, "PUT", "/v1/acl/binding-rule", object{"AuthMethod": "sso", "Selector": selector, "BindType": "role", "BindName": "nodes"}).Want(http.StatusOK)
	return s
}

func (s site) method(changes object) object {
	var config object
	_ = json.Unmarshal([]byte(s.provider.Config()), &config)
	maps.Copy(config, changes)
	return object{"Name": "sso", "Type": "oidc", "MaxTokenTTL": "1h", "TokenNameFormat": "${value.user}", "Config": config}
}

func (s site) configure(changes object) {
	s.Do(root, "PUT", "/v1/acl/auth-method/sso", s.method(changes)).Want(http.StatusOK)
}

func (s site) authURL() string {
	var begun struct{ AuthURL string }
	s.Do("", "POST", "/v1/acl/oidc/auth-url", api.ACLOIDCAuthURLParams{AuthMethod: "sso", RedirectURI: oidctest.Callback, ClientNonce: "mine"}).Into(&begun)
	return begun.AuthURL
}

func (s site) signIn(authURL string) api.ACLOIDCCallbackParams {
	back := s.provider.SignIn(authURL).Query()
	return api.ACLOIDCCallbackParams{AuthMethod: "sso", State: back.Get("state"), Code: back.Get("code"), ClientNonce: "mine"}
}

func (s site) wantBothAPIs(secret string) {
	s.T.Helper()
	s.Do(secret, "PUT", "/v1/kv/a", "1").Want(http.StatusOK)
	s.scheduler.Do(secret, "GET", "/v1/nodes", nil).Want(http.StatusOK)
	s.scheduler.Do(secret, "GET", "/v1/acl/tokens", nil).Want(http.StatusForbidden)
}

func TestAnOIDCLoginThroughEitherAPIWorksOnBoth(t *testing.T) {
	s := newSite(t)
	acls := s.Client("").ACL()
	authURL, _, err := acls.OIDCAuthURL(&api.ACLOIDCAuthURLParams{AuthMethod: "sso", RedirectURI: oidctest.Callback, ClientNonce: "mine", Meta: map[string]string{"host": "laptop"}}, nil)
	if err != nil || !strings.Contains(authURL, "code_challenge_method=S256") {
		t.Fatal(authURL, err)
	}
	token, _, err := acls.OIDCCallback(new(s.signIn(authURL)), nil)
	if err != nil {
		t.Fatal(err)
	}
	if token.ExpirationTime.Sub(token.CreateTime) != time.Hour || !strings.Contains(token.Description, `"1234567890": {"host":"laptop"}`) {
		t.Errorf("the token is %+v", token)
	}
	s.wantBothAPIs(token.SecretID)
	s.Do(root, "PUT", "/v1/acl/token/"+token.AccessorID, token).Want(http.StatusOK, `"NomadRoles"`)
	s.wantBothAPIs(token.SecretID)

	auth := s.scheduler.Nomad("").ACLAuth()
	const otherPort = "http://localhost:5000/oidc/callback"
	begun, _, err := auth.GetAuthURL(&nomad.ACLOIDCAuthURLRequest{AuthMethodName: "sso", RedirectURI: otherPort, ClientNonce: "mine"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	back := s.signIn(begun.AuthURL)
	end := nomad.ACLOIDCCompleteAuthRequest{AuthMethodName: "sso", RedirectURI: oidctest.Callback, ClientNonce: "mine", State: back.State, Code: back.Code}
	s.scheduler.Do("", "PUT", "/v1/acl/oidc/complete-auth", end).Want(http.StatusForbidden, "RedirectURI")
	end.RedirectURI, end.Iss = otherPort, "https://other.example"
	s.scheduler.Do("", "PUT", "/v1/acl/oidc/complete-auth", end).Want(http.StatusForbidden, "iss")
	end.Iss = s.provider.Issuer()
	second, _, err := auth.CompleteAuth(&end, nil)
	if err != nil || second.Name != "jane.doe" || len(second.Roles) != 1 {
		t.Fatal(second, err)
	}
	s.wantBothAPIs(second.SecretID)
}

func TestOIDCLoginsThatAreRefused(t *testing.T) {
	s := newSite(t)
	refused := func(end api.ACLOIDCCallbackParams, why string) {
		t.Helper()
		s.Do("", "POST", "/v1/acl/oidc/callback", end).Want(http.StatusForbidden, why)
	}
	s.Do("", "POST", "/v1/acl/oidc/auth-url", object{"AuthMethod": "sso", "RedirectURI": "https://other.example/"}).Want(http.StatusForbidden, "AllowedRedirectURIs")
	s.Do("", "POST", "/v1/acl/login", object{"AuthMethod": "sso", "BearerToken": "x"}).Want(http.StatusForbidden, "browser")

	authURL := s.authURL()
	first, again := s.signIn(authURL), s.signIn(authURL)
	junk := first
	junk.Code = "junk"
	refused(junk, "invalid_grant")
	s.Do("", "POST", "/v1/acl/oidc/callback", first).Want(http.StatusOK)
	refused(again, "the state has been used")

	// The code of one login is no use in another, whose PKCE verifier differs.
	mixed := s.signIn(s.authURL())
	mixed.Code = s.signIn(s.authURL()).Code
	refused(mixed, "invalid_grant")

	altered, _ := url.Parse(s.authURL())
	query := altered.Query()
	query.Set("nonce", "another")
	altered.RawQuery = query.Encode()
	refused(s.signIn(altered.String()), "its nonce")

	s.provider.Next("sam", "sales")
	refused(s.signIn(s.authURL()), `list.groups is ["sales"]`)

	early := s.signIn(s.authURL())
	s.configure(object{"BoundAudiences": []string{"other"}})
	refused(early, "has changed")
	refused(s.signIn(s.authURL()), "BoundAudiences")
	s.configure(object{"OIDCACRValues": []string{"mfa"}})
	refused(s.signIn(s.authURL()), "OIDCACRValues")
	s.configure(object{"JWTSupportedAlgs": []string{"ES256"}})
	refused(s.signIn(s.authURL()), "algorithm")
	s.configure(nil)
	s.provider.FastForward(-time.Hour)
	refused(s.signIn(s.authURL()), "expired")

	s.configure(object{"OIDCDiscoveryURL": "http://127.0.0.1:1"})
	s.Do("", "POST", "/v1/acl/oidc/auth-url", object{"AuthMethod": "sso", "RedirectURI": oidctest.Callback}).Want(http.StatusServiceUnavailable, "provider could not be asked")
}

func TestAClientSecretIsKeptAndNeverShown(t *testing.T) {
	s := newSite(t)
	var shown object
	reply := s.Do(root, "GET", "/v1/acl/auth-method/sso", nil)
	reply.Into(&shown)
	shown["Config"].(object)["VerboseOIDCLogging"] = true
	told := reply.Body + s.Do(root, "PUT", "/v1/acl/auth-method/sso", shown).Want(http.StatusOK).Body
	s.Do("", "POST", "/v1/acl/oidc/callback", s.signIn(s.authURL())).Want(http.StatusOK)
	if !strings.Contains(s.Log.String(), "jane.doe") {
		t.Error("VerboseOIDCLogging logged no claims")
	}
	shown["Config"].(object)["OIDCDiscoveryURL"] = "https://other.example"
	s.Do(root, "PUT", "/v1/acl/auth-method/sso", shown).Want(http.StatusBadRequest, "placeholder")
	told += s.Do(root, "GET", "/v1/acl/auth-methods", nil).Body + s.scheduler.Do(root, "GET", "/v1/acl/auth-method/sso", nil).Want(http.StatusOK, "redacted").Body

	const wrong = "a-mistyped-secret" // this provider repeats it in its refusal
	s.configure(object{"OIDCClientSecret": wrong})
	told += s.Do("", "POST", "/v1/acl/oidc/callback", s.signIn(s.authURL())).Want(http.StatusForbidden, "OIDCClientSecret").Body
	told += s.Do(root, "GET", "/v1/muster/decisions", nil).Body + s.Log.String()
	if strings.Contains(told, s.provider.ClientSecret) || strings.Contains(told, wrong) {
		t.Errorf("a secret is in %s", told)
	}
}
