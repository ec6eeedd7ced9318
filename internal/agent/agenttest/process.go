package agenttest

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"muster/internal/agent"
	"muster/internal/config"
	"muster/internal/nomad/client/driver/supervisor"
)

const asAgent = "MUSTER_TEST_AGENT"

func init() {
	supervisor.RunIfInvoked()                   // any test program that runs an agent doubles as its task supervisor
	if strings.HasSuffix(os.Args[0], ".test") { // and not a command under test: no scheduler may find the machine's own Consul
		_ = os.Setenv("CONSUL_HTTP_ADDR", "unix:///dev/null/no-agent.sock")
	}
	// No agent of a test may reach the machine's own Docker engine or Podman service.
	_ = os.Setenv("DOCKER_HOST", "unix:///dev/null/no-engine.sock")
	_ = os.Setenv("CONTAINER_HOST", "unix:///dev/null/no-engine.sock")
}

// Main is the TestMain of a package that calls Spawn: the test program doubles as the agent.
func Main(m *testing.M) {
	Hook()
	os.Exit(m.Run())
}

// Hook makes this process an agent, and then never returns, if Spawn started it.
func Hook() {
	if program := os.Getenv(asAgent); program != "" {
		os.Exit(agent.Main(config.Program(program), os.Args[1:], os.Stdout, os.Stderr))
	}
}

// A Process is an agent that can be killed and started again, with the same ports and arguments.
type Process struct {
	API
	Log     *Log
	Program config.Program
	Args    []string
	// Binary is the Muster to run, such as Release's. Empty means this build. It may change between starts.
	Binary string
	// Adjust, if set, may change the command before each start.
	Adjust func(*exec.Cmd)

	cmd   *exec.Cmd
	ended chan struct{}
}

// Spawn starts an agent process on reserved ports, which is killed when the test ends.
func Spawn(t testing.TB, args ...string) *Process {
	t.Helper()
	p := NewProcess(t, args...)
	p.Start()
	return p
}

// NewProcess is Spawn without the start.
func NewProcess(t testing.TB, args ...string) *Process {
	t.Helper()
	p := &Process{API: API{t, ReservePorts(t)}, Log: NewLog(t), Program: config.Consul}
	p.Args = append([]string{"-hcl", p.Ports.HCL()}, args...)
	unmountAtEnd(t)
	t.Cleanup(p.Kill)
	return p
}

// Start starts the process, which must not be running.
func (p *Process) Start() {
	p.T.Helper()
	p.cmd = p.command()
	p.cmd.Stdout, p.cmd.Stderr = p.Log, p.Log
	if p.Adjust != nil {
		p.Adjust(p.cmd)
	}
	if err := p.cmd.Start(); err != nil {
		p.T.Fatal(err)
	}
	cmd := p.cmd
	ended := make(chan struct{})
	p.ended = ended
	go func() {
		_ = cmd.Wait()
		close(ended)
	}()
}

func (p *Process) command() *exec.Cmd {
	if p.Binary == "" {
		cmd := exec.Command(os.Args[0], p.Args...)
		cmd.Env = append(os.Environ(), asAgent+"="+string(p.Program))
		return cmd
	}
	cmd := exec.Command(p.Binary, append([]string{"agent"}, p.Args...)...)
	cmd.Args[0] = string(p.Program) // the name that it is started under chooses the program
	cmd.Env = os.Environ()
	return cmd
}

// PID returns the ID of the latest process.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether the process has been started and has not ended.
func (p *Process) Running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return p.ended != nil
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
	<-p.ended
	return p.cmd.ProcessState.ExitCode()
}

// Kill ends the process with SIGKILL, if it still runs.
func (p *Process) Kill() {
	if p.Running() {
		_ = p.cmd.Process.Kill()
		p.Wait()
	}
}
