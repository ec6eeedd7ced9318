//go:build linux

package client_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
)

const notes = "alloc/data/notes"

// note is a command that adds a line to notes.
func note(line string) string { return "echo " + line + " >> $NOMAD_ALLOC_DIR/data/notes; " }

// awaitNote is a command that waits for a line.
func awaitNote(line string) string {
	return "until grep -qs " + line + " $NOMAD_ALLOC_DIR/data/notes; do sleep 0.02; done; "
}

// onStop is a command that has the task note a line and exit, when it is asked to stop.
func onStop(line string) string { return "trap '" + note(line) + "exit' INT; " }

func lifecycleBlock(name string, sidecar bool) string {
	return fmt.Sprintf("lifecycle {\nhook = %q\nsidecar = %v\n}", name, sidecar)
}

func TestTasksStartAndStopInTheOrderOfTheirLifecycle(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.submit("j", batch,
		sh("last", note("poststop"), lifecycleBlock("poststop", false)),
		sh("after", awaitNote("main")+note("poststart"), lifecycleBlock("poststart", false)),
		sh("main", note("main")+awaitNote("poststart")),
		sh("side", onStop("sidecar-stops")+note("sidecar")+loop, lifecycleBlock("prestart", true)),
		sh("before", awaitNote("sidecar")+"sleep 0.1; "+note("prestart"), lifecycleBlock("prestart", false)))
	a := s.ends("j", "complete")
	wantEqual(t, "notes", s.read(a, notes), "sidecar\nprestart\nmain\npoststart\nsidecar-stops\npoststop\n")
	wantIn(t, eventLog(a, "main"), "Received", "Task Setup: Building Task Directory", "Started", "Terminated: Exit Code: 0")
	wantIn(t, eventLog(a, "side"), "Main Tasks Dead", "Killing: Sent interrupt. Waiting 5s", "Killed")
}

func TestAFailureStopsTheSiblingsAndStillRunsPoststop(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.submit("early", batch, once, sh("before", "exit 3", lifecycleBlock("prestart", false)), sh("main", note("main")), sh("last", note("poststop"), lifecycleBlock("poststop", false)))
	s.submit("late", batch, once, sh("bad", awaitNote("up")+"exit 1"), sh("good", note("up")+idle))
	s.submit("led", batch, sh("leader", awaitNote("up"), "leader = true"), sh("follower", note("up")+idle))

	a := s.ends("early", "failed")
	wantEqual(t, "notes", s.read(a, notes), "poststop\n")
	wantIn(t, eventLog(a, "before"), "Exit Code: 3", "Not Restarting: Policy allows no restarts")
	a = s.ends("late", "failed")
	wantIn(t, eventLog(a, "good"), `Sibling Task Failed: Task's sibling "bad" failed`, "Signal: 2", "Killed")
	wantEqual(t, "the sibling failed", a.TaskStates["good"].Failed, false)
	wantIn(t, eventLog(s.ends("led", "complete"), "follower"), "Leader Task Dead", "Killed")
}

func TestTheRestartPolicyCountsEveryExitOfAService(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.submit("j", service, quickly, "reschedule {\nattempts = 0\nunlimited = false\n}", sh("main", "echo run"))
	s.submit("lost", batch, "reschedule { attempts = 0 }", strings.Replace(sh("main", ""), "/bin/sh", "no-such-program", 1))
	a := s.ends("j", "failed")
	wantEqual(t, "restarts", a.TaskStates["main"].Restarts, 2)
	wantEqual(t, "log", s.read(a, "alloc/logs/main.stdout.0"), "run\nrun\nrun\n")
	wantEqual(t, "events kept", len(a.TaskStates["main"].Events), 10)
	wantIn(t, eventLog(a, "main"), "Exceeded allowed attempts 2")
	wantIn(t, eventLog(s.ends("lost", "failed"), "main"), `Driver Failure: found no executable file "no-such-program"`, "Error was unrecoverable")
}

func TestAStopEndsEveryProcessOfTheTaskAndNoOther(t *testing.T) {
	t.Parallel()
	s := start(t, `client { max_kill_timeout = "200ms" }`)
	const record = "echo $! >> local/pids; "
	script := "trap 'echo asked' TERM; sleep 600 & " + record + "(setsid sleep 600 & " + record + "); (env -i sleep 600 & " + record + "); echo $$ >> local/pids; " + loop
	s.submit("doomed", service, sh("main", script, `kill_signal = "SIGTERM"`, `kill_timeout = "5m"`))
	s.submit("spared", service, sh("main", script))
	a := s.reaches("doomed", "running")
	doomed, spared := s.pids(a, "main/local/pids", 4), s.pids(s.reaches("spared", "running"), "main/local/pids", 4)

	var usage api.AllocResourceUsage
	s.get("/v1/client/allocation/" + a.ID + "/stats").Into(&usage)
	for _, pid := range doomed {
		if usage.Tasks["main"].Pids[fmt.Sprint(pid)] == nil || usage.ResourceUsage.MemoryStats.RSS == 0 {
			t.Errorf("process %d is not measured in %+v", pid, usage.Tasks["main"])
		}
	}

	s.stop("doomed")
	wantIn(t, eventLog(s.ends("doomed", "complete"), "main"), "Waiting 200ms before force killing", "Exit Code: 137, Signal: 9", "Killed")
	wantEqual(t, "any process of the stopped task lives", slices.ContainsFunc(doomed, alive), false)
	wantEqual(t, "processes of the other task", len(slices.DeleteFunc(spared, func(pid int) bool { return !alive(pid) })), 4)
}

func TestRestartAndSignal(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.submit("j", service, once, sh("before", note("prestart"), lifecycleBlock("prestart", false)), sh("main", "trap '"+note("usr1")+"' USR1; "+note("main")+loop))
	a := s.awaitEvent("j", "main", "Started") // the allocation runs from its prestart task on
	s.holds(a, notes, "prestart\nmain\n")
	path := "/v1/client/allocation/" + a.ID

	s.put(path+"/signal", api.AllocSignalRequest{Signal: "sigusr1"}).Want(200)
	s.holds(a, notes, "prestart\nmain\nusr1\n")
	s.put(path+"/signal", api.AllocSignalRequest{Signal: "SIGNOPE"}).Want(400, "not a signal")
	s.put(path+"/restart", api.AllocationRestartRequest{TaskName: "before"}).Want(409, "Task not running")
	s.put(path+"/restart", api.AllocationRestartRequest{TaskName: "other"}).Want(400, "unknown task")
	s.put(path+"/restart", nil).Want(200)
	s.holds(a, notes, "prestart\nmain\nusr1\nmain\n")
	s.await("j", "running again", func(a *api.Allocation) bool { return strings.Count(eventLog(a, "main"), "Started") == 2 })
	s.put(path+"/restart", api.AllocationRestartRequest{AllTasks: true}).Want(200)
	s.holds(a, notes, "prestart\nmain\nusr1\nmain\nprestart\nmain\n")
	s.await("j", "restarted twice", func(a *api.Allocation) bool { return a.ClientStatus == "running" && a.TaskStates["main"].Restarts == 2 })
}

func TestANewAllocationWaitsForTheOneThatItDisplaces(t *testing.T) {
	t.Parallel()
	const port = "network {\nport \"p\" { static = 24680 }\n}\n" // nothing binds it
	for name, shared := range map[string]struct{ group, task string }{"a port": {group: port}, "memory": {task: "resources { memory = 3000 }"}} {
		t.Run(name, func(t *testing.T) {
			s := start(t)
			s.submit("old", service, shared.group, sh("main", "trap '"+awaitNote("go")+"exit' INT; "+note("up")+loop, shared.task, `kill_timeout = "30s"`))
			old := s.reaches("old", "running")
			s.holds(old, notes, "up\n")
			s.stop("old")
			s.submit("new", service, shared.group, sh("main", idle, shared.task))
			s.submit("bystander", service, sh("main", idle))
			s.reaches("bystander", "running")
			wantEqual(t, "status", s.awaitEvent("new", "main", "Waiting for stopping allocations").ClientStatus, "pending")

			s.stop("new")
			wantEqual(t, "it ran", s.ends("new", "complete").TaskStates["main"].StartedAt, time.Time{})
			s.submit("newer", service, shared.group, sh("main", idle, shared.task))
			s.awaitEvent("newer", "main", "Waiting for stopping allocations")
			must(t, os.WriteFile(s.path(old, notes), []byte("go\n"), 0o644))
			started := s.reaches("newer", "running").TaskStates["main"].StartedAt
			wantEqual(t, "it started first", started.Before(s.ends("old", "complete").TaskStates["main"].FinishedAt), false)
		})
	}
}

func TestAStickyDiskGoesToTheSuccessor(t *testing.T) {
	t.Parallel()
	s := start(t, `client { gc_max_allocs = 1 }`)
	deploy := func(version string) {
		s.submit("j", service, "ephemeral_disk { sticky = true }", sh("main", "echo "+version+" >> local/own; "+note(version)+idle))
	}
	deploy("one")
	first := s.reaches("j", "running")
	s.holds(first, notes, "one\n")
	deploy("two")
	second := s.await("j", "replaced", func(a *api.Allocation) bool { return a.ID != first.ID })
	s.holds(second, notes, "one\ntwo\n")
	s.holds(second, "main/local/own", "one\ntwo\n")
}

func TestEndedAllocationsAreCollected(t *testing.T) {
	t.Parallel()
	s := start(t, `client { gc_max_allocs = 3, gc_interval = "50ms" }`)
	gone := func(a *api.Allocation) func() bool {
		return func() bool { _, err := os.Stat(s.path(a, "")); return os.IsNotExist(err) }
	}
	s.submit("live", service, sh("main", idle))
	live := s.reaches("live", "running")
	var ended []*api.Allocation
	for _, name := range []string{"a", "b", "c"} {
		s.submit(name, batch, sh("main", "echo x > secrets/x; mkdir -p local/d/e; chmod 500 local/d"))
		ended = append(ended, s.ends(name, "complete"))
	}
	s.eventually("the oldest to go", gone(ended[0]))
	wantEqual(t, "a secret after the end", s.read(ended[1], "main/secrets/x"), "")
	wantEqual(t, "the next is gone", gone(ended[1])(), false)

	s.get("/v1/client/allocation/"+live.ID+"/gc").Want(409, "not eligible")
	s.get("/v1/client/allocation/" + ended[1].ID + "/gc").Want(200)
	wantEqual(t, "the named one is gone", gone(ended[1])(), true)
	s.put("/v1/system/gc", nil).Want(200)
	s.eventually("the one that the servers forgot to go", gone(ended[2]))
	s.get("/v1/client/gc").Want(200)
	wantEqual(t, "the running one is gone", gone(live)(), false)
}
