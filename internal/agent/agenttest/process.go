package agenttest

import (
	"os"
	"os/exec"
	"testing"

	"muster/internal/agent"
)

const asAgent = "MUSTER_TEST_AGENT"

// Main is the TestMain of a package that calls Spawn: the test program doubles as the agent.
func Main(m *testing.M) {
	if os.Getenv(asAgent) != "" {
		os.Exit(agent.Main(os.Args[1:], os.Stdout, os.Stderr))
	}
	os.Exit(m.Run())
}

// A Process is an agent that can be killed and started again, with the same ports and arguments.
type Process struct {
	API
	Log  *Log
	Args []string

	cmd *exec.Cmd
}

// Spawn starts an agent process on reserved ports, which is killed when the test ends.
func Spawn(t testing.TB, args ...string) *Process {
	t.Helper()
	p := &Process{API: API{t, ReservePorts(t)}, Log: NewLog(t)}
	p.Args = append([]string{"-hcl", p.Ports.HCL()}, args...)
	p.Start()
	t.Cleanup(p.Kill)
	return p
}

// Start starts the process again after it has ended.
func (p *Process) Start() {
	p.T.Helper()
	p.cmd = exec.Command(os.Args[0], p.Args...)
	p.cmd.Env = append(os.Environ(), asAgent+"=1")
	p.cmd.Stdout, p.cmd.Stderr = p.Log, p.Log
	if err := p.cmd.Start(); err != nil {
		p.T.Fatal(err)
	}
}

// Signal sends the process a signal.
func (p *Process) Signal(signal os.Signal) {
	p.T.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.T.Fatal(err)
	}
}

// Wait returns the process's exit code once it has ended.
func (p *Process) Wait() int {
	_ = p.cmd.Wait()
	return p.cmd.ProcessState.ExitCode()
}

// Kill ends the process with SIGKILL, if it still runs.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	p.Wait()
}
