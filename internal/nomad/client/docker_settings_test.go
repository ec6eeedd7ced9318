//go:build linux && clients

package client_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/moby/moby/client"

	"muster/internal/agent/agenttest"
	"muster/internal/lib/cpuset"
)

// wantKeptToItsCpuset runs a container on the first core, and checks that it leaves that only while a task has reserved it.
func wantKeptToItsCpuset(t *testing.T, plugin string) {
	lastCore(t)
	usable := cpuset.Usable()
	first := usable[:1].String()
	s := start(t, plugin)
	s.submit("j", service, with(dockerTask("main", watchCores), fmt.Sprintf("cpuset_cpus = %q", first)))
	a := s.reaches("j", "running")
	s.holds(a, "main/local/cores", first+"\n")
	s.submit("pinned", service, sh("main", idle, oneCore))
	s.holds(a, "main/local/cores", usable[1:].String()+"\n")
	s.stop("pinned")
	s.holds(a, "main/local/cores", first+"\n")
}

func wantArtifactsGivenToItsUser(t *testing.T, newTask func(name, script string, more ...string) string, plugin string) {
	files := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "x") }))
	defer files.Close()
	block := fmt.Sprintf("artifact {\nsource = \"%s/a\"\ndestination = \"local/made\"\nchown = true\n}", files.URL)
	s := start(t, plugin)
	s.submit("j", batch, once, newTask("main", "touch /local/made/b && busybox stat -c %u:%g /local/made/a", block, `user = "1234:567"`))
	s.submit("unknown", batch, once, newTask("main", "true", block, `user = "only-in-the-image"`))
	wantEqual(t, "the owner", s.read(s.ends("j", "complete"), stdout), "1234:567\n")
	wantIn(t, eventLog(s.ends("unknown", "failed"), "main"), "chown", "in numbers")
}

func testTheEnginesLogHasALimit(t *testing.T, e *dockerEngine) {
	s := start(t, e.plugin())
	s.submit("j", service, with(dockerTask("main", stoppable+loop), "logging {\nconfig { tag = \"x\" }\n}"))
	seen, err := e.ContainerInspect(t.Context(), "main-"+s.reaches("j", "running").ID, client.ContainerInspectOptions{})
	must(t, err)
	wantEqual(t, "its options", fmt.Sprint(seen.Container.HostConfig.LogConfig.Config), "map[max-file:2 max-size:2m tag:x]")
}

func TestDockerSettingsThatTheClientAllows(t *testing.T) {
	if agenttest.RunIsolated(t, "") {
		return
	}
	data := hostDir(t)
	must(t, syscall.Mount("tmpfs", data, "tmpfs", 0, ""))
	t.Cleanup(func() { must(t, syscall.Unmount(data, syscall.MNT_DETACH)) })
	must(t, syscall.Mount("", data, "", syscall.MS_SHARED, ""))
	e := startEngine(t, "unchanged")
	volumes := fmt.Sprintf(`client { host_volume "data" { path = %q } }`, data)
	volume, _ := mounting("v", "data", "/data", false)

	const password = "open-sesame"
	address, _ := e.registry(password)
	helpers := t.TempDir()
	script := fmt.Appendf(nil, "#!/bin/sh\necho '{\"Username\": \"ci\", \"Secret\": %q}'", password)
	must(t, os.WriteFile(filepath.Join(helpers, "docker-credential-test"), script, 0o755))
	t.Setenv("PATH", helpers+":"+os.Getenv("PATH"))
	var silent net.Listener
	must(t, e.onItsLoopback(func() (err error) { silent, err = net.Listen("tcp", "127.0.0.1:0"); return err }))
	defer silent.Close()

	s := start(t, e.plugin(`auth { helper = "test" }`, `pull_activity_timeout = "3s"`, "oom_score_adj = 10"))
	refused := [][2]string{
		{"memory_hard_limit = 64", "allow_overcommit"}, {`storage_opt { size = "1G" }`, "allow_overcommit"},
		{"oom_score_adj = 5", "allow_privileged"}, {`volume_driver = "local"`, "volumes.enabled"},
	}
	for i, c := range refused {
		s.submit(fmt.Sprint("j", i), batch, once, with(dockerTask("main", "true", smallTask), c[0]))
	}
	for job, registry := range map[string]string{"helped": address, "stalled": silent.Addr().String()} {
		s.submit(job, batch, once, fmt.Sprintf("task \"main\" {\ndriver = \"docker\"\nconfig { image = \"%s/app:1\" }\n}", registry))
	}
	s.submit("free", batch, once, with(dockerTask("main", "cat /proc/self/oom_score_adj; grep Cpus_allowed_list /proc/self/status | cut -f2"), `cpuset_cpus = "0"`))
	for i, c := range refused {
		wantIn(t, eventLog(s.ends(fmt.Sprint("j", i), "failed"), "main"), c[1])
	}
	wantIn(t, fmt.Sprint(s.node().Attributes), "driver.docker.allow_caps:chown,", "driver.docker.allow_runtimes:runc,nvidia")
	wantEqual(t, "an image that needs the helper's login", s.read(s.ends("helped", "complete"), stdout), "default\n")
	wantEqual(t, "what needs no permission", s.read(s.ends("free", "complete"), stdout), "10\n0\n")
	wantIn(t, eventLog(s.ends("stalled", "failed"), "main"), "no progress for 3s")

	s = start(t, volumes, e.plugin("allow_privileged = true", `allow_caps = ["sys_admin"]`,
		"volumes {\nenabled = true\nselinuxlabel = \"z\"\n}", "gc { container = false }", "disable_log_collection = true"))
	s.submit("j", batch, once, volume, with(
		dockerTask("main", "echo said; touch /named/a && busybox mkdir /data/in && busybox mount -t tmpfs tmpfs /data/in && echo mounted > /data/in/file", smallTask,
			"volume_mount {\nvolume = \"v\"\ndestination = \"/data\"\npropagation_mode = \"bidirectional\"\nselinux_label = \"Z\"\n}"),
		"cap_add = [\"sys_admin\"]\nsecurity_opt = [\"apparmor=unconfined\"]\nmemory_hard_limit = 64\nvolume_driver = \"local\"\nvolumes = [\"named:/named\"]"))
	a := s.ends("j", "complete")
	wantEqual(t, "what the task mounted", shell("cat %s/in/file", data), "mounted")
	wantEqual(t, "its log", s.read(a, stdout), "")
	seen, err := e.ContainerInspect(t.Context(), "main-"+a.ID, client.ContainerInspectOptions{})
	must(t, err)
	host := seen.Container.HostConfig
	wantEqual(t, "its memory", host.Memory>>20, 64)
	wantIn(t, fmt.Sprint(host.Binds), ":/alloc:z", ":/local:z", ":/secrets:z", data+":/data:rshared,Z")
	_, err = e.VolumeInspect(t.Context(), "named", client.VolumeInspectOptions{})
	must(t, err)
}
