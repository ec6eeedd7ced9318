package command

import (
	"cmp"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

var passedSignals []os.Signal

func shellCommand(words []string) *exec.Cmd {
	shell := cmp.Or(os.Getenv("COMSPEC"), "cmd")
	child := exec.Command(shell)
	// cmd.exe does not undo the quoting that Go gives arguments.
	child.SysProcAttr = &syscall.SysProcAttr{CmdLine: syscall.EscapeArg(shell) + " /C " + strings.Join(words, " ")}
	return child
}

func isolate(*exec.Cmd) {}

// signalChild kills the child, since Windows has no gentler signal, and so
// reports that nothing is left to wait for.
func signalChild(child *exec.Cmd, _ syscall.Signal) bool {
	_ = child.Process.Kill() // fails only if it has ended
	return false
}
