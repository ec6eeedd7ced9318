package exercise

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"

	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/api/route/routetest"
)

const serviceJob = `job "web" {
  namespace = "ROUND"
  meta { round = "ROUND" }
  group "web" {
    network {
      port "http" {}
    }
    update { min_healthy_time = "100ms" }
    restart { delay = "100ms" }
    service {
      name     = "web"
      provider = "nomad"
      port     = "http"
      tags     = ["ROUND"]
    }
    task "main" {
      driver = "raw_exec"
      consul {}
      config {
        command = "/bin/sh"
        args    = ["-c", "echo started; exec sleep 600"]
      }
    }
  }
}`

const batchJob = `job "report" {
  namespace = "ROUND"
  type      = "batch"
  parameterized { payload = "required" }
  group "report" {
    task "main" {
      driver = "raw_exec"
      dispatch_payload { file = "input" }
      config {
        command = "/bin/cat"
        args    = ["local/input"]
      }
    }
  }
}`

// sleeper returns a job in the default namespace with one task that does not end. settings are further ones of the job.
func sleeper(name, settings string) string {
	return fmt.Sprintf(`job %q {
  %s
  group "main" {
    restart { delay = "100ms" }
    task "main" {
      driver = "raw_exec"
      config {
        command = "/bin/sleep"
        args    = ["600"]
      }
    }
  }
}`, name, settings)
}

// register sends a job file by request, and returns the body that it used.
func (r *Round) register(request, source string) string {
	source = r.fill(source)
	var job nomad.Job
	r.nomad.send("PUT /v1/jobs/parse", r.json(nomad.JobsParseRequest{JobHCL: source})).Into(&job)
	body := r.json(nomad.JobRegisterRequest{Job: &job, Submission: &nomad.JobSubmission{Source: source, Format: "hcl2"}})
	r.nomad.send(request, body)
	return body
}

func (r *Round) json(value any) string {
	text, err := json.Marshal(value)
	check(r.t, err)
	return string(text)
}

// awaitRunning returns an allocation of that version of a job in the default namespace, once one runs and is meant to.
func (r *Round) awaitRunning(job string, version uint64) (found *nomad.AllocationListStub) {
	r.t.Helper()
	agenttest.Eventually(r.t, fmt.Sprintf("version %d of the job %s to run", version, job), func() bool {
		var allocs []*nomad.AllocationListStub
		r.nomad.Do(root, "GET", "/v1/job/"+job+"/allocations", nil).Into(&allocs)
		for _, a := range allocs {
			if a.JobVersion == version && a.ClientStatus == nomad.AllocClientStatusRunning && a.DesiredStatus == nomad.AllocDesiredStatusRun {
				found = a
			}
		}
		return found != nil
	})
	return found
}

var unfinished = regexp.MustCompile(`"ClientStatus":"(pending|running)"`)

// awaitEnded returns once all the allocations that path lists have ended.
func (r *Round) awaitEnded(path string) {
	r.t.Helper()
	r.nomad.awaitReply(path, "only allocations that have ended", func(reply routetest.Response) bool {
		return reply.Status == http.StatusOK && !unfinished.MatchString(reply.Body)
	})
}

// purge removes a job of the default namespace, and returns once its tasks have ended.
func (r *Round) purge(job string) {
	r.nomad.send("DELETE /v1/job/"+job, "")
	r.awaitEnded("/v1/job/" + job + "/allocations")
	r.nomad.send("DELETE /v1/job/"+job+"?purge=true", "")
}

// passingJobs runs jobs that are purged again.
func (r *Round) passingJobs() {
	r.deployments()
	r.register("PUT /v1/jobs", `job "yearly" {
  type = "batch"
  periodic { crons = ["0 0 29 2 *"] }
  group "main" {
    task "main" {
      driver = "raw_exec"
      config { command = "/bin/true" }
    }
  }
}`)
	r.nomad.send("PUT /v1/job/yearly/periodic/force", "")
	r.nomad.await("/v1/jobs?prefix=yearly/", `"Complete":1`)
	r.purge("yearly")
}

// deployments steers a job through three versions by hand.
func (r *Round) deployments() {
	send := r.nomad.send
	version := func(n int) string {
		return sleeper("steered", fmt.Sprintf("meta { n = \"%d\" }\n  update {\n    canary = 1\n    health_check = \"manual\"\n  }", n))
	}
	deployment := func() string { return r.nomad.idOf("GET /v1/job/steered/deployment", "") }
	markHealthy := func(alloc string) {
		id := deployment()
		send("PUT /v1/deployment/allocation-health/"+id, fmt.Sprintf(`{"DeploymentID": %q, "HealthyAllocationIDs": [%q]}`, id, alloc))
	}

	body := r.register("PUT /v1/job/steered", version(0))
	send("PUT /v1/validate/job", body)
	send("PUT /v1/job/steered/plan", body)
	markHealthy(r.awaitRunning("steered", 0).ID)
	r.nomad.await("/v1/job/steered/deployment", `"successful"`)

	r.register("PUT /v1/job/steered", version(1))
	canary := r.awaitRunning("steered", 1).ID
	id := deployment()
	send("PUT /v1/deployment/pause/"+id, `{"DeploymentID": "`+id+`", "Pause": true}`)
	send("PUT /v1/deployment/pause/"+id, `{"DeploymentID": "`+id+`", "Pause": false}`)
	markHealthy(canary)
	send("PUT /v1/deployment/promote/"+id, `{"DeploymentID": "`+id+`", "All": true}`)
	r.nomad.await("/v1/deployment/"+id, `"successful"`)
	r.stopAllocation(canary)

	send("PUT /v1/job/steered/stable", `{"JobID": "steered", "JobVersion": 0, "Stable": false}`)
	send("PUT /v1/job/steered/versions/gone/tag", `{"Version": 0}`)
	send("DELETE /v1/job/steered/versions/gone/tag", "")
	send("PUT /v1/job/steered/evaluate", `{"JobID": "steered"}`)
	send("PUT /v1/job/steered/revert", `{"JobID": "steered", "JobVersion": 0}`)
	r.awaitRunning("steered", 2)
	id = deployment()
	send("PUT /v1/deployment/fail/"+id, `{"DeploymentID": "`+id+`"}`)
	r.purge("steered")
}

func (r *Round) stopAllocation(id string) {
	send := r.nomad.send
	send("PUT /v1/client/allocation/"+id+"/signal", `{"Signal": "SIGCONT"}`)
	send("PUT /v1/client/allocation/"+id+"/restart", `{}`)
	r.nomad.await("/v1/allocation/"+id, `"Restarts":1`)
	send("PUT /v1/allocation/"+id+"/stop", "")
	r.nomad.await("/v1/allocation/"+id, `"ClientStatus":"complete"`)
	send("PUT /v1/client/allocation/"+id+"/gc", "")
}

// lastingJobs leaves, in the round's namespace, a service that runs and a dispatched job that has ended.
func (r *Round) lastingJobs() {
	send := r.nomad.send
	const in = "?namespace=ROUND"
	r.register("PUT /v1/jobs"+in, batchJob)
	send("PUT /v1/job/report/dispatch"+in, `{"Payload": "`+base64.StdEncoding.EncodeToString([]byte("payload of "+r.name))+`"}`)
	r.nomad.await("/v1/allocations"+in, `"ClientStatus":"complete"`)
	r.register("PUT /v1/jobs"+in, serviceJob)
	r.nomad.await("/v1/job/web/deployment"+in, `"successful"`)
	send("PUT /v1/job/web/scale"+in, `{"Target": {"Group": "web"}, "Message": "no change", "Meta": {"load": 0.5}}`)
	send("PUT /v1/job/web/versions/good/tag"+in, `{"Version": 0, "Description": "it ran"}`)
	r.nomad.await("/v1/service/web"+in, "ROUND")
	send("PUT /v1/search"+in, `{"Prefix": "we", "Context": "jobs"}`).Want(http.StatusOK, "web")
	send("PUT /v1/search/fuzzy"+in, `{"Text": "epor", "Context": "jobs"}`).Want(http.StatusOK, "report")

	for _, path := range []string{"jobs", "allocations", "evaluations", "deployments", "service/web", "job/report", "job/web/versions", "job/web/summary", "job/web/scale"} {
		r.note(Reading{Nomad: true}, "/v1/"+path+in)
	}
	r.note(Reading{Nomad: true}, "/v1/job/web/submission"+in+"&version=0")
}

// collect has the leader collect what has ended: the passing jobs' rows, and an allocation of a job that is still there.
func (r *Round) collect() {
	send := r.nomad.send
	const in = "?namespace=ROUND"
	r.deleteEvaluations()
	r.register("PUT /v1/jobs"+in, batchJob)
	send("PUT /v1/job/report/dispatch/payload"+in, "collected")
	r.nomad.await("/v1/allocations"+in, `"ClientStatus":"complete"`)

	r.register("PUT /v1/jobs"+in, serviceJob)
	r.nomad.await("/v1/service/web"+in, "ROUND")
	var services []nomad.ServiceRegistration
	send("GET /v1/service/web"+in, "").Into(&services)
	send("DELETE /v1/service/web/"+services[0].ID+in, "")
	stopped := services[0].AllocID
	send("PUT /v1/allocation/"+stopped+"/stop"+in, "")
	r.nomad.await("/v1/allocation/"+stopped+in, `"ClientStatus":"complete"`)
	r.nomad.await("/v1/allocations"+in, `"ClientStatus":"running"`) // its replacement
	send("PUT /v1/system/gc", "")
	r.nomad.awaitNo("/v1/allocations"+in, `"ID":"`+stopped)
	send("PUT /v1/system/reconcile/summaries", "")
	send("GET /v1/job/web/summary"+in, "").Want(http.StatusOK, `"Complete":0`)
	send("DELETE /v1/job/web"+in+"&purge=true", "")
	r.awaitEnded("/v1/allocations" + in)
	send("PUT /v1/client/gc", "")
	send("PUT /v1/system/gc", "")
	r.nomad.awaitNo("/v1/allocations"+in, `"ID"`)
}

func (r *Round) deleteEvaluations() {
	const settings = `{"SchedulerAlgorithm": "spread", "MemoryOversubscriptionEnabled": true, "PauseEvalBroker": %v}`
	r.nomad.send("PUT /v1/operator/scheduler/configuration", fmt.Sprintf(settings, true))
	var deleted nomad.EvalDeleteResponse
	r.nomad.send("DELETE /v1/evaluations", `{"Filter": "JobID == \"steered\" and Status == \"complete\""}`).Into(&deleted)
	if deleted.Count == 0 {
		r.t.Fatal("no evaluation was deleted")
	}
	r.nomad.send("PUT /v1/operator/scheduler/configuration", fmt.Sprintf(settings, false))
	r.note(Reading{Nomad: true}, "/v1/operator/scheduler/configuration")
}
