// Package sandbox runs a program in PID, mount and IPC namespaces, a root
// directory and a cgroup of its own, as an unprivileged user.
//
// Two short parts of this same program do that. The keeper is the namespaces'
// first process: it holds them open, and the kernel reaps the orphans that it
// inherits. When it ends, every process in the sandbox is killed. The entrant is
// born into the keeper's PID namespace, joins the others, gives up its privileges
// and becomes the task. So the task is the child of whoever started it, who gets its
// exact status, and signals reach it as they would any process, which they would not if it were PID 1.
//
// The first entrant builds the root directory. Later ones run commands beside the task.
package sandbox

import (
	"fmt"
	"os"
)

const (
	keeperCommand  = "task-init"
	entrantCommand = "task-enter"
)

// Hook makes this process a keeper or an entrant, and then never returns, if it was started as one.
func Hook() {
	if len(os.Args) != 2 || os.Args[1] != keeperCommand && os.Args[1] != entrantCommand {
		return
	}
	if err := play(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(127)
	}
	os.Exit(0)
}
