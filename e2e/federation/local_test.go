package federation_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
	"muster/internal/api/wire"
)

func TestWhatIsLocalStaysInASecondary(t *testing.T) {
	t.Parallel()
	const recovery = "77777777-7777-4777-8777-777777777777"
	dc1, dc2 := agenttest.Federate(t, `acl { tokens { agent_recovery = "`+recovery+`" } }`)
	want := func(what string, got, status int) {
		t.Helper()
		if got != status {
			t.Errorf("%s: got %d, want %d", what, got, status)
		}
	}

	var marked api.ACLToken
	dc2.Do(root, "PUT", "/v1/acl/token", "\ufeff"+`{"Local": true}`).Into(&marked)
	want("a token from a file with a byte-order mark, in dc2", dc2.Do(marked.SecretID, "GET", "/v1/acl/token/self", nil).Status, http.StatusOK)
	want("the same in dc1", dc1.Do(marked.SecretID, "GET", "/v1/acl/token/self", nil).Status, http.StatusForbidden)

	secret := token(dc2, api.ACLToken{Local: true}).SecretID
	want("a legacy clone", dc2.Do(root, "PUT", "/v1/acl/clone/"+secret, nil).Status, http.StatusOK)
	dc2.Do(root, "PUT", "/v1/acl/destroy/"+secret, nil).Want(http.StatusOK)
	want("after a legacy destroy", dc2.Do(secret, "GET", "/v1/acl/token/self", nil).Status, http.StatusForbidden)

	secret = token(dc2, api.ACLToken{Local: true}).SecretID
	want("a legacy update", dc2.Do(root, "PUT", "/v1/acl/update", map[string]string{"ID": secret, "Type": "management"}).Status, http.StatusBadRequest)
	want("its secret in dc1", dc1.Do(secret, "GET", "/v1/acl/token/self", nil).Status, http.StatusForbidden)

	var legacy struct{ ID string }
	dc2.Do(root, "PUT", "/v1/acl/create", nil).Into(&legacy)
	want("a legacy token from dc2, in dc1", dc1.Do(legacy.ID, "GET", "/v1/acl/token/self", nil).Status, http.StatusOK)
	dc2.Do(root, "PUT", "/v1/acl/destroy/"+legacy.ID, nil).Want(http.StatusOK)
	want("the same, destroyed", dc1.Do(legacy.ID, "GET", "/v1/acl/token/self", nil).Status, http.StatusForbidden)

	want("the recovery token's own row", dc2.Do(recovery, "GET", "/v1/acl/token/self", nil).Status, http.StatusForbidden)
}

func TestASecondaryExplainsTheRefusalOfItsOwnTokens(t *testing.T) {
	t.Parallel()
	_, dc2 := agenttest.Federate(t)
	brief := token(dc2, api.ACLToken{Local: true, ExpirationTTL: time.Second})
	time.Sleep(time.Until(*brief.ExpirationTime))
	for secret, reason := range map[string]string{brief.SecretID: "the token expired at", brief.AccessorID: "that is an AccessorID"} {
		refusal := dc2.Do(secret, "GET", "/v1/kv/a", nil).Want(http.StatusForbidden)
		has(t, dc2.Do(root, "GET", "/v1/muster/decision/"+refusal.Header.Get(wire.DecisionHeader), nil).Body, reason)
	}
}

// logIn makes the auth method ci in a datacenter, and returns a token from it.
func logIn(t *testing.T, a *agenttest.Agent, locality string) (made api.ACLToken) {
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	der, _ := x509.MarshalPKIXPublicKey(key.Public())
	a.Do(root, "PUT", "/v1/acl/auth-method", api.ACLAuthMethod{Name: "ci", Type: "jwt", TokenLocality: locality, Config: map[string]any{
		"JWTSupportedAlgs": []string{"ES256"}, "BoundAudiences": []string{"muster"},
		"JWTValidationPubKeys": []string{string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))},
	}}).Want(http.StatusOK)
	a.Do(root, "PUT", "/v1/acl/binding-rule", api.ACLBindingRule{AuthMethod: "ci", BindType: "service", BindName: "web"}).Want(http.StatusOK)
	signer, _ := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil)
	bearer, err := jwt.Signed(signer).Claims(jwt.Claims{
		Audience: jwt.Audience{"muster"}, IssuedAt: jwt.NewNumericDate(time.Now()), Expiry: jwt.NewNumericDate(time.Now().Add(time.Hour)),
	}).Serialize()
	if err != nil {
		t.Fatal(err)
	}
	a.Do("", "POST", "/v1/acl/login", api.ACLLoginParams{AuthMethod: "ci", BearerToken: bearer}).Into(&made)
	return made
}

func TestASecondarysAuthMethodTakesOnlyItsOwnTokensWithIt(t *testing.T) {
	t.Parallel()
	dc1, dc2 := agenttest.Federate(t)
	global, local := logIn(t, dc1, "global"), logIn(t, dc2, "local")
	awaitEqual(t, dc1, dc2)
	dc2.Do(root, "DELETE", "/v1/acl/auth-method/ci", nil).Want(http.StatusOK)
	dc2.Do(root, "GET", "/v1/acl/token/"+local.AccessorID, nil).Want(http.StatusNotFound)
	dc2.Do(root, "GET", "/v1/acl/token/"+global.AccessorID, nil).Want(http.StatusOK)
	dc1.Do(root, "DELETE", "/v1/acl/auth-method/ci", nil).Want(http.StatusOK)
	dc1.Do(root, "GET", "/v1/acl/token/"+global.AccessorID, nil).Want(http.StatusNotFound)
}

func TestAGlobalTokenNeverTakesTheIDOrSecretOfALocalOne(t *testing.T) {
	t.Parallel()
	dc1, dc2 := agenttest.Federate(t)
	first, second := token(dc2, api.ACLToken{Local: true, Description: "local"}), token(dc2, api.ACLToken{Local: true, Description: "local"})
	token(dc1, api.ACLToken{AccessorID: first.AccessorID})
	twin := token(dc1, api.ACLToken{SecretID: second.SecretID})
	failure(t, dc2, "all is copied but 2")
	later := token(dc2, api.ACLToken{})
	agenttest.Eventually(t, "a later token", func() bool {
		return dc2.Do(root, "GET", "/v1/acl/token/"+later.AccessorID, nil).Status == http.StatusOK
	})
	for _, local := range []api.ACLToken{first, second} {
		dc2.Do(local.SecretID, "GET", "/v1/acl/token/self", nil).Want(http.StatusOK, local.AccessorID, `"local"`)
	}
	dc2.Do(root, "GET", "/v1/acl/token/"+twin.AccessorID, nil).Want(http.StatusNotFound)
}

func TestAServerThatCannotCatchUpSendsNoUnknownSecretAbroad(t *testing.T) {
	t.Parallel()
	dc1, _ := agenttest.Federate(t)
	behind := server(t, agenttest.ReservePorts(t), "dc3", "alpha", []agenttest.Ports{dc1.Ports},
		"-bootstrap-expect", "3", "-hcl", agenttest.DenyAbroad, "-hcl", `performance { rpc_hold_timeout = "1s" }`)
	agenttest.Eventually(t, "the way to dc1", func() bool { return behind.Do("", "GET", "/v1/status/leader?dc=dc1", nil).Status == http.StatusOK })
	behind.Do("perhaps-local", "GET", "/v1/kv/a?dc=dc1", nil).Want(http.StatusInternalServerError, "may be local")
}
