//go:build linux

package supervisor

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
)

// asAgent makes the test program an agent that starts the task of that name, and leaves.
const asAgent = "MUSTER_TEST_START"

func startAndLeave(dir, name string) error {
	client, err := Open(dir, hclog.NewNullLogger())
	if err != nil {
		return err
	}
	defer client.Close()
	_, err = client.Start(task(dir, name))
	return err
}

// task leaves an orphan, logs each SIGHUP, and exits with 7 once the file NAME.end exists.
func task(dir, name string) Spec {
	script := fmt.Sprintf("trap 'echo hup' HUP; (setsid sleep 600 &); echo up; until [ -e %s.end ]; do sleep 0.02; done; exit 7", name)
	return Spec{
		ID: dir + "/" + name, Path: "/bin/sh", Args: []string{"sh", "-c", script}, Dir: dir, Env: []string{"PATH=/usr/bin:/bin"},
		Logs: &Logs{Root: dir, Dir: ".", Name: name, MaxFiles: 1, MaxBytes: 1 << 20},
	}
}

// A node is a supervisor's directory, and the test's own agent if it has one.
type node struct {
	*testing.T
	dir    string
	client *Client
}

func newNode(t *testing.T) *node {
	t.Parallel()
	n := &node{T: t, dir: t.TempDir()}
	t.Cleanup(func() {
		n.restart()
		defer n.leave()
		for _, p := range n.client.All() {
			n.must(p.Signal(syscall.SIGKILL))
			n.outcome(p)
		}
		n.awaitRetired(0)
	})
	return n
}

func (n *node) must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

func (n *node) eventually(what string, condition func() bool) {
	n.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			n.Fatal("timed out waiting for " + what)
		}
	}
}

// startWithAnotherBuild has a copy of the test program start a task.
func (n *node) startWithAnotherBuild(name string) Run {
	n.Helper()
	n.leave()
	program := filepath.Join(n.TempDir(), "muster")
	n.must(exec.Command("cp", os.Args[0], program).Run()) // a file that this process wrote could still be open in a fork
	cmd := exec.Command(program, n.dir)
	cmd.Env = append(os.Environ(), asAgent+"="+name)
	if out, err := cmd.CombinedOutput(); err != nil {
		n.Fatalf("%v: %s", err, out)
	}
	n.awaitLog(name, "up\n")
	return n.stored(name)
}

func (n *node) start(name string) Run {
	n.Helper()
	p, err := n.client.Start(task(n.dir, name))
	n.must(err)
	n.awaitLog(name, "up\n")
	return p.Run
}

func (n *node) stored(name string) Run {
	return load(filepath.Join(n.dir, (&child{Run: Run{ID: task(n.dir, name).ID}}).file()))
}

func (n *node) leave() {
	if n.client != nil {
		n.client.Close()
		n.client = nil
	}
}

func (n *node) restart() {
	n.Helper()
	n.leave()
	client, err := Open(n.dir, hclog.NewNullLogger())
	n.must(err)
	n.client = client
}

func (n *node) find(name string) *Process {
	n.Helper()
	p := n.client.Find(task(n.dir, name).ID)
	if p == nil {
		n.Fatalf("the agent does not know %s", name)
	}
	return p
}

func (n *node) end(name string) {
	n.Helper()
	n.must(os.WriteFile(filepath.Join(n.dir, name+".end"), nil, 0o600))
}

func ended(p *Process) bool {
	select {
	case <-p.Done():
		return true
	default:
		return false
	}
}

func (n *node) outcome(p *Process) Run {
	n.Helper()
	n.eventually(p.ID+" to end", func() bool { return ended(p) })
	return p.Outcome()
}

func (n *node) wantExit(name string) {
	n.Helper()
	if run := n.outcome(n.find(name)); run.Code != 7 || run.Lost {
		n.Fatalf("%s ended as %+v, want code 7", name, run)
	}
}

func (n *node) wantLost(name string) {
	n.Helper()
	run := n.outcome(n.find(name))
	if left := scan().leftovers([]Run{run}); !run.Lost || len(left) > 0 {
		n.Fatalf("%s ended as %+v and left %v, want it lost with nothing left", name, run, left)
	}
}

func (n *node) log(name string) string {
	text, _ := os.ReadFile(filepath.Join(n.dir, name+".stdout.0"))
	return string(text)
}

func (n *node) awaitLog(name, want string) {
	n.Helper()
	n.eventually(fmt.Sprintf("%s to log %q", name, want), func() bool { return n.log(name) == want })
}

// wantControl checks that a task is still the same run, and that it can be measured and signalled.
func (n *node) wantControl(name string, run Run) {
	n.Helper()
	p := n.find(name)
	if p.PID != run.PID || ended(p) {
		n.Fatalf("%s has PID %d and ended = %v, want it running as %d", name, p.PID, ended(p), run.PID)
	}
	members, _ := p.Members()
	if !slices.ContainsFunc(members, func(m Member) bool { return m.PID == run.PID }) {
		n.Fatalf("the members of %s are %v, without %d", name, members, run.PID)
	}
	n.eventually("its orphan to count", func() bool {
		members, _ := p.Members()
		return slices.ContainsFunc(members, func(m Member) bool { return m.session != run.PID })
	})
	before := n.log(name)
	n.must(p.Signal(syscall.SIGHUP))
	n.awaitLog(name, before+"hup\n")
}

func (n *node) awaitRetired(want int) {
	n.Helper()
	n.eventually(fmt.Sprint(want, " retired sockets"), func() bool {
		sockets, _ := filepath.Glob(filepath.Join(n.dir, retiredPrefix+"*"))
		return len(sockets) == want
	})
}

func (n *node) awaitExit(supervisor int) {
	n.Helper()
	n.eventually("a supervisor to exit", func() bool { return readProcess(supervisor).dead })
}

func supervisorOf(run Run) int { return readProcess(run.PID).parent }

func TestTasksOutliveTwoUpgrades(t *testing.T) {
	n := newNode(t)
	a, b := n.startWithAnotherBuild("a"), n.startWithAnotherBuild("b")
	n.restart()
	c := n.start("c")
	first, second, third := supervisorOf(a), supervisorOf(b), supervisorOf(c)
	if first == second || second == third || first == third {
		t.Fatalf("the supervisors are %d, %d and %d, want one for each build", first, second, third)
	}
	if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", third)); string(name) != "muster\n" {
		t.Errorf("the supervisor's name is %q", name)
	}
	for name, run := range map[string]Run{"a": a, "b": b, "c": c} {
		n.wantControl(name, run)
	}
	if again, err := n.client.Start(task(n.dir, "a")); err != nil || again.PID != a.PID {
		t.Fatalf("starting a again gave %+v, %v", again, err)
	}

	// The second supervisor does not stay for the sake of the first.
	n.end("b")
	n.wantExit("b")
	n.awaitExit(second)
	n.awaitRetired(1)
	n.must(n.find("b").Forget())

	n.restart()
	if got := supervisorOf(n.start("d")); got != third {
		t.Errorf("the same build started supervisor %d beside %d", got, third)
	}
	n.wantControl("a", a)
	n.end("a")
	n.wantExit("a")
	n.awaitExit(first)
	n.awaitRetired(0)
}

func TestARelayedRunEndsWhileNoAgentIsConnected(t *testing.T) {
	n := newNode(t)
	old := supervisorOf(n.startWithAnotherBuild("a"))
	n.restart()
	current := n.client.conn.PID
	n.leave()
	n.end("a")
	n.awaitExit(old)
	n.awaitExit(current)
	n.restart()
	n.wantExit("a")
}

func TestAnIDThatARetiredSupervisorRemembersCanBeUsedAgain(t *testing.T) {
	n := newNode(t)
	n.restart()
	n.start("stays")
	n.start("a")
	n.startWithAnotherBuild("b")
	n.restart()
	n.end("a")
	n.wantExit("a")
	n.must(n.find("a").Forget())
	n.startWithAnotherBuild("c")
	n.restart()
	if p := n.client.Find(task(n.dir, "a").ID); p != nil {
		t.Fatalf("a forgotten run came back: %+v", p.Run)
	}

	n.must(errors.Join(os.Remove(filepath.Join(n.dir, "a.end")), os.Remove(filepath.Join(n.dir, "a.stdout.0"))))
	again := n.start("a")
	n.startWithAnotherBuild("d")
	n.restart()
	n.wantControl("a", again)
}

func TestADeadSupervisorLosesOnlyItsOwnTasks(t *testing.T) {
	for victim, survivor := range map[string]string{"retired": "current", "current": "retired"} {
		t.Run(victim, func(t *testing.T) {
			n := newNode(t)
			runs := map[string]Run{"retired": n.startWithAnotherBuild("retired")}
			n.restart()
			runs["current"] = n.start("current")
			n.must(syscall.Kill(supervisorOf(runs[victim]), syscall.SIGKILL))
			n.wantLost(victim)
			n.wantControl(survivor, runs[survivor])
			n.end(survivor)
			n.wantExit(survivor)
		})
	}
}

func TestAStoppedRetiredSupervisorKeepsItsTasksAndHoldsUpNoOther(t *testing.T) {
	n := newNode(t)
	a := n.startWithAnotherBuild("a")
	n.startWithAnotherBuild("b")
	old := supervisorOf(a)
	n.must(syscall.Kill(old, syscall.SIGSTOP))
	defer func() { _ = syscall.Kill(old, syscall.SIGCONT) }()

	n.restart()
	n.wantControl("c", n.start("c"))
	n.end("b")
	n.wantExit("b")
	n.must(n.find("a").Signal(syscall.SIGHUP))
	n.must(syscall.Kill(old, syscall.SIGCONT))
	n.awaitLog("a", "up\nhup\n")
	n.wantControl("a", a)
}

func TestTasksStayUnderControlWhileNoNewSupervisorCanStart(t *testing.T) {
	n := newNode(t)
	a := n.startWithAnotherBuild("a")
	// Like a full disk, this keeps the new socket from being made.
	obstacle := filepath.Join(n.dir, socketFile+".next")
	n.must(os.MkdirAll(filepath.Join(obstacle, "x"), 0o700))
	n.restart()
	n.wantControl("a", a)
	if _, err := n.client.Start(task(n.dir, "b")); !errors.Is(err, ErrUnreachable) || !strings.Contains(err.Error(), "another build") {
		t.Errorf("starting a task on the old supervisor gave %v", err)
	}

	n.must(os.RemoveAll(obstacle))
	if b := n.start("b"); supervisorOf(b) == supervisorOf(a) {
		t.Error("the old supervisor started a new task")
	}
	n.wantControl("a", a)
}

func TestTheSocketComesBackAfterARetiredSupervisorRemovedIt(t *testing.T) {
	n := newNode(t)
	n.startWithAnotherBuild("a")
	n.restart()
	b := n.start("b")
	n.must(os.Remove(filepath.Join(n.dir, socketFile))) // as the first release does when it exits
	n.end("a")
	n.restart()
	n.wantExit("a")
	n.wantControl("b", b)
}
