// Package supervisor keeps tasks alive while their agent is not.
//
// One supervisor process serves a node. It is this same program, started on
// demand in a session of its own, and it is the parent of every task: it copies
// their output into rotated logs and collects their exit codes. It does the same
// for containers, through their engine. The agent talks to it over a Unix socket.
// It exits when it has neither an agent nor a task.
//
// It keeps a small file for each run until the agent forgets that run. So an
// exit code outlasts the supervisor, and the next one knows what to clear away
// if this one is killed.
//
// # Upgrades
//
// An agent that finds a supervisor of another build starts a new one, which takes
// the names of the lock and the socket. The old one is then retired: it keeps its
// tasks, and its socket has another name. The new supervisor connects to every
// retired one as its agent, and relays its runs until they end. So an agent of any
// release finds every run behind the one socket, after a downgrade too.
package supervisor

import (
	"fmt"
	"os"

	"muster/internal/nomad/client/driver/sandbox"
)

const command = "task-supervisor"

// canRunSupervisor is set once this program is known to run a supervisor when it is started with command.
// Without that, a test program that started a supervisor would run its tests again instead.
var canRunSupervisor bool

// RunIfInvoked makes this process a supervisor or part of a sandbox, and then never returns, if it was
// started as one. A program that runs tasks calls it before anything else.
func RunIfInvoked() {
	sandbox.RunIfInvoked()
	canRunSupervisor = true
	if len(os.Args) != 2 || os.Args[1] != command {
		return
	}
	if err := serve(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}
