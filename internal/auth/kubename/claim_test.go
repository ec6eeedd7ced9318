package kubename_test

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
	"muster/internal/api/route/routetest"
	"muster/internal/auth/kubename"
)

func TestMain(m *testing.M) { agenttest.Main(m) }

// reviewAnything takes the bearer token NAMESPACE:ACCOUNT for that account's, and lets nothing else be read.
func reviewAnything(w http.ResponseWriter, r *http.Request) {
	var review struct{ Spec struct{ Token string } }
	if json.NewDecoder(r.Body).Decode(&review) != nil {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	fmt.Fprintf(w, `{"status": {"authenticated": true, "user": {"username": "system:serviceaccount:%s", "uid": "account",
		"extra": {"authentication.kubernetes.io/pod-name": ["pod"], "authentication.kubernetes.io/pod-uid": [%[1]q]}}}}`, review.Spec.Token)
}

// A namesCluster has an auth method that gives each service account the service of its name.
type namesCluster struct{ agenttest.API }

func withPodLogins(t *testing.T, a agenttest.API, rule api.ACLBindingRule) namesCluster {
	kubernetes := httptest.NewTLSServer(http.HandlerFunc(reviewAnything))
	t.Cleanup(kubernetes.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: kubernetes.Certificate().Raw})
	method := api.ACLAuthMethod{Name: "k8s", Type: "kubernetes", Config: map[string]any{"Host": kubernetes.URL, "CACert": string(ca), "ServiceAccountJWT": "reviewer"}}
	a.Do(agenttest.Root, "PUT", "/v1/acl/auth-method", method).Want(http.StatusOK)
	a.Do(agenttest.Root, "PUT", "/v1/acl/binding-rule", rule).Want(http.StatusOK)
	return namesCluster{a}
}

var accountIsService = api.ACLBindingRule{AuthMethod: "k8s", BindType: "service", BindName: "${serviceaccount.name}"}

func (c namesCluster) login(account string) routetest.Response {
	return c.Do("", "POST", "/v1/acl/login", api.ACLLoginParams{AuthMethod: "k8s", BearerToken: account})
}

func (c namesCluster) token(account string) string {
	c.T.Helper()
	var token api.ACLToken
	c.login(account).Into(&token)
	return token.SecretID
}

func (c namesCluster) wantRefused(account string) {
	c.T.Helper()
	c.login(account).Want(http.StatusForbidden, "belongs to another Kubernetes namespace", "sharedServiceNames", "muster kube release")
}

func (c namesCluster) wantToken(secret string, status int) {
	c.T.Helper()
	c.Do(secret, "GET", "/v1/acl/token/self", nil).Want(status)
}

func (c namesCluster) share(settings string) {
	c.T.Helper()
	c.Do(agenttest.Root, "PUT", kubename.ListPath, settings).Want(http.StatusOK)
}

func TestAServiceNameBelongsToTheFirstNamespace(t *testing.T) {
	t.Parallel()
	const root = agenttest.Root
	a := agenttest.Start(t, agenttest.Deny)
	c := withPodLogins(t, a.API, accountIsService)

	first := c.token("shop:db")
	c.wantRefused("bank:db")
	if refusal := c.login("bank:db").Body; strings.Contains(refusal, "shop") {
		t.Errorf("the refusal names the owner: %s", refusal)
	}
	c.Do(first, "POST", "/v1/acl/logout", nil).Want(http.StatusOK)
	c.wantRefused("bank:db")
	c.Do(root, "PUT", kubename.NamePath+"DB", kubename.Request{Namespace: "bank"}).Want(http.StatusForbidden, "belongs to another")

	// A service's own token can neither share nor release, and a listing shows only what may be read.
	shop, other := c.token("shop:db"), c.token("bank:web")
	c.Do(shop, "PUT", kubename.ListPath, `{"Shared": {"db": ["*"]}}`).Want(http.StatusForbidden)
	c.Do(shop, "DELETE", kubename.NamePath+"db", nil).Want(http.StatusForbidden)
	c.Do(a.Token("web", `service "web" { policy = "read" }`), "GET", kubename.ListPath, nil).Want(http.StatusOK, `"Claims":[{"Service":"web","Namespaces":["bank"]}]`)

	c.share(`{"Shared": {"db": ["shop", "bank"]}}`)
	bank := c.token("bank:db")
	c.wantRefused("third:db")
	c.Do(root, "DELETE", kubename.NamePath+"db", nil).Want(http.StatusConflict, "sharedServiceNames")
	c.share(`{}`)
	c.wantToken(bank, http.StatusForbidden)
	c.wantToken(shop, http.StatusOK)
	c.wantRefused("bank:db")

	c.Do(root, "DELETE", kubename.NamePath+"db", nil).Want(http.StatusOK)
	c.Do(root, "DELETE", kubename.NamePath+"db", nil).Want(http.StatusNotFound)
	c.wantToken(shop, http.StatusForbidden)
	bank = c.token("bank:db")
	c.wantRefused("shop:db")

	// A list takes a name from its owner for good.
	c.share(`{"Shared": {"db": ["shop"]}}`)
	c.wantToken(bank, http.StatusForbidden)
	c.token("shop:db")
	c.share(`{"Shared": {"*": ["ops"]}, "InUse": [{"Service": "db", "Namespaces": ["bank"]}]}`)
	c.wantRefused("bank:db")
	c.token("ops:db")
	c.wantToken(other, http.StatusOK)

	for _, bad := range []string{`{"Shared": {"DB": ["a"]}}`, `{"Shared": {"db": []}}`, `{"Shared": {"db": ["a b"]}}`, `{"InUse": [{"Service": "db", "Namespaces": ["*"]}]}`} {
		c.Do(root, "PUT", kubename.ListPath, bad).Want(http.StatusBadRequest)
	}
}

func TestOfNamespacesThatRaceForANameOneWins(t *testing.T) {
	t.Parallel()
	rule := api.ACLBindingRule{AuthMethod: "k8s", BindType: "templated-policy", BindName: "builtin/service", BindVars: &api.ACLTemplatedPolicyVariables{Name: "${serviceaccount.name}"}}
	c := withPodLogins(t, agenttest.Start(t, agenttest.Deny).API, rule)
	statuses := make([]int, 16)
	var racing sync.WaitGroup
	for i := range statuses {
		racing.Go(func() { statuses[i] = c.login(fmt.Sprintf("team-%d:db", i)).Status })
	}
	racing.Wait()
	if all := fmt.Sprint(statuses); strings.Count(all, "200") != 1 || strings.Count(all, "403") != len(statuses)-1 {
		t.Errorf("the logins gave %s", all)
	}
}

func TestNamesInUseOutlastTheUpgrade(t *testing.T) {
	t.Parallel()
	server := agenttest.NewProcess(t, "-server", "-bootstrap", "-data-dir", t.TempDir(), "-hcl", agenttest.Deny)
	server.Binary = agenttest.Release(t)
	server.Start()
	server.AwaitLeader()
	c := withPodLogins(t, server.API, accountIsService)
	shop, bank, web := c.token("shop:db"), c.token("bank:db"), c.token("shop:web")

	server.Kill()
	server.Binary = ""
	server.Start()
	server.AwaitLeader()
	agenttest.Eventually(t, "the claims", func() bool {
		return strings.Contains(c.Do(agenttest.Root, "GET", kubename.ListPath, nil).Body, `"Service":"web"`)
	})
	c.wantToken(shop, http.StatusOK)
	c.wantToken(bank, http.StatusOK)
	c.Do(web, "POST", "/v1/acl/logout", nil).Want(http.StatusOK)
	c.wantRefused("bank:web")
	c.wantRefused("third:db")
	for _, account := range []string{"shop:db", "bank:db", "shop:web"} {
		c.token(account)
	}
}
