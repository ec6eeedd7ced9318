package driver

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Sees implements Remote. It looks through the root of the process that listens on the engine's socket.
// That of an engine on TCP, or outside the agent's PID namespace, is unknown.
func (d *docker) Sees(dir string) bool {
	socket, local := strings.CutPrefix(d.endpoint.Host, "unix://")
	dir, err := filepath.EvalSymlinks(dir)
	if !local || err != nil {
		return false
	}
	pid, err := listenerOf(socket)
	if err != nil {
		return false
	}
	ours, err := os.Stat(dir)
	if err != nil {
		return false
	}
	theirs, err := os.Stat(fmt.Sprintf("/proc/%d/root%s", pid, dir))
	return err == nil && os.SameFile(ours, theirs)
}

// listenerOf returns the ID of the process that listens on a Unix socket.
func listenerOf(socket string) (int32, error) {
	conn, err := net.DialTimeout("unix", socket, probeTime)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	file, err := conn.(*net.UnixConn).File()
	if err != nil {
		return 0, err
	}
	defer file.Close()
	peer, err := unix.GetsockoptUcred(int(file.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, err
	}
	return peer.Pid, nil
}
