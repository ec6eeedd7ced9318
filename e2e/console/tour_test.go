//go:build browser

package console_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

// unlabelled lists the controls that a screen reader could not name, and those that only a mouse could press.
const unlabelled = `return [...document.querySelectorAll('main *, aside *')].filter(e => e.matches('a, button, input, select, textarea')
	? !(e.labels?.length || e.ariaLabel || e.textContent.trim()) || e.matches('a:not([href])')
	: e.onclick).map(e => e.outerHTML)`

func TestEveryPageFitsWithLongNamesAndThousandsOfRows(t *testing.T) {
	t.Parallel()
	const long = "payments-reconciliation-worker-eu-west-1-production"
	const node = "ip-10-128-213-117.eu-west-1.compute.internal"
	a, nomad := startBoth(t, agenttest.Deny, agenttest.NomadACL+agenttest.NomadClient)
	defer nomad.StopJobs(root)
	for batch := range 40 {
		name := fmt.Sprint(batch, node)
		ops := consul.TxnOps{{Node: &consul.NodeTxnOp{Verb: consul.NodeSet, Node: consul.Node{Node: name, Address: "2001:db8:85a3:8d3:1319:8a2e:370:7348"}}}}
		for i := range 50 {
			instance := consul.AgentService{ID: fmt.Sprint(long, "-", batch, "-", i), Service: fmt.Sprint(long, i%2*(batch*50+i)), Port: 8080, Tags: []string{"traefik.http.routers." + long}}
			ops = append(ops, &consul.TxnOp{Service: &consul.ServiceTxnOp{Verb: consul.ServiceSet, Node: name, Service: instance}},
				&consul.TxnOp{KV: &consul.KVTxnOp{Verb: consul.KVSet, Key: fmt.Sprint(long, "/", long, "-", batch, "-", i), Value: []byte("1")}})
		}
		put(a.API, "/v1/txn", ops)
		put(nomad, fmt.Sprint("/v1/var/nomad/jobs/", long, "/", batch), `{"Items": {"`+long+`": "secret"}}`)
		runJob(nomad, fmt.Sprintf(`job "%s-%d" { datacenters = ["far"], group "g" { %s } }`, long, batch, task("true")))
	}
	register(a.API, node, long+"0", "critical", "dial tcp [2001:db8:85a3:8d3:1319:8a2e:370:7348]:8080: connect: connection refused")
	runJob(nomad, fmt.Sprintf(`job %q { group %[1]q { count = 2, %s, network { port "http" {} }, service { name = %[1]q, provider = "nomad", port = "http" }, %[3]s } }`,
		long, quickUpdate, task("echo started; sleep 1000")))
	allocation := awaitAllocations(nomad, long, "running", 2)[0]
	var placed struct{ NodeID string }
	nomad.Do(root, "GET", "/v1/allocation/"+allocation, nil).Into(&placed)
	a.Do("", "PUT", "/v1/kv/"+long+"/"+long, "").Want(http.StatusForbidden)

	b := browse(t, a.API)
	b.signIn(root)
	for i, address := range []string{
		"search?q=worker", "", "services", "services/" + long + "0", "job-services/" + long + "@default", "nodes", "nodes/" + node, "clients/" + placed.NodeID,
		"jobs", "jobs/" + long, "jobs/" + long + "-0", "edit-job/" + long, "new-job", "job-versions/" + long,
		"allocations/" + allocation, "allocations/" + allocation + "/files", "allocations/" + allocation + "/terminal",
		"variables", "variable/nomad/jobs/" + long + "/0", "new-variable", "volumes", "keys/" + long + "/", "key/" + long + "/" + long + "-0-0", "new-key",
		"intentions", "denials", "ask?permission=key:write", "tokens", "new-token/nomad", "roles", "new-role/consul", "policies", "new-policy/consul", "sign-in",
	} {
		b.open(address)
		b.until(func() error {
			return holds(eval[string](b, `return document.querySelector('h1:focus') || document.querySelector('main :focus') ? 'drawn' : ''`), []string{"drawn"})
		})
		b.sees("main", "!Loading", "!No such page", "!could not draw")
		if faults := eval[[]string](b, unlabelled); len(faults) > 0 {
			t.Errorf("#/%s has %q", address, faults)
		}
		section, _, _ := strings.Cut(strings.ReplaceAll(address, "?", "/"), "/")
		b.fitsBothWidths(fmt.Sprintf("tour-%02d-%s", i, section))
	}
}
