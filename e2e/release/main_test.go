//go:build release && linux

// Package release_test installs Muster outside the checkout, as its users do. It
// needs root, git, dpkg, unshare and ip. It runs in namespaces of its own, where it has only
// loopback and no cgroups, its changes to /etc, /usr and /var are thrown away, and no process outlives it.
package release_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"muster/internal/agent/agenttest"
	_ "muster/internal/cli" // so that its modules are fetched while there is a network
)

const (
	isolated = "MUSTER_RELEASE_ISOLATED"
	checkout = "../.."
)

const isolate = `
ip link set lo up
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /sys/fs/cgroup
for dir in etc usr var; do
	mkdir /run/$dir.upper /run/$dir.work
	mount -t overlay overlay -o lowerdir=/$dir,upperdir=/run/$dir.upper,workdir=/run/$dir.work /$dir
done
"$@"
`

func TestMain(m *testing.M) {
	if os.Getenv(isolated) != "" {
		// A reader has no address or token set; agenttest and the machine may.
		for _, entry := range os.Environ() {
			if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "CONSUL_") || strings.HasPrefix(name, "NOMAD_") {
				_ = os.Unsetenv(name)
			}
		}
		os.Exit(m.Run())
	}
	args := []string{"--net", "--mount", "--pid", "--mount-proc", "--kill-child", "sh", "-ec", isolate, "-"}
	cmd := exec.Command("unshare", append(args, os.Args...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), isolated+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); err != nil {
		fmt.Println("the release tests:", err)
		os.Exit(1)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	check(t, err)
	return string(text)
}

func shell(dir, script string) *exec.Cmd {
	cmd := exec.Command("bash", "-e", "-o", "pipefail", "-c", script)
	cmd.Dir = dir
	return cmd
}

// run requires script to succeed and to print every fragment, and returns what it printed.
func run(t *testing.T, dir, script string, fragments ...string) string {
	t.Helper()
	out, err := shell(dir, script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	for _, fragment := range fragments {
		if !strings.Contains(string(out), fragment) {
			t.Fatalf("%s: no %q in\n%s", script, fragment, out)
		}
	}
	return strings.TrimSpace(string(out))
}

// start runs an agent until stop is called or the test ends.
func start(t *testing.T, cmd *exec.Cmd) (stop func()) {
	log := agenttest.NewLog(t)
	cmd.Stdout, cmd.Stderr = log, log
	check(t, cmd.Start())
	stop = sync.OnceFunc(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		if err := cmd.Wait(); err != nil {
			t.Errorf("%s: %v", cmd, err)
		}
	})
	t.Cleanup(stop)
	return stop
}
