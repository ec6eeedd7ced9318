//go:build linux

package supervisor

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"muster/internal/nomad/client/driver/sandbox"
)

// A child is a run, as the supervisor holds it.
type child struct {
	Run
	tiedSignal syscall.Signal
	output     *output // nil if it is discarded
	init       *sandbox.Init
	launch     sync.WaitGroup // of its sandbox
	thread     chan struct{}  // if not nil, closing it ends the thread of fork

	relayed bool             // the run is not over, and belongs or may belong to a retired supervisor
	signals []syscall.Signal // to be sent once that supervisor has greeted, without duplicates
}

func (c *child) file() string {
	return filepath.Join(runsDir, fmt.Sprintf("%.16x", sha256.Sum256([]byte(c.ID))))
}

// save adds the run to its file, whose last whole entry counts. Only a durable entry survives a power cut.
func (c *child) save(durable bool) error {
	f, err := os.OpenFile(c.file(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	if err = json.NewEncoder(f).Encode(c.Run); err == nil && durable {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

func load(path string) (run Run) {
	f, err := os.Open(path)
	if err != nil {
		return run
	}
	defer f.Close()
	for in := json.NewDecoder(f); ; {
		var next Run
		if in.Decode(&next) != nil {
			return run
		}
		run = next
	}
}

// start is idempotent, for an agent that never got the answer.
func (s *server) start(spec *Spec) (*Run, error) {
	if c := s.runs[spec.ID]; c != nil {
		return &c.Run, nil
	}
	c := &child{Run: Run{ID: spec.ID, Boot: s.boot, Started: time.Now()}, tiedSignal: spec.Farewell}
	launch := s.startProcess
	if spec.Container != nil {
		launch = s.startContainer
	}
	if err := launch(c, spec); err != nil {
		return nil, err
	}
	s.runs[c.ID] = c
	s.live++
	return &c.Run, nil
}

func (s *server) startProcess(c *child, spec *Spec) (err error) {
	files := []uintptr{0, 0, 0} // the supervisor's own input is the null device
	if spec.Logs != nil {
		if c.output, err = openOutput(*spec.Logs, spec.User); err != nil {
			return fmt.Errorf("open the task's logs: %w", err)
		}
		defer c.output.release()
		files[1] = uintptr(c.output.writeEnds[0])
		files[2] = uintptr(c.output.writeEnds[1])
	}
	if spec.Sandbox != nil {
		return s.startSandboxed(c, spec.Sandbox, files)
	}
	if err := c.fork(spec, files); err != nil {
		return err
	}
	c.Birth = readProcess(c.PID).startTime
	if err := c.save(false); err != nil { // a run that has no record could be started twice
		_ = unix.Kill(-c.PID, unix.SIGKILL)
		c.endThread()
		return fmt.Errorf("record the task: %w", err)
	}
	s.leaders[c.PID] = c
	return nil
}

// fork starts a run's first process. That is killed when the thread which forked
// it ends, so a thread that has entered the run's network or is pinned to its cores stays until the run is over.
func (c *child) fork(spec *Spec, files []uintptr) error {
	forkExec := func() (err error) {
		c.PID, err = syscall.ForkExec(spec.Path, spec.Args, &syscall.ProcAttr{
			Dir: spec.Dir, Env: append(spec.Env, runIDVariable+"="+spec.ID), Files: files,
			Sys: &syscall.SysProcAttr{Setsid: true, Credential: spec.User, Pdeathsig: syscall.SIGKILL},
		})
		if err != nil {
			return fmt.Errorf("run %s in %s: %w", spec.Path, spec.Dir, err)
		}
		return nil
	}
	if spec.Network.IsNodes() && len(spec.Cores) == 0 {
		return forkExec()
	}
	outcome := make(chan error, 2)
	over := make(chan struct{})
	c.thread = over
	go func() {
		outcome <- spec.Network.Enter(func() error {
			if err := spec.Cores.Pin(); err != nil {
				return err
			}
			if err := forkExec(); err != nil {
				return err
			}
			outcome <- nil
			<-over
			return nil
		})
	}()
	return <-outcome
}

func (c *child) endThread() {
	if c.thread != nil {
		close(c.thread)
		c.thread = nil
	}
}

// signal signals a run's first process, unless that has exited. It does not wait for an engine.
func (s *server) signal(c *child, signal syscall.Signal) error {
	if c.relayed {
		return s.forward(c, signal)
	} else if container := c.Container; container != nil && !c.over() {
		go func() { _ = container.Kill(strconv.Itoa(int(signal))) }()
	} else if s.leaders[c.PID] == c {
		return unix.Kill(c.PID, signal)
	}
	return nil
}

// reap collects the children that have exited. A task ends with its first process, and the rest are killed.
func (s *server) reap() {
	var ended []*child
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if pid <= 0 {
			break
		}
		if c := s.leaders[pid]; c != nil {
			delete(s.leaders, pid)
			c.Code = status.ExitStatus()
			if status.Signaled() {
				c.Signal = int(status.Signal())
				c.Code = 128 + int(status.Signal())
			}
			if c.init == nil {
				ended = append(ended, c)
			} else {
				_ = unix.Kill(c.Keeper, unix.SIGKILL)
			}
		} else if c := s.inits[pid]; c != nil {
			delete(s.inits, pid)
			s.cleanUpSandbox(c)
		}
	}
	if len(ended) == 0 {
		return
	}
	killAll(func() []Member {
		return scanExcept(s.inRunningSession).trees(func(m Member) bool { return s.abandoned(m, ended) })
	})
	for _, c := range ended {
		go func() {
			c.output.drain()
			s.events <- func() { s.finish(c) }
		}()
	}
}

// inRunningSession reports whether a process is in the session of a task that still runs, as most of a busy node's are.
// That takes one system call, far less than reading its status.
func (s *server) inRunningSession(pid int) bool {
	session, err := unix.Getsid(pid)
	return err == nil && s.leaders[session] != nil
}

// abandoned reports whether m is an orphan, adopted by the supervisor, whose task has ended.
func (s *server) abandoned(m Member, ended []*child) bool {
	if m.parent != os.Getpid() || s.leaders[m.PID] != nil || s.leaders[m.session] != nil || s.inits[m.PID] != nil {
		return false
	}
	if slices.ContainsFunc(ended, func(c *child) bool { return c.PID == m.session }) {
		return true
	}
	if owner := s.runs[m.runID()]; owner != nil {
		return s.leaders[owner.PID] != owner
	}
	// Nothing says which task it belongs to, so it could belong to any task that is older than itself.
	for _, c := range s.leaders {
		if c.init == nil && c.Birth <= m.startTime {
			return false
		}
	}
	return true
}

func (s *server) finish(c *child) {
	s.live--
	if !c.over() {
		c.Ended = time.Now()
	}
	c.Launching = false
	c.relayed = false
	c.output = nil
	c.endThread()
	// An agent makes the outcome durable itself, in batches. If this fails the outcome is still in memory.
	// A lost run has no outcome to keep.
	_ = c.save(s.requests == nil && !c.Lost)
	s.send(response{Run: &c.Run})
}
