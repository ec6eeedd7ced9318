//go:build clients

package clients_test

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
)

func TestTheTroubleshootingPageIsTrue(t *testing.T) {
	bin := t.TempDir()
	if out, err := exec.Command("go", "build", "-o", bin, "muster/cmd/muster").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	page, err := os.ReadFile("../../docs/troubleshooting.md")
	if err != nil {
		t.Fatal(err)
	}
	a, nomad := agenttest.StartBoth(t, agenttest.Deny+"\n"+`service { name = "billing" }`, "acl { enabled = true }")
	t.Cleanup(func() { nomad.StopJobs(root) })
	text := strings.NewReplacer("try-me", root, "-p 8600", fmt.Sprint("-p ", a.Ports.DNS), "http://127.0.0.1:4646", nomad.URL()).Replace(string(page))
	exports := strings.Join(regexp.MustCompile(`(?m)^export .*\n`).FindAllString(text, -1), "")
	run := func(line string) (string, error) {
		cmd := exec.Command("sh", "-c", exports+line)
		cmd.Env = []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "CONSUL_HTTP_ADDR=" + a.URL(), "NOMAD_ADDR=" + nomad.URL()}
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	if out, err := run("../../examples/faults.sh"); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	agenttest.Eventually(t, "the refused sync", func() bool { return strings.Contains(a.Do(root, "GET", "/v1/muster/agent/sync", nil).Body, "refused") })
	decision, steps := "", 0
	for _, block := range regexp.MustCompile("(?s)```console(\n.*?)\n```").FindAllStringSubmatch(text, -1) {
		for _, step := range strings.Split(block[1], "\n$ ")[1:] {
			line, shown, _ := strings.Cut(step, "\n")
			want := regexp.MustCompile("(?s)^" + strings.NewReplacer("01JFX3…", `\w{26}`, "…", ".*").Replace(regexp.QuoteMeta(shown)) + "\n?$")
			line = strings.ReplaceAll(line, "01JFX3…", decision)
			out, _ := run(line)
			if steps++; !want.MatchString(out) {
				t.Errorf("$ %s\n%s\nbut the page shows\n%s", line, out, shown)
			}
			if id := regexp.MustCompile(`decision: (\w+)`).FindStringSubmatch(out); id != nil {
				decision = id[1]
			}
		}
	}
	if want := strings.Count(text, "\n$ "); steps != want {
		t.Errorf("ran %d commands of %d", steps, want)
	}
}
