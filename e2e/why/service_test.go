package why_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/ops/why"
)

// serviceDNS lets an agent's DNS read everything.
const serviceDNS = `acl { tokens { dns = "` + agenttest.Root + `" } }`

// serviceAsk returns the report on a subject, such as service/web, and its text.
func serviceAsk(a agenttest.API, secret, subject string) (report why.Report, text string) {
	a.T.Helper()
	a.Do(secret, "GET", why.Path+subject, nil).Into(&report)
	var all strings.Builder
	for _, f := range report.Findings {
		fmt.Fprintf(&all, "%s: %s %s fix: %s\n", f.Cause, f.Problem, strings.Join(f.Evidence, "; "), f.Fix)
	}
	fmt.Fprintf(&all, "gaps: %v\nnotes: %v", report.NotChecked, report.Notes)
	return report, all.String()
}

// serviceWant waits until a management token gets exactly those causes, which are separated by spaces, and every fragment.
// With no cause, it also wants no gap.
func serviceWant(a agenttest.API, subject, causes string, fragments ...string) (report why.Report) {
	a.T.Helper()
	var text string
	matched := false
	defer func() {
		if !matched {
			a.T.Logf("the last report on %s:\n%s", subject, text)
		}
	}()
	agenttest.Eventually(a.T, fmt.Sprintf("%s to give %q with %q", subject, causes, fragments), func() bool {
		report, text = serviceAsk(a, agenttest.Root, subject)
		var got []string
		for _, f := range report.Findings {
			got = append(got, string(f.Cause))
		}
		slices.Sort(got)
		lacks := slices.ContainsFunc(fragments, func(fragment string) bool { return !strings.Contains(text, fragment) })
		matched = strings.Join(got, " ") == causes && !lacks && (causes != "" || len(report.NotChecked) == 0)
		return matched
	})
	return report
}

func servicePut(a agenttest.API, path, body string) {
	a.T.Helper()
	a.Do(agenttest.Root, "PUT", path, body).Want(http.StatusOK)
}

func serviceRegister(a agenttest.API, body string) {
	a.T.Helper()
	servicePut(a, "/v1/agent/service/register", body)
}

func serviceClientAgent(t *testing.T, server *agenttest.Agent, hcl string) *agenttest.Agent {
	client := agenttest.Run(t, "-data-dir", t.TempDir(), "-node", "beta", "-retry-join", agenttest.Loopback(server.Ports.Gossip),
		"-hcl", `acl { enabled = true, default_policy = "deny" }`, "-hcl", hcl)
	client.AwaitLeader()
	return client
}

func TestServiceFaults(t *testing.T) {
	t.Parallel()
	server := agenttest.Start(t, agenttest.Deny, serviceDNS, `gossip_lan { probe_interval = "200ms", probe_timeout = "100ms" }`)
	client := serviceClientAgent(t, server, `service { name = "billing", id = "b-1", port = 80 }`)
	s, c := server.API, client.API

	// A registration without a token is found from its own agent, and from another.
	serviceWant(c, "service/billing", "sync-refused", "on beta", `service "billing" { policy = "write" }`, "config_file_service_registration")
	serviceWant(s, "service/billing", "sync-refused", "on beta", `"b-1"`, "-service-identity billing")
	var token api.ACLToken
	s.Do(agenttest.Root, "PUT", "/v1/acl/token", `{"ServiceIdentities": [{"ServiceName": "billing"}]}`).Into(&token)
	servicePut(c, "/v1/agent/token/config_file_service_registration", `{"Token": "`+token.SecretID+`"}`)

	// The client agent's DNS has no token, then one for the service alone, then one that is gone.
	setDNS := func(secret string) { servicePut(c, "/v1/agent/token/dns", `{"Token": "`+secret+`"}`) }
	serviceWant(c, "service/billing", "dns-token", "anonymous", `service:read on "billing"`, "builtin/dns")
	setDNS(s.Token("services", `service_prefix "" { policy = "read" }`))
	serviceWant(c, "service/billing", "dns-token", `it lacks node:read on "beta"`, "in the dns slot")
	setDNS("a1111111-1111-4111-8111-111111111111")
	serviceWant(c, "service/billing", "dns-token", "does not work")
	s.Do(agenttest.Root, "PUT", "/v1/acl/token", `{"TemplatedPolicies": [{"TemplateName": "builtin/dns"}]}`).Into(&token)
	setDNS(token.SecretID)
	serviceWant(c, "service/billing", "")
	serviceWant(c, "service/billing?stale", "")
	serviceWant(s, "service/billing?dc=dc1", "")
	s.Do(agenttest.Root, "GET", why.Path+"service/billing?dc=nowhere", nil).Want(http.StatusBadRequest, "No path to datacenter")

	serviceWant(c, "service/biling", "unknown-name", `the nearest name is "billing"`)
	serviceWant(c, "service/Billing", "", `registered as "billing"`)

	servicePut(c, "/v1/agent/service/maintenance/b-1?enable=true&reason=new+disk", "")
	servicePut(c, "/v1/agent/maintenance?enable=true&reason=kernel", "")
	serviceWant(s, "service/billing", "maintenance maintenance", "new disk", "kernel", "`muster maint -disable -service b-1`", "`muster maint -disable`")
	servicePut(c, "/v1/agent/service/maintenance/b-1?enable=false", "")
	servicePut(c, "/v1/agent/maintenance?enable=false", "")
	serviceWant(s, "service/billing", "")

	closed := agenttest.Loopback(agenttest.ReservePorts(t).Spare)
	serviceRegister(c, `{"Name": "web", "Port": 80, "Check": {"HTTP": "http://`+closed+`/health", "Interval": "1s"}}`)
	serviceRegister(s, `{"Name": "web", "Port": 80}`)
	serviceWant(s, "service/web", "check-critical", closed, "connection refused", `node "beta"`, "2 instances, and 1 passing")

	serviceRegister(c, `{"Name": "worker", "Port": 80, "Check": {"TTL": "50ms", "Status": "passing"}}`)
	serviceWant(s, "service/worker", "ttl-expired", "PUT /v1/agent/check/pass/service:worker")
	serviceRegister(c, `{"Name": "cache", "Port": 80, "Check": {"TTL": "1h"}}`)
	servicePut(c, "/v1/agent/check/warn/service:cache?note=nearly+full", "")
	serviceWant(s, "service/cache", "check-warning", "nearly full")
	servicePut(c, "/v1/agent/check/pass/service:cache", "")
	serviceWant(s, "service/cache", "")

	serviceRegister(s, `{"Name": "api.v2", "Port": 80}`)
	serviceWant(s, "service/api.v2", "dns-name")
	servicePut(s, "/v1/catalog/register", `{"Node": "far", "Address": "192.0.2.1", "Service": {"Service": "local", "Address": "127.0.0.1"}}`)
	serviceWant(s, "service/local", "loopback-address no-port", "192.0.2.1")

	// The critical check of an instance on a failed node is no cause of its own.
	servicePut(s, "/v1/catalog/register", `{"Node": "far", "Address": "192.0.2.1", "Service": {"Service": "old", "Port": 80},
		"Checks": [{"CheckID": "disk", "Status": "critical", "Output": "full"}]}`)
	serviceWant(s, "service/old", "check-critical", `of the node "far"`, "full")
	if err := client.Close(); err != nil {
		t.Fatal(err)
	}
	serviceWant(s, "service/web", "node-failed", "muster why node beta")
}

func TestServiceOfAJob(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the task is a Unix command")
	}
	t.Parallel()
	a, scheduler := agenttest.StartBoth(t, agenttest.Deny+serviceDNS, agenttest.NomadACL)
	defer scheduler.StopJobs(agenttest.Root)
	run := func(name, provider string, memory int) {
		task := nomad.NewTask("t", "raw_exec").SetConfig("command", "/bin/sleep").SetConfig("args", []string{"600"}).Require(&nomad.Resources{MemoryMB: &memory})
		group := nomad.NewTaskGroup("g", 1).AddTask(task)
		group.Networks = []*nomad.NetworkResource{{DynamicPorts: []nomad.Port{{Label: "http"}}}}
		group.Services = []*nomad.Service{{Name: "${NOMAD_JOB_NAME}-api", Provider: provider, PortLabel: "http"}}
		if _, _, err := scheduler.Nomad(agenttest.Root).Jobs().Register(nomad.NewServiceJob(name, name, "global", 50).AddTaskGroup(group), nil); err != nil {
			t.Fatal(err)
		}
	}
	run("big", "consul", 1<<30)
	run("own", "nomad", 16)
	serviceWant(a.API, "service/big-api", "job-not-running", "`muster why job big`")
	serviceWant(scheduler, "service/own-api", "nomad-provider", `provider = "consul"`)

	blind := a.Token("blind", `service_prefix "" { policy = "read" }  node_prefix "" { policy = "read" }`)
	if report, text := serviceAsk(a.API, blind, "service/big-api"); !report.Has(why.Unknown) || strings.Contains(text, `job "big"`) || !strings.Contains(text, "read-job") {
		t.Errorf("a token that may read no job got:\n%s", text)
	}

	run("own", "consul", 16)
	serviceWant(a.API, "service/own-api", "")
	scheduler.Do(agenttest.Root, "DELETE", "/v1/job/own", nil).Want(http.StatusOK)
	serviceWant(a.API, "service/own-api", "job-not-running", "`muster job start own`")
}

func TestServiceAndConnectTellAWeakTokenNothing(t *testing.T) {
	t.Parallel()
	a := agenttest.Start(t, agenttest.Deny, `service { name = "secret-stuck" }`).API
	dns := a.Token("dns", "")
	var holder api.ACLToken
	a.Do(dns, "GET", "/v1/acl/token/self", nil).Into(&holder)
	servicePut(a, "/v1/agent/token/dns", `{"Token": "`+dns+`"}`)
	weak := a.Token("weak", `service "web" { policy = "read" }  service "secret-dc" { policy = "read" }  service_prefix "SECRET" { policy = "read" }  service "secret-db" { policy = "deny" }  node "alpha" { policy = "read" }`)
	serviceRegister(a, connectService("web", "secret-db"))
	serviceWant(a, "service/web", "dns-token", holder.AccessorID)

	// answers leaves out the decisions' IDs, which differ each time.
	answers := func() (all []string) {
		for _, subject := range []string{"service/secret-db", "service/SECRET-DB", "service/secret-dc", "service/secret-stuck", "connect/web/secret-db", "connect/secret-db/web", "connect/secret-db/other"} {
			reply := a.Do(weak, "GET", why.Path+subject, nil)
			body, _, _ := strings.Cut(reply.Body, "decision: ")
			var report why.Report
			if json.Unmarshal([]byte(body), &report) == nil && len(report.NotChecked) == 0 {
				t.Errorf("%s names no gap: %s", subject, body)
			}
			all = append(all, fmt.Sprint(subject, reply.Status, body))
		}
		return all
	}
	serviceRegister(a, `{"Name": "secret-other", "Port": 80}`)
	serviceWant(a, "service/secret-other", "dns-token")
	before := answers()
	serviceRegister(a, `{"Name": "secret-db", "Port": 80, "Check": {"TTL": "1h"}}`)
	servicePut(a, "/v1/connect/intentions/exact?source=web&destination=secret-db", `{"Action": "deny"}`)
	serviceWant(a, "connect/web/secret-db", "check-critical intention-denies no-sidecar")
	for i, after := range answers() {
		if after != before[i] || strings.Contains(after, "secret-other") {
			t.Errorf("the answer was\n%s\nand is\n%s", before[i], after)
		}
	}

	servicePut(a, "/v1/catalog/register", `{"Node": "secret-node", "Address": "192.0.2.1", "Service": {"Service": "web", "Port": 80}, "Check": {"Name": "secret-check"}}`)
	_, text := serviceAsk(a, weak, "service/web")
	if strings.Contains(text, "secret-") || strings.Contains(text, holder.AccessorID) || !strings.Contains(text, "node:read") || !strings.Contains(text, "acl:read") {
		t.Errorf("with a hidden node, the report is:\n%s", text)
	}

	// No header tells the anonymous token of hidden nodes.
	servicePut(a, "/v1/acl/policy", `{"Name": "anonymous", "Rules": "service \"web\" { policy = \"read\" }"}`)
	servicePut(a, "/v1/acl/token/00000000-0000-0000-0000-000000000002", `{"Policies": [{"Name": "anonymous"}]}`)
	if report, text := serviceAsk(a, "", "service/web"); len(report.Findings) > 0 || !strings.Contains(text, "node:read") {
		t.Errorf("without a token, the report is:\n%s", text)
	}
}
