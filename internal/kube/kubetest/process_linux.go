package kubetest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const processTimeout = 90 * time.Second

// A Process runs in a container. It is killed when the test ends, and a test that fails logs its output.
type Process struct {
	Argv []string

	cmd  *exec.Cmd
	done chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

func (p *Process) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(text)
}

// Output returns what the process has written to either stream.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// Wait returns the exit code, which is -1 after a signal. It kills a process that takes too long.
func (p *Process) Wait() int {
	timeout := time.AfterFunc(processTimeout, func() { _ = p.cmd.Process.Kill() })
	defer timeout.Stop()
	<-p.done
	return p.cmd.ProcessState.ExitCode()
}

// Stop ends the process as a kubelet does.
func (p *Process) Stop() int {
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Kill ends the process at once.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.done
}

type mount struct {
	from, to string
	readOnly bool
}

// image lays out a container's root, and returns what to mount there.
func (p *Pod) image(c container) (root string, mounts []mount) {
	root, err := os.MkdirTemp(p.dir, "root")
	must(p.t, err)
	must(p.t, os.Chmod(root, 0o755))
	for name, content := range map[string]string{
		"bin/muster": "", "dev/null": "", "proc/.keep": "", "etc/hosts": fmt.Sprintln(p.IP, "localhost", p.Name),
		"etc/resolv.conf": fmt.Sprintf("nameserver %s0.53\nsearch %s.svc.cluster.local svc.cluster.local cluster.local\noptions ndots:5\n", p.node.subnet, p.Namespace),
	} {
		must(p.t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		must(p.t, os.WriteFile(filepath.Join(root, name), []byte(content), 0o644))
	}
	mounts = []mount{{cmp.Or(p.node.images[c.Image], p.node.binary), "bin/muster", true}, {os.DevNull, "dev/null", false}, {"/proc", "proc", false}}
	for _, m := range c.VolumeMounts {
		must(p.t, os.MkdirAll(filepath.Join(root, m.MountPath), 0o755))
		mounts = append(mounts, mount{p.VolumeDir(m.Name), m.MountPath, m.ReadOnly})
	}
	return root, mounts
}

// enter gives this thread, and so its children, mounts that nothing else sees.
func enter(root string, mounts []mount) error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	for _, m := range mounts {
		target := filepath.Join(root, m.to)
		err := unix.Mount(m.from, target, "", unix.MS_BIND|unix.MS_REC, "")
		if err == nil && m.readOnly {
			err = unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
		}
		if err != nil {
			return fmt.Errorf("mount %s: %w", m.to, err)
		}
	}
	return nil
}

func (p *Pod) spawn(c container, argv []string, untilOutput bool) *Process {
	p.t.Helper()
	root, mounts := p.image(c)
	ids := p.ids(c)
	process := &Process{Argv: argv, done: make(chan struct{})}
	cmd := &exec.Cmd{Path: filepath.Join("/bin", filepath.Base(argv[0])), Args: argv, Dir: "/", Stdout: process, Stderr: process}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Chroot:     root,
		Pdeathsig:  syscall.SIGKILL,
		Credential: &syscall.Credential{Uid: ids.RunAsUser, Gid: ids.RunAsGroup, Groups: []uint32{ids.FSGroup}},
	}
	for name, value := range p.environment(c) {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	process.cmd = cmd
	watch := func() error { return nil }
	if untilOutput {
		watch = p.killOnOutput(process)
	}
	started := make(chan error)
	go func() {
		defer close(process.done)
		runtime.LockOSThread() // for good: the thread ends with the goroutine, and its mounts with it
		err := enter(root, mounts)
		if err == nil {
			err = cmd.Start()
		}
		started <- err
		if err == nil {
			if err := watch(); err != nil {
				p.t.Error(err)
			}
			_ = cmd.Wait()
		}
	}()
	must(p.t, <-started)
	p.t.Cleanup(func() {
		process.Kill()
		if p.t.Failed() {
			p.t.Logf("%s %q:\n%s", p.Name, argv[:min(len(argv), 3)], process.Output())
		}
	})
	return process
}

// killOnOutput makes standard output a pipe on which a write has the kernel kill the writer.
// The pipe starts full, so that no write gets through before the returned function has armed it.
func (p *Pod) killOnOutput(process *Process) func() error {
	out, in, err := os.Pipe()
	must(p.t, err)
	size, err := unix.FcntlInt(in.Fd(), unix.F_GETPIPE_SZ, 0)
	must(p.t, err)
	filler := make([]byte, size)
	_, err = in.Write(filler)
	must(p.t, err)
	process.cmd.Stdout = in
	return func() error {
		defer out.Close()
		set := func(command, value int) error {
			_, err := unix.FcntlInt(out.Fd(), command, value)
			return err
		}
		closed := in.Close()
		owned := set(unix.F_SETOWN, process.cmd.Process.Pid)
		signalled := set(unix.F_SETSIG, int(unix.SIGKILL))
		armed := set(unix.F_SETFL, unix.O_ASYNC)
		_, drained := io.ReadFull(out, filler)
		_, copied := io.Copy(process, out)
		return errors.Join(closed, owned, signalled, armed, drained, copied)
	}
}
