//go:build linux && clients

package client_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/moby/moby/client"
)

func TestDockerImagesAreCollected(t *testing.T) {
	t.Parallel()
	e := startEngine(t, "private")
	address, _ := e.registry("secret")
	has := func(name string) bool {
		_, err := e.ImageInspect(t.Context(), name)
		return err == nil
	}
	pulling := func(script, tag string) string {
		task := with(dockerTask("main", script), "auth {\nusername = \"ci\"\npassword = \"secret\"\n}")
		return strings.Replace(task, "box:1", address+"/app:"+tag, 1)
	}
	// The operator's own, which a task then pulls again.
	_, err := e.ImageTag(t.Context(), client.ImageTagOptions{Source: "box:1", Target: address + "/app:latest"})
	must(t, err)
	other := newImage(t)
	other.config = []byte(strings.Replace(string(other.config), "default", "other", 1))
	files := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(other.archive("loaded:1")) }))
	defer files.Close()

	s, agent := apartWith(t, e.plugin(`gc { image_delay = "10ms" }`))
	s.submit("stays", service, pulling(stoppable+loop, "1"))
	s.submit("again", batch, once, pulling("true", "latest"))
	s.submit("local", batch, once, dockerTask("main", "true"))
	s.submit("loads", service, strings.Replace(with(
		dockerTask("main", stoppable+loop, "artifact {\nsource = \""+files.URL+"/image.tar\"\noptions { archive = false }\n}"), `load = "image.tar"`), "box:1", "loaded:1", 1))
	s.reaches("stays", "running")
	s.reaches("loads", "running")
	s.ends("again", "complete")
	s.ends("local", "complete")

	agent.Kill()
	agent.Start()
	s.stop("loads")
	s.eventually("the loaded image to go", func() bool { return !has(digest(other.config)) })
	wantEqual(t, "the image in use is there", has(address+"/app:1"), true)
	s.stop("stays")
	s.eventually("the pulled image to go", func() bool { return !has(address + "/app:1") })
	wantEqual(t, "the operator's images are there", has("box:1") && has(address+"/app:latest"), true)
}

func TestDockerTakesWhatItsCommandLineDoes(t *testing.T) {
	t.Parallel()
	e, outside := startEngine(t, "private"), hostDir(t)
	const profile = `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["symlink", "symlinkat"], "action": "SCMP_ACT_ERRNO"}]}`
	must(t, os.WriteFile(filepath.Join(outside, "profile.json"), []byte(profile), 0o644))
	must(t, os.WriteFile(filepath.Join(outside, "other.json"), []byte(`{"password": "hunter2"}`), 0o644))
	s := start(t, e.plugin("allow_privileged = true", "volumes { enabled = true }", "pids_limit = 50"))

	s.submit("volume", service, with(dockerTask("main", "echo made > /x/file; "+stoppable+loop), fmt.Sprintf("volumes = [\"%s/new/dir:/x:rw,cached\"]\npids_limit = -1", outside)))
	a := s.reaches("volume", "running")
	s.eventually("a file in the new directory", func() bool { _, err := os.Stat(outside + "/new/dir/file"); return err == nil })
	seen, err := e.ContainerInspect(t.Context(), "main-"+a.ID, client.ContainerInspectOptions{})
	must(t, err)
	wantEqual(t, "its limit of processes", *seen.Container.HostConfig.PidsLimit, 50)

	template := fmt.Sprintf("template {\ndata = %q\ndestination = \"local/p.json\"\n}", profile)
	for i, c := range []struct{ file, refusal string }{
		{outside + "/profile.json", ""}, {"local/p.json", ""}, {"${NOMAD_TASK_DIR}/p.json", ""},
		{outside + "/other.json", "it is not JSON with a defaultAction"}, {"/dev/zero", "not a regular file"}, {"../../x", "escapes"},
	} {
		job := fmt.Sprint("seccomp", i)
		s.submit(job, batch, once, with(dockerTask("main", "ln -s a /local/b || echo barred", template), fmt.Sprintf(`security_opt = ["seccomp=%s"]`, c.file)))
		if c.refusal == "" {
			wantEqual(t, c.file, s.read(s.ends(job, "complete"), stdout), "barred\n")
			continue
		}
		told := eventLog(s.ends(job, "failed"), "main")
		wantIn(t, told, c.refusal)
		wantEqual(t, "the file's content shows", strings.Contains(told, "hunter2"), false)
	}
}
