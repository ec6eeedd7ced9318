//go:build unix

package command

import (
	"cmp"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/mattn/go-isatty"
)

var passedSignals = []os.Signal{syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2}

func shellCommand(words []string) *exec.Cmd {
	return exec.Command(cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", strings.Join(words, " "))
}

// isolate gives child a process group of its own, so that signals reach its
// descendants. At a terminal it stays in ours, or it could not prompt.
func isolate(child *exec.Cmd) {
	child.SysProcAttr = &syscall.SysProcAttr{Setpgid: !isatty.IsTerminal(os.Stdin.Fd())}
}

// signalChild reports whether there was anything left to signal.
func signalChild(child *exec.Cmd, signal syscall.Signal) bool {
	if child.SysProcAttr.Setpgid {
		return syscall.Kill(-child.Process.Pid, signal) == nil
	}
	return child.Process.Signal(signal) == nil
}
