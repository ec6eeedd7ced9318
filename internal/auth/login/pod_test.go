//go:build kube

package login_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
	"muster/internal/kube/kubetest"
	"muster/internal/lib/kubeapi"
)

func TestAPodLogsInAndItsTokenGoesWithIt(t *testing.T) {
	const root, space = agenttest.Root, "/api/v1/namespaces/default"
	k, dir := kubetest.Start(t), t.TempDir()
	for _, account := range []string{"reviewer", "web", "other"} {
		k.Create(t, space+"/serviceaccounts", fmt.Sprintf(`{"metadata": {"name": %q}}`, account))
	}
	k.Create(t, "/apis/rbac.authorization.k8s.io/v1/clusterroles", `{"metadata": {"name": "reviewer"}, "rules": [
		{"apiGroups": ["authentication.k8s.io"], "resources": ["tokenreviews"], "verbs": ["create"]}, {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]}]}`)
	k.Create(t, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", `{"metadata": {"name": "reviewer"},
		"roleRef": {"kind": "ClusterRole", "name": "reviewer"}, "subjects": [{"kind": "ServiceAccount", "name": "reviewer", "namespace": "default"}]}`)
	pod := func(name string) kubeapi.Meta {
		return k.Create(t, space+"/pods", fmt.Sprintf(`{"metadata": {"name": %q}, "spec": {"serviceAccountName": "web", "containers": [{"name": "a", "image": "a"}]}}`, name))
	}
	start := func() *agenttest.Agent {
		a := agenttest.Run(t, "-server", "-bootstrap", "-data-dir", dir, "-hcl", agenttest.Deny)
		a.AwaitLeader()
		return a
	}
	a, reviewer := start(), k.Token(t, "default", "reviewer", kubeapi.Meta{})
	method := api.ACLAuthMethod{Name: "k8s", Type: "kubernetes", Config: map[string]any{"Host": strings.TrimPrefix(k.URL, "https://"), "CACert": string(k.CA), "Audiences": []string{"muster"}}}
	a.Do(root, "PUT", "/v1/acl/auth-method", method).Want(http.StatusBadRequest, "set both Host and ServiceAccountJWT")
	method.Config["ServiceAccountJWT"] = reviewer
	a.Do(root, "PUT", "/v1/acl/auth-method", method).Want(http.StatusOK)
	a.Do(a.Token("reader", `acl = "read"`), "GET", "/v1/acl/auth-method/k8s", nil).Want(http.StatusOK, "hidden")
	rule := api.ACLBindingRule{AuthMethod: "k8s", BindType: "service", BindName: "${serviceaccount.name}", Selector: "serviceaccount.nmae != other"}
	a.Do(root, "PUT", "/v1/acl/binding-rule", rule).Want(http.StatusBadRequest, "does not map")
	rule.Selector = "serviceaccount.name != other and serviceaccount.namespace == default"
	a.Do(root, "PUT", "/v1/acl/binding-rule", rule).Want(http.StatusOK)

	asking := func(bearer string) api.ACLLoginParams {
		return api.ACLLoginParams{AuthMethod: "k8s", BearerToken: bearer}
	}
	login := func(p kubeapi.Meta) (token api.ACLToken) {
		a.Do("", "POST", "/v1/acl/login", asking(k.Token(t, "default", "web", p, "muster"))).Into(&token)
		return token
	}
	agenttest.Eventually(t, "the reviewer's role", func() bool { return a.Do("", "POST", "/v1/acl/login", asking("junk")).Status == http.StatusForbidden })
	a.Do("", "POST", "/v1/acl/login", asking(k.Token(t, "default", "web", kubeapi.Meta{}))).Want(http.StatusForbidden, "audiences")
	a.Do("", "POST", "/v1/acl/login", asking(k.Token(t, "default", "other", kubeapi.Meta{}, "muster"))).Want(http.StatusForbidden, "no binding rule")

	// An account's annotation counts once the reviewer may read it.
	k.Create(t, space+"/serviceaccounts", `{"metadata": {"name": "plain", "annotations": {"consul.hashicorp.com/service-name": "renamed"}}}`)
	annotated := asking(k.Token(t, "default", "plain", kubeapi.Meta{}, "muster"))
	a.Do("", "POST", "/v1/acl/login", annotated).Want(http.StatusOK, `"ServiceName":"plain"`)
	k.Create(t, "/apis/rbac.authorization.k8s.io/v1/clusterroles", `{"metadata": {"name": "accounts"}, "rules": [{"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["get"]}]}`)
	k.Create(t, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", `{"metadata": {"name": "accounts"},
		"roleRef": {"kind": "ClusterRole", "name": "accounts"}, "subjects": [{"kind": "ServiceAccount", "name": "reviewer", "namespace": "default"}]}`)
	agenttest.Eventually(t, "the annotation's name", func() bool {
		return strings.Contains(a.Do("", "POST", "/v1/acl/login", annotated).Body, `"ServiceName":"renamed"`)
	})

	stays := pod("stays")
	first, unbound := login(stays), login(kubeapi.Meta{})
	deleted, finished, replaced := login(pod("deleted")), login(pod("finished")), login(pod("replaced"))
	a.Do(first.SecretID, "PUT", "/v1/agent/service/register", `{"Name": "web"}`).Want(http.StatusOK)
	works := func(token api.ACLToken) bool {
		return a.Do(token.SecretID, "GET", "/v1/acl/token/self", nil).Status == http.StatusOK
	}
	must := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	must(k.Admin.Delete(t.Context(), space+"/pods/deleted"))
	must(k.Admin.Patch(t.Context(), space+"/pods/finished/status", json.RawMessage(`{"status": {"phase": "Succeeded"}}`), nil))
	agenttest.Eventually(t, "the ended pods' tokens to go", func() bool { return !works(deleted) && !works(finished) })

	must(a.Close())
	must(k.Admin.Delete(t.Context(), space+"/pods/replaced"))
	pod("replaced")
	a = start()
	agenttest.Eventually(t, "the token of a pod that went while no server ran", func() bool { return !works(replaced) })
	if !works(first) || !works(unbound) {
		t.Error("a token went whose pod has not")
	}
	for range 64 {
		login(stays)
	}
	if works(first) {
		t.Error("a pod holds more than 64 tokens")
	}
}
