package exercise

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

type secretToken struct{ AccessorID, SecretID string }

// logInBy creates the auth method "login" with that type and configuration, and logs in to it.
func (r *Round) logInBy(kind, config, bearer string) (token secretToken) {
	r.consul.send("PUT /v1/acl/auth-method", fmt.Sprintf(`{"Name": "login", "Type": %q, "MaxTokenTTL": "1h", "Config": %s}`, kind, config))
	r.consul.send("PUT /v1/acl/binding-rule", `{"AuthMethod": "login", "BindType": "role", "BindName": "ROUND"}`)
	r.consul.sendAs("", "POST /v1/acl/login", `{"AuthMethod": "login", "BearerToken": "`+bearer+`", "Meta": {"round": "ROUND"}}`).Into(&token)
	return token
}

// newJWT returns a JWT for the round's audience, and the public key in PEM that checks it.
func (r *Round) newJWT() (bearer string, key []byte) {
	public, private, err := ed25519.GenerateKey(nil)
	check(r.t, err)
	der, err := x509.MarshalPKIXPublicKey(public)
	check(r.t, err)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: private}, nil)
	check(r.t, err)
	now := time.Now()
	claims := jwt.Claims{Subject: "me", Audience: jwt.Audience{r.name}, IssuedAt: jwt.NewNumericDate(now), Expiry: jwt.NewNumericDate(now.Add(time.Hour))}
	bearer, err = jwt.Signed(signer).Claims(claims).Serialize()
	check(r.t, err)
	return bearer, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})
}

func (r *Round) logIn() {
	bearer, key := r.newJWT()
	token := r.logInBy("jwt", fmt.Sprintf(`{"JWTValidationPubKeys": [%q], "JWTSupportedAlgs": ["EdDSA"], "BoundAudiences": ["ROUND"]}`, key), bearer)
	r.consul.sendAs(token.SecretID, "POST /v1/acl/logout", "")
	r.consul.send("DELETE /v1/acl/auth-method/login", "")
}

// logInFromPod has the leader delete a token because its pod has ended.
func (r *Round) logInFromPod() {
	kubernetes := httptest.NewTLSServer(http.HandlerFunc(kubernetesWithoutPods))
	defer kubernetes.Close()
	defer kubernetes.CloseClientConnections() // or Close would wait for the leader's watch

	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: kubernetes.Certificate().Raw})
	token := r.logInBy("kubernetes", fmt.Sprintf(`{"Host": %q, "CACert": %q, "ServiceAccountJWT": "reviewer"}`, kubernetes.URL, ca), "of-a-pod")
	r.consul.awaitNo("/v1/acl/tokens", token.AccessorID)
	r.consul.send("DELETE /v1/acl/auth-method/login", "")
}

// serviceNames claims, shares and releases names for Kubernetes namespaces, where the cluster keeps claims.
func (r *Round) serviceNames() {
	const names = "/v1/muster/kubernetes/names"
	if !strings.Contains(r.consul.Do(root, "GET", names, nil).Body, `"Enforced":true`) {
		return
	}
	r.consul.send("PUT "+names, `{"Shared": {"ROUND-shared": ["shop", "bank"]}, "InUse": [{"Service": "ROUND-old", "Namespaces": ["shop", "bank"]}]}`)
	r.consul.send("PUT /v1/muster/kubernetes/name/ROUND", `{"Namespace": "shop"}`)
	r.consul.send("PUT /v1/muster/kubernetes/name/ROUND-gone", `{"Namespace": "shop"}`)
	r.consul.send("DELETE /v1/muster/kubernetes/name/ROUND-gone", "")
}

// kubernetesWithoutPods says that any token is a pod's, and lists no pod.
func kubernetesWithoutPods(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Method == http.MethodPost:
		fmt.Fprint(w, `{"status": {"authenticated": true, "user": {"username": "system:serviceaccount:shop:web", "uid": "account-1",
			"extra": {"authentication.kubernetes.io/pod-name": ["web-0"], "authentication.kubernetes.io/pod-uid": ["pod-1"]}}}}`)
	case r.URL.Query().Has("watch"):
		<-r.Context().Done()
	default:
		fmt.Fprint(w, `{"kind": "PodList", "metadata": {"resourceVersion": "1"}, "items": []}`)
	}
}
