//go:build clients

package e2e_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
)

const refused = "The token may not apply this change"

func keysConfig(path, value string) string {
	return fmt.Sprintf("resource \"muster_keys\" \"app\" {\n key {\n path = %s\n value = %s\n delete = true\n }\n}\n", path, value)
}

func TestRefusedPlanChangesNothing(t *testing.T) {
	t.Parallel()
	a := agenttest.Start(t, agenttest.Deny)
	p := newProject(t, a.URL(), nowhere, keysConfig(`"app/port"`, `"1"`)+`
		resource "terraform_data" "later" { input = "x" }
		resource "muster_keys" "db" {
		  key {
		    path  = "app/db/password"
		    value = terraform_data.later.output
		  }
		}`)
	p.token = a.Token("app", "key_prefix \"app/\" { policy = \"write\" }\nkey_prefix \"app/db/\" { policy = \"read\" }")
	before := a.LastChange()
	p.fails("apply", refused, `lacks permission 'key:write' on "app/db/password" in datacenter "dc1"`,
		`because: policy "app" line 2, key_prefix "app/db/", grants only read`, `to allow: key "app/db/password" { policy = "write" }`)
	if a.LastChange() != before {
		t.Error("the refused run changed the cluster")
	}

	t.Log("a name that only apply knows is checked then")
	p.configure(`resource "terraform_data" "later" { input = "app/db/user" }` + "\n" + keysConfig("terraform_data.later.output", `"1"`))
	p.must("plan")
	p.fails("apply", refused, `'key:write' on "app/db/user"`)

	t.Log("no change needs no write")
	reader := p.token
	p.token = root
	p.must("apply")
	p.token = reader
	p.settled()
	p.fails("plan -destroy", refused, `'key:write' on "app/db/user"`)
	p.edit("delete = true", "delete = false")
	p.must("apply")
	p.must("destroy")
	shows(a, "/v1/kv/app/db/user?raw", "1")
}

var toAllow = regexp.MustCompile(`(?m)^  to allow: (.*)$`)

// A token that starts with nothing, and is given only the rules that plans ask for, gets through each apply.
func TestRulesThatThePlanAsksForAreEnough(t *testing.T) {
	t.Parallel()
	a := agenttest.Start(t, agenttest.Deny)
	p := newProject(t, a.URL(), nowhere, fixture(t, "consul.tf"))
	var rules []string
	p.token = a.Token("none", "")
	learn := func(args ...string) {
		for {
			out, err := p.run(append([]string{"plan", "-out=plan"}, args...)...)
			if err == nil {
				p.must("apply", "plan")
				return
			}
			had := len(rules)
			for _, match := range toAllow.FindAllStringSubmatch(out, -1) {
				if !slices.Contains(rules, match[1]) {
					rules = append(rules, match[1])
				}
			}
			if len(rules) == had {
				t.Fatalf("nothing more to allow:\n%s", out)
			}
			p.token = a.Token(fmt.Sprint("learnt-", len(rules)), strings.Join(rules, "\n"))
		}
	}
	learn()
	if tree := `key_prefix "settings/" { policy = "write" }`; slices.Contains(rules, tree) {
		t.Errorf("creating a prefix asked for %s", tree)
	}
	p.settled()
	learn("-destroy")
	lacks(a, "/v1/kv/?recurse", "/v1/catalog/node/db-host", webToDB)
}

func TestNomadPlanChecksEachStep(t *testing.T) {
	t.Parallel()
	a := startNomad(t)
	p := newProject(t, nowhere, a.URL(), fixture(t, "nomad.tf"))
	count := 0
	grant := func(job, variable, more string) {
		count++
		p.nomadToken = a.NomadToken(fmt.Sprint("policy-", count), fmt.Sprintf(
			"namespace \"shop\" {\n capabilities = [%s]\n variables { path \"db/*\" { capabilities = [%s] } }\n}\n%s", job, variable, more))
	}
	grant(`"list-jobs"`, `"list"`, "")
	p.fails("plan", refused, "'acl:write'", "management token")
	p.nomadToken = root
	p.must("apply", "-target=muster_namespace.shop")

	grant(`"list-jobs"`, `"list"`, "")
	p.fails("plan", `'nomad.namespace:submit-job' on "shop"`, `'nomad.namespace:read-job' on "shop"`, `'nomad.host_volume:mount-readonly' on "pages"`,
		`'nomad.variables:write' on "shop" at "db/login"`, `'nomad.variables:read' on "shop" at "db/login"`)
	grant(`"read-job", "register-job"`, `"read", "write"`, `host_volume "pages" { policy = "read" }`)
	says(t, p.must("apply"), "2 added")

	t.Log("a replacement destroys too")
	p.fails("plan -replace=muster_job.web", refused, `'nomad.namespace:submit-job' on "shop"`)
	p.edit("db/login", "db/admin")
	p.fails("plan", refused, `'nomad.variables:destroy' on "shop" at "db/login"`)
	p.edit("db/admin", "db/login")

	t.Log("what is gone need not be destroyed")
	p.edit("hunter2", "hunter3")
	p.must("apply")
	change(a, "DELETE", "/v1/var/db/login?namespace=shop", nil)
	says(t, p.must("apply"), "1 added")

	grant(`"read-job", "deregister-job"`, `"read", "destroy"`, "")
	says(t, p.must("destroy", "-target=muster_job.web", "-target=muster_variable.db"), "2 destroyed")
	var job nomad.Job
	if a.Do(root, "GET", "/v1/job/web?namespace=shop", nil).Into(&job); !*job.Stop {
		t.Error("the job is not stopped")
	}
}

func TestRulesAndJobsAreValidatedWithTheirLines(t *testing.T) {
	t.Parallel()
	p := newProject(t, nowhere, nowhere, fixture(t, "consul.tf")+fixture(t, "nomad.tf"))
	p.edit(`policy = "read"`, `policy = "reed"`, "${muster_namespace.shop.name}", "shop", "count = 2", "count = -2", `"1m30s"`, `"soon"`)
	p.fails("validate", `rules: line 2: unknown level "reed"; did you mean "read"?`, "jobspec:5", "count must be at least 0", `interval must be a duration`)
}

func TestWhiteSpaceInRulesIsNoChange(t *testing.T) {
	t.Parallel()
	a := agenttest.Start(t, agenttest.Deny)
	policy := func(rules string) string {
		return fmt.Sprintf("resource \"muster_acl_policy\" \"app\" {\n name = \"app\"\n rules = %q\n}\n", rules)
	}
	p := newProject(t, a.URL(), nowhere, policy(`key "a b" { policy = "read" }`))
	p.must("apply")
	p.token = a.Token("reader", `acl = "read"`)
	p.configure(policy("\r\nkey   \"a b\" {\r\n\tpolicy=\"read\"\r\n}\r\n"))
	p.settled()
	p.configure(policy(`key "ab" { policy = "read" }`))
	p.fails("plan", refused, `to allow: acl = "write"`)
}

func TestProviderThatWaitsForItsToken(t *testing.T) {
	t.Parallel()
	a := agenttest.Start(t, agenttest.Deny)
	p := newProject(t, a.URL(), nowhere, fmt.Sprintf(`
		resource "muster_acl_policy" "app" {
		  name  = "app"
		  rules = "key_prefix \"app/\" { policy = \"write\" }"
		}
		resource "muster_acl_token" "app" { policies = [muster_acl_policy.app.name] }
		provider "muster" {
		  alias   = "app"
		  address = %q
		  token   = muster_acl_token.app.secret_id
		}
		`, a.URL())+strings.Replace(keysConfig(`"app/port"`, `"1"`), "{\n", "{\n provider = muster.app\n", 1))
	out := p.must("apply")
	if strings.Contains(out, p.attribute("muster_acl_token.app", "secret_id")) {
		t.Errorf("a secret is shown:\n%s", out)
	}
	var pairs consul.KVPairs
	if a.Do(root, "GET", "/v1/kv/app/port", nil).Into(&pairs); string(pairs[0].Value) != "1" || p.attribute("muster_keys.app", "datacenter") != "dc1" {
		t.Errorf("got %+v in %q", pairs[0], p.attribute("muster_keys.app", "datacenter"))
	}
}
