//go:build clients

package e2e_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
)

func startNomad(t *testing.T) *agenttest.Agent {
	a := agenttest.StartNomad(t, agenttest.NomadACL)
	a.BootstrapNomad()
	return a
}

// shows fails unless the reply to a GET holds each of texts.
func shows(a *agenttest.Agent, path string, texts ...string) {
	a.T.Helper()
	says(a.T.(*testing.T), a.Do(root, "GET", path, nil).Want(http.StatusOK).Body, texts...)
}

func lacks(a *agenttest.Agent, paths ...string) {
	a.T.Helper()
	for _, path := range paths {
		if reply := a.Do(root, "GET", path, nil); reply.Status != http.StatusNotFound && strings.TrimSpace(reply.Body) != "null" {
			a.T.Fatalf("GET %s: %d %s", path, reply.Status, reply.Body)
		}
	}
}

func change(a *agenttest.Agent, method, path string, body any) {
	a.T.Helper()
	if reply := a.Do(root, method, path, body); reply.Status/100 != 2 {
		a.T.Fatalf("%s %s: %d %s", method, path, reply.Status, reply.Body)
	}
}

func importing(ids map[string]string) (text string) {
	for address, id := range ids {
		text += fmt.Sprintf("import {\n to = %s\n id = %q\n}\n", address, id)
	}
	return text
}

const webToDB = "/v1/connect/intentions/exact?source=web&destination=db"

// The provider talks to the primary's agent, and manages the other datacenter through it.
func TestConsulResourcesLiveAndDie(t *testing.T) {
	t.Parallel()
	dc1, dc2 := agenttest.Federate(t)
	p := newProject(t, dc1.URL(), nowhere, fixture(t, "consul.tf"))
	p.dc = "dc2"
	says(t, p.must("apply"), "8 added")
	p.settled()
	path := func(kind string) string {
		return "/v1/acl/" + kind + "/" + p.attribute("muster_acl_"+kind+".app", "id")
	}
	asConfigured := func() {
		t.Helper()
		shows(dc2, "/v1/kv/app/?recurse", `"Flags":18446744073709551615`, `"NTQzMg=="`, "app/odd ?#%/é")
		shows(dc2, "/v1/kv/settings/?keys", `["settings/blank","settings/colour","settings/flagged","settings/nested/size"]`)
		shows(dc2, "/v1/health/service/db", `"10.3.0.1"`, `"rack":"a"`, `["primary","fast"]`, `"Port":5432`, `"Passing":3`, `"Interval":"1m30s"`, "text/plain")
		shows(dc1, path("policy"), "and   spacing", `"dc2"`)
		shows(dc1, path("role"), `"Name":"app"}`, `"ServiceName":"web"`, "web-host", `{"Name":"api"}`)
		shows(dc1, path("token"), "the app", "2090-01-01", p.attribute("muster_acl_token.app", "secret_id"))
		shows(dc1, webToDB, `"allow"`, "orders", "shop")
	}
	asConfigured()
	lacks(dc1, "/v1/kv/app/port", "/v1/catalog/node/db-host")

	lookups := newProject(t, dc2.URL(), nowhere, fixture(t, "lookups.tf"))
	says(t, lookups.must("apply"), `"5432 fallback 3 blue 10.3.0.1:5432 0 fast primary db db-host dc2"`)

	t.Log("drift")
	change(dc2, "PUT", "/v1/kv/app/port", "\xff")
	change(dc2, "PUT", "/v1/kv/settings/stray", "1")
	change(dc2, "DELETE", "/v1/kv/settings/colour", nil)
	change(dc2, "PUT", "/v1/catalog/register", consul.CatalogRegistration{
		Node: "db-host", Address: "10.9.9.9", Service: &consul.AgentService{Service: "db", Port: 1}, Check: &consul.AgentCheck{CheckID: "stray", ServiceID: "db"},
	})
	change(dc2, "PUT", path("policy"), consul.ACLPolicy{Name: "app"})
	change(dc2, "PUT", path("role"), consul.ACLRole{Name: "app"})
	change(dc2, "PUT", path("token"), consul.ACLToken{})
	change(dc2, "PUT", webToDB, consul.Intention{Action: "deny"})
	says(t, p.must("apply"), "0 added, 8 changed, 0 destroyed")
	asConfigured()
	p.settled()

	t.Log("deletion")
	for _, gone := range []string{"/v1/kv/app/?recurse", "/v1/kv/settings/?recurse", path("token"), path("role"), path("policy"), webToDB} {
		change(dc2, "DELETE", gone, nil)
	}
	change(dc2, "PUT", "/v1/catalog/deregister", consul.CatalogDeregistration{Node: "db-host"})
	says(t, p.must("apply"), "7 added, 1 changed, 0 destroyed")
	asConfigured()

	t.Log("import")
	heir := newProject(t, dc2.URL(), nowhere, fixture(t, "consul.tf"))
	heir.write("import.tf", importing(map[string]string{
		"muster_keys.app": "app/port,app/odd ?#%/é", "muster_key_prefix.settings": "settings/?dc=dc2", "muster_node.db": "db-host", "muster_service.db": "db-host/db",
		"muster_acl_policy.app": "app", "muster_acl_role.app": p.attribute("muster_acl_role.app", "id"), "muster_acl_token.app": p.attribute("muster_acl_token.app", "id"),
		"muster_intention.web_db": "web/db",
	}))
	before := dc2.LastChange()
	says(t, heir.must("apply"), "8 imported, 0 added, 1 changed, 0 destroyed") // delete = true is in no reply
	if dc2.LastChange() != before {
		t.Error("the import wrote to the cluster")
	}
	heir.settled()

	t.Log("spellings, and changes in place")
	heir.edit(`"1m30s"`, `"90s"`, `passing = 3, warning = 1`, `passing = 3`, `muster_acl_policy.app.id`, `"APP"`, `"2090-01-01T00:00:00Z"`, `"2090-01-01T01:00:00+01:00"`,
		`source_name      = "web"`, `source_name = "*"`, `meta    = { rack = "a" }`, `meta = {}`)
	says(t, heir.must("apply"), "0 added, 4 changed, 0 destroyed")
	heir.settled()
	lacks(dc2, webToDB)

	says(t, heir.must("destroy"), "8 destroyed")
	lacks(dc2, "/v1/kv/?recurse", "/v1/catalog/node/db-host", path("policy"), path("role"), path("token"), "/v1/connect/intentions/exact?source=*&destination=db")
}

func TestAnIntentionsPermissionsAreNotReplacedByAnAction(t *testing.T) {
	t.Parallel()
	a := agenttest.Start(t, agenttest.Deny)
	const resource = `resource "muster_intention" "web_db" {
		  source_name      = "web"
		  destination_name = "db"
		  action           = "allow"
		}`
	p := newProject(t, a.URL(), nowhere, resource)
	p.must("apply")
	change(a, "PUT", "/v1/config", `{"Kind": "service-defaults", "Name": "db", "Protocol": "http"}`)
	change(a, "PUT", webToDB, `{"Permissions": [{"Action": "allow", "HTTP": {"PathPrefix": "/public"}}]}`)
	p.fails("apply", "Permissions")
	newProject(t, a.URL(), nowhere, resource).fails("apply", "Permissions")
	shows(a, webToDB, "/public")
}

func TestNomadResourcesLiveAndDie(t *testing.T) {
	t.Parallel()
	a := startNomad(t)
	const space, variable, job = "/v1/namespace/shop", "/v1/var/db/login?namespace=shop", "/v1/job/web?namespace=shop"
	p := newProject(t, nowhere, a.URL(), fixture(t, "nomad.tf"))
	out := p.must("apply")
	if says(t, out, "3 added"); strings.Contains(out, "hunter2") {
		t.Errorf("a secret is shown:\n%s", out)
	}
	p.settled()
	asConfigured := func() {
		t.Helper()
		shows(a, space, "the shop", `"team":"shop"`, `["docker"]`)
		shows(a, variable, `{"password":"hunter2"}`)
		shows(a, job, `"Count":2`, `"Stop":false`)
	}
	asConfigured()

	t.Log("drift")
	change(a, "PUT", space, nomad.Namespace{Name: "shop"})
	change(a, "PUT", variable, nomad.Variable{Items: nomad.VariableItems{"other": "1"}})
	var running nomad.Job
	a.Do(root, "GET", job, nil).Into(&running)
	running.TaskGroups[0].Count = new(5)
	change(a, "PUT", job, nomad.JobRegisterRequest{Job: &running})
	p.must("apply", "-refresh-only") // which must not hide the drift from the next run
	says(t, p.must("apply"), "0 added, 3 changed, 0 destroyed", "outside Terraform")
	asConfigured()
	change(a, "DELETE", job, nil)
	says(t, p.must("apply"), "0 added, 1 changed")
	asConfigured()

	t.Log("deletion")
	for _, gone := range []string{job + "&purge=true", variable, space} {
		change(a, "DELETE", gone, nil)
	}
	says(t, p.must("apply"), "3 added")
	asConfigured()

	t.Log("import")
	heir := newProject(t, nowhere, a.URL(), fixture(t, "nomad.tf"))
	heir.fails("apply -target=muster_variable.db", "exists already: import it")
	heir.must("state", "rm", "muster_namespace.shop")
	heir.write("import.tf", importing(map[string]string{"muster_namespace.shop": "shop", "muster_variable.db": "db/login@shop", "muster_job.web": "web@shop"}))
	says(t, heir.must("apply"), "3 imported, 0 added, 1 changed, 0 destroyed") // detach = true is in no reply
	heir.write("import.tf", "")

	heir.edit(`group "web" {`, "# a comment\n group   \"web\" {")
	heir.settled()
	heir.edit(`job "web"`, `job "site"`)
	says(t, heir.must("apply"), "0 added, 1 changed")
	shows(a, job, `"Stop":true`)
	shows(a, "/v1/job/site?namespace=shop", `"Stop":false`)

	says(t, heir.must("destroy"), "3 destroyed")
	lacks(a, space, variable)
}

func TestJobWithoutItsSourceIsImported(t *testing.T) {
	t.Parallel()
	a := startNomad(t)
	const file = "job \"bare\" {\n group \"g\" {\n task \"t\" {\n driver = \"raw_exec\"\n config { command = \"/bin/true\" }\n }\n }\n}\n"
	spec, err := a.Nomad(root).Jobs().ParseHCL(file, false)
	if err != nil {
		t.Fatal(err)
	}
	change(a, "PUT", "/v1/jobs", nomad.JobRegisterRequest{Job: spec})
	p := newProject(t, nowhere, a.URL(), fmt.Sprintf("resource \"muster_job\" \"bare\" {\n detach = true\n jobspec = %q\n}\n", file))
	p.must("import", "muster_job.bare", "bare")
	hides(t, p.must("plan"), "jobspec", "modify_index")
	p.edit("jobspec =", "purge_on_destroy = true\n jobspec =")
	p.must("apply")
	shows(a, "/v1/job/bare", `"Version":0`)
	p.edit(`group \"g\"`, `type = \"batch\"\n group \"g\"`)
	p.fails("plan", "purge it first")

	t.Log("a file that only apply knows replaces nothing")
	p.configure(fmt.Sprintf("resource \"terraform_data\" \"file\" { input = %q }\n", strings.Replace(file, "true", "false", 1)) +
		"resource \"muster_job\" \"bare\" {\n detach = true\n purge_on_destroy = true\n jobspec = terraform_data.file.output\n}\n")
	says(t, p.must("apply"), "1 added, 1 changed, 0 destroyed")
	shows(a, "/v1/job/bare", `"Version":1`, "/bin/false")
	p.must("destroy")
	lacks(a, "/v1/job/bare")
}

func TestPrefixThatHoldsOtherKeysIsNotTakenOver(t *testing.T) {
	t.Parallel()
	a := agenttest.Start(t) // and with ACLs off
	change(a, "PUT", "/v1/kv/settings/theirs", "1")
	p := newProject(t, a.URL(), nowhere, `
		resource "muster_key_prefix" "settings" {
		  path_prefix = "settings/"
		  subkeys     = { ours = "2" }
		}
		resource "muster_keys" "kept" {
		  key {
		    path  = "kept"
		    value = "3"
		  }
		}
		resource "muster_intention" "none" {
		  source_name      = "*"
		  destination_name = "*"
		  action           = "deny"
		}`)
	p.token = ""
	p.fails("apply", `"settings/theirs"`, "import the prefix")
	if got := p.addresses(); !slices.Equal(got, []string{"muster_intention.none", "muster_keys.kept"}) {
		t.Errorf("the state holds %v", got)
	}
	p.must("destroy")
	shows(a, "/v1/kv/?keys", `["kept","settings/theirs"]`)
}
