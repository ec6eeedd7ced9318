package nomad_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/auth/login"
	"muster/internal/nomad/server/servertest"
)

func TestAPlanWarnsOfLaterRefusals(t *testing.T) {
	t.Parallel()
	a := startDual(t, "server", "server = true, bootstrap_expect = 1\n"+agenttest.Deny, "server { enabled = true }")
	agenttest.Eventually(t, "the built-in auth method", func() bool {
		return a.Do(root, "GET", "/v1/acl/auth-method/"+login.WorkloadMethod, nil).Status == http.StatusOK
	})
	const consulRules = `
		key_prefix "shop/" { policy = "read" }
		service "web" { policy = "write" }
		service "db" { policy = "read" }
		service "cache" { policy = "read" }
		node_prefix "" { policy = "read" }`
	submitter := a.scheduler.NomadToken("submit", `namespace "default" { policy = "write" }`+consulRules)
	planner := a.scheduler.NomadToken("plan", `namespace "default" { capabilities = ["plan-job"] }`)
	plan := func(secret, group string) string {
		t.Helper()
		reply, _, err := a.scheduler.Nomad(secret).Jobs().Plan(servertest.Job(t, "shop", "", group), false, nil)
		if err != nil {
			t.Fatal(err)
		}
		return reply.Warnings
	}
	task := func(lines string) string {
		return "task \"main\" {\ndriver = \"raw_exec\"\nconfig { command = \"true\" }\n" + lines + "\n}\n"
	}
	template := func(data string) string {
		return fmt.Sprintf("template {\ndestination = \"local/a\"\ndata = %q\n}\n", data)
	}
	upstream := func(name string) string {
		return task("") + fmt.Sprintf(`network { mode = "bridge" }
			service {
				name = "web"
				port = "80"
				connect {
					sidecar_service {
						proxy {
							upstreams {
								destination_name = %q
								local_bind_port = 5432
							}
						}
					}
				}
			}`, name)
	}
	check := func(secret, group string, want ...string) {
		t.Helper()
		got := plan(secret, group)
		for _, text := range want {
			if !strings.Contains(got, text) {
				t.Errorf("the warnings lack %q:\n%s", text, got)
			}
		}
		if len(want) == 0 && got != "" {
			t.Errorf("a correct job got:\n%s", got)
		}
	}

	check(submitter, task(template(`{{ key "shop/port" }}{{ range ls "shop" }}{{ end }}{{ range service "v1.db|any" }}{{ end }}{{ nomadVar "nomad/jobs/shop" }}{{ key (env "K") }}`)))
	billing := task(template(`{{ key "billing/rate" }}`))
	check(submitter, billing, `key "billing/rate" in the template for "local/a" would be refused`, `add key "billing/rate" { policy = "read" } to this token's policy`)
	check(root, billing)
	check(planner, billing)
	check(submitter, task(template(`{{ range tree "billing" }}{{ end }}{{ range service "ledger" }}{{ end }}`)), `tree "billing"`, `service "ledger" { policy = "read" }`)
	check(root, task(template(`{{ caLeaf "web" }}`)), "the task's Consul token would lack 'service:write'")

	a.Token("billing", `key_prefix "billing/" { policy = "read" }`)
	a.Do(root, "PUT", "/v1/acl/binding-rule", api.ACLBindingRule{
		AuthMethod: login.WorkloadMethod, BindType: "policy", BindName: "billing", Selector: `value.nomad_namespace == "default" and value.nomad_job_id == "shop"`,
	}).Want(http.StatusOK)
	check(submitter, billing)

	shared := task(template(`{{ with nomadVar "shared/db" }}{{ end }}`) + "secret \"db\" {\nprovider = \"nomad\"\npath = \"shared/db\"\n}")
	check(root, shared, `nomadVar "shared/db"`, `the secret "db" would be refused`, "muster nomad acl policy apply -namespace default -job shop")
	a.scheduler.Do(root, "PUT", "/v1/acl/policy/shared", nomad.ACLPolicy{
		Name: "shared", JobACL: &nomad.JobACL{Namespace: "default", JobID: "shop"},
		Rules: "namespace \"default\" {\nvariables {\npath \"shared/*\" { capabilities = [\"read\"] }\n}\n}",
	}).Want(http.StatusOK)
	check(submitter, shared)

	vault := template(`{{ with secret "kv/shop" }}{{ end }}`)
	check(submitter, task(vault), `secret "kv/shop"`, "add a vault block")
	check(submitter, task(vault+"vault {}"), "not checked: whether Vault would admit the tasks")

	check(submitter, upstream("db"), `no intention allows the service "web" to reach its upstream "db"`, "muster intention create -allow web db")
	for destination, action := range map[string]api.IntentionAction{"db": api.IntentionActionAllow, "cache": api.IntentionActionDeny} {
		a.Do(root, "PUT", "/v1/connect/intentions/exact?source=web&destination="+destination, api.Intention{Action: action}).Want(http.StatusOK)
	}
	check(submitter, upstream("db"))
	check(submitter, upstream("cache"), "muster intention create -allow -replace web cache")
}
