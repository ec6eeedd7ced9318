package requests_test

import (
	"net/http"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
)

func TestNoSlipOnTheNomadAPIDestroysAnything(t *testing.T) {
	a := agenttest.StartNomad(t)
	a.Do("", "PUT", "/v1/namespace/team", "{}").Want(http.StatusOK)
	a.Do("", "PUT", "/v1/jobs", object{"Job": job("web", 1)}).Want(http.StatusOK)
	a.Do("", "PUT", "/v1/jobs", object{"Job": job("web", 2), "Namespace": "team"}).Want(http.StatusOK)
	if got := statusWithHeader(t, "DELETE", a.URL()+"/v1/job/web", "X-Nomad-Namespace", "team"); got != http.StatusBadRequest {
		t.Errorf("with a namespace in the header: status %d", got)
	}
	try(a.API, []slip{
		{"GET /v1/job/web?namespace=team", "", 200, `"mark":"2"`},
		{"PUT /v1/job/web/scale", `{"Count": 1, "Target": {"Group": "g"}, "Namespace": "team"}`, 400, "give it as ?namespace"},
		{"PUT /v1/job/web/stable", `{"JobID": "db", "Stable": true}`, 400, "does not match"},
		{"PUT /v1/job/web/evaluate", `{"Region": "mars"}`, 400, "No path to region"},
		{"PUT /v1/node/one/drain", `{"NodeID": "two"}`, 400, "does not match"},
		{"PUT /v1/jobs", `{"Job": {"ID": "web", "Datacenters": [null]}}`, 400, "holds a null"},
		{"DELETE /v1/job/web?namespace=default&namespace=team", "", 400, "more than once"},
		{"DELETE /v1/job/web/?purge=true", "", 200, ""},
		{"GET /v1/job/web", "", 200, `"Stop":false`},
		{"DELETE /v1/job/web?purge=", "", 200, ""},
		{"DELETE /v1/job/web?purge", "", 200, ""},
		{"GET /v1/job/web", "", 200, `"mark":"1"`},
		{"PUT /v1/jobs/parse", `{"JobHCL": "a = [` + strings.Repeat("1,", 400_000) + `]"}`, 400, "more than 500000 tokens"},
	})
}
