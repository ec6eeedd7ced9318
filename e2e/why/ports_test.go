package why_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/ops/why"
)

func TestWhyCrossesOnlyToAPortThatWouldAdmitItsCaller(t *testing.T) {
	t.Parallel()
	a, scheduler := agenttest.StartBoth(t, `http_config { block_endpoints = ["/v1/health/node"] }`, agenttest.NomadClient+"\nname = \"sched\"")
	t.Cleanup(func() { scheduler.StopJobs("") })
	submit(scheduler, "", "web", shellTask(sleeps, "", `service { name = "web" }`))
	awaitReport(scheduler, "", "job/web", "nothing", func(r why.Report) bool { return len(r.Findings)+len(r.NotChecked) == 0 })

	// With ACLs off, only a caller on this machine may cross.
	viaProxy := func(base, subject string, status int, words string) {
		t.Helper()
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, base+why.Path+subject, nil)
		request.Header.Set("X-Forwarded-For", "192.0.2.1")
		reply, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer reply.Body.Close()
		body, _ := io.ReadAll(reply.Body)
		if reply.StatusCode != status || !strings.Contains(string(body), words) {
			t.Errorf("%s: got %d, want %d with %q: %s", subject, reply.StatusCode, status, words, body)
		}
	}
	const refusal = "own port would not admit"
	viaProxy(a.URL(), "job/web", http.StatusForbidden, refusal)
	viaProxy(scheduler.URL(), "service/web", http.StatusForbidden, refusal)
	viaProxy(scheduler.URL(), "job/web", http.StatusOK, refusal)
	viaProxy(a.URL(), "node/sched", http.StatusOK, refusal)

	if text := textOf(askWhy(scheduler, "", "node/sched")); !strings.Contains(text, "block_endpoints") {
		t.Errorf("a blocked endpoint was read:\n%s", text)
	}
}

func TestWhyFindsBothHalvesOfANodeWithTwoNames(t *testing.T) {
	t.Parallel()
	a, scheduler := agenttest.StartBoth(t, `node_name = "machine"`+"\n"+agenttest.Deny, agenttest.NomadClient+"\n"+agenttest.NomadACL+"\nname = \"sched\"")
	a.Do(agenttest.Root, "PUT", "/v1/agent/maintenance?enable=true", nil).Want(http.StatusOK)
	awaitCause(scheduler, "node/sched", "maintenance")
	awaitReport(scheduler, agenttest.Root, "node/machine", "the disk", func(r why.Report) bool { return strings.Contains(textOf(r), `"disk"`) })
	if report := askWhy(a.API, "", "node/machine"); len(report.Findings)+len(report.Checked) > 0 {
		t.Errorf("without a token:\n%s", textOf(report))
	}
}
