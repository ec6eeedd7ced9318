//go:build unix

package server_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"muster/internal/agent/agenttest"
)

// datagrams listens on a new Unix socket. next returns "" if nothing comes in time.
func datagrams(t *testing.T) (path string, next func(wait time.Duration) string) {
	dir, err := os.MkdirTemp("", "sock") // t.TempDir can be too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	path = filepath.Join(dir, "s")
	conn, err := net.ListenPacket("unixgram", path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return path, func(wait time.Duration) string {
		buffer := make([]byte, 10000)
		_ = conn.SetReadDeadline(time.Now().Add(wait))
		n, _, _ := conn.ReadFrom(buffer)
		return string(buffer[:max(n, 0)])
	}
}

func TestSystemdHearsOfReadinessOnlyAfterTheJoin(t *testing.T) {
	server := agenttest.Spawn(t, "-dev", "-node", "server")
	server.Kill()
	path, next := datagrams(t)
	t.Setenv("NOTIFY_SOCKET", path)
	client := agenttest.Spawn(t, "-data-dir", t.TempDir(), "-node", "client", "-retry-join", agenttest.Loopback(server.Ports.Gossip))
	t.Setenv("NOTIFY_SOCKET", "")
	agenttest.Eventually(t, "the client", func() bool { return client.Client("").Agent().Reload() == nil })
	if got := next(100 * time.Millisecond); got != "" {
		t.Fatalf("before the join: %q", got)
	}
	expect := func(states ...string) {
		t.Helper()
		for _, want := range states {
			if got := next(time.Minute); !strings.HasPrefix(got, want) {
				t.Fatalf("got %q, want %q", got, want)
			}
		}
	}
	server.Start()
	expect("READY=1")
	client.Do("", "PUT", "/v1/agent/reload", nil).Want(200)
	expect("RELOADING=1\nMONOTONIC_USEC=", "READY=1")
	client.Signal(os.Interrupt)
	expect("STOPPING=1")
}

func TestTheLogReachesItsFileAndSyslog(t *testing.T) {
	dir := t.TempDir()
	socket, next := datagrams(t)
	a := agenttest.Run(t, "-dev", "-log-level", "info", "-log-file", dir, "-syslog", "-hcl", fmt.Sprintf(`syslog_socket = %q, syslog_facility = "daemon"`, socket))
	if got := next(time.Minute); !strings.HasPrefix(got, "<29>") && !strings.HasPrefix(got, "<28>") {
		t.Errorf("syslog got %q", got)
	}
	if err := a.Close(); err != nil {
		t.Fatal(err)
	}
	if text, err := os.ReadFile(filepath.Join(dir, "consul.log")); !strings.Contains(string(text), "agent: stopped") {
		t.Errorf("the file holds %q, %v", text, err)
	}
}

func TestAnAgentStartsWithoutItsSyslogDaemon(t *testing.T) {
	a := agenttest.Start(t, fmt.Sprintf(`enable_syslog = true, syslog_socket = %q`, filepath.Join(t.TempDir(), "absent")))
	agenttest.Eventually(t, "a warning", func() bool { return strings.Contains(a.Log.String(), "syslog cannot be reached") })
}

func TestAScheduledSnapshotRestores(t *testing.T) {
	dir := t.TempDir()
	a := agenttest.Start(t, fmt.Sprintf(`snapshots { interval = "1s", path = %q }`, dir))
	archives := func() []string {
		paths, _ := filepath.Glob(filepath.Join(dir, "muster-dc1-*.snap"))
		return paths
	}
	a.Do("", "PUT", "/v1/kv/era", "before").Want(200)
	begun := len(archives()) + 1 // one may be under way
	agenttest.Eventually(t, "a later snapshot", func() bool { return len(archives()) > begun })
	archive, err := os.ReadFile(archives()[begun])
	if err != nil {
		t.Fatal(err)
	}
	a.Do("", "PUT", "/v1/kv/era", "after").Want(200)
	a.Do("", "PUT", "/v1/snapshot", string(archive)).Want(200)
	a.Do("", "GET", "/v1/kv/era?raw", nil).Want(200, "before")
}
