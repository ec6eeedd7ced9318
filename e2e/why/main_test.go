// Package why_test plants faults in real clusters, and sees that `muster why` names each.
package why_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"muster/e2e/exercise"
	"muster/internal/agent/agenttest"
	"muster/internal/nomad/jobspec"
	"muster/internal/ops/why"
)

func TestMain(m *testing.M) { agenttest.Main(m) }

// A site is a server and a client agent that runs tasks. Both have both APIs.
type site struct {
	t              *testing.T
	server, worker *exercise.Machine
}

func newSite(t *testing.T, workerHCL string) site {
	server := exercise.NewMachine(t, "server", `scheduler { server { min_heartbeat_ttl = "1s", heartbeat_grace = "5s" } }`).Init()
	worker := exercise.NewMachine(t, "worker", "scheduler {\n"+agenttest.NomadClient+"\n"+workerHCL+"\n}").Join(server.Invite())
	worker.Start()
	exercise.AwaitMembers(server, worker)
	agenttest.Eventually(t, "the node", func() bool {
		return strings.Contains(server.Scheduler.Do(agenttest.Root, "GET", "/v1/nodes", nil).Body, `"ready"`)
	})
	t.Cleanup(func() {
		if worker.Running() {
			server.Scheduler.StopJobs(agenttest.Root)
		}
	})
	return site{t, server, worker}
}

func (s site) submit(secret, id, body string) {
	s.t.Helper()
	submit(s.server.Scheduler, secret, id, body)
}

func submit(api agenttest.API, secret, id, body string) {
	api.T.Helper()
	job, err := jobspec.Parse(jobspec.Input{Source: fmt.Appendf(nil, "job %q {\n%s\n}", id, body)})
	if err == nil {
		_, _, err = api.Nomad(secret).Jobs().Register(job, nil)
	}
	if err != nil {
		api.T.Fatalf("%s: %v", id, err)
	}
}

// shellTask returns a group whose task "main" runs a script.
func shellTask(script, inTask, inGroup string) string {
	return fmt.Sprintf(`group "g" {
		%s
		task "main" {
			driver = "raw_exec"
			kill_timeout = "1s"
			config {
				command = "/bin/sh"
				args    = ["-c", %q]
			}
			resources {
				cpu    = 10
				memory = 16
			}
			%s
		}
	}`, inGroup, script, inTask)
}

func askWhy(api agenttest.API, secret, subject string) (report why.Report) {
	api.T.Helper()
	api.Do(secret, "GET", why.Path+subject, nil).Want(http.StatusOK).Into(&report)
	return report
}

func textOf(report why.Report) string {
	text, _ := json.MarshalIndent(report, "", " ")
	return strings.ReplaceAll(string(text), `\"`, `"`)
}

// awaitReport returns the first report that is as wanted.
func awaitReport(api agenttest.API, secret, subject, wanted string, holds func(why.Report) bool) why.Report {
	api.T.Helper()
	for deadline := time.Now().Add(90 * time.Second); ; time.Sleep(100 * time.Millisecond) {
		report := askWhy(api, secret, subject)
		if holds(report) {
			return report
		}
		if time.Now().After(deadline) {
			api.T.Fatalf("%s: no report had %s; the last is\n%s", subject, wanted, textOf(report))
		}
	}
}

// awaitCause waits for a finding with that cause, which has all the words.
func awaitCause(api agenttest.API, subject string, cause why.Cause, words ...string) why.Report {
	api.T.Helper()
	return awaitReport(api, agenttest.Root, subject, fmt.Sprintf("%s with %q", cause, words), func(report why.Report) bool {
		return slices.ContainsFunc(report.Findings, func(f why.Finding) bool {
			text := f.Problem + "\n" + strings.Join(f.Evidence, "\n") + "\n" + f.Fix
			return f.Cause == cause && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
		})
	})
}

func awaitAllWell(api agenttest.API, subject string) {
	api.T.Helper()
	awaitReport(api, agenttest.Root, subject, "nothing", func(report why.Report) bool { return len(report.Findings)+len(report.NotChecked) == 0 })
}
