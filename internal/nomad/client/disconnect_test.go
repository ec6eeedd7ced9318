//go:build linux

package client_test

import (
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
)

const (
	quickHeartbeats = `server { min_heartbeat_ttl = "500ms", heartbeat_grace = "2s", failover_heartbeat_ttl = "3s" }`
	tellPID         = "echo $$ > local/pid; " + idle
	listedService   = "service {\nname = \"web\"\nprovider = \"nomad\"\n}\n"
)

func (s *site) allocation(id string) *api.Allocation {
	a, _, err := s.nomad.Allocations().Info(id, nil)
	must(s.T, err)
	return a
}

func (s *site) awaitStatus(a *api.Allocation, status string) {
	s.Helper()
	s.eventually(a.Name+" to be "+status, func() bool { return s.allocation(a.ID).ClientStatus == status })
}

func (s *site) awaitListed(want ...*api.Allocation) {
	s.Helper()
	s.eventually("the service's instances", func() bool {
		listed, _, err := s.nomad.Services().Get("web", nil)
		return err == nil && len(listed) == len(want) && (len(want) == 0 || listed[0].AllocID == want[0].ID)
	})
}

func TestAnOriginalThatComesBackTakesOverFromItsReplacement(t *testing.T) {
	t.Parallel()
	o := startOutage(t, quickHeartbeats)
	o.submit("j", service, "disconnect {\nlost_after = \"1h\"\nreconcile = \"keep_original\"\n}", listedService, sh("main", tellPID))
	original := o.reaches("j", "running")
	pid := o.pids(original, "main/local/pid", 1)[0]
	other, dirs := newSite(t)
	agenttest.NewNomadProcess(t, agenttest.NomadClient, dirs, agenttest.ServedBy(o.server)).Start()

	o.clientAgent.Signal(syscall.SIGSTOP)
	o.awaitStatus(original, "unknown")
	replacement := o.await("j", "replaced", func(a *api.Allocation) bool { return a.ID != original.ID && a.ClientStatus == "running" })
	otherPID := other.pids(replacement, "main/local/pid", 1)[0]
	o.awaitListed(replacement)
	o.serverAgent.Kill()
	o.startServer()
	o.server.Do("", "PUT", "/v1/system/gc", nil).Want(http.StatusOK)
	o.server.Do("", "GET", "/v1/node/"+original.NodeID, nil).Want(http.StatusOK, `"Status":"disconnected"`)

	o.clientAgent.Signal(syscall.SIGCONT)
	o.awaitStatus(replacement, "complete")
	o.awaitStatus(original, "running")
	o.awaitListed(original)
	wantEqual(t, "which tasks run", [2]bool{alive(pid), alive(otherPID)}, [2]bool{true, false})
	wantEqual(t, "reconnections", strings.Count(eventLog(o.allocation(original.ID), "main"), "Reconnected: Client reconnected"), 1)
	o.server.Do("", "GET", "/v1/job/j/evaluations", nil).Want(http.StatusOK, `"TriggeredBy":"reconnect"`)
}

func TestLostAfterOutlastsARestore(t *testing.T) {
	t.Parallel()
	o := startOutage(t, quickHeartbeats)
	o.submit("j", service, `disconnect { lost_after = "3s" }`, sh("main", tellPID))
	a := o.reaches("j", "running")
	pid := o.pids(a, "main/local/pid", 1)[0]
	o.clientAgent.Kill()
	o.awaitStatus(a, "unknown")
	o.server.Do("", "PUT", "/v1/operator/snapshot", o.snapshot()).Want(http.StatusOK)
	o.awaitStatus(a, "lost")
	o.server.Do("", "GET", "/v1/node/"+a.NodeID, nil).Want(http.StatusOK, `"Status":"down"`)
	o.server.Do("", "GET", "/v1/job/j/evaluations", nil).Want(http.StatusOK, `"TriggeredBy":"max-disconnect-timeout"`)
	o.clientAgent.Start()
	o.eventually("the lost task to end", func() bool { return !alive(pid) })
}

func TestStopOnClientAfterHoldsAcrossAgents(t *testing.T) {
	t.Parallel()
	o := startOutage(t, `server { min_heartbeat_ttl = "500ms" }`)
	o.submit("j", batch, `disconnect { stop_on_client_after = "4s" }`, sh("main", tellPID))
	o.submit("other", service, sh("main", tellPID))
	a := o.reaches("j", "running")
	pid := o.pids(a, "main/local/pid", 1)[0]
	otherPID := o.pids(o.reaches("other", "running"), "main/local/pid", 1)[0]
	o.serverAgent.Kill()
	o.clientAgent.Kill()
	o.clientAgent.Start()
	o.eventually("the task to end", func() bool { return !alive(pid) })
	wantEqual(t, "another group's task runs", alive(otherPID), true)

	o.startServer()
	o.await("j", "run again", func(next *api.Allocation) bool {
		return next.PreviousAllocation == a.ID && next.ClientStatus == "running"
	})
	stopped := o.allocation(a.ID)
	wantIn(t, stopped.ClientStatus+" "+stopped.DesiredDescription+eventLog(stopped, "main"), "lost", "stop_on_client_after", "out of reach for 4s")
}
