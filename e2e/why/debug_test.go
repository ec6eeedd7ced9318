package why_test

import (
	"archive/tar"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"muster/e2e/exercise"
	"muster/internal/agent/agenttest"
	"muster/internal/api/wire"
	"muster/internal/auth/enrol"
)

// unpacked returns the files of a bundle by name. A profile is compressed once more.
func unpacked(t *testing.T, path string) map[string]string {
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	plain, err := gzip.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	files := map[string]string{}
	archive := tar.NewReader(plain)
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		var content io.Reader = archive
		if strings.HasSuffix(header.Name, ".prof") {
			content, _ = gzip.NewReader(archive)
		}
		text, _ := io.ReadAll(content)
		files[strings.TrimPrefix(header.Name, "muster-debug/")] = string(text)
	}
	return files
}

func TestABundleHoldsNoSecret(t *testing.T) {
	t.Parallel()
	const planted = "hunter2"
	s := newSite(t, `vault { enabled = true, address = "http://127.0.0.1:1" }, consul { token = "hunter2-consul" }`)
	s.worker.Stop()
	s.worker.Configure("z", `
		acl { tokens { agent = "hunter2-agent", agent_recovery = "hunter2-recovery" } }
		retry_join = ["exec=/bin/false hunter2"]
		service { name = "db", token = "hunter2", check { http = "http://user:hunter2@127.0.0.1:1/", interval = "1s" } }
		watches = [{ type = "key", key = "a", token = "hunter2", args = ["/bin/true", "hunter2"] }]`)
	s.worker.Start()
	s.server.Do(agenttest.Root, "PUT", "/v1/kv/password", planted).Want(http.StatusOK)
	s.server.Scheduler.Do(agenttest.Root, "PUT", "/v1/var/password", `{"Items": {"a": "hunter2"}}`).Want(http.StatusOK)
	s.submit(agenttest.Root, "leaky", "meta {\nkey = \"hunter2\"\n}\n"+shellTask("echo hunter2 >&2; exit 1", "env {\nKEY = \"hunter2\"\n}", restartsOften))
	awaitCause(s.server.Scheduler, "job/leaky", "crash", planted)

	program := filepath.Join(t.TempDir(), "muster")
	if out, err := exec.Command("go", "build", "-ldflags=-s", "-o", program, "muster/cmd/muster").CombinedOutput(); err != nil {
		t.Fatal(err, string(out))
	}
	for _, m := range []*exercise.Machine{s.server, s.worker} {
		var id enrol.Identity
		text, _ := os.ReadFile(filepath.Join(m.DataDir, enrol.IdentityFile))
		if err := json.Unmarshal(text, &id); err != nil {
			t.Fatal(err)
		}
		secrets := []string{planted, agenttest.Root, id.Bundle.DNSToken, base64.StdEncoding.EncodeToString(id.Bundle.GossipKeys[0]), base64.StdEncoding.EncodeToString(id.Key)}
		bundle := filepath.Join(t.TempDir(), "bundle.tar.gz")
		debug := exec.Command(program, "debug", "-duration", "1s", "-output", bundle)
		debug.Env = []string{"CONSUL_HTTP_ADDR=" + m.URL(), "NOMAD_ADDR=" + m.Scheduler.URL(), "CONSUL_HTTP_TOKEN=" + agenttest.Root}
		if out, err := debug.CombinedOutput(); err != nil {
			t.Fatal(err, string(out))
		}
		files := unpacked(t, bundle)
		for name, want := range map[string]string{"consul/agent.json": m.Name, "consul/doctor.json": "Examined", "nomad/jobs.json": "leaky", "index.txt": "consul/agent.log: "} {
			if !strings.Contains(files[name], want) {
				t.Errorf("%s lacks %q; the index is\n%s", name, want, files["index.txt"])
			}
		}
		for name, content := range files {
			for i, secret := range secrets {
				if at := strings.Index(content, secret); at >= 0 {
					t.Errorf("%s of %s holds secret %d, after %q", name, m.Name, i, content[max(0, at-100):at])
				}
			}
		}
	}
}

func TestAReloadNamesWhatWaitsForARestart(t *testing.T) {
	t.Parallel()
	m := exercise.NewMachine(t, "server", "").Init()
	reload := func() string { return m.Do(agenttest.Root, "PUT", "/v1/agent/reload", nil).Want(http.StatusOK).Header.Get(wire.WarningHeader) }
	m.Configure("z", `log_level = "debug"`)
	if warning := reload(); warning != "" {
		t.Errorf("with nothing that waits: %s", warning)
	}
	m.Configure("z", `log_json = true, acl { down_policy = "deny" }, limits { kv_max_value_size = 1024 }, scheduler { region = "eu", server { job_max_count = 7 } }`)
	const want = ": acl.down_policy, limits.kv_max_value_size, log_json, scheduler.region, scheduler.server.job_max_count"
	if warning := reload(); !strings.HasSuffix(warning, want) {
		t.Errorf("got %q, want it to end in %q", warning, want)
	}
}
