//go:build browser

package console_test

import (
	"net/http"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
)

const accessor = "aaaaaaaa-1111-2222-3333-444444444444"

func TestAnEditKeepsWhatItsFormDoesNotShow(t *testing.T) {
	t.Parallel()
	consul, nomad := startBoth(t, agenttest.Deny, agenttest.NomadACL)
	b := browse(t, consul.API)
	b.signIn(root)

	put(consul.API, "/v1/connect/intentions/exact?source=web&destination=db", `{"Action": "allow", "Description": "why", "Meta": {"owner": "shop"}}`)
	b.open("intentions")
	b.click("Change web → db to deny")
	b.confirm("Change to deny")
	b.sees(".announcement", "Denied web → db")
	consul.Do(root, "GET", "/v1/connect/intentions?pretty", nil).Want(http.StatusOK, `"deny"`, `"why"`, `"owner": "shop"`)

	put(consul.API, "/v1/config", `{"Kind": "service-defaults", "Name": "site", "Protocol": "http"}`)
	put(consul.API, "/v1/connect/intentions/exact?source=edge&destination=site", `{"Permissions": [{"Action": "allow", "HTTP": {"PathPrefix": "/public"}}]}`)
	put(consul.API, "/v1/catalog/register", `{"Node": "far", "Address": "192.0.2.1", "Service": {"Kind": "ingress-gateway", "Service": "edge", "Port": 8443}}`)
	b.open("services/edge")
	b.sees("main", "ingress-gateway")
	b.sees("main", "it depends on the request")
	b.open("intentions")
	b.sees("main", "by request")
	b.click("Change edge → site to deny")
	b.confirm("Cancel", "removes its 1 permission")
	consul.Do(root, "GET", "/v1/connect/intentions", nil).Want(http.StatusOK, "/public")

	put(consul.API, "/v1/acl/policy", `{"Name": "far", "Datacenters": ["dc1", "dc9"], "Rules": "# one\r\n# two"}`)
	put(nomad, "/v1/acl/policy/bound", `{"Name": "bound", "Rules": "node { policy = \"read\" }", "JobACL": {"Namespace": "default", "JobID": "shop"}}`)
	for _, address := range []string{"policies/consul/far", "policies/nomad/bound"} {
		b.open(address)
		b.sees("h1", address[len(address)-3:])
		b.fill("Description", "new")
		b.click("Save")
		b.sees("main", "Saved.")
	}
	consul.Do(root, "GET", "/v1/acl/policy/name/far", nil).Want(http.StatusOK, `"new"`, `"dc9"`, `# one\r\n# two`)
	nomad.Do(root, "GET", "/v1/acl/policy/bound", nil).Want(http.StatusOK, `"new"`, `"shop"`)

	put(consul.API, "/v1/acl/token", `{"AccessorID": "`+accessor+`", "Name": "ci", "Description": "for the pipeline",
		"Local": true, "ExpirationTTL": "1h", "ServiceIdentities": [{"ServiceName": "web"}]}`)
	b.open("tokens/" + accessor)
	b.click("global-management")
	b.click("Save")
	b.sees("main", "Saved.")
	consul.Do(root, "GET", "/v1/acl/token/"+accessor+"?pretty", nil).
		Want(http.StatusOK, "global-management", `"ci"`, "for the pipeline", `"Local": true`, "ExpirationTime", `"web"`)
}

func TestLookingAtTokensFetchesNoSecret(t *testing.T) {
	t.Parallel()
	const secret = "bbbbbbbb-1111-2222-3333-444444444444"
	consul, nomad := startBoth(t, agenttest.Deny, agenttest.NomadACL)
	put(nomad, "/v1/acl/token", `{"AccessorID": "`+accessor+`", "SecretID": "`+secret+`", "Name": "ci", "Type": "client", "Policies": ["p"]}`)
	b := browse(t, consul.API)
	b.signIn(root)
	eval[any](b, `const ask = fetch, seen = (window.replies = []);
		window.fetch = async (...request) => {
			const response = await ask(...request);
			seen.push(await response.clone().text());
			return response;
		}`)
	for _, token := range []string{"ci", "Initial Management Token"} {
		b.click("Tokens")
		b.click(token)
		b.sees(panel("Change it"), "Description")
	}
	if replies := eval[string](b, `return replies.join()`); !strings.Contains(replies, "SecretID") || strings.Contains(replies, secret) || strings.Contains(replies, root) {
		t.Errorf("the page was sent %s", replies)
	}
}
