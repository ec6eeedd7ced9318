//go:build clients

package clients_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/miekg/dns"

	"muster/e2e/exercise"
	"muster/internal/agent/agenttest"
	"muster/internal/auth/enrol"
	"muster/internal/nomad/server/servertest"
)

func TestMain(m *testing.M) { agenttest.Main(m) }

const monitoring = "../../examples/monitoring"

func textOf(t *testing.T, path ...string) string {
	text, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheShippedAlertsPassTheirTests(t *testing.T) {
	t.Parallel()
	if output, err := exec.Command("promtool", "test", "rules", filepath.Join(monitoring, "alerts_test.yml")).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}

func TestPrometheusAnswersEveryQueryOfTheShippedDashboard(t *testing.T) {
	t.Parallel()
	m := exercise.NewMachine(t, "first", "scheduler {\n"+agenttest.NomadClient+"\n}").Init()
	t.Cleanup(func() { m.Scheduler.StopJobs(root) })
	m.Scheduler.Do(root, "PUT", "/v1/jobs", api.JobRegisterRequest{Job: servertest.Job(t, "web", "", `task "main" {
		driver = "raw_exec"
		config {
			command = "/bin/sleep"
			args    = ["300"]
		}
	}`)}).Want(http.StatusOK)
	m.Do("", "GET", "/v1/kv/a", nil).Want(http.StatusForbidden)
	if _, err := dns.Exchange(new(dns.Msg).SetQuestion("first.node.consul.", dns.TypeA), agenttest.Loopback(m.Ports.DNS)); err != nil {
		t.Fatal(err)
	}

	// The configuration is the shipped one, but for its ports and intervals, and a test machine's plain HTTP on the Nomad API.
	config := strings.NewReplacer(":8501", fmt.Sprint(":", m.Ports.HTTPS), ":4646", fmt.Sprint(":", m.Scheduler.Ports.HTTP), "15s", "1s",
		"nomad\n    scheme: https", "nomad\n    scheme: http")
	dir := t.TempDir()
	for name, text := range map[string]string{
		"prometheus.yml": config.Replace(textOf(t, monitoring, "prometheus.yml")),
		"alerts.yml":     textOf(t, monitoring, "alerts.yml"),
		"targets.yml":    "- targets: [127.0.0.1]",
		"token":          m.Token("metrics", textOf(t, monitoring, "policy.hcl")),
		"ca.pem":         textOf(t, m.DataDir, enrol.CAFile),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	prometheus := agenttest.Loopback(agenttest.ReservePorts(t).HTTP)
	background(t, "prometheus", "--storage.tsdb.path="+t.TempDir(), "--web.listen-address="+prometheus, "--config.file="+filepath.Join(dir, "prometheus.yml"))

	queries := dashboardQueries(t)
	// An alert on a series that no agent serves would never fire.
	queries = append(queries, regexp.MustCompile(`\b(muster|nomad|consul)_\w+[a-z]\b`).FindAllString(strings.ReplaceAll(textOf(t, monitoring, "alerts.yml"), "muster_metrics_(", ""), -1)...)
	queries = append(queries, `count(up == 1) == 2`, `nomad_nomad_job_summary_running{job="web"} == 1`, `muster_metrics_filtered_by_acls == 0`)
	for _, query := range queries {
		if query == "nomad_nomad" { // part of a pattern
			continue
		}
		agenttest.Eventually(t, query, func() bool {
			m.Do(root, "PUT", "/v1/kv/a", "b").Want(http.StatusOK) // a quantile needs recent samples
			reply := get("http://" + prometheus + "/api/v1/query?query=" + url.QueryEscape(query))
			return strings.Contains(reply, `"value":`) && !strings.Contains(reply, "NaN")
		})
	}
}

func dashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal([]byte(textOf(t, monitoring, "dashboard.json")), &dashboard); err != nil {
		t.Fatal(err)
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	return queries
}
