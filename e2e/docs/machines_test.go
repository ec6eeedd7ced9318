//go:build clients && linux

package docs_test

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"muster/internal/agent/agenttest"
)

// A network is a set of machines on one bridge, with no route to anything else. Each machine is a set of namespaces.
type network struct {
	t     *testing.T
	first string
	pids  map[string]string // of the unshare that holds each machine's namespaces
}

// startMachines returns once each machine has the muster in bin installed. They end with the test, and their processes with them.
func startMachines(t *testing.T, names []string, bin, release string) *network {
	n := &network{t: t, first: names[0], pids: map[string]string{}}
	hosts := "127.0.0.1 localhost\n"
	for i, name := range names {
		hosts += fmt.Sprintf("10.0.0.%d %s\n", i+1, name)
	}
	for i, name := range names {
		n.boot(name, "NAME="+name, "HOSTS="+hosts, "BIN="+bin, "RELEASE="+release)
		if i == 0 {
			n.ip(name, "link add lan type bridge")
		} else {
			n.ip(n.first, fmt.Sprintf("link add port%d master lan up type veth peer name lan netns %s", i, n.pids[name]))
		}
		n.ip(name, fmt.Sprintf("address add 10.0.0.%d/24 dev lan", i+1))
		n.ip(name, "link set lan up")
	}
	return n
}

func (n *network) boot(name string, env ...string) {
	log := agenttest.NewLog(n.t)
	cmd := exec.CommandContext(n.t.Context(), "unshare", "--net", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child", "bash", "-e", "testdata/machine.sh")
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		n.t.Fatal(err)
	}
	n.t.Cleanup(func() { _ = cmd.Wait() })
	n.pids[name] = strconv.Itoa(cmd.Process.Pid)
	agenttest.Eventually(n.t, name+" to boot", func() bool { return strings.Contains(log.String(), "booted") })
}

// ip enters only the machine's network namespace, so that args can name another machine by its process.
func (n *network) ip(machine, args string) {
	argv := append([]string{"--target", n.pids[machine], "--net", "ip"}, strings.Fields(args)...)
	output, err := exec.Command("nsenter", argv...).CombinedOutput()
	if err != nil {
		n.t.Fatalf("ip %s: %v\n%s", args, err, output)
	}
}

// enter returns the command that runs its arguments on a machine.
func (n *network) enter(machine string) []string {
	if machine == "" {
		machine = n.first
	}
	pid, known := n.pids[machine]
	if !known {
		n.t.Fatalf("the guide names the machine %s, which the test does not have", machine)
	}
	return []string{"nsenter", "--target", pid, "--net", "--mount", "--uts", "--pid=/proc/" + pid + "/ns/pid_for_children"}
}
