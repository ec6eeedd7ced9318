package format_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/route/routetest"
)

func (s *seeder) seedNomadACLs(round string) {
	do := func(request, body string) routetest.Response { return send(s.nomad, round, request, body) }
	do("PUT /v1/acl/policy/ROUND", `{"Name": "ROUND", "Rules": "namespace \"ROUND\" { policy = \"read\" }"}`)
	role := idOf(do("PUT /v1/acl/role", `{"Name": "ROUND", "Policies": [{"Name": "ROUND"}]}`))
	token := idOf(do("PUT /v1/acl/token", `{"Type": "client", "Policies": ["ROUND"]}`))
	do("PUT /v1/acl/token/"+token, `{"AccessorID": "`+token+`", "Name": "ROUND", "Type": "client", "Roles": [{"Name": "ROUND"}]}`)
	do("PUT /v1/acl/token/onetime", "")
	do("PUT /v1/acl/policy/gone", `{"Name": "gone", "Rules": "node { policy = \"read\" }"}`)
	do("DELETE /v1/acl/token/"+idOf(do("PUT /v1/acl/token", `{"Type": "client", "Policies": ["gone"]}`)), "")
	do("DELETE /v1/acl/role/"+idOf(do("PUT /v1/acl/role", `{"Name": "gone", "Policies": [{"Name": "gone"}]}`)), "")
	do("DELETE /v1/acl/policy/gone", "")
	s.note(reading{Nomad: true}, "/v1/acl/policy/"+round, "/v1/acl/role/"+role, "/v1/acl/token/"+token, "/v1/acl/policies")
}

// seedVariables leaves each round's variables under a root key of their own.
func (s *seeder) seedVariables(round string) {
	do := func(request, body string) routetest.Response { return send(s.nomad, round, request, body) }
	do("PUT /v1/var/ROUND/db", `{"Items": {"password": "secret of ROUND"}}`)
	do("PUT /v1/var/ROUND/leader?lock-acquire", `{"Items": {"who": "me"}, "Lock": {"TTL": "24h", "LockDelay": "15s"}}`)
	do("PUT /v1/var/gone", `{"Items": {"a": "b"}}`)
	s.nomad.Do(root, "DELETE", "/v1/var/gone", nil).Want(http.StatusNoContent)
	do("PUT /v1/operator/keyring/rotate", "")
	s.note(reading{Nomad: true}, "/v1/var/"+round+"/db", "/v1/var/"+round+"/leader", "/v1/vars", "/v1/operator/keyring/keys", "/.well-known/jwks.json")
}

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

func (s *seeder) seedJobs(round string) {
	t, client := s.t, s.nomad.Nomad(root)
	do := func(request, body string) routetest.Response { return send(s.nomad, round, request, body) }
	register := func(source string) {
		source = strings.ReplaceAll(source, "ROUND", round)
		job, err := client.Jobs().ParseHCL(source, false)
		check(t, err)
		_, _, err = client.Jobs().RegisterOpts(job, &nomad.RegisterOptions{Submission: &nomad.JobSubmission{Source: source, Format: "hcl2"}}, nil)
		check(t, err)
	}
	do("PUT /v1/namespace/ROUND", `{"Name": "ROUND", "Description": "a team", "Meta": {"a": "b"}}`)
	do("PUT /v1/node/pool/ROUND", `{"Name": "ROUND", "Description": "spare", "Meta": {"a": "b"}}`)
	for _, kind := range []string{"namespace", "node/pool"} {
		do("PUT /v1/"+kind+"/gone", `{"Name": "gone"}`)
		do("DELETE /v1/"+kind+"/gone", "")
	}
	do("PUT /v1/operator/scheduler/configuration", fmt.Sprintf(`{"SchedulerAlgorithm": "spread", "MemoryOversubscriptionEnabled": %v}`, round == "late"))
	await(s.nomad, "/v1/nodes", `"ready"`)
	do("PUT /v1/client/metadata", `{"Meta": {"rack": "ROUND"}}`)
	nodes, _, err := client.Nodes().List(nil)
	check(t, err)
	node := "/v1/node/" + nodes[0].ID
	await(s.nomad, node, `"rack":"`+round+`"`)
	do("PUT "+node+"/eligibility", `{"Eligibility": "ineligible"}`)
	do("PUT "+node+"/eligibility", `{"Eligibility": "eligible"}`)

	in := "?namespace=" + round
	register(strings.Replace(batchJob, "report", "gone", 1))
	do("DELETE /v1/job/gone"+in+"&purge=true", "")
	register(batchJob)
	do("PUT /v1/job/report/dispatch"+in, `{"Payload": "`+base64.StdEncoding.EncodeToString([]byte("payload of "+round))+`"}`)
	await(s.nomad, "/v1/allocations"+in, `"ClientStatus":"complete"`)
	register(serviceJob)
	await(s.nomad, "/v1/job/web/deployment"+in, `"successful"`)
	do("PUT /v1/job/web/scale"+in, `{"Target": {"Group": "web"}, "Message": "no change", "Meta": {"load": 0.5}}`)
	do("PUT /v1/job/web/versions/good/tag"+in, `{"Version": 0, "Description": "it ran"}`)
	await(s.nomad, "/v1/service/web"+in, round)

	s.note(reading{Nomad: true}, "/v1/namespaces", "/v1/node/pools", "/v1/operator/scheduler/configuration", node)
	for _, path := range strings.Fields("jobs allocations evaluations deployments service/web job/report job/web/versions job/web/summary job/web/scale") {
		s.note(reading{Nomad: true}, "/v1/"+path+in)
	}
	s.note(reading{Nomad: true}, "/v1/job/web/submission"+in+"&version=0")
}
