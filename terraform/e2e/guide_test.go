//go:build clients

package e2e_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"muster/e2e/docs/guide"
	"muster/internal/agent/agenttest"
)

func TestTheGuideIsTrue(t *testing.T) {
	bin := t.TempDir()
	build := exec.Command("go", "build", "-C", "../..", "-ldflags=-s", "-o", bin, "./cmd/muster")
	output, err := build.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	consul, nomad := agenttest.StartBoth(t, agenttest.Deny, agenttest.NomadACL)
	t.Cleanup(func() { nomad.StopJobs(root) })

	// The reader has a home directory of its own, but builds with this machine's caches and settings.
	env := []string{"CONSUL_HTTP_ADDR=" + consul.URL(), "TF_CLI_ARGS=-no-color", "TF_INPUT=0", "PATH=" + bin + ":" + os.Getenv("PATH")}
	for _, name := range []string{"GOENV", "GOCACHE", "GOMODCACHE", "GOFLAGS", "CGO_ENABLED"} {
		value, err := exec.Command("go", "env", name).Output()
		if err != nil {
			t.Fatal(err)
		}
		env = append(env, name+"="+strings.TrimSpace(string(value)))
	}
	reader := guide.NewReader(t, "../..", env...)

	ours := strings.NewReplacer("try-me", root, "http://localhost:8500", consul.URL(), "http://localhost:4646", nomad.URL())
	for _, block := range guide.Read(t, "../../docs/terraform.md") {
		block.Text = ours.Replace(block.Text)
		reader.Follow(block)
	}
}
