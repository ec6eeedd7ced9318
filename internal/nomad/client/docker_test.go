//go:build linux && clients

package client_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"muster/internal/agent/agenttest"
)

// dockerTask is sh for the docker driver.
func dockerTask(name, script string, more ...string) string {
	return with(strings.Replace(sh(name, script, more...), `"raw_exec"`, `"docker"`, 1), `image = "box:1"`)
}

const (
	stdout     = "alloc/logs/main.stdout.0"
	stoppable  = "trap 'exit 0' TERM; "
	allocLabel = "com.hashicorp.nomad.alloc_id="
)

func TestDocker(t *testing.T) {
	e := startEngine(t, "private")
	for name, test := range map[string]func(*testing.T, *dockerEngine){
		"a service": testAContainerAsAService, "limits": testAContainersLimits, "images": testImages, "gates": testWhatAContainerMayHave,
		"restarts": testContainersOutliveTheirAgent, "dev": testContainersEndWithADevAgent,
		"cores":    testAContainerIsPinned,
		"devices":  testAContainersDevices,
		"no cores": func(t *testing.T, e *dockerEngine) { wantKeptOff(t, dockerTask, e.plugin()) },
		"cpuset":   func(t *testing.T, e *dockerEngine) { wantKeptToItsCpuset(t, e.plugin()) },
		"chown":    func(t *testing.T, e *dockerEngine) { wantArtifactsGivenToItsUser(t, dockerTask, e.plugin()) },
		"own log":  testTheEnginesLogHasALimit,
		"task API": testAContainerKeepsItsTaskAPIAcrossAgents,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, e)
		})
	}
}

// The engine of TestDocker sees none of the agent's mounts, so its containers' secrets are on the disk.
func TestDockerSeesTheTmpfsOfSecrets(t *testing.T) {
	if agenttest.RunIsolated(t, "") {
		return
	}
	s, dirs := newSite(t)
	must(t, syscall.Mount(s.dir, s.dir, "", syscall.MS_BIND, ""))
	t.Cleanup(func() { must(t, syscall.Unmount(s.dir, syscall.MNT_DETACH)) })
	must(t, syscall.Mount("", s.dir, "", syscall.MS_SHARED, ""))
	e, server := startEngine(t, "slave"), agenttest.StartNomad(t)
	agent := agenttest.NewNomadProcess(t, agenttest.NomadClient, dirs, agenttest.ServedBy(server.API), e.plugin())
	agent.Start()
	s.server, s.client, s.nomad = server.API, agent.API, server.Nomad("")
	const patiently = "restart {\nattempts = 1000\ndelay = \"200ms\"\n}\n"
	s.submit("j", service, patiently, sh("gate", "until [ -e local/open ]; do sleep 0.05; done", lifecycleBlock("prestart", false)),
		dockerTask("main", stoppable+"cat /secrets/key; touch /secrets/own && "+sizeOfSecrets+"; "+loop,
			`user = "1234"`, "resources { secrets = 5 }", template("secrets/key", "hush ")))

	// The engine is away when the task's directory is made.
	a := s.awaitEvent("j", "gate", "Started")
	resume := e.pause()
	must(t, os.WriteFile(s.path(a, "gate/local/open"), nil, 0o644))
	s.awaitEvent("j", "main", "Driver Failure")
	resume()
	s.holds(a, stdout, "hush tmpfs 5\n")

	// After a restart of the machine the agent is back before the engine.
	agent.Kill()
	resume = e.pause()
	before := s.mounts()
	agenttest.UnmountSecrets(t, s.path(a, "main"))
	const bootID = "/proc/sys/kernel/random/boot_id"
	must(t, syscall.Mount(agenttest.File(t, "another"), bootID, "", syscall.MS_BIND, ""))
	agent.Start()
	s.eventually("the mounts", func() bool { return s.mounts() == before })
	resume()
	_, err := e.ContainerKill(t.Context(), "main-"+a.ID, client.ContainerKillOptions{})
	must(t, err)
	s.holds(a, stdout, "hush tmpfs 5\nhush tmpfs 5\n")

	// After another, the engine sees none of the agent's mounts.
	agent.Kill()
	_, err = e.ContainerKill(t.Context(), "main-"+a.ID, client.ContainerKillOptions{})
	must(t, err)
	s.eventually("its container to go", func() bool { return e.containers(allocLabel+a.ID) == nil })
	for _, name := range []string{"main/secrets", "main/private"} {
		must(t, syscall.Unmount(s.path(a, name), syscall.MNT_DETACH))
	}
	must(t, syscall.Mount("", s.dir, "", syscall.MS_PRIVATE, ""))
	agent.Start()
	s.eventually("the secret in the next run", func() bool { return strings.Count(s.read(a, stdout), "hush") == 3 })
	s.stop("j")
	s.ends("j", "complete")
}

func testAContainerAsAService(t *testing.T, e *dockerEngine) {
	data := hostDir(t)
	s := start(t, e.plugin(`extra_labels = ["job_*"]`), fmt.Sprintf(`client { host_volume "data" { path = %q } }`, data))
	volume, mount := mounting("v", "data", "/data", false)
	s.submit("j", service, volume, "network {\nport \"http\" { to = 8080 }\n}", with(
		dockerTask("main", stoppable+"trap 'echo hup' HUP; httpd -p $NOMAD_PORT_http -h /www; echo $WHO $(id -u) $(pwd) $(hostname) $NOMAD_TASK_DIR $DOCKER_HOST; echo err >&2; "+loop,
			`user = "1234"`, `env { WHO = "me" }`, "identity { file = true }", mount, "template {\ndata = \"served\"\ndestination = \"local/www/index.html\"\n}"),
		"ports = [\"http\"]\nvolumes = [\"local/www:/www:ro\"]\nwork_dir = \"/local\"\nhostname = \"box\"\nlabels { team = \"${NOMAD_GROUP_NAME}\" }\n"+
			"readonly_rootfs = true\nulimit { nofile = \"100:200\" }\nextra_hosts = [\"db:127.0.0.9\"]\ndns_servers = [\"127.0.0.8\"]\n"+
			"mount {\ntype = \"tmpfs\"\ntarget = \"/scratch\"\n}"))
	a := s.reaches("j", "running")
	s.holds(a, stdout, "me 1234 /local box /local\n")
	s.holds(a, "alloc/logs/main.stderr.0", "err\n")
	wantEqual(t, "its name", fmt.Sprint(e.containers("team=g"), e.containers("com.hashicorp.nomad.job_id=j")), fmt.Sprintf("[/main-%s] [/main-%[1]s]", a.ID))

	var page []byte
	must(t, e.onItsLoopback(func() error {
		conn, err := net.Dial("tcp", agenttest.Loopback(a.AllocatedResources.Shared.Ports[0].Value))
		if err == nil {
			defer conn.Close()
			fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
			page, err = io.ReadAll(conn)
		}
		return err
	}))
	wantIn(t, string(page), "200 OK", "served")

	for script, want := range map[string]string{
		"touch /local/a /secrets/a /alloc/data/a /scratch/a /data/a": "0",
		"test -r /secrets/nomad_token":                               "0",
		"touch /www/a":                                               "1 touch: /www/a: Read-only file system",
		"touch /a":                                                   "1 touch: /a: Read-only file system",
		"ulimit -Hn; echo $WHO; exit 7":                              "7 200\nme",
		"grep -c 127.0.0.[89] /etc/hosts /etc/resolv.conf":           "0 /etc/hosts:1\n/etc/resolv.conf:1",
		"grep CapBnd /proc/self/status | cut -f2":                    "0 00000000a00405fb", // neither net_raw nor mknod
	} {
		if got := s.in(a, script); got != want {
			t.Errorf("%s\ngave %q, want %q", script, got, want)
		}
	}
	_, err := os.Stat(filepath.Join(data, "a"))
	must(t, err)

	var out, errs bytes.Buffer
	input := strings.Repeat("x", 300_000)
	code, err := s.nomad.Allocations().Exec(t.Context(), a, "main", false, []string{"sh", "-c", "cat; echo err >&2"}, strings.NewReader(input), &out, &errs, nil, nil)
	must(t, err)
	wantEqual(t, "result", fmt.Sprint(code, out.String() == input, " ", errs.String()), "0 true err\n")
	out.Reset()
	sizes := make(chan api.TerminalSize, 1)
	sizes <- api.TerminalSize{Height: 31, Width: 97}
	code, err = s.nomad.Allocations().Exec(t.Context(), a, "main", true, []string{"sh", "-c", `until [ "$(stty size)" = "31 97" ]; do sleep 0.02; done; echo sized; exit 3`},
		strings.NewReader(""), &out, &errs, sizes, nil)
	must(t, err)
	wantIn(t, fmt.Sprint(code, " ", out.String()), "3 ", "sized")

	s.eventually("its use to show", func() bool {
		stats, err := s.nomad.Allocations().Stats(a, nil)
		return err == nil && stats.ResourceUsage.MemoryStats.Usage > 0 && stats.ResourceUsage.CpuStats.TotalTicks > 0
	})
	must(t, s.nomad.Allocations().Signal(a, nil, "main", "SIGHUP"))
	s.holds(a, stdout, "me 1234 /local box /local\nhup\n")
	s.stop("j")
	wantIn(t, eventLog(s.ends("j", "complete"), "main"), "Exit Code: 0")
	wantEqual(t, "containers left", len(e.containers(allocLabel+a.ID)), 0)
}

func testAContainersLimits(t *testing.T, e *dockerEngine) {
	s := start(t, e.plugin("pids_limit = 50"), "server { default_scheduler_config { memory_oversubscription_enabled = true } }")
	s.submit("greedy", batch, once, dockerTask("main", "sleep 1; exec tail /dev/zero", "resources { memory = 32 }"))
	s.submit("retries", batch, strings.Replace(once, "attempts = 0 }", "\nattempts = 1\ndelay = \"10ms\"\n}", 1), with(dockerTask("main", "echo run; exit 9"), "tty = true"))
	s.submit("roomy", service, with(dockerTask("main", stoppable+loop, "resources {\ncpu = 500\nmemory = 16\nmemory_max = 64\n}"), "cpu_hard_limit = true"))
	wantIn(t, eventLog(s.ends("greedy", "failed"), "main"), `Exit Code: 137, Exit Message: "OOM Killed"`)
	a := s.ends("retries", "failed")
	wantIn(t, eventLog(a, "main"), "Exit Code: 9", "Restarting", "Exit Code: 9")
	wantEqual(t, "its output", s.read(a, stdout), "run\r\nrun\r\n")

	a = s.reaches("roomy", "running")
	seen, err := e.ContainerInspect(t.Context(), "main-"+a.ID, client.ContainerInspectOptions{})
	must(t, err)
	r := seen.Container.HostConfig.Resources
	wantEqual(t, "its limits", fmt.Sprint(r.CPUShares, r.Memory>>20, *r.PidsLimit, r.CPUQuota > 0), "500 64 50 true")
}

func testAContainerIsPinned(t *testing.T, e *dockerEngine) {
	core, setting := lastCore(t)
	s := start(t, e.plugin(), setting)
	s.submit("j", service, dockerTask("main", stoppable+tellCores+"; "+loop, oneCore))
	s.wantPinned(s.reaches("j", "running"), core)
}

func testImages(t *testing.T, e *dockerEngine) {
	const password = "open-sesame"
	address, pulls := e.registry(password)
	logins := agenttest.File(t, fmt.Sprintf("\ufeff{\"auths\": {\"https://%s/v1/\": {\"auth\": %q}}}", address, base64.StdEncoding.EncodeToString([]byte("ci:"+password))))
	s := start(t, e.plugin(fmt.Sprintf("auth { config = %q }", logins)))
	files := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(newImage(t).archive("loaded:1")) }))
	defer files.Close()
	image := func(tag string) string { return fmt.Sprintf("image = \"%s/app:%s\"\n", address, tag) }
	auth := func(password string) string {
		return fmt.Sprintf("auth {\nusername = \"ci\"\npassword = %q\n}", password)
	}

	for i, c := range []struct {
		config, more, want string
		pulled             bool
	}{
		{image("1") + auth(password), "", "default\n", true},
		{image("1") + `args = ["echo", "args"]`, "", "args\n", false},
		{image("1") + "force_pull = true\nentrypoint = [\"echo\", \"entry\"]\ncommand = \"then\"", "", "entry then\n", true},
		{image("latest"), "", "default\n", true},
		{image("latest"), "", "default\n", true},
		{"image = \"loaded:1\"\nload = \"image.tar\"", "artifact {\nsource = \"" + files.URL + "/image.tar\"\noptions { archive = false }\n}", "default\n", false},
		{image("2") + auth("not-the-password"), "", "", true},
	} {
		job, before := fmt.Sprint("j", i), pulls.Load()
		s.submit(job, batch, once, fmt.Sprintf("task \"main\" {\ndriver = \"docker\"\nconfig {\n%s\n}\n%s\n}", c.config, c.more))
		if c.want == "" {
			told := eventLog(s.ends(job, "failed"), "main")
			wantIn(t, told, "Downloading image", "Driver Failure", "wrong password <hidden>")
			wantEqual(t, "the password shows", strings.Contains(told, "not-the-password"), false)
			continue
		}
		wantEqual(t, c.config, s.read(s.ends(job, "complete"), stdout), c.want)
		wantEqual(t, c.config+" was pulled", pulls.Load() > before, c.pulled)
	}
}

func testWhatAContainerMayHave(t *testing.T, e *dockerEngine) {
	outside := hostDir(t)
	must(t, os.WriteFile(filepath.Join(outside, "file"), []byte("host's\n"), 0o644))
	host, err := e.NetworkInspect(t.Context(), "host", client.NetworkInspectOptions{})
	must(t, err)
	bind := func(source string) string {
		return fmt.Sprintf("mount {\ntype = \"bind\"\nsource = %q\ntarget = \"/x\"\n}", source)
	}
	servers := dockerTask("first", "ln -s "+outside+" /alloc/data/link", `lifecycle { hook = "prestart" }`)
	sidecar := dockerTask("beside", stoppable+loop, "lifecycle {\nhook = \"prestart\"\nsidecar = true\n}")
	cases := []struct{ config, beside, needs string }{
		{"privileged = true", "", "allow_privileged"},
		{`pid_mode = "host"`, "", "allow_privileged"},
		{`ipc_mode = "container:other"`, "", "allow_privileged"},
		{`uts_mode = "host"`, "", "allow_privileged"},
		{`userns_mode = "host"`, "", "allow_privileged"},
		{`cgroupns = "host"`, "", "allow_privileged"},
		{`network_mode = "container:other"`, "", "allow_privileged"},
		{`security_opt = ["seccomp=unconfined"]`, "", "allow_privileged"},
		{`devices = [{ host_path = "/dev/null" }]`, "", "allow_privileged"},
		{`logging { type = "syslog" }`, "", "allow_privileged"},
		{`volumes = ["local:/x:rshared"]`, "", "allow_privileged"},
		{`network_mode = "host"`, "", "allow_host_network"},
		{fmt.Sprintf("network_mode = %q", host.Network.ID[:12]), "", "allow_host_network"},
		{`cap_add = ["net_raw"]`, "", "allow_caps"},
		{`runtime = "other"`, "", "allow_runtimes"},
		{fmt.Sprintf(`volumes = ["%s:/x"]`, outside), "", "volumes.enabled"},
		{`volumes = ["../..:/x"]`, "", "volumes.enabled"},
		{`volumes = [".:/x"]`, "", "volumes.enabled"},
		{`volumes = ["${meta.escape}:/x"]`, "", "volumes.enabled"},
		{bind(outside), "", "volumes.enabled"},
		{fmt.Sprintf(`mounts = [{ type = "bind", source = %q, target = "/x" }]`, outside), "", "volumes.enabled"},
		{`mount { target = "/x" }`, "", "volumes.enabled"},
		{bind("../alloc/data/link"), servers, "volumes.enabled"},
		{bind("../first/secrets"), servers, "volumes.enabled"},
		{bind("../alloc/data"), sidecar, "volumes.enabled"},
	}
	s := start(t, e.plugin(), fmt.Sprintf("client { meta { escape = %q } }", outside))
	small := "resources {\ncpu = 10\nmemory = 32\n}"
	for i, c := range cases {
		s.submit(fmt.Sprint("j", i), batch, once, c.beside, with(dockerTask("main", "true", small), c.config))
	}
	s.submit("shares", batch, once, servers, with(dockerTask("main", "ls /x; touch /made/file", `user = "7"`), bind("../alloc/data")+"\nvolumes = [\"local/new/dir:/made\"]"))
	for i, c := range cases {
		wantIn(t, c.config+eventLog(s.ends(fmt.Sprint("j", i), "failed"), "main"), "Driver Failure", c.needs)
	}
	wantEqual(t, "a mount of the shared directory", s.read(s.ends("shares", "complete"), stdout), "link\n")

	s = start(t, e.plugin("allow_host_network = true", "volumes { enabled = true }", `allow_caps = ["net_raw"]`))
	s.submit("allowed", batch, once, with(dockerTask("main", "cat /x/file; grep CapEff /proc/self/status | cut -f2; ls -d /sys/class/net/docker0; touch /named/file"),
		bind(outside)+"\nmount {\nsource = \"named\"\ntarget = \"/named\"\n}\nnetwork_mode = \"host\"\ncap_add = [\"net_raw\"]"))
	wantEqual(t, "what is allowed", s.read(s.ends("allowed", "complete"), stdout), "host's\n0000000000002000\n/sys/class/net/docker0\n")

	s = start(t, e.plugin(), `client { options { "user.checked_drivers" = "docker" } }`)
	for i, root := range []string{"", "root:7", "00", "+0", "-0"} {
		s.submit(fmt.Sprint("root", i), batch, once, dockerTask("main", "true", small, fmt.Sprintf("user = %q", root)))
		wantIn(t, root+eventLog(s.ends(fmt.Sprint("root", i), "failed"), "main"), `running as user "root" is disallowed`)
	}

	s = start(t, e.plugin("allow_privileged = true"))
	s.submit("powerful", batch, once, with(dockerTask("main", "test $$ != 1 && test -c /dev/nothing"),
		"pid_mode = \"host\"\ndevices = [{ host_path = \"/dev/null\", container_path = \"/dev/nothing\" }]"))
	s.ends("powerful", "complete")
}

// apartWith is startApart with more settings for the client.
func apartWith(t *testing.T, hcl string) (*site, *agenttest.Process) {
	s, dirs := newSite(t)
	server := agenttest.StartNomad(t)
	p := agenttest.NewNomadProcess(t, agenttest.NomadClient, dirs, agenttest.ServedBy(server.API), hcl)
	p.Start()
	s.server, s.client, s.nomad = server.API, p.API, server.Nomad("")
	return s, p
}

func testContainersOutliveTheirAgent(t *testing.T, e *dockerEngine) {
	s, agent := apartWith(t, e.plugin())
	s.submit("counts", service, dockerTask("main", stoppable+"i=0; until [ -e /local/stop ]; do seq $((i+1)) $((i+50)); i=$((i+50)); sleep 0.01; done; echo -n $i > /local/last; "+
		"trap 'echo hup' HUP; touch /local/idle; "+loop))
	s.submit("ends", batch, once, dockerTask("main", "until [ -e /local/go ]; do sleep 0.02; done; echo -n unwatched; exit 7"))
	counts, ends := s.reaches("counts", "running"), s.reaches("ends", "running")

	// One container of this node that no run has, and one of another node.
	for _, node := range []string{counts.NodeID, "another"} {
		_, err := e.ContainerCreate(t.Context(), client.ContainerCreateOptions{Config: &container.Config{
			Image: "box:1", Labels: map[string]string{"muster.node": node, "muster.run": "gone", "stray": node},
		}})
		must(t, err)
	}
	agent.Kill()
	must(t, os.WriteFile(s.path(ends, "main/local/go"), nil, 0o644))
	s.holds(ends, stdout, "unwatched")
	s.eventually("its container to go", func() bool { return e.containers(allocLabel+ends.ID) == nil })
	agent.Start()
	wantIn(t, eventLog(s.ends("ends", "failed"), "main"), "Exit Code: 7")
	s.eventually("the stray to go", func() bool { return e.containers("stray="+counts.NodeID) == nil })
	wantEqual(t, "another node's containers", len(e.containers("stray=another")), 1)
	agent.Signal(syscall.SIGTERM)
	agent.Wait()
	agent.Start()
	s.serves(counts)

	must(t, os.WriteFile(s.path(counts, "main/local/stop"), nil, 0o644))
	s.eventually("the count to end", func() bool { _, err := os.Stat(s.path(counts, "main/local/idle")); return err == nil })
	var want strings.Builder
	for i := 1; fmt.Sprint(i-1) != s.read(counts, "main/local/last"); i++ {
		fmt.Fprintln(&want, i)
	}
	s.eventually("every line, once", func() bool { return s.read(counts, stdout) == want.String() })

	// A new supervisor takes the container over.
	takesSignals := func() {
		before := s.read(counts, stdout)
		s.eventually("a signal to be logged", func() bool {
			return s.nomad.Allocations().Signal(counts, nil, "main", "SIGHUP") == nil && strings.HasPrefix(s.read(counts, stdout), before+"hup\n")
		})
	}
	must(t, syscall.Kill(s.onlySupervisor(), syscall.SIGKILL))
	takesSignals()

	// That of another build relays it, and takes it over when the retired one dies.
	retired, upgraded := s.onlySupervisor(), filepath.Join(t.TempDir(), "muster")
	must(t, exec.Command("cp", os.Args[0], upgraded).Run())
	agent.Kill()
	agent.Adjust = func(cmd *exec.Cmd) { cmd.Path = upgraded }
	agent.Start()
	s.serves(counts)
	takesSignals()
	wantEqual(t, "supervisors", len(s.supervisors()), 2)
	must(t, syscall.Kill(retired, syscall.SIGKILL))
	takesSignals()

	s.stop("counts")
	counts = s.ends("counts", "complete")
	wantEqual(t, "restarts", counts.TaskStates["main"].Restarts, 0)
	wantEqual(t, "containers left", len(e.containers(allocLabel+counts.ID)), 0)
}

func (s *site) supervisors() (pids []int) {
	links, _ := filepath.Glob("/proc/[0-9]*/cwd")
	for _, servers := range links {
		var pid int
		_, _ = fmt.Sscanf(servers, "/proc/%d/cwd", &pid)
		if dir, _ := os.Readlink(servers); dir == s.supervisorDir() {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (s *site) onlySupervisor() int {
	s.Helper()
	pids := s.supervisors()
	wantEqual(s.T, "supervisors", len(pids), 1)
	return pids[0]
}

func testContainersEndWithADevAgent(t *testing.T, e *dockerEngine) {
	s, dirs := newSite(t)
	p := agenttest.NewNomadProcess(t, agenttest.NomadClient, dirs, e.plugin())
	p.Args = append(p.Args, "-dev")
	p.Start()
	p.AwaitLeader()
	s.server, s.client, s.nomad = p.API, p.API, p.Nomad("")
	s.submit("j", service, dockerTask("main", idle))
	a := s.reaches("j", "running")
	p.Kill()
	s.eventually("its container to go", func() bool { return e.containers(allocLabel+a.ID) == nil })
}

func TestDockerEngineComesAndGoes(t *testing.T) {
	t.Parallel()
	e := startEngine(t, "private")
	resume := e.pause()
	s := start(t, e.plugin())
	healthy := func(want bool) {
		s.eventually(fmt.Sprint("the driver's health to be ", want), func() bool {
			nodes, _, _ := s.nomad.Nodes().List(nil)
			return len(nodes) == 1 && nodes[0].Drivers["docker"].Healthy == want
		})
	}
	healthy(false)
	s.submit("j", `type = "system"`, "constraint {\nattribute = \"${attr.driver.docker}\"\nvalue = \"1\"\n}", dockerTask("main", stoppable+"trap 'echo hup' HUP; echo up; "+loop))
	resume()
	a := s.reaches("j", "running")
	s.holds(a, stdout, "up\n")
	wantEqual(t, "the bridge's address", s.node().Attributes["driver.docker.bridge_ip"], "172.17.0.1")

	resume = e.pause()
	healthy(false)
	resume()
	healthy(true)
	s.eventually("its output to be kept again", func() bool {
		return s.nomad.Allocations().Signal(a, nil, "main", "SIGHUP") == nil && strings.HasSuffix(s.read(a, stdout), "hup\n")
	})
	now := s.reaches("j", "running")
	wantEqual(t, "the allocation and its restarts", fmt.Sprint(now.ID, now.TaskStates["main"].Restarts), fmt.Sprint(a.ID, 0))
	s.stop("j")
	s.ends("j", "complete")
}
