//go:build release && linux

package release_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"muster/internal/agent/agenttest"
)

const unitFile = "/usr/lib/systemd/system/muster.service"

// A service is the agent, run as systemd would run it from the installed unit.
type service struct {
	t             *testing.T
	pid           int
	notifications net.PacketConn
	stop          func()
}

// unitSetting returns the last value that the unit and its drop-ins give key.
func unitSetting(t *testing.T, key string) (value string) {
	t.Helper()
	dropIns, _ := filepath.Glob("/etc/systemd/system/muster.service.d/*.conf")
	for _, file := range append([]string{unitFile}, dropIns...) {
		for line := range strings.Lines(read(t, file)) {
			if rest, ok := strings.CutPrefix(line, key+"="); ok {
				value = strings.TrimSpace(rest)
			}
		}
	}
	if value == "" {
		t.Fatalf("the unit has no %s", key)
	}
	return value
}

// startUnit returns once the agent has reported that it is ready, and leads.
func startUnit(t *testing.T) *service {
	if kind := unitSetting(t, "Type"); kind != "notify" {
		t.Fatalf("the unit's Type is %s", kind)
	}
	account, err := user.Lookup(unitSetting(t, "User"))
	check(t, err)
	uid, _ := strconv.Atoi(account.Uid)
	gid, _ := strconv.Atoi(account.Gid)
	socket := fmt.Sprint("@notify-", time.Now().UnixNano())
	notifications, err := net.ListenPacket("unixgram", socket)
	check(t, err)
	t.Cleanup(func() { _ = notifications.Close() })

	command, asRoot := strings.CutPrefix(unitSetting(t, "ExecStart"), "!")
	argv := strings.Fields(command)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = "/", []string{"NOTIFY_SOCKET=" + socket, "PATH=" + os.Getenv("PATH")}
	if !asRoot {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
	}
	s := &service{t: t, notifications: notifications, stop: start(t, cmd)}
	s.pid = cmd.Process.Pid
	s.await("READY=1")
	agenttest.API{T: t, Ports: agenttest.Ports{HTTP: 8500}}.AwaitLeader()
	return s
}

func (s *service) wantUnitsUser() {
	account, err := user.Lookup(unitSetting(s.t, "User"))
	check(s.t, err)
	status := read(s.t, fmt.Sprintf("/proc/%d/status", s.pid))
	if want := fmt.Sprintf("Uid:\t%s\t%[1]s\t%[1]s\t%[1]s\nGid:\t%s\t%[2]s\t%[2]s\t%[2]s\n", account.Uid, account.Gid); !strings.Contains(status, want) {
		s.t.Errorf("an agent that runs no tasks is not the unit's user:\n%s", status)
	}
}

func (s *service) await(state string) {
	s.t.Helper()
	check(s.t, s.notifications.SetDeadline(time.Now().Add(90*time.Second)))
	message := make([]byte, 256)
	n, _, err := s.notifications.ReadFrom(message)
	if err != nil || !strings.HasPrefix(string(message[:n]), state) {
		s.t.Fatalf("the agent reported %q, %v; want %s", message[:n], err, state)
	}
}

func (s *service) reload() {
	command := strings.ReplaceAll(unitSetting(s.t, "ExecReload"), "$$", "$")
	run(s.t, "/", fmt.Sprintf("MAINPID=%d %s", s.pid, command))
	s.await("RELOADING=1")
	s.await("READY=1")
}
