//go:build clients

package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
)

// jobConfig returns a job whose task runs the script in var.script. settings go in the job, and update in its update block.
func jobConfig(name, script, settings, update string) string {
	return fmt.Sprintf(`
variable "script" { default = %q }
resource "muster_job" "app" {
  hcl2 { vars = { script = var.script } }
  jobspec = <<-JOB
    variable "script" {}
    job %q {
      %s
      group "app" {
        update {
          min_healthy_time  = "1s"
          progress_deadline = "0s"
          %s
        }
        restart {
          attempts = 0
          mode     = "fail"
        }
        task "main" {
          driver = "raw_exec"
          config {
            command = "/bin/sh"
            args    = ["-c", var.script]
          }
          resources {
            cpu    = 10
            memory = 16
          }
        }
      }
    }
  JOB
}
`, script, name, settings, update)
}

const healthy = "exec sleep 600"

func (p *project) deployment(want string) {
	p.t.Helper()
	if got := p.attribute("muster_job.app", "deployment_status"); got != want {
		p.t.Fatalf("deployment_status is %q, want %q", got, want)
	}
}

func TestAnApplyFollowsTheDeployment(t *testing.T) {
	t.Parallel()
	a := agenttest.StartNomad(t, agenttest.NomadClient)
	t.Cleanup(func() { a.StopJobs("") })
	jobs := a.Nomad("").Jobs()
	run := func(name string, test func(t *testing.T, start func(config string) *project)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, func(config string) *project { return newProject(t, nowhere, a.URL(), config) })
		})
	}
	stopped := func(t *testing.T, id string) bool {
		job, _, err := jobs.Info(id, nil)
		if err != nil {
			t.Fatal(err)
		}
		return *job.Stop
	}

	run("a crashing release fails until it works", func(t *testing.T, start func(string) *project) {
		p := start(jobConfig("crash", healthy, "", ""))
		p.must("apply")
		p.deployment("successful")
		mended := filepath.Join(t.TempDir(), "mended")
		p.edit(healthy, "test -e "+mended+" || exit 3; exec sleep 601")
		p.fails("apply", `"script" = "exec sleep 600" -> "test -e`, `job "crash" was not deployed`, "Failed due to unhealthy allocations", `task "main": Terminated`, "Exit Code: 3")
		p.deployment("failed")
		p.fails("apply -refresh=false", `"failed" -> (known after apply)`, "of version 2")
		if err := os.WriteFile(mended, nil, 0o600); err != nil {
			t.Fatal(err)
		}
		says(t, p.must("apply"), "0 added, 1 changed, 0 destroyed")
		p.deployment("successful")
		p.settled()
	})

	run("a revert leaves the change to be made", func(t *testing.T, start func(string) *project) {
		p := start(jobConfig("revert", healthy, "", "auto_revert = true"))
		p.must("apply")
		p.fails("apply -var=script=false", "rolling back to job version 0")
		says(t, p.must("plan", "-var=script=false"), `"exec sleep 600" -> "false"`)
		p.must("apply")
		p.settled()

		t.Log("a renamed job that fails does not stop the old one")
		p.edit(`job "revert"`, `job "renamed"`)
		p.edit("script = var.script", "script = sensitive(var.script)")
		out := p.fails("apply -var=script=false#hunter2", `The job "revert" has not been stopped`)
		hides(t, out+p.must("show"), "hunter2", healthy)
		t.Log("nor does a failure taint a job that was there before")
		second := start(jobConfig("revert", "false", "", "auto_revert = true"))
		second.fails("apply", "rolling back")
		says(t, second.must("plan"), "1 to add, 0 to change, 0 to destroy")
		if stopped(t, "revert") {
			t.Error("the job is stopped")
		}
	})

	run("canaries", func(t *testing.T, start func(string) *project) {
		p := start(jobConfig("canary", healthy, "", "canary = 1"))
		p.must("apply")
		p.edit("sleep 600", "sleep 601")
		out := p.must("apply")
		p.deployment("awaiting promotion")
		p.settled()
		d, _, err := jobs.LatestDeployment("canary", nil)
		if err != nil {
			t.Fatal(err)
		}
		says(t, out, "muster deployment promote -namespace default "+d.ID)
		change(a, "PUT", "/v1/deployment/fail/"+d.ID, nomad.DeploymentFailRequest{DeploymentID: d.ID})
		says(t, p.must("plan"), `"failed" -> (known after apply)`)
		p.edit("canary = 1", "canary = 1\nauto_promote = true")
		p.must("apply")
		p.deployment("successful")
	})

	run("a system job", func(t *testing.T, start func(string) *project) {
		p := start(jobConfig("system", "exit 4 # hunter2", `type = "system"`, ""))
		p.edit("script = var.script", "script = sensitive(var.script)")
		hides(t, p.fails("apply", "Exit Code: 4")+p.must("show"), "hunter2")
		says(t, p.must("apply", "-var=script="+healthy), "is tainted", "1 added, 0 changed, 1 destroyed")
		p.deployment("successful")
	})

	run("a job with no room", func(t *testing.T, start func(string) *project) {
		const elsewhere = "constraint {\n attribute = \"$${attr.kernel.name}\"\n value = \"plan9\"\n }"
		config := strings.Replace(jobConfig("roomless", healthy, elsewhere, ""), "hcl2 {", "timeouts { create = \"2s\" }\n hcl2 {", 1)
		p := start(config)
		p.fails("apply", "is not deployed after 2s", `group "app" cannot be placed`, "plan9", "detach = true")
		p.must("destroy")
		if !stopped(t, "roomless") {
			t.Error("the job is not stopped")
		}

		t.Log("a batch job has no deployment")
		p.configure(fmt.Sprintf("resource \"muster_job\" \"app\" {\n jobspec = %q\n}\n",
			"job \"batch\" {\n type = \"batch\"\n datacenters = [\"none\"]\n group \"g\" {\n task \"t\" {\n driver = \"raw_exec\"\n config { command = \"true\" }\n }\n }\n}\n"))
		says(t, p.must("apply"), "no deployment to wait for", "cannot be placed")
		p.settled()
	})
}

func TestTheWaitOutlastsARestartOfTheServer(t *testing.T) {
	t.Parallel()
	server := agenttest.NewNomadProcess(t, agenttest.NomadServer)
	server.Start()
	server.AwaitLeader()
	p := newProject(t, nowhere, server.URL(), jobConfig("app", healthy, "", ""))
	applied := make(chan string)
	go func() {
		out, _ := p.run("apply")
		applied <- out
	}()
	agenttest.Eventually(t, "the deployment", func() bool {
		return strings.Contains(server.Do("", "GET", "/v1/job/app/deployment", nil).Body, "running")
	})
	server.Kill()
	server.Start()
	server.AwaitLeader()
	agenttest.RunNomad(t, agenttest.NomadClient, agenttest.ServedBy(server.API))
	t.Cleanup(func() { server.StopJobs("") })
	says(t, <-applied, "Apply complete")
	p.deployment("successful")
}

func TestAJobsVariablesInThePlan(t *testing.T) {
	t.Parallel()
	a := agenttest.StartNomad(t)
	config := strings.NewReplacer(
		"hcl2 { vars = { script = var.script } }", "detach = true\n hcl2 { vars = { script = terraform_data.script.output, password = sensitive(\"hunter2\") } }",
		`variable "script" {}`, "variable \"script\" {}\n variable \"password\" {}\n # first",
	).Replace(jobConfig("app", "one", "meta { password = var.password }", ""))
	p := newProject(t, nowhere, a.URL(), config+"resource \"terraform_data\" \"script\" {\n input = var.script\n triggers_replace = 1\n}\n")
	hides(t, p.must("apply"), "hunter2")

	t.Log("a comment changes while a variable is unknown, and turns out the same")
	p.edit("# first", "# second", "triggers_replace = 1", "triggers_replace = 2")
	p.must("apply")
	shows(a, "/v1/job/app", `"Version":0`)
	p.settled()

	t.Log("the same, with an edit that is more than a comment")
	p.edit(`"1s"`, `"1000ms"`, "triggers_replace = 2", "triggers_replace = 3")
	p.must("apply")
	shows(a, "/v1/job/app", `"Version":0`)

	p.edit("# second", "# third", "terraform_data.script.output", `"two"`, "hunter2", "hunter3")
	out := p.must("apply")
	says(t, out, `"one" -> "two"`)
	hides(t, out, "hunter2", "hunter3")
	shows(a, "/v1/job/app/submission?version=1", "# third", "hunter3")
	p.settled()
}
