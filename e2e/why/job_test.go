package why_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/auth/doctor"
	"muster/internal/ops/why"
)

const (
	sleeps        = "exec sleep 300"
	restartsOften = "restart {\nattempts = 50\ndelay = \"2s\"\ninterval = \"10m\"\n}"
	failsAtOnce   = "restart {\nattempts = 0\nmode = \"fail\"\n}\nreschedule {\nattempts = 0\nunlimited = false\n}"
	hasPort       = "network {\nport \"http\" {}\n}\n"
	quickUpdate   = "update {\nmin_healthy_time = \"100ms\"\n%s\n}\n"
)

func withTemplate(text string) string {
	return fmt.Sprintf("template {\ndestination = \"local/out\"\ndata = %q\n}", text)
}

func checkedService(provider, inCheck string) string {
	return fmt.Sprintf(hasPort+"service {\nname = \"%s-checked\"\nprovider = %[1]q\nport = \"http\"\ncheck {\nname = \"alive\"\ntype = \"tcp\"\ninterval = \"1s\"\ntimeout = \"1s\"\n%s\n}\n}", provider, inCheck)
}

func TestWhyNamesEachFaultOfAJob(t *testing.T) {
	t.Parallel()
	missing := httptest.NewServer(http.NotFoundHandler())
	defer missing.Close()
	sealed := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/sys/health" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprint(w, `{"initialized": true, "version": "2.0.1", "errors": ["Vault is sealed"]}`)
	}))
	defer sealed.Close()
	s := newSite(t, fmt.Sprintf("vault { enabled = true, address = %q }", sealed.URL))
	s.server.Scheduler.Do(agenttest.Root, "PUT", "/v1/var/others/password", `{"Items": {"a": "b"}}`).Want(http.StatusOK)

	faults := []struct {
		job, body string
		cause     why.Cause
		words     []string
	}{
		{"crashes", shellTask("echo starting; echo no database >&2; exit 3", "", restartsOften), "crash", []string{"exit code 3", "stderr: no database", "on worker"}},
		{"killed", shellTask("kill -SEGV $$", "", restartsOften), "crash", []string{"signal 11"}},
		{"daemonizes", shellTask("echo forked", "", restartsOften), "exited", []string{"stdout: forked", `type = "batch"`}},
		{"gives-up", shellTask("exit 1", "", failsAtOnce), "not-rescheduled", []string{"attempts = 0", "muster job eval -force-reschedule gives-up"}},
		{"backs-off", `type = "batch"` + "\n" + shellTask("exit 1", "", "restart {\nattempts = 0\nmode = \"fail\"\n}\nreschedule {\ndelay = \"1h\"\n}"), "not-rescheduled", []string{"the next attempt is at"}},
		{"system", `type = "system"` + "\n" + shellTask("exit 7", "", restartsOften), "crash", []string{"exit code 7"}},
		{"no-program", strings.Replace(shellTask(sleeps, "", failsAtOnce), "/bin/sh", "/opt/absent", 1), "driver-failure", []string{"/opt/absent", "Correct the task's command"}},
		{"artifact", shellTask(sleeps, fmt.Sprintf("artifact {\nsource = %q\n}", missing.URL+"/app"), restartsOften), "artifact", []string{"404"}},
		{"no-key", shellTask(sleeps, withTemplate(`{{ key "app/port" }}`)+"\nconsul {}", ""), "template", []string{"waits for", "muster kv put app/port"}},
		{"no-variable", shellTask(sleeps, withTemplate(`{{ with nomadVar "nomad/jobs/no-variable" }}{{ end }}`), ""), "template", []string{"muster var put nomad/jobs/no-variable"}},
		{"refused", shellTask(sleeps, withTemplate(`{{ with nomadVar "others/password" }}{{ end }}`), ""), "template", []string{"Refused", "to allow:"}},
		{"bad-template", shellTask(sleeps, withTemplate(`{{ "x" | parseInt }}`), failsAtOnce), "template", []string{"fails on a template", "parseInt"}},
		{"no-secret", shellTask(sleeps, "secret \"db\" {\nprovider = \"nomad\"\npath = \"nomad/jobs/no-secret\"\n}", ""), "secret", []string{"Missing"}},
		{"vault", shellTask(sleeps, "vault {}\nidentity {\nname = \"vault_default\"\naud = [\"vault.io\"]\n}", ""), "vault", []string{"waits for Vault"}},
		{"consul-check", shellTask(sleeps, "", checkedService("consul", "")), "check", []string{`"alive"`, "refused"}},
		{"nomad-check", shellTask(sleeps, "", checkedService("nomad", "")), "check", []string{`"alive"`, "refused"}},
		{"check-restart", shellTask(sleeps, "", restartsOften+"\n"+checkedService("nomad", "check_restart {\nlimit = 1\ngrace = \"0s\"\n}")), "check-restart", []string{`check "alive" unhealthy`}},
		{"prestart", shellTask(sleeps, "", "task \"wait\" {\ndriver = \"raw_exec\"\nlifecycle {\nhook = \"prestart\"\n}\nconfig {\ncommand = \"sleep\"\nargs = [\"300\"]\n}\n}"), "not-started", []string{`task "wait" is running`}},
		{"slow", fmt.Sprintf(quickUpdate, "healthy_deadline = \"1s\"\nprogress_deadline = \"2s\"") + shellTask(sleeps, "", checkedService("nomad", "")), "deployment-failed", []string{"progress deadline"}},
		{"zero", shellTask(sleeps, "", "count = 0"), "count-zero", []string{"muster job scale zero g 1"}},
		{"disabled", "type = \"batch\"\nperiodic {\ncrons = [\"@daily\"]\nenabled = false\n}\n" + shellTask("true", "", ""), "periodic-disabled", nil},
		{"too-big", strings.Replace(shellTask(sleeps, "", ""), "= 16", "= 90000", 1), "memory", []string{"90000", "4096"}},
	}
	for _, f := range faults {
		s.submit(agenttest.Root, f.job, f.body)
	}
	s.submit(agenttest.Root, "healthy", fmt.Sprintf(quickUpdate, "")+shellTask(sleeps, "", `service { name = "healthy" }`))
	s.submit(agenttest.Root, "done", "type = \"batch\"\n"+shellTask("true", "", ""))
	s.submit(agenttest.Root, "nightly", "type = \"batch\"\nperiodic {\ncrons = [\"@daily\"]\n}\n"+shellTask("exit 9", "", failsAtOnce))
	s.server.Scheduler.Do(agenttest.Root, "PUT", "/v1/job/nightly/periodic/force", nil).Want(http.StatusOK)

	// The client agent passes each request on.
	api := s.worker.Scheduler
	for _, f := range faults {
		awaitCause(api, "job/"+f.job, f.cause, f.words...)
	}
	awaitCause(api, "job/slow", "unhealthy", "healthy_deadline")
	awaitCause(api, "job/nightly", "crash", "exit code 9")
	awaitCause(api, "job/helthy", why.Unknown, `"healthy"`)
	awaitCause(s.worker.API, "job/crashes", "crash", "stderr: no database")
	awaitAllWell(api, "job/healthy")
	awaitAllWell(api, "job/done")

	allocs, _, err := api.Nomad(agenttest.Root).Jobs().Allocations("crashes", false, nil)
	if err != nil {
		t.Fatal(err)
	}
	awaitCause(api, "alloc/"+allocs[0].ID[:8], "crash", "exit code 3")
	awaitCause(api, "alloc/ffffffff-0", why.Unknown)

	// The fix works, and the finding goes.
	s.server.Do(agenttest.Root, "PUT", "/v1/kv/app/port", "80").Want(http.StatusOK)
	awaitAllWell(api, "job/no-key")
	s.server.Do(agenttest.Root, "DELETE", "/v1/kv/app/port", nil).Want(http.StatusOK)
	awaitReport(api, agenttest.Root, "job/no-key", "a note of the file", func(r why.Report) bool { return strings.Contains(textOf(r), "out of date") })
	api.Do(agenttest.Root, "DELETE", "/v1/job/no-key", nil).Want(http.StatusOK)
	awaitCause(api, "job/no-key", "job-stopped", "muster job start no-key")

	agenttest.Eventually(t, "the doctor to name the jobs", func() bool {
		found := strings.ReplaceAll(api.Do(agenttest.Root, "GET", doctor.Path, nil).Body, `\"`, `"`)
		if strings.Contains(found, `job "healthy"`) || strings.Contains(found, `job "done"`) {
			t.Fatalf("the doctor names a job that is well: %s", found)
		}
		return strings.Contains(found, `"crash-loop","Problem":"The job "crashes"`) && strings.Contains(found, `"stuck-allocation","Problem":"The job "no-variable"`) &&
			strings.Contains(found, "muster why job too-big")
	})
	wantNoMoreThanTheTokenReads(t, s, allocs[0].ID)

	s.worker.Do(agenttest.Root, "PUT", "/v1/agent/maintenance?enable=true&reason=new+disk", nil).Want(http.StatusOK)
	awaitCause(api, "job/healthy", "check", "new disk", "muster why node worker")
}

func wantNoMoreThanTheTokenReads(t *testing.T, s site, crashed string) {
	api := s.worker.Scheduler
	reader := api.NomadToken("jobs", `namespace "default" { capabilities = ["read-job"] }`)
	report := awaitReport(api, reader, "job/crashes", "a crash", func(r why.Report) bool { return r.Has("crash") })
	if text := textOf(report); strings.Contains(text, "no database") || !strings.Contains(text, "read-logs") {
		t.Errorf("without read-logs:\n%s", text)
	}
	report = askWhy(api, reader, "job/consul-check")
	if text := textOf(report); report.Has("check") || !strings.Contains(text, "service:read") || strings.Contains(strings.Join(report.Checked, " "), "checks") {
		t.Errorf("without service:read:\n%s", text)
	}
	if report := askWhy(api, reader, "node/worker"); len(report.Findings) > 0 || len(report.NotChecked) != 2 {
		t.Errorf("without any right to nodes:\n%s", textOf(report))
	}

	stranger := api.NomadToken("elsewhere", `namespace "other" { policy = "read" }`)
	api.Do(stranger, "GET", why.Path+"job/crashes", nil).Want(http.StatusForbidden, "read-job")
	s.worker.Do(stranger, "GET", why.Path+"job/crashes", nil).Want(http.StatusForbidden, "read-job")
	s.worker.Do("", "GET", why.Path+"job/crashes", nil).Want(http.StatusForbidden)
	for _, subject := range []string{"job/crashes?namespace=other", "alloc/" + crashed} {
		report := askWhy(api, stranger, subject)
		if !report.Has(why.Unknown) || len(report.Findings[0].Evidence) > 0 {
			t.Errorf("%s, for a token of another namespace:\n%s", subject, textOf(report))
		}
	}
}

func TestWhyFollowsADeployment(t *testing.T) {
	t.Parallel()
	s := newSite(t, "")
	api := s.server.Scheduler
	latest := func(job string) string {
		d, _, err := api.Nomad(agenttest.Root).Jobs().LatestDeployment(job, nil)
		if err != nil || d == nil {
			return ""
		}
		return d.Status + " " + d.ID
	}
	canary := fmt.Sprintf(quickUpdate, "canary = 1")
	reverts := fmt.Sprintf(quickUpdate, "auto_revert = true\nhealthy_deadline = \"2s\"\nprogress_deadline = \"3s\"")
	s.submit(agenttest.Root, "canary", canary+shellTask(sleeps, "", ""))
	s.submit(agenttest.Root, "reverts", reverts+shellTask(sleeps, "", failsAtOnce))
	agenttest.Eventually(t, "the first deployments", func() bool {
		return strings.HasPrefix(latest("canary"), "successful") && strings.HasPrefix(latest("reverts"), "successful")
	})
	s.submit(agenttest.Root, "canary", canary+shellTask("exec sleep 301", "", ""))
	s.submit(agenttest.Root, "reverts", reverts+shellTask("echo bad release >&2; exit 1", "", failsAtOnce))

	awaitCause(api, "job/canary", "awaits-promotion", "muster deployment promote")
	id := strings.Fields(latest("canary"))[1]
	api.Do(agenttest.Root, "PUT", "/v1/deployment/pause/"+id, fmt.Sprintf(`{"DeploymentID": %q, "Pause": true}`, id)).Want(http.StatusOK)
	awaitCause(api, "job/canary", "deployment-paused", "muster deployment resume "+id)
	awaitCause(api, "job/reverts", "deployment-reverted", "Version 1 failed")
	awaitCause(api, "job/reverts", "crash", "stderr: bad release")
}

func TestWhyNamesEachFaultOfANode(t *testing.T) {
	t.Parallel()
	s := newSite(t, "")
	api := s.server.Scheduler
	nomad := api.Nomad(agenttest.Root)
	awaitAllWell(api, "node/worker")
	awaitAllWell(s.worker.API, "node/server")
	awaitCause(s.server.API, "node/wroker", why.Unknown, `"worker"`)
	nodes, _, err := nomad.Nodes().List(nil)
	if err != nil {
		t.Fatal(err)
	}
	id := nodes[0].ID

	s.worker.Do(agenttest.Root, "PUT", "/v1/agent/maintenance?enable=true&reason=new+disk", nil).Want(http.StatusOK)
	s.worker.Do(agenttest.Root, "PUT", "/v1/agent/check/register", `{"Name": "raid", "TTL": "1h"}`).Want(http.StatusOK)
	api.Do(agenttest.Root, "PUT", "/v1/node/"+id+"/eligibility", `{"Eligibility": "ineligible"}`).Want(http.StatusOK)
	awaitCause(api, "node/worker", "maintenance", "new disk")
	awaitCause(api, "node/WORKER", "check", `"raid"`)
	awaitCause(api, "node/"+id[:8], "node-ineligible", "muster node eligibility -enable "+id)
	api.Do(agenttest.Root, "PUT", "/v1/node/"+id+"/eligibility", `{"Eligibility": "eligible"}`).Want(http.StatusOK)

	// Its task ends by itself soon, since its agent will not be there to stop it.
	s.submit(agenttest.Root, "batch", "type = \"batch\"\n"+shellTask("exec sleep 10", "", ""))
	awaitAllWell(api, "job/batch")
	api.Do(agenttest.Root, "PUT", "/v1/node/"+id+"/drain", `{"DrainSpec": {"Deadline": 3600000000000}, "Meta": {"message": "kernel"}}`).Want(http.StatusOK)
	s.worker.Kill()
	awaitCause(api, "node/worker", "node-draining", "kernel")
	awaitCause(api, "node/worker", "node-down", "heartbeats have stopped", "gossip has it as failed")
	allocs, _, _ := nomad.Jobs().Allocations("batch", false, nil)
	awaitCause(api, "alloc/"+allocs[0].ID, "node-lost", "muster why node worker")
}
