package login_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
	"muster/internal/api/route/routetest"
	"muster/internal/auth/login"
)

type object = map[string]any

// An issuer signs JWTs for the service web of the team blue, unless told otherwise.
type issuer struct{ key *ecdsa.PrivateKey }

func newIssuer() issuer {
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return issuer{key}
}

func (i issuer) sign(changes object) string {
	claims := object{"aud": "muster", "iat": time.Now().Unix(), "exp": time.Now().Add(time.Hour).Unix(), "app": object{"name": "web"}, "teams": []string{"blue"}}
	maps.Copy(claims, changes)
	signer, _ := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: i.key}, nil)
	token, _ := jwt.Signed(signer).Claims(claims).Serialize()
	return token
}

func (i issuer) pem() []string {
	der, _ := x509.MarshalPKIXPublicKey(i.key.Public())
	return []string{string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))}
}

// trusting returns an agent whose auth method ci, with keys in its config, gives the team blue service identities.
func trusting(t *testing.T, keys object) (*agenttest.Agent, func(bearer string) routetest.Response) {
	a := agenttest.Start(t, agenttest.Deny)
	maps.Copy(keys, object{
		"JWTSupportedAlgs": []string{"ES256"}, "BoundAudiences": []string{"muster"},
		"ClaimMappings": object{"/app/name": "app"}, "ListClaimMappings": object{"teams": "teams"},
	})
	acls := a.Client(agenttest.Root).ACL()
	_, _, err := acls.AuthMethodCreate(&api.ACLAuthMethod{Name: "ci", Type: "jwt", MaxTokenTTL: time.Hour, Config: keys}, nil)
	if err == nil {
		_, _, err = acls.BindingRuleCreate(&api.ACLBindingRule{AuthMethod: "ci", Selector: `"blue" in list.teams`, BindType: "service", BindName: "${value.app}"}, nil)
	}
	if err != nil {
		t.Fatal(err)
	}
	return a, func(bearer string) routetest.Response {
		return a.Do("", "POST", "/v1/acl/login", api.ACLLoginParams{AuthMethod: "ci", BearerToken: bearer})
	}
}

func TestALoginGivesATokenUntilItsLogoutOrItsMethodsEnd(t *testing.T) {
	from := newIssuer()
	a, login := trusting(t, object{"JWTValidationPubKeys": from.pem()})
	var first, second api.ACLToken
	login(from.sign(nil)).Into(&first)
	login(from.sign(nil)).Into(&second)
	if first.AuthMethod != "ci" || !first.Local || first.ExpirationTime.Sub(first.CreateTime) != time.Hour {
		t.Errorf("the token is %+v", first)
	}
	register := func(t api.ACLToken, name string) routetest.Response {
		return a.Do(t.SecretID, "PUT", "/v1/agent/service/register", object{"Name": name})
	}
	register(first, "web").Want(200)
	register(first, "db").Want(403)
	a.Do(agenttest.Root, "GET", "/v1/acl/tokens?authmethod=ci", nil).Want(200, second.AccessorID)
	a.Do(agenttest.Root, "PUT", "/v1/acl/token/"+first.AccessorID+"/clone", nil).Want(400, "login")

	a.Do(agenttest.Root, "POST", "/v1/acl/logout", nil).Want(403, "login")
	a.Do(first.SecretID, "POST", "/v1/acl/logout", nil).Want(200)
	register(first, "web").Want(403, "ACL not found")
	register(second, "web").Want(200)
	a.Do(agenttest.Root, "DELETE", "/v1/acl/auth-method/ci", nil).Want(200)
	register(second, "web").Want(403, "ACL not found")
	a.Do(agenttest.Root, "GET", "/v1/acl/binding-rules", nil).Want(200, "[]")
}

func TestLoginsThatAreRefused(t *testing.T) {
	from := newIssuer()
	_, login := trusting(t, object{"JWTValidationPubKeys": from.pem()})
	unsigned := "eyJhbGciOiJub25lIn0." + strings.Split(from.sign(nil), ".")[1] + "."
	for bearer, why := range map[string]string{
		newIssuer().sign(nil): "none of the auth method's keys", unsigned: "not a JWT", "": "not a JWT",
		from.sign(object{"exp": time.Now().Add(-time.Hour).Unix()}): "expired",
		from.sign(object{"exp": nil, "iat": nil}):                   "none of exp",
		from.sign(object{"nbf": time.Now().Add(time.Hour).Unix()}):  "not valid yet",
		from.sign(object{"aud": "other"}):                           "BoundAudiences",
		from.sign(object{"aud": []string{}}):                        "BoundAudiences",
		from.sign(object{"teams": "red"}):                           "no binding rule",
		from.sign(object{"app": nil}):                               "is empty",
		from.sign(object{"app": object{"name": "WEB"}}):             "lower case",
		from.sign(object{"app": object{"name": `x" {} acl = "`}}):   "cannot be applied",
	} {
		if reply := login(bearer).Want(403, why); bearer != "" && strings.Contains(reply.Body, bearer) {
			t.Errorf("the refusal repeats the token: %s", reply.Body)
		}
	}
}

func TestKeysAreFetchedFromTheIssuer(t *testing.T) {
	from := newIssuer()
	// Keys of an unknown type or curve, and malformed ones, do not stop the others.
	keys := []any{object{"kty": "AKP", "alg": "ML-DSA-44"}, object{"kty": "EC", "crv": "secp256k1"}, object{"kty": "RSA"}, nil, jose.JSONWebKey{Key: from.key.Public()}}
	provider := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode(object{"issuer": "https://" + r.Host, "jwks_uri": "https://" + r.Host + "/keys", "keys": keys})
	}))
	defer provider.Close()
	ca := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: provider.Certificate().Raw}))
	_, login := trusting(t, object{"OIDCDiscoveryURL": provider.URL, "OIDCDiscoveryCACert": ca})
	login(from.sign(object{"iss": provider.URL})).Want(200)
	login(from.sign(nil)).Want(403, "issuer")
	_, login = trusting(t, object{"JWKSURL": provider.URL + "/keys"})
	login(from.sign(nil)).Want(503, "could not be fetched")
}

func TestMethodsAndRulesThatAreRefused(t *testing.T) {
	keys := newIssuer().pem()
	a, _ := trusting(t, object{"JWTValidationPubKeys": keys})
	for why, config := range map[string]object{
		"exactly one": {}, "BoundAudience": {"JWTValidationPubKeys": keys, "BoundAudience": "x"}, "PUBLIC KEY": {"JWTValidationPubKeys": []string{"x"}},
		"HS256": {"JWTValidationPubKeys": keys, "JWTSupportedAlgs": []string{"HS256"}}, "http://": {"JWKSURL": "file:///keys"},
	} {
		a.Do(agenttest.Root, "PUT", "/v1/acl/auth-method", object{"Name": "other", "Type": "jwt", "Config": config}).Want(400, why)
	}
	a.Do(agenttest.Root, "PUT", "/v1/acl/auth-method", object{"Name": "other", "Type": "aws-iam"}).Want(400, "lacks")
	for why, rule := range map[string]api.ACLBindingRule{
		"value.ap": {Selector: `value.ap != "db"`, BindType: "service", BindName: "web"}, "Selector": {Selector: "(", BindType: "service", BindName: "web"},
		"value.pp": {Selector: `value["pp"] != "db"`, BindType: "service", BindName: "web"}, "list.team": {Selector: `"red" not in "/list/team"`, BindType: "service", BindName: "web"},
		"not mapped": {BindType: "role", BindName: "${value.team}"}, "BindType": {BindType: "root", BindName: "web"},
	} {
		rule.AuthMethod = "ci"
		a.Do(agenttest.Root, "PUT", "/v1/acl/binding-rule", rule).Want(400, why)
	}
	spelt := api.ACLBindingRule{AuthMethod: "ci", Selector: `value["app"] != "db" and "red" not in "/list/teams"`, BindType: "service", BindName: "web"}
	a.Do(agenttest.Root, "PUT", "/v1/acl/binding-rule", spelt).Want(200)
}

func TestARefusedLoginIsInTheDecisionLogWithoutItsSecrets(t *testing.T) {
	from := newIssuer()
	a, login := trusting(t, object{"JWTValidationPubKeys": from.pem()})
	const misplaced = "a secret in the wrong field"
	late, stranger := from.sign(object{"exp": 1}), from.sign(object{"teams": []string{"red"}})
	for reason, reply := range map[string]routetest.Response{
		"it has expired":               login(late),
		"no binding rule":              login(stranger),
		"it is not a JWT":              login(agenttest.Root),
		"no auth method has that name": a.Do("", "POST", "/v1/acl/login", api.ACLLoginParams{AuthMethod: misplaced, BearerToken: late}),
	} {
		_, id, _ := strings.Cut(strings.TrimSpace(reply.Want(http.StatusForbidden, reason).Body), "decision: ")
		a.Do(agenttest.Root, "GET", "/v1/muster/decision/"+id, nil).Want(http.StatusOK, `"login-refused"`, "/v1/acl/login", reason)
		a.Do("", "GET", "/v1/muster/decision/"+id, nil).Want(http.StatusForbidden)
	}
	told := a.Do(agenttest.Root, "GET", "/v1/muster/decisions", nil).Want(http.StatusOK, `auth method \"ci\"`).Body + a.Log.String()
	for _, secret := range slices.Concat(strings.Split(late, "."), strings.Split(stranger, "."), []string{misplaced, agenttest.Root}) {
		if strings.Contains(told, secret) {
			t.Errorf("%q is in %s", secret, told)
		}
	}
}

func TestWithACLsOffEveryRouteIs401(t *testing.T) {
	a := agenttest.Start(t)
	checked := 0
	for _, rt := range login.New(login.Config{}).Routes {
		if strings.Contains(rt.Pattern, "/kubernetes/name") { // those work without ACLs
			continue
		}
		method, path, _ := rt.Parts()
		a.Do("anything", method, path, nil).Want(http.StatusUnauthorized, "ACL support disabled")
		checked++
	}
	if checked == 0 {
		t.Error("there are no routes")
	}
}

func TestAnImportCannotTakeABindingRulesID(t *testing.T) {
	a, _ := trusting(t, object{"JWTValidationPubKeys": newIssuer().pem()})
	var rules []api.ACLBindingRule
	a.Do(agenttest.Root, "GET", "/v1/acl/binding-rules", nil).Into(&rules)
	for _, kind := range []string{"policy", "role", "binding-rule"} {
		a.Do(agenttest.Root, "PUT", "/v1/muster/import/"+kind+"/"+rules[0].ID, object{"Name": "other"}).Want(http.StatusConflict, "already in use")
	}
}
