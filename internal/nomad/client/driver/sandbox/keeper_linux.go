package sandbox

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// self is this program, even once an upgrade has replaced its file.
	self       = "/proc/self/exe"
	namespaces = unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWIPC
	nobody     = 65534
)

// helperEnv is all that a keeper or an entrant starts with. They start as root, so nothing in it comes from a job.
var helperEnv = []string{"GOMAXPROCS=1"}

func play(command string) error {
	if command == keeperCommand {
		return keep()
	}
	return enter()
}

// keep says on its output that it is ready, and then waits for the end of its input.
func keep() error {
	if os.Getpid() != 1 {
		return errors.New("only the task supervisor may start " + keeperCommand)
	}
	signal.Ignore() // SIGCHLD too, so that the kernel reaps
	if err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(nobody), syscall.Setuid(nobody), unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)); err != nil {
		return err
	}
	if _, err := os.Stdout.Write([]byte{1}); err != nil {
		return err
	}
	debug.FreeOSMemory()
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

// A Keeper is the first process of a sandbox, as its parent holds it.
type Keeper struct {
	PID int
	// Door is a pidfd, by which an entrant joins its namespaces.
	Door *os.File

	lifeline *os.File // the keeper ends when this is closed, so also when its parent dies
	ready    *os.File
}

// StartKeeper makes the namespaces of a sandbox. The caller reaps the keeper, and then calls Close.
func StartKeeper() (*Keeper, error) {
	input, lifeline, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer input.Close()
	ready, output, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, lifeline.Close())
	}
	defer output.Close()
	k, door := &Keeper{lifeline: lifeline, ready: ready}, -1
	k.PID, err = syscall.ForkExec(self, []string{"muster", keeperCommand}, &syscall.ProcAttr{
		Dir: "/", Env: helperEnv, Files: []uintptr{input.Fd(), output.Fd()},
		Sys: &syscall.SysProcAttr{Setsid: true, Cloneflags: namespaces, PidFD: &door},
	})
	if k.Door = os.NewFile(uintptr(door), "keeper"); err != nil {
		k.Close()
		return nil, fmt.Errorf("make the task's namespaces: %w", err)
	}
	return k, nil
}

// Launch starts the task, with those descriptors as its input and outputs. The Entry tells how that went.
func (k *Keeper) Launch(plan Plan, stdio []uintptr) (pid int, e *Entry, err error) {
	if e, err = NewEntry(plan, k.Door); err != nil {
		return 0, nil, err
	}
	for _, f := range append(e.Files, k.ready) {
		stdio = append(stdio, f.Fd())
	}
	err = e.Within(func() (err error) {
		pid, err = syscall.ForkExec(e.Path, e.Args, &syscall.ProcAttr{Dir: "/", Env: e.Env, Files: stdio, Sys: &syscall.SysProcAttr{Setsid: true}})
		return err
	})
	if _ = k.ready.Close(); err != nil {
		return 0, nil, errors.Join(err, e.Outcome())
	}
	return pid, e, nil
}

// Close ends the sandbox, if it has not ended.
func (k *Keeper) Close() {
	for _, f := range []*os.File{k.lifeline, k.ready, k.Door} {
		_ = f.Close()
	}
}

// Usable says why this process cannot make sandboxes with cgroups under parent, or returns nil.
func Usable(parent string) error {
	if os.Geteuid() != 0 {
		return errors.New("the agent does not run as root")
	}
	const needed = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_SYS_CHROOT | 1<<unix.CAP_SYS_PTRACE | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETPCAP | 1<<unix.CAP_KILL
	var held [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0]); err != nil || held[0].Effective&needed != needed {
		return errors.New("the agent lacks one of the capabilities sys_admin, sys_chroot, sys_ptrace, setuid, setgid, setpcap and kill")
	}
	tree, err := clone(unix.AT_FDCWD, "/dev/null", unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	if errors.Is(err, unix.ENOSYS) {
		return errors.New("the kernel is older than Linux 5.12")
	} else if err != nil {
		return fmt.Errorf("make a mount: %w", err)
	}
	_ = unix.Close(tree)
	// No file has an empty name, so this ends as soon as the namespaces are made.
	if _, err := syscall.ForkExec("", nil, &syscall.ProcAttr{Sys: &syscall.SysProcAttr{Cloneflags: namespaces}}); !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("make namespaces: %w", err)
	}
	return tryCgroup(parent)
}

// onOwnThread runs f on a thread that nothing else will use again.
func onOwnThread(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		result <- f()
	}()
	return <-result
}
