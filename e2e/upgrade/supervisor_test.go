//go:build release && linux

package upgrade_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/prometheus/procfs"

	"muster/internal/agent/agenttest"
	"muster/internal/nomad/jobspec"
)

// A taskNode is a client that changes its version, and a server of the last release.
type taskNode struct {
	*testing.T
	dir    string
	client *agenttest.Process
	nomad  *nomad.Client
	tasks  []*runningTask
}

// A runningTask logs one line when it starts, and one for each SIGHUP.
type runningTask struct {
	job             string
	alloc           *nomad.Allocation
	pid, supervisor int
	log             string
}

const hangUpLogger = `
job %q {
  group "g" {
    task "main" {
      driver = %q
      config {
        command = "/bin/sh"
        args    = ["-c", "trap 'echo hup' HUP; echo up; while :; do sleep 0.05; done", "${NOMAD_ALLOC_ID}"]
      }
    }
  }
}`

func newTaskNode(t *testing.T) *taskNode {
	dir, err := os.MkdirTemp("", "muster-upgrade-") // not t.TempDir, which tasks of other users cannot enter
	n := &taskNode{T: t, dir: dir}
	n.must(err)
	t.Cleanup(func() {
		agenttest.UnmountSecrets(t, dir)
		_ = os.RemoveAll(dir)
	})
	n.must(os.Chmod(dir, 0o711))

	server := agenttest.NewNomadProcess(t, agenttest.NomadServer)
	server.Binary = agenttest.Release(t)
	server.Start()
	server.AwaitLeader()
	n.nomad = server.Nomad("")
	dirs := fmt.Sprintf(`client { state_dir = %q, alloc_dir = %q }`, filepath.Join(dir, "state"), filepath.Join(dir, "alloc"))
	n.client = agenttest.NewNomadProcess(t, agenttest.NomadClient, dirs, agenttest.ServedBy(server.API))
	t.Cleanup(func() {
		n.client.Kill()
		for _, task := range n.tasks { // only a failure leaves any
			for _, process := range n.processesOf(task) {
				_ = syscall.Kill(process.PID, syscall.SIGKILL)
			}
		}
	})
	return n
}

func (n *taskNode) must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

// runAs restarts the client's agent as that binary, and checks every task.
func (n *taskNode) runAs(binary string) {
	n.Helper()
	if n.client.Running() {
		n.client.Signal(syscall.SIGTERM)
		n.client.Wait()
	}
	n.client.Binary = binary
	n.client.Start()
	for _, task := range n.tasks {
		n.check(task)
	}
}

// processesOf returns the first process of each run of the task.
func (n *taskNode) processesOf(task *runningTask) (found []procfs.ProcStat) {
	all, err := procfs.AllProcs()
	n.must(err)
	for _, process := range all {
		args, _ := process.CmdLine()
		if stat, err := process.Stat(); err == nil && stat.Session == stat.PID && slices.Contains(args, task.alloc.ID) {
			found = append(found, stat)
		}
	}
	return found
}

func (n *taskNode) awaitLog(task *runningTask, line string) {
	n.Helper()
	task.log += line
	agenttest.Eventually(n.T, fmt.Sprintf("%s to log %q", task.job, task.log), func() bool {
		text, _ := os.ReadFile(filepath.Join(n.dir, "alloc", task.alloc.ID, "alloc/logs/main.stdout.0"))
		return string(text) == task.log
	})
}

func (n *taskNode) awaitStatus(task *runningTask, status string) {
	n.Helper()
	agenttest.Eventually(n.T, task.job+" to be "+status, func() bool {
		stubs, _, err := n.nomad.Jobs().Allocations(task.job, true, nil)
		if err != nil || len(stubs) != 1 || stubs[0].ClientStatus != status {
			return false
		}
		task.alloc, _, err = n.nomad.Allocations().Info(stubs[0].ID, nil)
		return err == nil
	})
	if restarts := task.alloc.TaskStates["main"].Restarts; restarts != 0 {
		n.Fatalf("%s was restarted %d times", task.job, restarts)
	}
}

// start runs a task with each driver.
func (n *taskNode) start(name string) (started []*runningTask) {
	n.Helper()
	for _, driver := range []string{"raw_exec", "exec"} {
		task := &runningTask{job: name + "-" + driver}
		job, err := jobspec.Parse(jobspec.Input{Source: fmt.Appendf(nil, hangUpLogger, task.job, driver)})
		n.must(err)
		_, _, err = n.nomad.Jobs().Register(job, nil)
		n.must(err)
		n.awaitStatus(task, "running")
		n.tasks = append(n.tasks, task)
		n.awaitLog(task, "up\n")
		process := n.processesOf(task)[0]
		task.pid, task.supervisor = process.PID, process.PPID
		started = append(started, task)
	}
	return started
}

// check wants the task to be the same process, which takes signals and commands and whose output is logged.
func (n *taskNode) check(task *runningTask) {
	n.Helper()
	allocs := n.nomad.Allocations()
	var usage *nomad.AllocResourceUsage
	agenttest.Eventually(n.T, "the client to answer for "+task.job, func() bool {
		var err error
		usage, err = allocs.Stats(task.alloc, nil)
		return err == nil && usage.Tasks["main"] != nil
	})
	// The release's agent counts only the processes of the supervisor that it talks to.
	if n.client.Binary == "" && usage.ResourceUsage.MemoryStats.RSS+usage.ResourceUsage.MemoryStats.Usage == 0 {
		n.Errorf("%s uses no memory", task.job)
	}
	n.must(allocs.Signal(task.alloc, nil, "main", "SIGHUP"))
	n.awaitLog(task, "hup\n")
	var out bytes.Buffer
	code, err := allocs.Exec(n.Context(), task.alloc, "main", false, []string{"/bin/echo", "in"}, strings.NewReader(""), &out, &out, nil, nil)
	if err != nil || code != 0 || out.String() != "in\n" {
		n.Errorf("a command in %s gave %d, %q, %v", task.job, code, &out, err)
	}
	if found := n.processesOf(task); len(found) != 1 || found[0].PID != task.pid {
		n.Fatalf("%s runs as %v, want only PID %d", task.job, found, task.pid)
	}
}

func (n *taskNode) stop(tasks ...*runningTask) {
	n.Helper()
	for _, task := range tasks {
		_, _, err := n.nomad.Jobs().Deregister(task.job, false, nil)
		n.must(err)
		n.awaitStatus(task, "complete")
		if found := n.processesOf(task); len(found) > 0 {
			n.Fatalf("%s still runs as %v", task.job, found)
		}
		n.tasks = slices.DeleteFunc(n.tasks, func(other *runningTask) bool { return other == task })
	}
}

func (n *taskNode) awaitExit(supervisor int) {
	n.Helper()
	agenttest.Eventually(n.T, fmt.Sprint("supervisor ", supervisor, " to exit"), func() bool {
		_, err := os.Readlink(fmt.Sprintf("/proc/%d/cwd", supervisor))
		return err != nil
	})
}

func TestTasksOutliveAnUpgradeAndADowngradeOfTheirClient(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("the exec driver needs root")
	}
	t.Parallel()
	const thisBuild = ""
	n := newTaskNode(t)
	n.runAs(agenttest.Release(t))
	old, brief := n.start("old"), n.start("brief")

	n.runAs(thisBuild)
	upgraded := n.start("upgraded")
	if upgraded[0].supervisor == old[0].supervisor {
		t.Fatal("the release's supervisor started a task for this build")
	}

	n.runAs(agenttest.Release(t))
	n.stop(brief...)
	downgraded := n.start("downgraded")

	n.runAs(thisBuild)
	n.stop(old...)
	n.awaitExit(old[0].supervisor)

	// The release's supervisor removed the socket's name as it exited.
	n.runAs(agenttest.Release(t))
	n.stop(slices.Concat(upgraded, downgraded)...)
	n.client.Kill()
	n.awaitExit(upgraded[0].supervisor)
}
