// Package metrics_test reads the metrics of whole agents. Each is a process, since Raft reports to a global.
package metrics_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/e2e/exercise"
	"muster/internal/agent/agenttest"
	"muster/internal/nomad/server/servertest"
)

func TestMain(m *testing.M) { agenttest.Main(m) }

const (
	root       = agenttest.Root
	consulPath = "/v1/agent/metrics?format=prometheus"
	nomadPath  = "/v1/metrics?format=prometheus"
	publish    = `telemetry { prometheus_metrics = true, publish_node_metrics = true, publish_allocation_metrics = true }`
)

// A target is one port of an agent, and the token to scrape it with.
type target struct {
	agenttest.API
	token, path string
}

// has reports whether a series has that name, that value unless it is empty, and those labels.
func has(text, series string) bool {
	words := strings.Fields(series)
	name, value, _ := strings.Cut(words[0], "=")
lines:
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(line, name+"{") && !strings.HasPrefix(line, name+" ") || value != "" && !strings.HasSuffix(line, " "+value+"\n") {
			continue
		}
		for _, label := range words[1:] {
			key, want, _ := strings.Cut(label, "=")
			if !strings.Contains(line, fmt.Sprintf("%s=%q", key, want)) {
				continue lines
			}
		}
		return true
	}
	return false
}

func (s target) scrape() string { return s.Do(s.token, "GET", s.path, nil).Body }

// await waits for each series, written as "name=value label=value".
func (s target) await(series ...string) {
	s.T.Helper()
	for _, one := range series {
		agenttest.Eventually(s.T, one, func() bool { return has(s.scrape(), one) })
	}
}

func (s target) awaitNone(text string) {
	s.T.Helper()
	agenttest.Eventually(s.T, text+" to go", func() bool {
		reply := s.scrape()
		return strings.Contains(reply, "go_goroutines") && !strings.Contains(reply, text)
	})
}

func job(t *testing.T, id, settings, group, script string, cpu int) *api.Job {
	return servertest.Job(t, id, settings, fmt.Sprintf(`%s
	task "main" {
		driver = "raw_exec"
		config {
			command = "/bin/sh"
			args    = ["-c", %q]
		}
		resources {
			cpu    = %d
			memory = 32
		}
	}`, group, script, cpu))
}

func submit(a agenttest.API, j *api.Job) {
	a.T.Helper()
	a.Do(root, "PUT", "/v1/jobs", api.JobRegisterRequest{Job: j}).Want(http.StatusOK)
}

func startNomad(t *testing.T, hcl ...string) *agenttest.Process {
	a := agenttest.NewNomadProcess(t, append(hcl, agenttest.NomadServer, agenttest.NomadClient, agenttest.NomadACL, publish)...)
	a.Start()
	a.AwaitLeader()
	a.BootstrapNomad()
	t.Cleanup(func() { a.StopJobs(root) })
	return a
}

func TestJobsAndTasksAreReportedUntilTheyGo(t *testing.T) {
	t.Parallel()
	a := startNomad(t, `telemetry { use_node_name = true, include_alloc_metadata_in_metrics = true, allowed_metadata_keys_in_metrics = ["team-name", "job"] }`,
		`server { min_heartbeat_ttl = "1s" }`)
	submit(a.API, job(t, "steady", "meta {\nteam-name = \"shop\"\njob = \"other\"\nunlisted = \"x\"\n}", "count = 2", "exec sleep 300", 20))
	submit(a.API, job(t, "huge", "", "count = 2", "true", 90000))
	submit(a.API, job(t, "report", "type = \"batch\"\nparameterized {}", "restart {\nattempts = 1\ndelay = \"10ms\"\n}\nreschedule {\nattempts = 0\n}", "exit 3", 20))
	a.Do(root, "PUT", "/v1/job/report/dispatch", api.JobDispatchRequest{}).Want(http.StatusOK)
	all := target{a.API, root, nomadPath}
	all.await(
		fmt.Sprintf("nomad_nomad_job_summary_running=2 job=steady namespace=default host=node-%d", a.Ports.HTTP),
		"nomad_nomad_job_summary_queued=2 job=huge", "nomad_nomad_job_summary_failed=1 parent_id=report", "nomad_nomad_job_status_dead=1",
		"nomad_nomad_blocked_evals_total_blocked=1", "nomad_nomad_blocked_evals_job_cpu=180000 job=huge", "nomad_nomad_heartbeat_active=1",
		"nomad_nomad_blocked_evals_cpu=180000 datacenter=dc1 node_pool=default", "nomad_raft_state_leader=1", "nomad_nomad_client_register_count",
		"nomad_nomad_job_register_count=3", "nomad_nomad_job_dispatch_count=1", "nomad_nomad_plan_submit_count", "nomad_nomad_worker_invoke_scheduler_batch_count",
		"nomad_client_allocations_running=2", "nomad_client_allocations_terminal=1", "nomad_client_allocated_cpu=40", "nomad_client_unallocated_memory=4032",
		"nomad_client_allocs_memory_rss job=steady task=main team_name=shop", "nomad_client_allocs_running=1 job=steady",
		"nomad_client_allocs_restart=1 parent_id=report", "nomad_client_allocs_failed=2 parent_id=report",
	)
	all.awaitNone("unlisted")

	var nodes []api.NodeListStub
	a.Do(root, "GET", "/v1/nodes", nil).Into(&nodes)
	a.Do(root, "PUT", "/v1/node/"+nodes[0].ID+"/eligibility", api.NodeUpdateEligibilityRequest{NodeID: nodes[0].ID, Eligibility: "ineligible"}).Want(http.StatusOK)
	all.await("nomad_client_uptime node_status=ready node_scheduling_eligibility=ineligible")

	a.Do(root, "DELETE", "/v1/job/steady?purge=true", nil).Want(http.StatusOK)
	all.awaitNone("steady")
	all.await("nomad_client_allocated_cpu=0")
}

func TestATokenIsShownOnlyTheJobsThatItMayList(t *testing.T) {
	t.Parallel()
	a := startNomad(t)
	a.Do(root, "PUT", "/v1/namespace", api.Namespace{Name: "payroll"}).Want(http.StatusOK)
	submit(a.API, job(t, "shop", "", "", "exec sleep 300", 20))
	submit(a.API, job(t, "salaries", `namespace = "payroll"`, "count = 2", "exec sleep 300", 3000))
	target{a.API, root, nomadPath}.await("nomad_client_allocs_memory_rss job=salaries", "nomad_nomad_blocked_evals_job_cpu job=salaries", "muster_metrics_filtered_by_acls=0")
	for token, hidden := range map[string][]string{
		"":                                     {"salaries", "payroll", "shop", "doctor"},
		"11111111-1111-1111-1111-111111111111": {"salaries", "payroll", "shop", "doctor"},
		a.NomadToken("agent", `agent { policy = "read" }`): {"salaries", "payroll", "shop"},
	} {
		for _, path := range []string{nomadPath, "/v1/metrics"} {
			reply := a.Do(token, "GET", path, nil)
			reply.Want(http.StatusOK, "job_status")
			for _, name := range hidden {
				if strings.Contains(reply.Body, name) {
					t.Errorf("%s shows %s to the token %q", path, name, token)
				}
			}
		}
	}
	team := target{a.API, a.NomadToken("team", `namespace "default" { capabilities = ["list-jobs"] }`), nomadPath}
	team.await("nomad_nomad_job_summary_running job=shop", "muster_metrics_filtered_by_acls=1")
	team.awaitNone("salaries")
}

func TestDogStatsdGetsTagsAndNoUsersSyntax(t *testing.T) {
	t.Parallel()
	collector, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer collector.Close()
	a := startNomad(t, fmt.Sprintf(`telemetry { datadog_address = %q, datadog_tags = ["env:test"], collection_interval = "200ms", disable_hostname = true,
		prefix_filter = ["-nomad.client", "-nomad.raft", "-nomad.state", "-nomad.runtime"] }`, collector.LocalAddr()))
	submit(a.API, job(t, "a|b,c", "", "", "true", 90000))
	const want = "nomad.nomad.job_summary.queued:1|g|#env:test,namespace:default,job:a_b_c,"
	_ = collector.SetReadDeadline(time.Now().Add(time.Minute))
	for seen, packet := "", make([]byte, 1<<16); !strings.Contains(seen, want); {
		n, _, err := collector.ReadFrom(packet)
		seen = string(packet[:n])
		if err != nil || strings.Contains(seen, "nomad.client.uptime") {
			t.Fatalf("%v: %s", err, seen)
		}
	}
}

func TestOnlyTheLeaderReportsTheClusterAndEachPortHasItsNames(t *testing.T) {
	t.Parallel()
	first := exercise.NewMachine(t, "first", "").Init()
	second := exercise.NewMachine(t, "second", "").Join(first.Invite("-server"))
	second.Start()
	rules, err := os.ReadFile("../../examples/monitoring/policy.hcl")
	if err != nil {
		t.Fatal(err)
	}
	token := first.Token("metrics", string(rules))
	consul, nomad := target{first.API, token, consulPath}, target{first.Scheduler, token, nomadPath}
	submit(first.Scheduler, job(t, "waits", "", "", "true", 20))
	first.Do(root, "PUT", "/v1/kv/a", "b").Want(http.StatusOK)
	first.Do(token, "GET", "/v1/kv/a", nil).Want(http.StatusForbidden)
	first.Scheduler.Do("", "GET", nomadPath, nil).Want(http.StatusForbidden)
	consul.await("consul_kvs_apply_count=1", "consul_state_kv_entries=1", "consul_members_servers=2", "consul_autopilot_healthy", "consul_runtime_sys_bytes",
		"muster_acl_denials_total=1 permission=key:read", "muster_certificate_expiry_seconds kind=issued", "consul_agent_tls_cert_expiry",
		"muster_backup_interval_seconds=3600", "muster_doctor_findings=0 check=no-tls")
	consul.awaitNone("waits")
	nomad.await("nomad_nomad_job_summary_queued=1 job=waits", "nomad_nomad_autopilot_healthy", "nomad_raft_apply", "consul_raft_apply", "muster_metrics_filtered_by_acls=0")

	agenttest.Eventually(t, "the leader to step down", func() bool {
		return first.Do(root, "POST", "/v1/operator/raft/transfer-leader", nil).Status == http.StatusOK
	})
	target{second.Scheduler, token, nomadPath}.await("nomad_nomad_job_summary_queued=1 job=waits")
	consul.await("consul_server_isLeader=0")
	for _, gone := range []string{"autopilot_healthy", "state_kv_entries", "job_summary", "job_status", "broker", "unknown_allocations", "oldestLogAge"} {
		consul.awaitNone(gone)
		nomad.awaitNone(gone)
	}
}

func TestConsulsOperationsAreTimed(t *testing.T) {
	t.Parallel()
	a := exercise.NewMachine(t, "first", "").Init()
	var session, query, policy struct{ ID string }
	var token struct{ AccessorID string }
	a.Do(root, "PUT", "/v1/session/create", `{"TTL": "1m", "NodeChecks": []}`).Into(&session)
	a.Do(root, "POST", "/v1/query", `{"Name": "web", "Service": {"Service": "web"}}`).Into(&query)
	a.Do(root, "PUT", "/v1/acl/policy", `{"Name": "none"}`).Into(&policy)
	a.Do(root, "PUT", "/v1/acl/token", `{}`).Into(&token)
	consul := target{a.API, root, consulPath}
	consul.await("consul_session_ttl_active=1")
	for _, call := range [][3]string{
		{"PUT", "/v1/kv/a", "b"}, {"DELETE", "/v1/kv/a"}, {"DELETE", "/v1/kv/a?recurse"}, {"PUT", "/v1/txn", `[{"KV": {"Verb": "set", "Key": "b"}}]`},
		{"PUT", "/v1/catalog/register", `{"Node": "n", "Address": "127.0.0.2"}`}, {"PUT", "/v1/catalog/deregister", `{"Node": "n"}`},
		{"PUT", "/v1/session/renew/" + session.ID}, {"PUT", "/v1/session/destroy/" + session.ID},
		{"GET", "/v1/query/" + query.ID + "/execute"}, {"GET", "/v1/query/" + query.ID + "/explain"}, {"DELETE", "/v1/query/" + query.ID},
		{"DELETE", "/v1/acl/policy/" + policy.ID}, {"DELETE", "/v1/acl/token/" + token.AccessorID},
	} {
		a.Do(root, call[0], call[1], call[2]).Want(http.StatusOK)
	}
	a.Do("", "PUT", "/v1/kv/a", "b").Want(http.StatusForbidden)
	consul.await(
		"consul_kvs_apply_count=3", "consul_txn_apply_count=1", "consul_catalog_register_count=1", "consul_catalog_deregister_count=1",
		"consul_session_apply_count=2", "consul_session_renew_count=1", "consul_prepared_query_apply_count=2", "consul_prepared_query_execute_count=1",
		"consul_prepared_query_explain_count=1", "consul_acl_policy_upsert_count=1", "consul_acl_policy_delete_count=1",
		"consul_acl_token_delete_count=1", "consul_acl_token_upsert_count=2", // Init made the other
	)
}
