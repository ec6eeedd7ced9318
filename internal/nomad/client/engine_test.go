//go:build linux && clients

package client_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/moby/moby/client"
	"github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"

	"muster/internal/agent/agenttest"
)

// engineScript runs an engine that shares no network, mount, process or file of state with the machine's own.
// It starts again whenever it ends, unless there is a file named hold.
const engineScript = `set -e
ip link set lo up
for dir in /run /opt /etc/docker; do [ ! -d $dir ] || mount -t tmpfs tmpfs $dir; done
while :; do
	[ -e hold ] || dockerd --data-root $PWD/data --exec-root /run/docker --pidfile /run/docker.pid -H unix://$PWD/socket --live-restore \
		--exec-opt native.cgroupdriver=cgroupfs --cgroup-parent $1 --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false || :
	sleep 0.1
done`

// A dockerEngine is one that a test has started, from Debian's docker.io. It has the image box:1, made of busybox-static.
type dockerEngine struct {
	*client.Client
	t   *testing.T
	dir string
	pid int // of a process in its network namespace
}

// startEngine takes the propagation of the engine's mounts: with "slave" it sees what is mounted under a shared one.
func startEngine(t *testing.T, propagation string) *dockerEngine {
	dir, err := os.MkdirTemp("", "muster-engine-") // short enough for a socket's address
	must(t, err)
	cgroup := "muster-engine-" + rand.Text()
	cmd := exec.Command("unshare", "--net", "--mount", "--propagation", propagation, "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", engineScript, "-", cgroup)
	cmd.Dir, cmd.Env, cmd.Stdout = dir, []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}, agenttest.NewLog(t)
	cmd.Stderr = cmd.Stdout
	must(t, cmd.Start())
	e := &dockerEngine{t: t, dir: dir, pid: cmd.Process.Pid}
	t.Cleanup(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait() // which waits for every process that holds the log
		own, _ := cgroups.ParseCgroupFile("/proc/self/cgroup")
		for _, parent := range own {
			for _, pattern := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/*"} {
				for _, under := range []string{parent, filepath.Dir(parent)} {
					left, _ := filepath.Glob(filepath.Join(pattern, under, cgroup))
					for _, dir := range left {
						must(t, cgroups.RemovePath(dir))
					}
				}
			}
		}
		must(t, os.RemoveAll(dir))
	})
	e.Client, err = client.New(client.WithHost(e.host()))
	must(t, err)
	e.await()
	loaded, err := e.ImageLoad(t.Context(), bytes.NewReader(newImage(t).archive("box:1")))
	must(t, err)
	_, _ = io.Copy(io.Discard, loaded)
	must(t, loaded.Close())
	return e
}

func (e *dockerEngine) host() string { return "unix://" + filepath.Join(e.dir, "socket") }

// plugin returns the client's setting for this engine.
func (e *dockerEngine) plugin(more ...string) string {
	return fmt.Sprintf("plugin \"docker\" {\nconfig {\nendpoint = %q\n%s\n}\n}", e.host(), strings.Join(more, "\n"))
}

func (e *dockerEngine) await() {
	agenttest.Eventually(e.t, "the engine, which needs root and Debian's docker.io", func() bool {
		_, err := e.Info(e.t.Context(), client.InfoOptions{})
		return err == nil
	})
}

// pause stops the engine, and leaves its containers running.
func (e *dockerEngine) pause() (resume func()) {
	hold := filepath.Join(e.dir, "hold")
	must(e.t, os.WriteFile(hold, nil, 0o644))
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(e.t, err)
	must(e.t, unix.Connect(socket, &unix.SockaddrUnix{Name: filepath.Join(e.dir, "socket")}))
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	must(e.t, err)
	must(e.t, unix.Close(socket))
	must(e.t, syscall.Kill(int(peer.Pid), syscall.SIGTERM))
	agenttest.Eventually(e.t, "the engine to stop", func() bool { return !alive(int(peer.Pid)) })
	return func() {
		must(e.t, os.Remove(hold))
		e.await()
	}
}

// onItsLoopback runs f on a thread whose new sockets are in the engine's network namespace.
func (e *dockerEngine) onItsLoopback(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // for good
		namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", e.pid))
		if err == nil {
			defer namespace.Close()
			err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
		}
		if err == nil {
			err = f()
		}
		result <- err
	}()
	return <-result
}

// containers returns the names of those that have a label.
func (e *dockerEngine) containers(label string) (names []string) {
	all, err := e.ContainerList(context.Background(), client.ContainerListOptions{All: true, Filters: client.Filters{}.Add("label", label)})
	must(e.t, err)
	for _, c := range all.Items {
		names = append(names, c.Names...)
	}
	return names
}

type image struct{ layer, config []byte }

func digest(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

func newImage(t *testing.T) image {
	busybox, err := os.ReadFile("/bin/busybox")
	must(t, err)
	var layer bytes.Buffer
	packer := tar.NewWriter(&layer)
	must(t, packer.WriteHeader(&tar.Header{Name: "bin/busybox", Mode: 0o755, Size: int64(len(busybox))}))
	_, _ = packer.Write(busybox)
	for name := range strings.FieldsSeq("sh cat echo grep cut id ls seq sleep tail touch stty hostname httpd head ln wget") {
		must(t, packer.WriteHeader(&tar.Header{Name: "bin/" + name, Typeflag: tar.TypeSymlink, Linkname: "busybox"}))
	}
	must(t, packer.Close())
	return image{layer.Bytes(), fmt.Appendf(nil, `{"architecture": %q, "os": "linux", "config": {"Env": ["PATH=/bin"], "Cmd": ["echo", "default"]},
		"rootfs": {"type": "layers", "diff_ids": [%q]}}`, runtime.GOARCH, digest(layer.Bytes()))}
}

// archive returns what `docker save` would write.
func (i image) archive(tag string) []byte {
	var archive bytes.Buffer
	packer := tar.NewWriter(&archive)
	manifest := fmt.Appendf(nil, `[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, tag)
	for name, content := range map[string][]byte{"manifest.json": manifest, "config.json": i.config, "layer.tar": i.layer} {
		_ = packer.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))})
		_, _ = packer.Write(content)
	}
	_ = packer.Close()
	return archive.Bytes()
}

// registry serves the image under any name to the user ci, and counts the pulls. Like a careless proxy, it quotes a wrong password.
func (e *dockerEngine) registry(password string) (address string, pulls *atomic.Int64) {
	var listener net.Listener
	must(e.t, e.onItsLoopback(func() (err error) { listener, err = net.Listen("tcp", "127.0.0.1:0"); return err }))
	return listener.Addr().String(), e.serveRegistry(listener, password)
}

func (e *dockerEngine) serveRegistry(listener net.Listener, password string) (pulls *atomic.Int64) {
	i, pulls := newImage(e.t), new(atomic.Int64)
	var layer bytes.Buffer
	zipper := gzip.NewWriter(&layer)
	_, _ = zipper.Write(i.layer)
	must(e.t, zipper.Close())
	const kind = "application/vnd.docker.distribution.manifest.v2+json"
	manifest := fmt.Appendf(nil, `{"schemaVersion": 2, "mediaType": %q, "config": {"mediaType": "application/vnd.docker.container.image.v1+json", "size": %d, "digest": %q},
		"layers": [{"mediaType": "application/vnd.docker.image.rootfs.diff.tar.gzip", "size": %d, "digest": %q}]}`, kind, len(i.config), digest(i.config), layer.Len(), digest(layer.Bytes()))
	blobs := map[string][]byte{digest(i.config): i.config, digest(layer.Bytes()): layer.Bytes()}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := blobs[filepath.Base(r.URL.Path)]
		if user, given, _ := r.BasicAuth(); user != "ci" || given != password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprintf(w, `{"errors": [{"code": "UNAUTHORIZED", "message": "wrong password %s"}]}`, given)
			return
		} else if strings.Contains(r.URL.Path, "/manifests/") {
			pulls.Add(1)
			body = manifest
			w.Header().Set("Content-Type", kind)
		}
		w.Header().Set("Docker-Content-Digest", digest(body))
		w.Header().Set("Content-Length", fmt.Sprint(len(body)))
		_, _ = w.Write(body)
	})}
	go func() { _ = server.Serve(listener) }()
	e.t.Cleanup(func() { _ = server.Close() })
	return pulls
}
