package exercise

import (
	"fmt"

	"github.com/google/uuid"

	"muster/internal/auth/login/oidcauth/oidctest"
)

// signOn logs in with a JWT on the Nomad API, and with OIDC on both, where the cluster has those.
func (r *Round) signOn() {
	if !r.hasLevel2() {
		return
	}
	send := r.nomad.send
	const method = `{"Name": "sso-ROUND", "Type": %q, "TokenLocality": "local", "MaxTokenTTL": "1h", "Config": %s}`
	bearer, key := r.newJWT()
	send("PUT /v1/acl/auth-method", fmt.Sprintf(method, "JWT",
		fmt.Sprintf(`{"JWTValidationPubKeys": [%q], "SigningAlgs": ["EdDSA"], "BoundAudiences": ["ROUND"]}`, key)))
	rule := r.nomad.idOf("PUT /v1/acl/binding-rule", `{"AuthMethod": "sso-ROUND", "BindType": "management"}`)
	send("PUT /v1/acl/binding-rule/"+rule, `{"BindType": "policy", "BindName": "ROUND"}`)
	imported := uuid.NewString()
	send("PUT /v1/muster/import/binding-rule/"+imported, `{"AuthMethod": "sso-ROUND", "BindType": "role", "BindName": "ROUND"}`)
	send("DELETE /v1/acl/binding-rule/"+imported, "")
	var token secretToken
	r.nomad.sendAs("", "PUT /v1/acl/login", `{"AuthMethodName": "sso-ROUND", "LoginToken": "`+bearer+`"}`).Into(&token)
	r.nomad.sendAs(token.SecretID, "PUT /v1/muster/logout", "")

	provider := oidctest.Start(r.t)
	send("PUT /v1/acl/auth-method/sso-ROUND", fmt.Sprintf(method, "OIDC", provider.Config()))
	for _, through := range []struct {
		api
		field, begin, end string
	}{
		{r.consul, "AuthMethod", "POST /v1/acl/oidc/auth-url", "POST /v1/acl/oidc/callback"},
		{r.nomad, "AuthMethodName", "PUT /v1/acl/oidc/auth-url", "PUT /v1/acl/oidc/complete-auth"},
	} {
		fields := fmt.Sprintf(`%q: "sso-ROUND", "RedirectURI": %q, "ClientNonce": "mine"`, through.field, oidctest.Callback)
		var begun struct{ AuthURL string }
		through.sendAs("", through.begin, "{"+fields+"}").Into(&begun)
		back := provider.SignIn(begun.AuthURL).Query()
		through.sendVerbatim("", through.end, fmt.Sprintf(`{%s, "State": %q, "Code": %q}`, r.fill(fields), back.Get("state"), back.Get("code")))
	}
	send("DELETE /v1/acl/auth-method/sso-ROUND", "")

	send("PUT /v1/acl/auth-method", fmt.Sprintf(method, "OIDC", provider.Config())) // this one stays
	rule = r.nomad.idOf("PUT /v1/acl/binding-rule", `{"AuthMethod": "sso-ROUND", "BindType": "management"}`)
	r.note(Reading{Nomad: true}, "/v1/acl/auth-method/sso-ROUND", "/v1/acl/binding-rule/"+rule)
}
