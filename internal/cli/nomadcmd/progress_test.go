//go:build unix

package nomadcmd

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/creack/pty"

	"muster/internal/agent/agenttest"
	"muster/internal/cli/command"
)

func TestMain(m *testing.M) { agenttest.Main(m) }

// sleeper is a job whose new releases wait for their canary to be promoted.
const sleeper = `
job "shop" {
  group "web" {
    update {
      min_healthy_time = "300ms"
      canary           = 1
    }
    task "app" {
      driver = "raw_exec"
      config {
        command = "/bin/sleep"
        args    = ["%d"]
      }
    }
  }
}`

// runJob runs a release of sleeper through an agent, and returns the exit code.
func runJob(agent agenttest.API, release int, out io.Writer) int {
	terminal := command.Terminal{Stdin: strings.NewReader(fmt.Sprintf(sleeper, 120+release)), Stdout: out, Stderr: out}
	return jobCommand.Run([]string{"run", "-address", agent.URL(), "-"}, terminal)
}

func awaitNode(t *testing.T, agent agenttest.API) {
	agenttest.Eventually(t, "a ready node", func() bool {
		nodes, _, _ := agent.Nomad("").Nodes().List(nil)
		return len(nodes) == 1 && nodes[0].Status == "ready"
	})
	t.Cleanup(func() { agent.StopJobs("") })
}

func TestATerminalIsRedrawnInPlace(t *testing.T) {
	t.Setenv("TERM", "xterm")
	agent := agenttest.StartNomad(t, agenttest.NomadClient)
	awaitNode(t, agent.API)
	screen, tty, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer screen.Close()
	code := make(chan int, 1)
	go func() {
		defer tty.Close()
		code <- runJob(agent.API, 1, tty)
	}()
	written, _ := io.ReadAll(screen) // ends with an error, once the other side is closed
	if got := <-code; got != 0 {
		t.Fatalf("exit code %d: %s", got, written)
	}

	// Play the output as a terminal would: only the last frame may be left.
	var shown []string
	text := strings.NewReplacer("\r", "", "\x1b[?7l", "", "\x1b[?7h", "").Replace(string(written))
	for _, part := range regexp.MustCompile(`\x1b\[(\d+)A\x1b\[J|.*\n`).FindAllStringSubmatch(text, -1) {
		var up int
		if _, err := fmt.Sscan(part[1], &up); err == nil {
			shown = shown[:len(shown)-up]
		} else {
			shown = append(shown, part[0])
		}
	}
	want := regexp.MustCompile(`Monitoring deployment "\w+"\nDeployment .* successful: .*\n\nTask Group .*\nweb +\[#{20}\] +1 +1 +1 +0 .*\n\z`)
	if left := strings.Join(shown, ""); !want.MatchString(left) {
		t.Errorf("the screen shows:\n%s", left)
	}
}

func TestFollowingOutlivesTheLeader(t *testing.T) {
	servers := map[string]*agenttest.Process{} // by cluster address
	var join, served string
	for range 3 {
		p := agenttest.NewNomadProcess(t, `server { enabled = true, bootstrap_expect = 3, raft_multiplier = 1 }`)
		servers[agenttest.Loopback(p.Ports.Cluster)] = p
		join += fmt.Sprintf("server { server_join { retry_join = [%q], retry_interval = \"1s\" } }\n", agenttest.Loopback(p.Ports.Gossip))
		served += agenttest.ServedBy(p.API) + "\n"
	}
	for _, p := range servers {
		p.Args = append(p.Args, "-config", agenttest.File(t, join))
		p.Start()
	}
	node := agenttest.RunNomad(t, agenttest.NomadClient, served)
	awaitNode(t, node.API)
	client, out := node.Nomad(""), agenttest.NewLog(t)
	if code := runJob(node.API, 1, out); code != 0 {
		t.Fatalf("the first release exited with %d", code)
	}
	var leader *agenttest.Process
	agenttest.Eventually(t, "three voters", func() bool {
		health, _, err := client.Operator().AutopilotServerHealth(nil)
		address, _ := client.Status().Leader()
		leader = servers[address]
		return err == nil && health.FailureTolerance == 1 && leader != nil
	})

	// The command talks to the leader itself, so it loses both the leader and its agent.
	code := make(chan int, 1)
	go func() { code <- runJob(leader.API, 2, out) }()
	says := func(text string) {
		agenttest.Eventually(t, text, func() bool { return strings.Contains(out.String(), text) })
	}
	says("1 healthy, 0 unhealthy, canaries 1/1")
	leader.Kill()
	says("trying again")
	agenttest.Eventually(t, "a promotion by the next leader", func() bool {
		d, _, err := client.Jobs().LatestDeployment("shop", nil)
		if err != nil || d.TaskGroups["web"].Promoted {
			return err == nil
		}
		_, _, _ = client.Deployments().PromoteAll(d.ID, nil) // the next round sees whether it worked
		return false
	})
	leader.Start()
	if got := <-code; got != 0 || !strings.Contains(out.String(), "canaries promoted") {
		t.Errorf("exit code %d", got)
	}
}
