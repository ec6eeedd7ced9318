//go:build linux && clients

package client_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/moby/moby/client"

	"muster/internal/agent/agenttest"
)

// podmanScript runs a service that shares no network, process or file of state with the machine's own.
// It starts again whenever it ends, unless there is a file named hold.
const podmanScript = `set -e
ip link set lo up
for dir in $1 /dev/shm /var/lib /var/cache /var/tmp; do mount -t tmpfs tmpfs $dir; done
echo containers:1000000:1000000 > subids
for file in /etc/subuid /etc/subgid; do mount --bind subids $file; done
cat > containers.conf <<END
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
runtime = "runc"
[network]
network_backend = "netavark"
network_config_dir = "$PWD/networks"
END
mkdir networks cdi
[ -z "$1" ] || mount --bind --mkdir cdi /run/cdi
export CONTAINERS_CONF=$PWD/containers.conf
while :; do
	[ -e hold ] || podman --root $PWD/data --runroot /run/containers system service --time 0 unix://$PWD/socket || :
	sleep 0.1
done`

// A podmanService is one that a test has started, from Debian's podman. It has the image localhost/box:1.
type podmanService struct{ *dockerEngine }

// startPodman takes the arguments of unshare for the service's network and mounts, and any directory to cover besides the usual ones.
func startPodman(t *testing.T, covered string, namespaces ...string) podmanService {
	dir, err := os.MkdirTemp("", "muster-podman-") // short enough for a socket's address
	must(t, err)
	must(t, os.Chmod(dir, 0o755))
	cmd := exec.Command("unshare", append(namespaces, "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", podmanScript, "-", covered)...)
	cmd.Dir, cmd.Env, cmd.Stdout = dir, []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "http_proxy=http://127.0.0.1:1"}, agenttest.NewLog(t)
	cmd.Stderr = cmd.Stdout
	must(t, cmd.Start())
	e := podmanService{&dockerEngine{t: t, dir: dir, pid: cmd.Process.Pid}}
	t.Cleanup(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		shell("umount -R %s/data/overlay", dir) // which has spread here if the service's mounts are shared
		agenttest.Eventually(t, "the service's files to go", func() bool { return os.RemoveAll(dir) == nil })
	})
	e.Client, err = client.New(client.WithHost(e.host()))
	must(t, err)
	agenttest.Eventually(t, "the service, which needs root and Debian's podman", func() bool {
		_, err := e.Ping(t.Context(), client.PingOptions{})
		return err == nil
	})
	loaded, err := e.ImageLoad(t.Context(), bytes.NewReader(newImage(t).archive("box:1")))
	must(t, err)
	must(t, loaded.Close())
	t.Cleanup(func() { // Podman removes a container's cgroups only with the container
		for _, name := range e.containers("muster.node") {
			shell("curl -sX DELETE --unix-socket %s/socket 'http://podman/v4.0.0/libpod/containers%s?force=true&depend=true'", dir, name)
		}
	})
	return e
}

func (e podmanService) plugin(more ...string) string {
	return fmt.Sprintf("plugin \"nomad-driver-podman\" {\nconfig {\nsocket_path = %q\n%s\n}\n}", e.host(), strings.Join(more, "\n"))
}

// page returns what a web server answers at an address of the service's network namespace.
func (e podmanService) page(address string) (text string) {
	_ = e.onItsLoopback(func() error {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			defer conn.Close()
			_, _ = io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
			reply, _ := io.ReadAll(conn)
			text = string(reply)
		}
		return err
	})
	return text
}

// podmanTask is sh for the podman driver.
func podmanTask(name, script string, more ...string) string {
	return strings.Replace(dockerTask(name, script, more...), `"docker"`, `"podman"`, 1)
}

const (
	smallTask  = "resources {\ncpu = 10\nmemory = 32\n}"
	killAtOnce = `kill_signal = "SIGKILL"`
)

func TestPodman(t *testing.T) {
	t.Parallel()
	e := startPodman(t, "/run", "--net", "--propagation", "private")
	for name, test := range map[string]func(*testing.T, podmanService){
		"a service": testAPodmanService, "limits": testPodmansLimits, "images": testPodmansImages, "gates": testWhatPodmanAllows,
		"networks": testPodmansNetworks, "restarts": testPodmanOutlivesItsAgent, "devices": testPodmansDevices, "localhost": testPodmanPullsNothingFromLocalhost,
		"no cores": func(t *testing.T, e podmanService) { wantKeptOff(t, podmanTask, e.plugin()) },
		"chown":    func(t *testing.T, e podmanService) { wantArtifactsGivenToItsUser(t, podmanTask, e.plugin()) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, e)
		})
	}
}

func testAPodmanService(t *testing.T, e podmanService) {
	data := hostDir(t)
	s := start(t, e.plugin(`extra_labels = ["job_*"]`, `volumes { selinuxlabel = "z" }`), fmt.Sprintf(`client { host_volume "data" { path = %q } }`, data))
	volume, mount := mounting("v", "data", "/data", false)
	s.submit("j", service, volume, "network {\nport \"http\" { to = 8080 }\n}", with(
		podmanTask("main", stoppable+"trap 'echo hup' HUP; httpd -p $NOMAD_PORT_http -h /www; echo $WHO $(id -u) $(pwd) $(hostname) $NOMAD_TASK_DIR $http_proxy; echo err >&2; "+loop,
			`user = "1234"`, `env { WHO = "me" }`, mount, nomadService("inner", "http", `address_mode = "driver"`), nomadService("outer", "http"),
			"template {\ndata = \"served\"\ndestination = \"local/www/index.html\"\n}"),
		`ports = ["http"]
		volumes = ["local/www:/www:ro,noexec"]
		working_dir = "/local"
		hostname = "box"
		labels = { team = "podman" }
		readonly_rootfs = true
		ulimit = { nofile = "100:200", nproc = "1000" }
		extra_hosts = ["db:127.0.0.9", "six:[::9]"]
		dns = ["127.0.0.8"]
		tmpfs = ["/scratch:size=1m,mode=1777"]
		shm_size = "2m"
		oom_score_adj = 300
		sysctl = { "net.core.somaxconn" = "77" }
		security_opt = ["no-new-privileges"]`))
	a := s.reaches("j", "running")
	s.holds(a, stdout, "me 1234 /local box /local\n")
	s.holds(a, "alloc/logs/main.stderr.0", "err\n")
	wantEqual(t, "its name", fmt.Sprint(e.containers("team=podman"), e.containers("com.hashicorp.nomad.job_id=j")), fmt.Sprintf("[/main-%s] [/main-%[1]s]", a.ID))
	wantIn(t, fmt.Sprint(s.node().Attributes), "driver.podman:1", "driver.podman.allow_caps:chown,", "driver.podman.rootless:false", "driver.podman.version:")
	wantEqual(t, "the published service", s.registered("outer"), fmt.Sprint("127.0.0.1 ", mappedPort(a)))
	wantIn(t, s.registered("inner"), "10.88.", " 8080")
	for _, name := range []string{"inner", "outer"} {
		wantIn(t, name+e.page(strings.Replace(s.registered(name), " ", ":", 1)), "served")
	}

	for script, want := range map[string]string{
		"touch /local/a /secrets/a /alloc/data/a /scratch/a /data/a": "0",
		"touch /www/a":                  "1 touch: /www/a: Read-only file system",
		"touch /a":                      "1 touch: /a: Read-only file system",
		"ulimit -Hn; echo $WHO; exit 7": "7 200\nme",
		"grep -c ^::9 /etc/hosts":       "0 1",
		"grep -c 127.0.0.[89] /etc/hosts /etc/resolv.conf":                      "0 /etc/hosts:1\n/etc/resolv.conf:1",
		"grep -cE '/www .*noexec|/scratch .*=1024k|/shm .*=2048k' /proc/mounts": "0 3",
		"grep -E 'CapEff|CapBnd|NoNewPrivs' /proc/1/status | cut -f2":           "0 0000000000000000\n00000000a00405fb\n1", // neither net_raw nor mknod
		"cat /proc/1/oom_score_adj /proc/sys/net/core/somaxconn":                "0 300\n77",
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
	wantEqual(t, "result", fmt.Sprint(code, out.Len(), " ", errs.String()), "0 300000 err\n")
	out.Reset()
	sizes := make(chan api.TerminalSize, 1)
	sizes <- api.TerminalSize{Height: 31, Width: 97}
	code, err = s.nomad.Allocations().Exec(t.Context(), a, "main", true,
		[]string{"sh", "-c", `for i in $(seq 200); do [ "$(stty size)" = "31 97" ] && echo sized && exit 3; sleep 0.05; done`}, strings.NewReader(""), &out, &errs, sizes, nil)
	must(t, err)
	wantIn(t, fmt.Sprint(code, " ", out.String()), "3 ", "sized")

	s.eventually("its use to show", func() bool {
		stats, err := s.nomad.Allocations().Stats(a, nil)
		return err == nil && stats.ResourceUsage.MemoryStats.Usage > 0 && stats.ResourceUsage.CpuStats.TotalTicks > 0
	})
	must(t, s.nomad.Allocations().Signal(a, nil, "main", "SIGHUP"))
	s.holds(a, stdout, "me 1234 /local box /local\nhup\n")
	must(t, s.nomad.Allocations().Restart(a, "main", nil))
	s.holds(a, stdout, "me 1234 /local box /local\nhup\nme 1234 /local box /local\n")
	wantIn(t, e.page(agenttest.Loopback(mappedPort(a))), "served")
	s.stop("j")
	wantIn(t, eventLog(s.ends("j", "complete"), "main"), "Exit Code: 0")
	wantEqual(t, "containers left", len(e.containers(allocLabel+a.ID)), 0)
}

func testPodmansLimits(t *testing.T, e podmanService) {
	core, setting := lastCore(t)
	s := start(t, e.plugin("pids_limit = 50"), setting)
	s.submit("pinned", service, podmanTask("main", stoppable+tellCores+"; "+loop, oneCore))
	s.wantPinned(s.reaches("pinned", "running"), core)
	s.stop("pinned")
	s.ends("pinned", "complete")

	s = start(t, e.plugin("pids_limit = 50"))
	s.submit("greedy", batch, once, podmanTask("main", "sleep 2; exec tail /dev/zero", smallTask))
	s.submit("killed", batch, once, podmanTask("main", "sleep 1; exit 137", smallTask))
	s.submit("retries", batch, strings.Replace(once, "attempts = 0 }", "\nattempts = 1\ndelay = \"10ms\"\n}", 1), with(podmanTask("main", "echo run; exit 9"), "tty = true"))
	s.submit("absent", batch, once, strings.Replace(podmanTask("main", "true"), "/bin/sh", "/absent", 1))
	s.submit("chatty", batch, once, with(podmanTask("main", "test $$ != 1 && seq 200000"), "init = true\nlogging = { driver = \"none\" }"))
	s.submit("capped", service, with(podmanTask("main", idle, killAtOnce, "resources {\ncpu = 500\nmemory = 64\n}"), "cpu_hard_limit = true\nmemory_reservation = \"32m\"\nmemory_swappiness = 0"))
	wantIn(t, eventLog(s.ends("greedy", "failed"), "main"), `Exit Code: 137, Exit Message: "OOM Killed"`)
	wantEqual(t, "a lack of memory without any", strings.Contains(eventLog(s.ends("killed", "failed"), "main"), "OOM"), false)
	a := s.ends("retries", "failed")
	wantIn(t, eventLog(a, "main"), "Exit Code: 9", "Restarting", "Exit Code: 9")
	wantEqual(t, "its output", s.read(a, stdout), "run\r\nrun\r\n")
	wantIn(t, eventLog(s.ends("absent", "failed"), "main"), "Driver Failure", "/absent: no such file")
	wantEqual(t, "lines", strings.Count(s.read(s.ends("chatty", "complete"), stdout), "\n"), 200_000)

	a = s.reaches("capped", "running")
	seen, err := e.ContainerInspect(t.Context(), "main-"+a.ID, client.ContainerInspectOptions{})
	must(t, err)
	r := seen.Container.HostConfig.Resources
	wantEqual(t, "its limits", fmt.Sprint(r.CPUShares, r.Memory>>20, r.MemorySwap>>20, r.MemoryReservation>>20, *r.PidsLimit, r.CPUQuota > 0), "500 64 64 32 50 true")
	wantEqual(t, "its swappiness", s.in(a, "cat /sys/fs/cgroup/memory/memory.swappiness 2>/dev/null || echo 0"), "0 0") // cgroups v2 has none
	s.server.StopJobs("")
}

// ociArchive returns what `podman save --format oci-archive` would write.
func (i image) ociArchive(name string) []byte {
	describe := func(kind string, blob []byte) string {
		return fmt.Sprintf(`"mediaType": "application/vnd.oci.image.%s", "digest": %q, "size": %d`, kind, digest(blob), len(blob))
	}
	manifest := fmt.Appendf(nil, `{"schemaVersion": 2, "config": {%s}, "layers": [{%s}]}`, describe("config.v1+json", i.config), describe("layer.v1.tar", i.layer))
	files := map[string][]byte{
		"oci-layout": []byte(`{"imageLayoutVersion": "1.0.0"}`),
		"index.json": fmt.Appendf(nil, `{"schemaVersion": 2, "manifests": [{%s, "annotations": {"org.opencontainers.image.ref.name": %q}}]}`, describe("manifest.v1+json", manifest), name),
	}
	for _, blob := range [][]byte{manifest, i.config, i.layer} {
		files["blobs/"+strings.Replace(digest(blob), ":", "/", 1)] = blob
	}
	var archive bytes.Buffer
	packer := tar.NewWriter(&archive)
	for name, content := range files {
		_ = packer.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))})
		_, _ = packer.Write(content)
	}
	_ = packer.Close()
	return archive.Bytes()
}

func testPodmansImages(t *testing.T, e podmanService) {
	const password = "open-sesame"
	address, pulls := e.registry(password)
	saying := func(word string) image {
		i := newImage(t)
		i.config = bytes.Replace(i.config, []byte("default"), []byte(word), 1)
		return i
	}
	files := hostDir(t)
	must(t, os.WriteFile(filepath.Join(files, "docker.tar"), saying("docker").archive("box:1"), 0o644))
	must(t, os.WriteFile(filepath.Join(files, "oci.tar"), saying("oci").ociArchive("localhost/box:1"), 0o644))
	s := start(t, e.plugin("volumes { enabled = true }", `gc { image_delay = "1s" }`))
	pulled := func(tag, password string) string {
		return fmt.Sprintf("image = \"docker://%s/app:%s\"\nauth {\nusername = \"ci\"\npassword = %q\ntls_verify = false\n}\n", address, tag, password)
	}
	copies := with(podmanTask("copy", "cat /files/oci.tar > /alloc/data/oci.tar", lifecycleBlock("prestart", false)), fmt.Sprintf(`volumes = ["%s:/files"]`, files))
	s.submit("keeps", service, "task \"main\" {\ndriver = \"podman\"\n"+killAtOnce+"\nconfig {\n"+pulled("latest", password)+"args = [\"sleep\", \"600\"]\n}\n}")
	s.reaches("keeps", "running")
	for i, c := range []struct {
		config, beside, want string
		pulled               bool
	}{
		{pulled("latest", password) + `entrypoint = "echo"`, "", "\n", false},
		{pulled("latest", password) + "force_pull = true\nentrypoint = [\"echo\", \"entry\"]\ncommand = \"then\"", "", "entry then\n", true},
		{fmt.Sprintf(`image = "docker-archive:%s/docker.tar"`, files), "", "docker\n", false},
		{`image = "oci-archive:${NOMAD_ALLOC_DIR}/data/oci.tar"`, copies, "oci\n", false},
		{`image = "box:1"`, "", "default\n", false}, // which both archives name
		{pulled("2", "not-the-password"), "", "", true},
	} {
		job, before := fmt.Sprint("j", i), pulls.Load()
		s.submit(job, batch, once, c.beside, fmt.Sprintf("task \"main\" {\ndriver = \"podman\"\nconfig {\n%s\n}\n}", c.config))
		if c.want == "" {
			told := eventLog(s.ends(job, "failed"), "main")
			wantIn(t, told, "Downloading image", "Driver Failure", "wrong password <hidden>")
			wantEqual(t, "the password shows", strings.Contains(told, "not-the-password"), false)
			continue
		}
		wantEqual(t, c.config, s.read(s.ends(job, "complete"), stdout), c.want)
		wantEqual(t, c.config+" was pulled", pulls.Load() > before, c.pulled)
	}
	s.eventually("the loaded images to be removed", func() bool {
		all, err := e.ImageList(t.Context(), client.ImageListOptions{All: true})
		return err == nil && len(all.Items) == 1
	})
	s.server.StopJobs("")
}

// Any task could be the registry on port 80, and would then choose what other jobs' short names stand for.
func testPodmanPullsNothingFromLocalhost(t *testing.T, e podmanService) {
	var listener net.Listener
	must(t, e.onItsLoopback(func() (err error) { listener, err = net.Listen("tcp", "127.0.0.1:80"); return err }))
	pulls := e.serveRegistry(listener, "open-sesame")
	s := start(t, e.plugin())
	const pull = "force_pull = true\nauth {\nusername = \"ci\"\npassword = \"open-sesame\"\ntls_verify = false\n}"
	s.submit("new", batch, once, with(strings.Replace(podmanTask("main", "true"), "box:1", "localhost/redis:7", 1), pull))
	s.submit("known", batch, once, with(podmanTask("main", "true"), pull))
	wantIn(t, eventLog(s.ends("new", "failed"), "main"), "never pulled")
	wantIn(t, eventLog(s.ends("known", "complete"), "main"), "force_pull is ignored")
	wantEqual(t, "pulls", pulls.Load(), 0)
}

func testPodmansDevices(t *testing.T, e podmanService) {
	dir, setting := twoCards(t)
	// Podman reads this as it does the file of `nvidia-ctk cdi generate`.
	const kind = `{"cdiVersion": "0.3.0", "kind": "nvidia.com/gpu", "devices": [
		{"name": "GPU-small", "containerEdits": {"deviceNodes": [{"path": "/dev/nvidia0", "type": "c", "major": 1, "minor": 5}]}},
		{"name": "GPU-large", "containerEdits": {"deviceNodes": [{"path": "/dev/nvidia1", "type": "c", "major": 1, "minor": 5}]}}]}`
	must(t, os.WriteFile(filepath.Join(e.dir, "cdi", "nvidia.json"), []byte(kind), 0o644))
	s, _ := withFakeGPUs(t, e.plugin(), setting)
	s.submit("card", batch, once, podmanTask("main", tellCards(dir), oneCard))
	wantEqual(t, "its card", s.read(s.ends("card", "complete"), stdout), "fast a a 3\n")
	s.submit("gpu", batch, once, podmanTask("main", "ls /dev/nvidia*", "resources {\ndevice \"nvidia/gpu/Tesla T4\" {}\n}", `env { NVIDIA_VISIBLE_DEVICES = "all" }`))
	wantEqual(t, "its GPUs", s.read(s.ends("gpu", "complete"), stdout), "/dev/nvidia0\n")
}

func testWhatPodmanAllows(t *testing.T, e podmanService) {
	outside := hostDir(t)
	must(t, os.WriteFile(filepath.Join(outside, "file"), []byte("host's\n"), 0o644))
	volumes := fmt.Sprintf(`client { host_volume "data" { path = %q } }`, outside)
	volume, _ := mounting("v", "data", "/data", false)
	mount := func(setting string) string {
		return "volume_mount {\nvolume = \"v\"\ndestination = \"/data\"\n" + setting + "\n}"
	}
	cases := []struct{ config, more, needs string }{
		{"privileged = true", "", "allow_privileged"},
		{`devices = ["/dev/null"]`, "", "allow_privileged"},
		{`ipc_mode = "host"`, "", "allow_privileged"},
		{`userns = "ns:/proc/1/ns/user"`, "", "allow_privileged"},
		{`network_mode = "container:other"`, "", "allow_privileged"},
		{`network_mode = "ns:/proc/1/ns/net"`, "", "allow_privileged"},
		{`network_mode = "slirp4netns:allow_host_loopback=true"`, "", "allow_privileged"},
		{`security_opt = ["unmask=ALL"]`, "", "allow_privileged"},
		{`selinux_opts = ["disable"]`, "", "allow_privileged"},
		{`apparmor_profile = "unconfined"`, "", "allow_privileged"},
		{`systemd = "always"`, "", "allow_privileged"},
		{`oom_score_adj = -1000`, "", "allow_privileged"},
		{`volumes = ["local:/x:rshared"]`, "", "allow_privileged"},
		{"", mount(`propagation_mode = "bidirectional"`), "allow_privileged"},
		{`network_mode = "host"`, "", "allow_host_network"},
		{`cap_add = ["NET_RAW"]`, "", "allow_caps"},
		{`memory_swap = "1g"`, "", "allow_overcommit"},
		{`memory_reservation = "1g"`, "", "allow_overcommit"},
		{fmt.Sprintf(`volumes = ["%s:/x:z"]`, outside), "", "volumes.enabled"},
		{`volumes = ["../..:/x"]`, "", "volumes.enabled"},
		{"init = true\ninit_path = \"/bin/busybox\"", "", "volumes.enabled"},
		{"", mount(`selinux_label = "Z"`), "volumes.enabled"},
		{`socket = "other"`, "", `no socket named "other"`},
	}
	s := start(t, e.plugin(), volumes)
	for i, c := range cases {
		s.submit(fmt.Sprint("j", i), batch, once, volume, with(podmanTask("main", "true", smallTask, c.more), c.config))
	}
	s.submit("archive", batch, once, strings.Replace(podmanTask("main", "true", smallTask), "box:1", "oci-archive:"+outside+"/file", 1))
	s.submit("chowns", batch, once, podmanTask("other", "true", smallTask), with(podmanTask("main", "true", smallTask), `volumes = ["../alloc:/x:U"]`))
	wantIn(t, eventLog(s.ends("chowns", "failed"), "main"), "the option U", "volumes.enabled")
	for i, c := range cases {
		wantIn(t, c.config+eventLog(s.ends(fmt.Sprint("j", i), "failed"), "main"), "Driver Failure", c.needs)
	}
	wantIn(t, eventLog(s.ends("archive", "failed"), "main"), "volumes.enabled")

	sockets := fmt.Sprintf("socket { socket_path = \"unix:///dev/null/away\" }\nsocket {\nname = \"other\"\nsocket_path = %q\n}", e.host())
	s = start(t, volumes, "plugin \"podman\" {\nconfig {\nallow_privileged = true\nvolumes { enabled = true }\nallow_caps = [\"net_raw\"]\ngc { container = false }\n"+sockets+"\n}\n}")
	const noMkdir = `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"}]}`
	s.submit("allowed", batch, once, volume, with(
		podmanTask("main", "cat /x/file /data/file; grep CapEff /proc/self/status | cut -f2; test -c /dev/nothing && grep -c ^cpu /proc/stat >/dev/null && ! busybox mkdir /d",
			mount(`selinux_label = "z"`), fmt.Sprintf("template {\ndestination = \"local/p.json\"\ndata = %q\n}", noMkdir)),
		fmt.Sprintf(`volumes = ["%s:/x"]
		socket = "other"
		network_mode = "host"
		cap_add = ["net_raw"]
		memory_swap = "1g"
		security_opt = ["seccomp=local/p.json"]
		devices = ["/dev/null:/dev/nothing"]`, outside)))
	s.submit("mapped", batch, once, with(podmanTask("main", "cat /proc/self/uid_map; touch /local/a /secrets/a /alloc/data/a"), "socket = \"other\"\nuserns = \"auto:size=2000\""))
	a := s.ends("allowed", "complete")
	wantEqual(t, "what is allowed", s.read(a, stdout), "host's\nhost's\n0000000000002000\n")
	wantEqual(t, "its users", fmt.Sprint(strings.Fields(s.read(s.ends("mapped", "complete"), stdout))), "[0 1000000 2000]")
	wantEqual(t, "containers that gc.container keeps", len(e.containers(allocLabel+a.ID)), 1)
}

func testPodmansNetworks(t *testing.T, e podmanService) {
	_, err := e.NetworkCreate(t.Context(), "lan", client.NetworkCreateOptions{Driver: "bridge"})
	must(t, err)
	s := start(t, e.plugin())
	const ask = "until wget -qO- 127.0.0.1:9000; do sleep 0.1; done; cat /dev/shm/note; "
	s.submit("pod", service, quickly,
		podmanTask("server", "echo shared > /dev/shm/note; "+serveInBox+"127.0.0.1:9000", killAtOnce, smallTask),
		with(podmanTask("main", ask+idle, killAtOnce, smallTask), "network_mode = \"task:server\"\nipc_mode = \"task:server\""))
	s.submit("slirp", batch, once, with(podmanTask("main", "ls /sys/class/net", smallTask), `network_mode = "slirp4netns"`))
	s.submit("none", batch, once, with(podmanTask("main", "ls /sys/class/net", smallTask), `network_mode = "none"`))
	s.submit("fixed", batch, once, with(podmanTask("main", "busybox ip address", smallTask), `ipv4_address = "10.88.7.7"`))
	s.submit("own", service, with(podmanTask("main", "cat /sys/class/net/eth0/address; "+serveInBox+"80", killAtOnce, smallTask, nomadService("own", "80")),
		"network_mode = \"lan\"\nstatic_ips = [\"10.89.0.9\"]\nstatic_mac = \"02:00:00:00:00:09\""))
	wantEqual(t, "slirp4netns", s.read(s.ends("slirp", "complete"), stdout), "lo\ntap0\n")
	wantEqual(t, "none", s.read(s.ends("none", "complete"), stdout), "lo\n")
	wantIn(t, s.read(s.ends("fixed", "complete"), stdout), "10.88.7.7/16")
	own := s.reaches("own", "running")
	s.holds(own, stdout, "02:00:00:00:00:09\n")
	wantEqual(t, "its service", s.registered("own"), "10.89.0.9 80")

	// A task follows the one that it has joined into its new container.
	a := s.reaches("pod", "running")
	s.holds(a, stdout, a.ID+"\nshared\n")
	must(t, s.nomad.Allocations().Restart(a, "server", nil))
	s.holds(a, stdout, strings.Repeat(a.ID+"\nshared\n", 2))
	s.server.StopJobs("")
	s.eventually("its containers to go", func() bool { return e.containers(allocLabel+a.ID) == nil })
}

func testPodmanOutlivesItsAgent(t *testing.T, e podmanService) {
	s, agent := apartWith(t, e.plugin())
	s.submit("stays", service, podmanTask("main", stoppable+"trap 'echo hup' HUP; echo up; "+loop))
	s.submit("ends", batch, once, podmanTask("main", "until [ -e /local/go ]; do sleep 0.02; done; echo -n unwatched; exit 7"))
	stays, ends := s.reaches("stays", "running"), s.reaches("ends", "running")
	agent.Kill()
	must(t, os.WriteFile(s.path(ends, "main/local/go"), nil, 0o644))
	s.holds(ends, stdout, "unwatched")
	s.eventually("its container to go", func() bool { return e.containers(allocLabel+ends.ID) == nil })
	agent.Start()
	wantIn(t, eventLog(s.ends("ends", "failed"), "main"), "Exit Code: 7")
	s.serves(stays)
	must(t, syscall.Kill(s.onlySupervisor(), syscall.SIGKILL))
	s.logsASignal(stays)
	s.stop("stays")
	wantEqual(t, "restarts", s.ends("stays", "complete").TaskStates["main"].Restarts, 0)
}

func (s *site) logsASignal(a *api.Allocation) {
	s.Helper()
	before := s.read(a, stdout)
	s.eventually("a signal to be logged", func() bool {
		return s.nomad.Allocations().Signal(a, nil, "main", "SIGHUP") == nil && strings.HasPrefix(s.read(a, stdout), before+"hup\n")
	})
}

// Here the service shares the agent's network and mounts, as on a real node.
func TestPodmanOnItsNode(t *testing.T) {
	if agenttest.RunIsolated(t, machines+"\nmount --make-shared /run") {
		return
	}
	data := hostDir(t)
	must(t, syscall.Mount("tmpfs", data, "tmpfs", 0, ""))
	t.Cleanup(func() { must(t, syscall.Unmount(data, syscall.MNT_DETACH)) })
	must(t, syscall.Mount("", data, "", syscall.MS_SHARED, ""))
	e := startPodman(t, "", "--propagation", "unchanged")
	s, _ := startOnMachine(t, e.plugin("allow_privileged = true"), fmt.Sprintf(`client { host_volume "data" { path = %q } }`, data))

	volume, _ := mounting("v", "data", "/data", false)
	s.submit("mounts", batch, once, volume, with(podmanTask("main", "busybox mkdir /data/in && busybox mount -t tmpfs tmpfs /data/in && echo mounted > /data/in/file",
		"volume_mount {\nvolume = \"v\"\ndestination = \"/data\"\npropagation_mode = \"bidirectional\"\n}"), "privileged = true"))
	const ask = "until wget -qO- 127.0.0.1:9000; do sleep 0.1; done; hostname; cat /etc/resolv.conf /etc/hosts; "
	s.submit("web", service, quickly, bridge(`port "http" { to = 8080 }`, `hostname = "shop"`, `dns { servers = ["192.0.2.53"] }`),
		sh("private", serve+"127.0.0.1:9000"),
		podmanTask("first", idle, killAtOnce),
		with(podmanTask("main", ask+"httpd -h /local -p 8080; echo $NOMAD_ALLOC_ID > /local/index.html; trap 'echo hup' HUP; echo up; "+loop, killAtOnce,
			nomadService("web", "http", `address_mode = "driver"`)), "ports = [\"http\"]\nnetwork_mode = \"task:first\""))
	s.ends("mounts", "complete")
	wantEqual(t, "what the task mounted", shell("cat %s/in/file", data), "mounted")

	a := s.reaches("web", "running")
	s.answers(a)
	own := a.NetworkStatus.Address
	s.eventually("the output", func() bool { return strings.HasSuffix(s.read(a, stdout), "up\n") })
	wantIn(t, s.read(a, stdout), a.ID, "shop\n", "nameserver 192.0.2.53", own+"\tshop")
	wantEqual(t, "the service", s.registered("web"), own+" 8080")

	resume := e.pause()
	s.eventually("the driver to be unhealthy", func() bool { return !s.node().Drivers["podman"].Healthy })
	s.answers(a)
	resume()
	s.logsASignal(a)
	wantEqual(t, "restarts", s.reaches("web", "running").TaskStates["main"].Restarts, 0)
	s.server.StopJobs("")
	s.leavesNothing()
	s.eventually("the containers to go", func() bool { return e.containers("muster.node") == nil })
}
