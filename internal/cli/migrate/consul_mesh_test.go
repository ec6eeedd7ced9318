package migrate

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
	"muster/internal/cli/command"
)

// migrateMesh runs a migration, and returns its exit code and its output.
func migrateMesh(from, to string, options ...string) (int, string) {
	var out strings.Builder
	code := Command.Run(append([]string{"consul", "-from", from, "-http-addr", to}, options...), command.Terminal{Stdout: &out, Stderr: &out})
	return code, out.String()
}

// withoutCA hides the source's CA, which no migration carries.
func withoutCA(t *testing.T, source *agenttest.Agent, canned map[string]string) string {
	canned["/v1/connect/ca/roots"] = "{}"
	server := httptest.NewServer(front(source, canned))
	t.Cleanup(server.Close)
	return server.URL
}

// beforeWrites stands before an agent, and passes on the writes for which allow returns true.
func beforeWrites(t *testing.T, a *agenttest.Agent, allow func(http.ResponseWriter, *http.Request) bool) string {
	behind := front(a, nil)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet || allow(w, r) {
			behind.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func provider(issuer string) string {
	key := base64.RawURLEncoding.EncodeToString(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)).Public().(ed25519.PublicKey))
	set := base64.StdEncoding.EncodeToString(fmt.Appendf(nil, `{"keys": [{"kty": "OKP", "crv": "Ed25519", "x": %q}]}`, key))
	return fmt.Sprintf(`{"Kind": "jwt-provider", "Name": "idp", "Issuer": %q, "JSONWebKeySet": {"Local": {"JWKS": %q}}}`, issuer, set)
}

// fillMesh gives an agent intentions of every form, and returns the ID of old => db.
func fillMesh(a *agenttest.Agent) string {
	put(a, "config", `{"Kind": "proxy-defaults", "Name": "global", "Config": {"protocol": "http"}}`)
	put(a, "config", provider("ours"))
	var made struct{ ID string }
	a.Do(root, "POST", "/v1/connect/intentions", `{"SourceName": "old", "DestinationName": "db", "Action": "allow"}`).Want(http.StatusOK).Into(&made)
	put(a, "config", fmt.Sprintf(`{"Kind": "service-intentions", "Name": "db", "Meta": {"team": "data"}, "JWT": {"Providers": [{"Name": "idp"}]},
		"Sources": [{"Name": "old", "Action": "allow", "LegacyID": %q}, {"Name": "web", "Action": "allow"}]}`, made.ID))
	put(a, "config", `{"Kind": "service-intentions", "Name": "api", "Sources": [{"Name": "bad", "Action": "deny"},
		{"Name": "*", "Permissions": [{"Action": "allow", "HTTP": {"PathPrefix": "/"}}]},
		{"Name": "web", "Permissions": [{"Action": "allow", "HTTP": {"PathExact": "/admin"}, "JWT": {"Providers": [{"Name": "idp"}]}}]}]}`)
	put(a, "config", `{"Kind": "service-intentions", "Name": "*", "Sources": [{"Name": "*", "Action": "allow"}]}`)
	return made.ID
}

// actions lists an agent's intentions as SOURCE>DESTINATION:ACTION.
func actions(t *testing.T, a *agenttest.Agent) string {
	all, _, err := a.Client("").Connect().Intentions(nil)
	if err != nil {
		t.Fatal(err)
	}
	var rows []string
	for _, in := range all {
		rows = append(rows, fmt.Sprintf("%s>%s:%s", in.SourceName, in.DestinationName, in.Action))
	}
	slices.Sort(rows)
	return strings.Join(rows, " ")
}

func TestAMeshArrivesWholeAndNoInterruptionAllowsMore(t *testing.T) {
	source, target := agenttest.Start(t), agenttest.Start(t)
	id := fillMesh(source)
	for _, e := range []string{
		`{"Kind": "service-resolver", "Name": "web", "Subsets": {"v2": {"Filter": "Service.Meta.v == 2"}}}`,
		`{"Kind": "service-resolver", "Name": "beta", "Redirect": {"Service": "web", "ServiceSubset": "v2"}}`,
		`{"Kind": "service-splitter", "Name": "web", "Splits": [{"Weight": 90}, {"Weight": 10, "ServiceSubset": "v2"}]}`,
		`{"Kind": "service-router", "Name": "web", "Routes": [{"Match": {"HTTP": {"PathPrefix": "/api"}}, "Destination": {"Service": "api", "RequestTimeout": "3s"}}]}`,
		`{"Kind": "ingress-gateway", "Name": "in", "Listeners": [{"Port": 8080, "Protocol": "http", "Services": [{"Name": "web"}]}]}`,
		`{"Kind": "terminating-gateway", "Name": "out", "Services": [{"Name": "billing"}]}`,
		`{"Kind": "file-system-certificate", "Name": "files", "Certificate": "/a.crt", "PrivateKey": "/a.key"}`,
		`{"Kind": "api-gateway", "Name": "edge", "Listeners": [{"Name": "h", "Port": 80, "Protocol": "http"}, {"Name": "t", "Port": 81, "Protocol": "tcp"}]}`,
		`{"Kind": "http-route", "Name": "site", "Parents": [{"Name": "edge", "SectionName": "h"}], "Rules": [{"Services": [{"Name": "web"}]}]}`,
		`{"Kind": "tcp-route", "Name": "raw", "Parents": [{"Name": "edge", "SectionName": "t"}], "Services": [{"Name": "cache"}]}`,
		`{"Kind": "service-defaults", "Name": "cache", "Protocol": "tcp"}`,
	} {
		put(source, "config", e)
	}
	put(source, "catalog/register", `{"Node": "far", "Address": "192.0.2.1", "Service": {"Kind": "ingress-gateway", "Service": "in", "Port": 8443}}`)
	from := withoutCA(t, source, map[string]string{})
	if code, out := migrateMesh(from, target.URL(), "-dry-run"); code != 2 || strings.Contains(out, "not carried:") {
		t.Fatalf("the dry run gave %d:\n%s", code, out)
	}

	// Each run is cut off after its first write that changes anything.
	var start atomic.Uint64
	to := beforeWrites(t, target, func(w http.ResponseWriter, _ *http.Request) bool {
		if target.LastChange() == start.Load() {
			return true
		}
		w.WriteHeader(http.StatusBadGateway)
		return false
	})
	for runs := 1; ; runs++ {
		start.Store(target.LastChange())
		code, out := migrateMesh(from, to)
		has := actions(t, target)
		hasJWT := strings.Contains(target.Do("", "GET", "/v1/config/service-intentions/db", nil).Body, "idp")
		for wider, safe := range map[string]bool{
			">db:allow": hasJWT,
			"*>api:":    strings.Contains(has, "bad>api:deny") && strings.Contains(has, "web>api:"),
			"*>*:allow": hasJWT && strings.Contains(has, "*>api:"),
		} {
			if strings.Contains(has, wider) && !safe {
				t.Fatalf("after %d runs, %s came too early: %s", runs, wider, has)
			}
		}
		if code == 0 && runs > 15 {
			break
		}
		if code != 1 || runs > 60 {
			t.Fatalf("run %d gave %d:\n%s", runs, code, out)
		}
	}
	target.Do("", "GET", "/v1/connect/intentions/"+id, nil).Want(http.StatusOK, `"old"`, `"allow"`)
	target.Do("", "GET", "/v1/config/service-intentions/db", nil).Want(http.StatusOK, "idp", `"team":"data"`)
	target.Do("", "GET", "/v1/config/service-intentions/api", nil).Want(http.StatusOK, "idp", "/admin")
	target.Do("", "GET", "/v1/discovery-chain/beta", nil).Want(http.StatusOK, "v2.web")
	target.Do("", "GET", "/v1/catalog/gateway-services/edge", nil).Want(http.StatusOK, "web", "cache")
	target.Do("", "GET", "/v1/health/ingress/web", nil).Want(http.StatusOK, "192.0.2.1")
	readOnly := beforeWrites(t, target, func(_ http.ResponseWriter, r *http.Request) bool {
		t.Errorf("a second run wrote %s", r.URL)
		return true
	})
	if code, out := migrateMesh(from, readOnly, "-overwrite"); code != 0 {
		t.Errorf("a second run gave %d:\n%s", code, out)
	}
}

func TestWhatCannotBeCarriedWholeDeniesUntilItCan(t *testing.T) {
	source, target := agenttest.Start(t), agenttest.Start(t)
	fillMesh(source)
	from := withoutCA(t, source, map[string]string{})
	put(target, "config", provider("theirs"))
	code, out := migrateMesh(from, target.URL())
	const denied = "*>*:allow *>api: *>db:deny bad>api:deny old>db:deny web>api:deny web>db:deny"
	if has := actions(t, target); code != 2 || has != denied || !strings.Contains(out, `JWT requirement "db": it depends on config entry "jwt-provider/idp"`) {
		t.Fatalf("with another provider, the target has %s:\n%s", has, out)
	}
	put(target, "config", provider("ours"))
	_, out = migrateMesh(from, target.URL())
	if has := actions(t, target); !strings.HasSuffix(has, "old>db:allow web>api: web>db:allow") || !strings.Contains(out, `only in target: intention "* => db"`) {
		t.Errorf("with the same provider, the target has %s:\n%s", has, out)
	}

	tcp := agenttest.Start(t)
	put(tcp, "config", `{"Kind": "service-defaults", "Name": "api", "Protocol": "tcp"}`)
	if _, out := migrateMesh(from, tcp.URL()); !strings.Contains(actions(t, tcp), "*>api:deny") || !strings.Contains(out, `that of "api" is tcp`) {
		t.Errorf("with a tcp service, the target has %s:\n%s", actions(t, tcp), out)
	}

	strict := agenttest.Start(t)
	to := beforeWrites(t, strict, func(w http.ResponseWriter, r *http.Request) bool {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(strings.NewReader(string(body)))
		refused := strings.Contains(string(body), "/admin")
		if refused {
			http.Error(w, "too large", http.StatusRequestEntityTooLarge)
		}
		return !refused
	})
	if _, out := migrateMesh(from, to); !strings.Contains(actions(t, strict), "web>api:deny") || !strings.Contains(out, "too large") {
		t.Errorf("after a refusal, the target has %s:\n%s", actions(t, strict), out)
	}
}

func TestACertificatesKeyIsCopiedOnceAndNeverPrinted(t *testing.T) {
	source, target := agenttest.Start(t), agenttest.Start(t)
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{"shop.test"}, NotAfter: time.Now().Add(time.Hour)}
	der, _ := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, _ := x509.MarshalPKCS8PrivateKey(private)
	pair := fmt.Sprintf(`{"Kind": %q, "Name": "shop", "Certificate": %q, "PrivateKey": %q}`, api.InlineCertificate,
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	put(source, "config", pair)
	hiding := withoutCA(t, source, map[string]string{})
	showing := withoutCA(t, source, map[string]string{"/v1/config/inline-certificate": "[" + pair + "]"})
	if code, out := migrateMesh(hiding, target.URL()); code != 2 || !strings.Contains(out, "the source hides its PrivateKey") {
		t.Errorf("a hidden key gave %d:\n%s", code, out)
	}
	for _, from := range []string{showing, showing, hiding} {
		if code, out := migrateMesh(from, target.URL()); code != 0 || strings.Contains(out, base64.StdEncoding.EncodeToString(key)[30:60]) {
			t.Errorf("exit code %d, want 0 and no key:\n%s", code, out)
		}
	}
	target.Do("", "GET", "/v1/config/inline-certificate/shop", nil).Want(http.StatusOK)

	put(source, "config", `{"Kind": "api-gateway", "Name": "edge", "Listeners": [{"Name": "h", "Port": 443, "Protocol": "http",
		"TLS": {"Certificates": [{"Kind": "inline-certificate", "Name": "shop"}]}}]}`)
	empty := agenttest.Start(t)
	if code, out := migrateMesh(hiding, empty.URL()); code != 0 || strings.Contains(out, base64.StdEncoding.EncodeToString(key)[30:60]) {
		t.Errorf("with a gateway, exit code %d, want 0 and no key:\n%s", code, out)
	}
	empty.Do("", "GET", "/v1/muster/gateway/api-gateway/edge", nil).Want(http.StatusOK, base64.StdEncoding.EncodeToString(key)[30:60])
}

func TestAGatewayThatWouldLoseAJWTFilterIsNotCarried(t *testing.T) {
	source, target := agenttest.Start(t), agenttest.Start(t)
	put(source, "config", `{"Kind": "api-gateway", "Name": "edge", "Listeners": [{"Name": "h", "Port": 80, "Protocol": "http"}]}`)
	from := withoutCA(t, source, map[string]string{"/v1/config/http-route": `[{"Kind": "http-route", "Name": "admin", "Parents": [{"Name": "edge"}],
		"Rules": [{"Filters": {"JWT": {"Providers": [{"Name": "idp"}]}}, "Services": [{"Name": "web"}]}]}]`})
	expect(t, 2, from, target, "", "its http-route/admin has a JWT filter")
	target.Do("", "GET", "/v1/config/api-gateway/edge", nil).Want(http.StatusNotFound)
}
