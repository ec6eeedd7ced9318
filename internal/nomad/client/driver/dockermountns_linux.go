package driver

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// SharesDir implements Remote. It looks through the root of the process that listens on the engine's socket.
// The root of an engine on TCP, or outside the agent's PID namespace, is unknown.
func (d *docker) SharesDir(dir string) (bool, error) {
	socket, local := strings.CutPrefix(d.endpoint.Host, "unix://")
	if !local {
		return false, nil
	}
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return false, err
	}
	ours, err := os.Stat(dir)
	if err != nil {
		return false, err
	}
	pid, err := listenerOf(socket)
	if err != nil {
		return false, fmt.Errorf("%w: reach the %s: %w", ErrTransient, d.kind.title, err)
	}
	if theirs, err := os.Stat(fmt.Sprintf("/proc/%d/root%s", pid, dir)); err == nil {
		return os.SameFile(ours, theirs), nil
	}
	if again, err := listenerOf(socket); err != nil || again != pid {
		return false, fmt.Errorf("%w: the %s has just stopped", ErrTransient, d.kind.title)
	}
	return false, nil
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
