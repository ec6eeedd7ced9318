//go:build unix

package mesh_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	josejwt "github.com/go-jose/go-jose/v4/jwt"

	"muster/internal/agent/agenttest"
	"muster/internal/mesh/access"
)

// wantExplained requires a 403 whose decision says all of fragments.
func (m *mesh) wantExplained(got reply, fragments ...string) {
	m.t.Helper()
	m.Do(root, "GET", "/v1/muster/decision/"+got.header.Get("X-Muster-Decision"), nil).Want(http.StatusOK, fragments...)
}

func TestPermissionsDecideEachRequestAndExplainARefusal(t *testing.T) {
	m := newHTTPMesh(t)
	m.httpBackend("one", tell("one"))
	c := m.caller()
	s := c.site()
	s.await("200", "DELETE /cart")
	m.configure(`Kind = "service-intentions", Name = "db", Sources = [{ Name = "web", Permissions = [
	  { Action = "deny", HTTP { PathPrefix = "/shop/private" } },
	  { Action = "deny", HTTP { Header = [{ Name = "x-role", Exact = "admin" }] } },
	  { Action = "allow", HTTP { PathPrefix = "/shop/", Methods = ["GET"] } }] }]`)
	m.wantExplained(s.await("403", "DELETE /cart"), "DELETE /cart", "none of the intention's permissions matches", `PathExact\":\"/cart`)
	m.wantExplained(s.want("403", "GET /shop/private/a?secret=1"), "permission 1 is the first", `"GET /shop/private/a"`)
	m.wantExplained(s.want("403", "GET /shop/..%2Fadmin"), "a service may read the path as /admin")
	s.want("200 one GET /shop/a%2Fb;v=1", "GET /shop/a%2Fb;v=1")
	s.want("403", "GET /shop/", "X-Role: user", "X-Role: admin")
	s.want("403", "GET /shop/", "X_Role: admin")
	for _, path := range []string{"/shop//private", "/shop/%70rivate", "/shop/PRIVATE", "/shop/a/..;/private", `/shop/a\..\private`, "/shop/%2570rivate", "http://db/shop/./private"} {
		if got := raw(t, c.port, "GET "+path+" HTTP/1.1\r\nHost: db\r\n\r\n"); !strings.HasPrefix(got, "HTTP/1.1 403") {
			t.Errorf("%s gave %s", path, got)
		}
	}
	m.Do(root, "GET", "/v1/connect/intentions/check?source=web&destination=db", nil).Want(http.StatusOK, "false")
	m.Do(root, "PUT", "/v1/config", `Kind = "service-defaults", Name = "db", Protocol = "tcp"`).Want(http.StatusBadRequest, `would break service-intentions "db"`)

	m.configure(`Kind = "mesh", HTTP { Incoming { RequestNormalization { MergeSlashes = true, PathWithEscapedSlashesAction = "REJECT_REQUEST" } } }`)
	s.await("200 one GET /shop/a", "GET /shop//a")
	s.want("400", "GET /shop/a%2Fb")
	m.intend("deny")
	m.wantExplained(s.await("403", "GET /shop/"), "muster intention create -allow -replace web db")
}

func TestAProxyThatPassesTCPRefusesASourceWithPermissions(t *testing.T) {
	m := newHTTPMesh(t)
	m.configure(`Kind = "service-intentions", Name = "db", Sources = [{ Name = "web", Permissions = [{ Action = "allow", HTTP { PathPrefix = "/" } }] }]`)
	_, port := m.serve(tell("one"))
	m.Do(m.db, "PUT", "/v1/agent/service/register", fmt.Sprintf(`{"Name": "db", "Address": "127.0.0.1", "Port": %d,
		"Connect": {"SidecarService": {"Port": %d, "Check": {"TTL": "1h", "Status": "passing"}, "Proxy": {"Config": {"protocol": "tcp"}}}}}`, port, m.port())).Want(http.StatusOK)
	m.proxy(m.db, "-sidecar-for", "db")
	m.caller().site().await("403", "GET /")
}

func TestAnIntentionAsksForAToken(t *testing.T) {
	m := newHTTPMesh(t)
	newKey := func() *ecdsa.PrivateKey {
		key, err := ecdsa.GenerateKey(elliptic.P256(), cryptorand.Reader)
		must(t, err)
		return key
	}
	key := newKey()
	_, keysPort := m.serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: key.Public()}}})
	}))
	bearer := func(key *ecdsa.PrivateKey, issuer string, life time.Duration, roles ...string) string {
		signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil)
		must(t, err)
		claims := josejwt.Claims{Issuer: issuer, Audience: josejwt.Audience{"db"}, Expiry: josejwt.NewNumericDate(time.Now().Add(life))}
		token, err := josejwt.Signed(signer).Claims(claims).Claims(map[string]any{"perms": map[string]any{"roles": roles}}).Serialize()
		must(t, err)
		return "Authorization: Bearer " + token
	}
	const intentions = `Kind = "service-intentions", Name = "db"
	JWT { Providers = [{ Name = "idp" }] }
	Sources = [{ Name = "web", Permissions = [
	  { Action = "allow", HTTP { PathPrefix = "/admin" }, JWT { Providers = [{ Name = "idp", VerifyClaims = [{ Path = ["perms", "roles"], Value = "admin" }] }] } },
	  { Action = "allow", HTTP { PathExact = "/" } }] }]`
	provider := func(port int) string {
		return fmt.Sprintf(`Kind = "jwt-provider", Name = "idp", Issuer = "idp", Audiences = ["db"], Forwarding { HeaderName = "x-user" }, CacheConfig { Size = 8 }
		JSONWebKeySet { Remote { URI = "http://127.0.0.1:%d/keys" } }`, port)
	}
	m.Do(root, "PUT", "/v1/config", intentions).Want(http.StatusBadRequest, `jwt-provider "idp", which does not exist`)
	m.configure(provider(keysPort))
	m.configure(intentions)
	m.Do(root, "DELETE", "/v1/config/jwt-provider/idp", nil).Want(http.StatusBadRequest, `service-intentions "db"`)
	m.httpBackend("one", tell("one"))
	s := m.caller().site()

	user := bearer(key, "idp", time.Hour, "user")
	got := s.await("200", "GET /", user, "X-User: forged", "X_User: forged")
	got.wantHeaders(t, "Got-Authorization: ", "Got-X_user: ")
	if payload, _ := base64.RawURLEncoding.DecodeString(got.header.Get("Got-X-User")); !bytes.Contains(payload, []byte(`["user"]`)) {
		t.Errorf("the service got the payload %q", payload)
	}
	s.want("200", "GET /admin", bearer(key, "idp", time.Hour, "user", "admin"))
	m.wantExplained(s.want("403", "GET /admin", user), "lacks the claim perms.roles")
	m.wantExplained(s.want("403", "GET /"), "has no token")
	m.wantExplained(s.want("403", "GET /", bearer(key, "idp", -time.Hour)), "expired")
	m.wantExplained(s.want("403", "GET /", bearer(key, "other", time.Hour)), "issuer")
	m.wantExplained(s.want("403", "GET /", bearer(newKey(), "idp", time.Hour)), "none of the provider's keys")
	m.wantExplained(s.want("403", "GET /?access_token=other", user), "several tokens")
	m.configure(provider(m.port()))
	s.await("503 The request failed at the step jwt-keys", "GET /", user)
}

func TestRequestsAreStillDecidedAndRoutedWithTheAgentAway(t *testing.T) {
	t.Parallel()
	agent := agenttest.Spawn(t, "-dev", "-hcl", agenttest.Deny)
	agent.AwaitLeader()
	m := on(t, agent.API)
	m.configure(`Kind = "service-defaults", Name = "db", Protocol = "http"`)
	m.configure(`Kind = "service-intentions", Name = "db", Sources = [{ Name = "web", Permissions = [{ Action = "allow", HTTP { PathPrefix = "/new/" } }] }]`)
	m.configure(`Kind = "service-router", Name = "db", Routes = [{ Match { HTTP { PathPrefix = "/old/" } }, Destination { PrefixRewrite = "/new/" } }]`)
	m.httpBackend("one", tell("one"))
	c := m.caller()
	c.site().await("200", "GET /old/a")
	agent.Kill()
	c.site().want("200 one GET /new/b", "GET /old/b")
	c.site().want("403", "GET /other")
}

func TestARequestNeedsTheIntentionsUnlessTheAgentHasNoneToGive(t *testing.T) {
	m := newHTTPMesh(t)
	agent, err := url.Parse(m.URL())
	must(t, err)
	relay := httputil.NewSingleHostReverseProxy(agent)
	var status atomic.Int32
	status.Store(http.StatusServiceUnavailable)
	_, port := m.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, access.IntentionsPath) {
			w.WriteHeader(int(status.Load()))
		} else {
			relay.ServeHTTP(w, r)
		}
	}))
	m.httpBackend("one", tell("one"), "-http-addr", agenttest.Loopback(port))
	s := m.caller().site()
	s.await("503 The request failed at the step intentions", "GET /")
	status.Store(http.StatusNotFound)
	s.await("200", "GET /")
}
