//go:build linux

package client_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/opencontainers/cgroups"

	"muster/internal/agent/agenttest"
	"muster/internal/nomad/client/driver/sandbox"
)

func needsSandboxes(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("the exec driver needs root")
	}
	t.Parallel()
}

// execTask is sh for the exec driver.
func execTask(name, script string, more ...string) string {
	return strings.Replace(sh(name, script, more...), `"raw_exec"`, `"exec"`, 1)
}

// with adds to a task's config block.
func with(task, config string) string {
	return strings.Replace(task, "config {\n", "config {\n"+config+"\n", 1)
}

// in runs a script beside the task main, and returns its exit code and all its output.
func (s *site) in(a *api.Allocation, script string) string {
	s.Helper()
	var out bytes.Buffer
	code, err := s.nomad.Allocations().Exec(s.Context(), a, "main", false, []string{"sh", "-c", "exec 2>&1; " + script}, strings.NewReader(""), &out, &out, nil, nil)
	must(s.T, err)
	return strings.TrimSpace(fmt.Sprint(code, " ", out.String()))
}

// cgroupsOf returns the directories of an allocation's cgroups.
func cgroupsOf(t *testing.T, a *api.Allocation) (dirs []string) {
	patterns, err := sandbox.CgroupAt("", "muster-"+a.ID+"-*")
	must(t, err)
	for _, pattern := range patterns {
		found, _ := filepath.Glob(pattern)
		dirs = append(dirs, found...)
	}
	return dirs
}

// members returns the host's IDs of the processes of an allocation's only task.
func members(t *testing.T, a *api.Allocation) (pids []int) {
	text, err := os.ReadFile(filepath.Join(cgroupsOf(t, a)[0], "cgroup.procs"))
	must(t, err)
	for field := range strings.FieldsSeq(string(text)) {
		pid, _ := strconv.Atoi(field)
		pids = append(pids, pid)
	}
	return pids
}

// setting returns a file of an allocation's cgroup, by its name under either version.
func setting(t *testing.T, a *api.Allocation, names ...string) string {
	for _, dir := range cgroupsOf(t, a) {
		for _, name := range names {
			if text, err := os.ReadFile(filepath.Join(dir, name)); err == nil {
				return strings.TrimSpace(string(text))
			}
		}
	}
	return "absent"
}

func TestAnExecTaskIsIsolated(t *testing.T) {
	needsSandboxes(t)
	// The agent's main catches these. Here no main runs, and under nohup commands would inherit them as ignored.
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, os.Interrupt, syscall.SIGHUP)
	defer signal.Stop(caught)
	s := start(t)
	const facts = `id -un; pwd; echo $NOMAD_ALLOC_DIR $NOMAD_TASK_DIR $NOMAD_SECRETS_DIR; grep -E '^(Cap(Eff|Bnd)|NoNewPrivs|SigIgn)' /proc/self/status | tr -d '\t'; ls /proc/self/fd | xargs; ` +
		`env | grep -cE '^(DOCKER_HOST|GOMAXPROCS|MUSTER)'; `
	const wanted = "nobody\n/\n/alloc /local /secrets\nSigIgn:0000000000000000\nCapEff:0000000000000400\nCapBnd:0000000000000400\nNoNewPrivs:1\n0 1 2 3\n0\n"
	s.submit("j", service,
		execTask("main", facts+"echo err > /dev/stderr; "+idle, "identity { file = true }",
			"template {\ndata = \"shared\"\ndestination = \"${NOMAD_ALLOC_DIR}/data/note\"\n}", "template {\ndata = \"top\"\ndestination = \"app.conf\"\n}"),
		execTask("other", "echo theirs > /secrets/key; exec sleep 601"))
	a := s.reaches("j", "running")
	s.holds(a, "alloc/logs/main.stdout.0", wanted)
	s.holds(a, "alloc/logs/main.stderr.0", "err\n")
	s.holds(a, "other/secrets/key", "theirs\n")
	hostIPC, err := os.Readlink("/proc/self/ns/ipc")
	must(t, err)

	for script, want := range map[string]string{
		facts + "true":                                               "0 " + strings.TrimSpace(wanted),
		"cat /alloc/data/note /app.conf":                             "0 sharedtop",
		"ls /secrets/nomad*; ls /private":                            "0 /secrets/nomad_token",
		"test -r /secrets/nomad_token":                               "0",
		"ls /dev | xargs":                                            "0 fd full null ptmx pts random shm stderr stdin stdout tty urandom zero",
		"test -e " + s.dir:                                           "1",
		"test -e /../other/secrets":                                  "1",
		"test -e /alloc/../other":                                    "1",
		"test -e /proc/1/root/etc":                                   "1",
		"mv /secrets /open 2>/dev/null":                              "1",
		`grep -cE ' /(usr|etc|sys|proc/sys) [^ ]+ ro,' /proc/mounts`: "0 4",
		"touch /local/a /tmp/a /secrets/a /alloc/a /alloc/data/a /dev/shm/a":           "0",
		`cat /proc/[0-9]*/cmdline | tr '\0' ' ' | grep -oE 'sleep 60[01]|task-[i]nit'`: "0 task-init\nsleep 600",
		fmt.Sprintf(`test "$(readlink /proc/self/ns/ipc)" = %q`, hostIPC):              "1",
		"grep -q " + a.ID + " /proc/self/cgroup":                                       "0",
		// An orphan is reaped, or its entry would stay.
		`pid=$(sh -c 'sleep 0.05 >/dev/null & echo $!'); while [ -e /proc/$pid ]; do sleep 0.02; done`: "0",
		"kill -TERM 1; kill -KILL 1; true": "0",
	} {
		if got := s.in(a, script); got != want {
			t.Errorf("%s\ngave %q, want %q", script, got, want)
		}
	}

	var out bytes.Buffer
	sizes := make(chan api.TerminalSize, 1)
	sizes <- api.TerminalSize{Height: 31, Width: 97}
	code, err := s.nomad.Allocations().Exec(t.Context(), a, "main", true, []string{"sh", "-c", `until [ "$(stty size)" = "31 97" ]; do sleep 0.02; done; echo sized > /dev/tty`},
		strings.NewReader(""), &out, &out, sizes, nil)
	must(t, err)
	wantIn(t, fmt.Sprint(code, " ", out.String()), "0 ", "sized")
	_, err = s.nomad.Allocations().Exec(t.Context(), a, "main", false, []string{"no-such-program"}, strings.NewReader(""), &out, &out, nil, nil)
	wantIn(t, fmt.Sprint(err), "found no executable file")

	s.stop("j")
	wantIn(t, eventLog(s.ends("j", "complete"), "main"), "Exit Code: 130, Signal: 2")
	wantEqual(t, "cgroups left", len(cgroupsOf(t, a)), 0)
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	must(t, err)
	wantEqual(t, "mounts left", strings.Contains(string(mounts), a.ID), false)
	s.put("/v1/client/allocation/"+a.ID+"/gc", nil).Want(200)
}

func TestAnExecTaskIsLimitedAndMeasured(t *testing.T) {
	needsSandboxes(t)
	s := start(t, "server { default_scheduler_config { memory_oversubscription_enabled = true } }")
	s.submit("greedy", batch, once, execTask("main", "exec tail /dev/zero", "resources { memory = 16 }"))
	a := s.ends("greedy", "failed")
	wantIn(t, eventLog(a, "main"), `Exit Code: 137, Signal: 9, Exit Message: "OOM Killed"`)
	for _, e := range a.TaskStates["main"].Events {
		wantEqual(t, e.Type+" oom_killed", e.Details["oom_killed"] == "true", e.Type == api.TaskTerminated)
	}

	s.submit("killed", batch, once, execTask("main", "kill -KILL $$"))
	wantEqual(t, "a plain kill is called out of memory", strings.Contains(eventLog(s.ends("killed", "failed"), "main"), "OOM"), false)

	s.submit("roomy", service, execTask("main", "head -c 32000000 /dev/zero > /dev/shm/held; echo held; while :; do :; done", "resources {\ncpu = 1024\nmemory = 16\nmemory_max = 64\n}"))
	a = s.reaches("roomy", "running")
	s.holds(a, "alloc/logs/main.stdout.0", "held\n")
	wantEqual(t, "the ceiling", setting(t, a, "memory.limit_in_bytes", "memory.max"), fmt.Sprint(64<<20))
	wantReservedAndUnswapped(t, a, 16<<20)
	if controllers, _ := cgroups.GetAllSubsystems(); slices.Contains(controllers, "pids") {
		wantEqual(t, "the limit on processes", setting(t, a, "pids.max"), "32768")
		wantEqual(t, "the processes counted", setting(t, a, "pids.current"), "1")
	}
	wantIn(t, " 1024 102 ", " "+setting(t, a, "cpu.shares", "cpu.weight")+" ")
	s.eventually("its use to show", func() bool {
		stats, err := s.nomad.Allocations().Stats(a, nil)
		return err == nil && stats.ResourceUsage.MemoryStats.Usage > 32e6 && stats.ResourceUsage.MemoryStats.RSS > 0 && stats.ResourceUsage.CpuStats.TotalTicks > 0
	})
	s.stop("roomy")

	s.submit("boundless", service, execTask("main", idle, "resources {\nmemory = 32\nmemory_max = -1\n}"))
	a = s.reaches("boundless", "running")
	wantReservedAndUnswapped(t, a, 32<<20)
	if cgroups.IsCgroup2UnifiedMode() {
		wantEqual(t, "no ceiling", setting(t, a, "memory.max"), "max")
	}
}

func wantReservedAndUnswapped(t *testing.T, a *api.Allocation, reservation int) {
	t.Helper()
	if !cgroups.IsCgroup2UnifiedMode() { // where new kernels drop a reservation
		wantEqual(t, "the swappiness", setting(t, a, "memory.swappiness"), "0")
		return
	}
	wantEqual(t, "the reservation", setting(t, a, "memory.low"), fmt.Sprint(reservation))
	wantEqual(t, "the limit on swap", setting(t, a, "memory.swap.max"), "0")
}

func TestExecTasksOutliveTheirAgentButNotTheirSupervisor(t *testing.T) {
	needsSandboxes(t)
	s, _, client := startApart(t)
	s.submit("keeps", service, quickly, execTask("main", "trap 'echo hup' HUP; setsid env -i sleep 600 & echo up; "+loop))
	s.submit("ends", batch, once, execTask("main", "until [ -e /local/go ]; do sleep 0.02; done; exec tail /dev/zero", "resources { memory = 16 }"))
	keeps, ends := s.reaches("keeps", "running"), s.reaches("ends", "running")
	s.holds(keeps, "alloc/logs/main.stdout.0", "up\n")

	client.Kill()
	must(t, os.WriteFile(s.path(ends, "main/local/go"), nil, 0o644))
	s.eventually("the batch task's cgroup to go", func() bool { return cgroupsOf(t, ends) == nil })
	client.Start()
	wantIn(t, eventLog(s.ends("ends", "failed"), "main"), "OOM Killed")
	s.serves(keeps)
	must(t, s.nomad.Allocations().Signal(keeps, nil, "main", "SIGHUP"))
	s.holds(keeps, "alloc/logs/main.stdout.0", "up\nhup\n")
	wantEqual(t, "a command", s.in(keeps, "id -un"), "0 nobody")

	old, cgroup := members(t, keeps), cgroupsOf(t, keeps)[0]
	supervisor := old[0]
	for parentOf(t, supervisor) != 1 && !strings.Contains(cmdline(supervisor), "task-supervisor") {
		supervisor = parentOf(t, supervisor)
	}
	wantIn(t, cmdline(supervisor), "task-supervisor")
	must(t, syscall.Kill(supervisor, syscall.SIGKILL))
	s.holds(keeps, "alloc/logs/main.stdout.0", "up\nhup\nup\n")
	for _, pid := range old {
		wantEqual(t, "an old process lives", alive(pid), false)
	}
	_, err := os.Stat(cgroup)
	wantEqual(t, "the old cgroup is gone", os.IsNotExist(err), true)
}

func cmdline(pid int) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return string(text)
}

func TestWhatAnExecTaskMayAskFor(t *testing.T) {
	needsSandboxes(t)
	s := start(t, `plugin "exec" { config { allow_caps = ["NET_BIND_SERVICE", "cap_ipc_lock", "chown"] } }`)
	const caps = "grep CapEff /proc/self/status | cut -f2; pwd"
	s.submit("caps", batch, once, with(execTask("main", caps), "cap_add = [\"ipc_lock\"]\ncap_drop = [\"all\"]\nwork_dir = \"${NOMAD_TASK_DIR}\""))
	s.holds(s.ends("caps", "complete"), "alloc/logs/main.stdout.0", "0000000000004000\n/local\n")

	script := "task \"main\" {\ndriver = \"exec\"\nconfig { command = \"run.sh\" }\ntemplate {\ndata = \"#!/bin/sh\\necho ran\"\ndestination = \"local/run.sh\"\n}\n}"
	s.submit("script", batch, once, script)
	s.holds(s.ends("script", "complete"), "alloc/logs/main.stdout.0", "ran\n")

	for i, c := range []struct{ task, want string }{
		{with(execTask("main", caps), `cap_add = ["net_raw"]`), `cap_add asks for net_raw, which allow_caps in the client's plugin "exec" does not list`},
		{execTask("main", caps, `user = "0"`), `running as user "root" is disallowed`},
		{with(execTask("main", caps), `work_dir = "/nowhere"`), "work_dir: chdir /nowhere"},
		{strings.Replace(execTask("main", caps), "/bin/sh", "/bin/nothing", 1), `Driver Failure: found no executable file "/bin/nothing"`},
		{execTask("main", caps, "template {\ndata = \"x\"\ndestination = \"etc/app.conf\"\n}"), `"etc/app.conf" would be hidden by the host's /etc`},
	} {
		s.submit(fmt.Sprint("j", i), batch, once, c.task)
		a := s.ends(fmt.Sprint("j", i), "failed")
		wantIn(t, eventLog(a, "main"), c.want)
		wantEqual(t, "cgroups left", len(cgroupsOf(t, a)), 0)
	}
}

// hostDir returns a directory that any user may write.
func hostDir(t *testing.T) string {
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o777))
	return dir
}

func mounting(name, source, destination string, readOnly bool) (volume, mount string) {
	return fmt.Sprintf("volume %q {\ntype = \"host\"\nsource = %q\nread_only = %v\n}", name, source, readOnly),
		fmt.Sprintf("volume_mount {\nvolume = %q\ndestination = %q\n}", name, destination)
}

func TestHostVolumesShowNoneOfTheAgentsFiles(t *testing.T) {
	needsSandboxes(t)
	data, system := hostDir(t), hostDir(t)
	s, dirs := newSite(t)
	must(t, os.Chmod(s.dir, 0o755))
	must(t, os.WriteFile(filepath.Join(system, "tool"), []byte("tool\n"), 0o644))
	must(t, os.Mkdir(filepath.Join(system, "agent.d"), 0o755))
	config := filepath.Join(system, "agent.d", "client.hcl")
	must(t, os.WriteFile(config, fmt.Appendf(nil, `client {
		host_volume "data" { path = %q }
		host_volume "around" { path = %q, read_only = true }
		host_volume "allocs" { path = %q }
		chroot_env { "/bin" = "/bin", "/lib" = "/lib", "/lib64" = "/lib64", "/usr" = "/usr", %q = "/opt/system" }
	}`, data, s.dir, filepath.Join(s.dir, "alloc"), system), 0o644))
	p := agenttest.NewNomadProcess(t, agenttest.NomadServer, agenttest.NomadClient, dirs)
	p.Args = append(p.Args, "-config", config)
	p.Start()
	p.AwaitLeader()
	s.server, s.client, s.nomad = p.API, p.API, p.Nomad("")

	writable, atSrv := mounting("w", "data", "/srv/${NOMAD_TASK_NAME}", false)
	readable, atRO := mounting("r", "data", "ro", true)
	around, atAround := mounting("a", "around", "/around", true)
	s.submit("j", service, writable, readable, around, execTask("main", idle, atSrv, atRO, atAround))
	a := s.reaches("j", "running")
	wantEqual(t, "a write", s.in(a, "echo kept > /srv/main/file && cat /ro/file"), "0 kept")
	wantIn(t, s.in(a, "touch /ro/file"), "1 ", "Read-only file system")
	wantIn(t, s.in(a, "touch /opt/system/more"), "1 ", "Read-only file system")
	wantEqual(t, "the files in sight", s.in(a, "find /around /opt/system -type f; test -e /etc"), "1 /opt/system/tool")
	wantEqual(t, "the allocations in sight", s.in(a, "ls /around/alloc"), "0")
	kept, _ := os.ReadFile(filepath.Join(data, "file"))
	wantEqual(t, "the host's file", string(kept), "kept\n")

	allocs, atAllocs := mounting("a", "allocs", "/allocs", true)
	s.submit("nosy", batch, once, allocs, execTask("main", "true", atAllocs))
	wantIn(t, eventLog(s.ends("nosy", "failed"), "main"), "holds the agent's own files")
}

// The agent works as root in directories that the task writes. A link there must lead it nowhere.
func TestLinksThatATaskLeavesAreNotFollowed(t *testing.T) {
	needsSandboxes(t)
	outside, data := hostDir(t), hostDir(t)
	target := filepath.Join(outside, "target")
	must(t, os.WriteFile(target, []byte("untouched"), 0o644))
	s := start(t, fmt.Sprintf(`client { host_volume "data" { path = %q } }`, data))
	var archive bytes.Buffer
	packer := tar.NewWriter(&archive)
	must(t, packer.WriteHeader(&tar.Header{Name: "target", Mode: 0o644}))
	must(t, packer.Close())
	files := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive.Bytes()) }))
	defer files.Close()

	first := func(script string) string { return execTask("first", script, `lifecycle { hook = "prestart" }`) }
	servers := first("ln -s " + outside + " /alloc/data/link")
	volume, throughLink := mounting("v", "data", "/alloc/data/link/made", false)
	_, underRenamed := mounting("v", "data", "/srv/made", false)
	again := "restart {\nattempts = 1\ndelay = \"10ms\"\nrender_templates = true\n}\nreschedule {\nattempts = 0\nunlimited = false\n}"
	cases := []struct {
		group        []string
		status, want string
	}{
		{[]string{once, first("ln -s " + target + " /alloc/logs/main.stdout.0; mkfifo /alloc/logs/main.stderr.0"), execTask("main", "echo out")}, "complete", "Exit Code: 0"},
		{[]string{once, servers, execTask("main", "true", "template {\ndata = \"x\"\ndestination = \"/alloc/data/link/target\"\n}")}, "failed", "escapes"},
		{[]string{once, servers, execTask("main", "true", "template {\nsource = \"alloc/data/link/target\"\ndestination = \"local/copy\"\n}")}, "failed", "escapes"},
		{[]string{once, servers, execTask("main", "true", "identity {\nfile = true\nfilepath = \"alloc/data/link/target\"\n}")}, "failed", "escapes"},
		{[]string{once, servers, execTask("main", "true", "artifact {\nsource = \""+files.URL+"/a.tar\"\ndestination = \"alloc/data/link\"\n}")}, "failed", "is in the way"},
		{[]string{once, volume, servers, execTask("main", "true", throughLink)}, "failed", "a symbolic link is in the way"},
		{[]string{again, volume, execTask("main", "mv /srv /old; ln -s "+outside+" /srv; false", underRenamed)}, "failed", "a symbolic link is in the way"},
		{[]string{again, execTask("main", "rm -r /local; ln -s "+outside+" /local; false", "template {\ndata = \"x\"\ndestination = \"local/target\"\n}")}, "failed", "escapes"},
	}
	for i, c := range cases {
		s.submit(fmt.Sprint("j", i), batch, c.group...)
	}
	for i, c := range cases {
		a := s.ends(fmt.Sprint("j", i), c.status)
		wantIn(t, eventLog(a, "main"), c.want)
		s.get("/v1/client/fs/cat/" + a.ID + "?path=alloc/data/link/target").Want(404)
		s.put("/v1/client/allocation/"+a.ID+"/gc", nil).Want(200)
	}
	left, _ := os.ReadDir(outside)
	text, _ := os.ReadFile(target)
	wantEqual(t, "what is outside", fmt.Sprint(len(left), " ", string(text)), "1 untouched")
}
