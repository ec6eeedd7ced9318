//go:build linux

package supervisor

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"muster/internal/lib/wait"
)

// dialTime is how long a supervisor may take to start, or to finish with its previous agent.
const dialTime = 10 * time.Second

// A connection is the agent's end of the socket.
type connection struct {
	*net.UnixConn
	in  *gob.Decoder
	out *gob.Encoder
	greeting
	closed chan struct{} // once the last response has been read
	// ownBuild is set if the supervisor runs this same program.
	ownBuild bool
	replaced atomic.Bool // the agent hung up for a new supervisor
}

// hangUp tells the supervisor that the agent leaves. The supervisor closes its own end once the tasks that are tied to the agent have ended.
func (c *connection) hangUp() {
	_ = c.CloseWrite()
	_ = c.SetDeadline(time.Now().Add(tiedKillTimeout + drainTime + time.Second))
}

// dialOrSpawn connects to the supervisor in dir, and starts one if none listens.
func dialOrSpawn(dir string) (conn *connection, err error) {
	if !canRunSupervisor {
		return nil, errors.New("bug: this program does not call supervisor.RunIfInvoked")
	}
	program, err := fileIDOf(self)
	if err != nil {
		return nil, err
	}
	deadline := time.Now().Add(dialTime)
	retry := wait.NewBackoff(5*time.Millisecond, dialTime)
	for time.Now().Before(deadline) {
		conn, err = dial(dir, socketFile, deadline)
		if nobodyListens(err) {
			if err = spawn(dir); err == nil {
				conn, err = dial(dir, socketFile, deadline)
			}
		}
		if err != nil { // the previous supervisor may be exiting
			time.Sleep(retry.Next())
			continue
		}
		if conn.Protocol != protocol {
			_ = conn.Close()
			return nil, fmt.Errorf("the task supervisor (PID %d) speaks protocol %d, and this agent %d: drain the node with the version that started it",
				conn.PID, conn.Protocol, protocol)
		}
		conn.ownBuild = conn.Program == program
		return conn, nil
	}
	return nil, fmt.Errorf("reach the task supervisor in %s: %w", dir, err)
}

func nobodyListens(err error) bool {
	return errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED)
}

func dial(dir, name string, deadline time.Time) (*connection, error) {
	// A socket's address holds 108 bytes, which a state directory's path can pass.
	handle, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	socket, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: fmt.Sprintf("/proc/self/fd/%d/%s", handle.Fd(), name)})
	if err != nil {
		return nil, err
	}
	conn := &connection{UnixConn: socket, in: gob.NewDecoder(socket), out: gob.NewEncoder(socket), closed: make(chan struct{})}
	_ = conn.SetDeadline(deadline)
	if err := conn.in.Decode(&conn.greeting); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, conn.SetDeadline(time.Time{})
}

// spawn returns once a new supervisor listens, with env added to its environment.
func spawn(dir string, env ...string) error {
	if err := os.MkdirAll(filepath.Join(dir, runsDir), 0o700); err != nil {
		return err
	}
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	cmd := &exec.Cmd{
		Path: self, Args: []string{"muster", command}, Dir: dir, Stdin: null, Stdout: null,
		Env: append(env, "GOMAXPROCS=2"), SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	stderr, err := cmd.StderrPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	message, _ := io.ReadAll(io.LimitReader(stderr, 4096))
	go func() { _ = cmd.Wait() }() // it may outlive this process, so nobody waits for this
	if len(message) > 0 {
		return errors.New(strings.TrimSpace(string(message)))
	}
	return nil
}
