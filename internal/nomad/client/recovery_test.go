//go:build linux

package client_test

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
)

// serves waits until the client's agent answers for an allocation.
func (s *site) serves(a *api.Allocation) {
	s.Helper()
	s.eventually("the client to answer", func() bool {
		reply, err := http.Get(s.client.URL() + "/v1/client/allocation/" + a.ID + "/stats")
		return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
	})
}

func parentOf(t *testing.T, pid int) int {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	must(t, err)
	parent, err := strconv.Atoi(strings.Fields(string(stat))[3])
	must(t, err)
	return parent
}

func TestTasksOutliveTheirAgent(t *testing.T) {
	t.Parallel()
	s, _, client := startApart(t)
	s.submit("keeps", service, sh("main", "echo $$ >> local/pids; "+awaitNote("go")+"echo unwatched; "+idle))
	s.submit("ends", batch, once, sh("main", note("run")+"echo $$ >> local/pids; "+awaitNote("go")+"exit 7"))
	keeps, ends := s.reaches("keeps", "running"), s.reaches("ends", "running")
	pid, short := s.pids(keeps, "main/local/pids", 1)[0], s.pids(ends, "main/local/pids", 1)[0]
	supervisor := parentOf(t, pid)

	client.Kill()
	for _, a := range []*api.Allocation{keeps, ends} {
		must(t, os.WriteFile(s.path(a, notes), []byte("go\n"), 0o644))
	}
	s.holds(keeps, "alloc/logs/main.stdout.0", "unwatched\n")
	s.eventually("the batch task to exit", func() bool { return !alive(short) })
	client.Start()
	wantIn(t, eventLog(s.ends("ends", "failed"), "main"), "Exit Code: 7")
	wantEqual(t, "notes", s.read(ends, notes), "go\n")

	s.serves(keeps)
	client.Signal(syscall.SIGTERM)
	wantEqual(t, "the agent's exit code", client.Wait(), 0)
	client.Start()
	s.serves(keeps)
	wantEqual(t, "the task lives", alive(pid), true)
	s.stop("keeps")
	wantEqual(t, "restarts", s.ends("keeps", "complete").TaskStates["main"].Restarts, 0)
	wantEqual(t, "the task lives", alive(pid), false)

	client.Kill()
	s.eventually("the idle supervisor to exit", func() bool { return !alive(supervisor) })
}

func TestTheTasksOfADeadSupervisorAreEndedBeforeTheyRestart(t *testing.T) {
	t.Parallel()
	for _, agentToo := range []bool{false, true} {
		t.Run(fmt.Sprint("agent too: ", agentToo), func(t *testing.T) {
			s, _, client := startApart(t)
			s.submit("j", service, quickly, sh("main", "(setsid sleep 600 & echo $! >> local/pids); echo $$ >> local/pids; "+idle))
			a := s.reaches("j", "running")
			first := s.pids(a, "main/local/pids", 2)
			supervisor := parentOf(t, first[1])
			if agentToo {
				client.Kill()
			}
			must(t, syscall.Kill(supervisor, syscall.SIGKILL))
			if agentToo {
				client.Start()
			}
			s.pids(a, "main/local/pids", 4)
			wantEqual(t, "a process of the first run lives", slices.ContainsFunc(first, alive), false)
			wantIn(t, eventLog(s.awaitEvent("j", "main", "Restarting"), "main"), "ended with the node or with its supervisor")
		})
	}
}

func TestAFinishedTaskIsNotRunAgainWithoutSupervisorOrServers(t *testing.T) {
	t.Parallel()
	s, server, client := startApart(t)
	s.submit("j", batch, sh("main", note("run")+"echo $$ >> local/pids; "+awaitNote("go")), sh("other", idle))
	a := s.reaches("j", "running")
	pid := s.pids(a, "main/local/pids", 1)[0]
	supervisor := parentOf(t, pid)
	must(t, server.Close())

	// Nobody but the supervisor sees it finish, and then that dies too.
	client.Kill()
	must(t, os.WriteFile(s.path(a, notes), []byte("go\n"), 0o644))
	s.eventually("the exit to be on disk", func() bool {
		runs, _ := os.ReadDir(s.supervisorDir() + "/runs")
		return slices.ContainsFunc(runs, func(e os.DirEntry) bool {
			text, _ := os.ReadFile(s.supervisorDir() + "/runs/" + e.Name())
			return strings.Count(string(text), "\n") == 2
		})
	})
	must(t, syscall.Kill(supervisor, syscall.SIGKILL))
	client.Start()
	s.serves(a)
	s.client.Do("", "PUT", "/v1/client/allocation/"+a.ID+"/restart", `{"TaskName": "main"}`).Want(409, "Task not running")
	client.Signal(syscall.SIGTERM)
	client.Wait()
	wantEqual(t, "notes", s.read(a, notes), "go\n")
}

func TestUnderDevTasksEndWithTheAgent(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		s, dirs := newSite(t)
		p := agenttest.NewNomadProcess(t, agenttest.NomadClient, dirs)
		p.Args = append(p.Args, "-dev")
		p.Start()
		p.AwaitLeader()
		s.nomad = p.Nomad("")
		s.submit("j", service, sh("main", onStop("asked")+"echo $$ >> local/pids; "+loop))
		a := s.reaches("j", "running")
		pid := s.pids(a, "main/local/pids", 1)[0]
		p.Signal(signal)
		s.eventually("the task to end", func() bool { return !alive(pid) })
		wantEqual(t, "notes", s.read(a, notes), "asked\n")
		p.Wait()
	}
}

func TestNodeMetadataOutlastsTheAgent(t *testing.T) {
	t.Parallel()
	s, _, client := startApart(t)
	s.submit("first", batch, sh("main", "true"))
	a := s.ends("first", "complete")
	s.put("/v1/client/metadata", api.NodeMetaApplyRequest{Meta: map[string]*string{"a b": new("x")}}).Want(400, "no metadata key")
	s.put("/v1/client/metadata", api.NodeMetaApplyRequest{Meta: map[string]*string{"big": new(strings.Repeat("x", 200<<10))}}).Want(400, "at most")
	s.put("/v1/client/metadata", api.NodeMetaApplyRequest{Meta: map[string]*string{"rack": new("r7"), "row": new("2")}}).Want(200)
	s.put("/v1/client/metadata", api.NodeMetaApplyRequest{Meta: map[string]*string{"row": nil}}).Want(200, `"Meta":{"rack":"r7"}`)
	client.Kill()
	client.Start()
	s.serves(a)
	s.submit("picky", batch+"\nconstraint {\nattribute = \"${meta.rack}\"\nvalue = \"r7\"\n}", sh("main", "echo ${meta.rack}"))
	wantEqual(t, "output", s.read(s.ends("picky", "complete"), "alloc/logs/main.stdout.0"), "r7\n")
}

func TestARestartOutlastsTheAgent(t *testing.T) {
	t.Parallel()
	s, _, client := startApart(t)
	s.setVariable("nomad/jobs/j", "one")
	s.submit("j", service, once, sh("main", note("$V")+idle, `shutdown_delay = "2s"`, template("local/env", "V="+ownVariable, "env = true")))
	a := s.reaches("j", "running")
	s.holds(a, notes, "one\n")
	s.setVariable("nomad/jobs/j", "two")
	s.awaitEvent("j", "main", "Waiting for shutdown_delay")
	client.Signal(syscall.SIGTERM)
	client.Wait()
	client.Start()
	s.holds(a, notes, "one\ntwo\n")
}

func TestATemplatesChangeOutlastsTheAgent(t *testing.T) {
	t.Parallel()
	s, _, client := startApart(t)
	s.setVariable("nomad/jobs/j", "one")
	// The longest splay that there is.
	s.submit("j", service, once, sh("main", note("$V")+idle, strings.Replace(template("local/env", "V="+ownVariable, "env = true"), "0s", "2562047h47m16.854775807s", 1)))
	a := s.reaches("j", "running")
	s.holds(a, notes, "one\n")
	s.setVariable("nomad/jobs/j", "two")
	s.holds(a, "main/local/env", "V=two")
	client.Signal(syscall.SIGTERM)
	wantEqual(t, "the agent's exit code", client.Wait(), 0)
	client.Start()
	s.holds(a, notes, "one\ntwo\n")
}

func TestAnIdentityInATemplateOutlastsTheAgent(t *testing.T) {
	t.Parallel()
	s, _, client := startApart(t)
	s.submit("j", service, once, sh("main", note("up")+idle, "identity { env = true }", template("secrets/conf", `{{ env "NOMAD_TOKEN" }}`)))
	a := s.reaches("j", "running")
	s.holds(a, notes, "up\n")
	client.Signal(syscall.SIGTERM)
	client.Wait()
	s.submit("k", batch, sh("main", "sleep 2"))
	client.Start()
	s.ends("k", "complete")
	wantEqual(t, "notes", s.read(a, notes), "up\n")
	s.stop("j")
	wantEqual(t, "the token once the allocation has ended", s.read(s.ends("j", "complete"), "main/private/NOMAD_TOKEN"), "")
}
