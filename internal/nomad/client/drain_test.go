//go:build linux

package client_test

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
)

// startDraining runs a server with ACLs on, and a client that holds no token and drains on SIGTERM.
func startDraining(t *testing.T, drain string) (*site, *agenttest.Agent, *agenttest.Process) {
	t.Parallel()
	s, dirs := newSite(t)
	server := agenttest.StartNomad(t, agenttest.NomadACL)
	server.BootstrapNomad()
	client := agenttest.NewNomadProcess(t, agenttest.NomadClient, agenttest.NomadACL, dirs, agenttest.ServedBy(server.API),
		`leave_on_terminate = true`, `client { max_kill_timeout = "1s", drain_on_shutdown { `+drain+` } }`)
	client.Start()
	s.server, s.client, s.nomad = server.API, client.API, server.Nomad(agenttest.Root)
	return s, server, client
}

// keepRunning submits a job that idles, and returns its allocation and process.
func (s *site) keepRunning(job, settings string) (*api.Allocation, int) {
	s.Helper()
	s.submit(job, settings, sh("main", "echo $$ > pid; "+idle))
	a := s.reaches(job, "running")
	return a, s.pids(a, "main/pid", 1)[0]
}

func (s *site) exits(client *agenttest.Process) {
	s.Helper()
	s.eventually("the agent to exit", func() bool { return !client.Running() })
	wantEqual(s.T, "the exit code", client.Wait(), 0)
}

func TestALeavingClientDrainsItself(t *testing.T) {
	s, _, client := startDraining(t, "ignore_system_jobs = true")
	_, web := s.keepRunning("web", service)
	_, logs := s.keepRunning("logs", `type = "system"`)
	s.submit("work", batch, sh("main", "until [ -e finish ]; do sleep 0.05; done"))
	work := s.reaches("work", "running")

	client.Signal(syscall.SIGTERM)
	s.ends("web", "complete")
	wantEqual(t, "the agent waits for the batch job", client.Running(), true)
	must(t, os.WriteFile(s.path(work, "main/finish"), nil, 0o644))
	s.exits(client)
	wantEqual(t, "the batch allocation's desired status", s.ends("work", "complete").DesiredStatus, "run")
	wantEqual(t, "the service runs", alive(web), false)
	wantEqual(t, "the system job runs", alive(logs), true)
	n := s.node()
	wantEqual(t, "the drain", n.LastDrain.Status, api.DrainStatusComplete)
	wantEqual(t, "the eligibility", n.SchedulingEligibility, api.NodeSchedulingIneligible)
}

func TestADrainOnShutdownStopsWhatIsLeft(t *testing.T) {
	for name, drain := range map[string]string{"by force": "force = true", "at the deadline": `deadline = "300ms"`} {
		t.Run(name, func(t *testing.T) {
			s, _, client := startDraining(t, drain)
			_, work := s.keepRunning("work", batch)
			_, logs := s.keepRunning("logs", `type = "system"`)
			client.Signal(syscall.SIGTERM)
			s.exits(client)
			wantEqual(t, "a task runs", alive(work) || alive(logs), false)
		})
	}
}

func TestADrainOnShutdownKeepsAnEarlierDeadline(t *testing.T) {
	s, _, client := startDraining(t, "")
	a, work := s.keepRunning("work", batch)
	_, err := s.nomad.Nodes().UpdateDrain(a.NodeID, &api.DrainSpec{Deadline: 2 * time.Second}, false, nil)
	must(t, err)
	client.Signal(syscall.SIGTERM)
	s.exits(client)
	wantEqual(t, "the task runs", alive(work), false)
}

func TestADrainOnShutdownGivesUpWithoutServers(t *testing.T) {
	s, server, client := startDraining(t, `deadline = "1ms"`)
	_, web := s.keepRunning("web", service)
	must(t, server.Close())
	client.Signal(syscall.SIGTERM)
	s.exits(client)
	wantIn(t, client.Log.String(), "the node was not drained")
	wantEqual(t, "the task runs", alive(web), true)
}

func TestOnlyALeaveDrains(t *testing.T) {
	s, _, client := startDraining(t, "force = true")
	_, web := s.keepRunning("web", service)
	s.server.Do(agenttest.Root, "PUT", "/v1/muster/node/drain", api.DrainSpec{}).Want(404)
	client.Signal(syscall.SIGINT)
	s.exits(client)
	wantEqual(t, "the task runs", alive(web), true)
	wantEqual(t, "the eligibility", s.node().SchedulingEligibility, api.NodeSchedulingEligible)
}

func TestAnAgentWithBothAPIsDrainsThroughItsOwnServer(t *testing.T) {
	t.Parallel()
	s, dirs := newSite(t)
	a, scheduler := agenttest.StartBoth(t, "", agenttest.NomadClient+"\n"+dirs+"\nclient { drain_on_shutdown {} }")
	s.server, s.client, s.nomad = scheduler, scheduler, scheduler.Nomad("")
	_, web := s.keepRunning("web", service)
	must(t, a.Leave())
	wantEqual(t, "the task runs", alive(web), false)
}

func TestANodeThatDrainedItselfTakesWorkAgainAfterARestart(t *testing.T) {
	s, _, client := startDraining(t, "")
	first, _ := s.keepRunning("web", service)
	client.Signal(syscall.SIGTERM)
	s.exits(client)
	client.Start()
	s.await("web", "run again", func(a *api.Allocation) bool { return a.ID != first.ID && a.ClientStatus == "running" })
	wantEqual(t, "the drain", s.node().LastDrain.Status, api.DrainStatusComplete)
}

func TestASecondSignalEndsTheWaitAndARestartCancelsTheDrain(t *testing.T) {
	s, _, client := startDraining(t, "")
	_, work := s.keepRunning("work", batch)
	client.Signal(syscall.SIGTERM)
	s.eventually("the drain to start", func() bool { return s.node().Drain })
	client.Signal(syscall.SIGTERM)
	s.exits(client)
	client.Start()
	s.eventually("the node to be eligible", func() bool { return s.node().SchedulingEligibility == api.NodeSchedulingEligible })
	wantEqual(t, "the drain", s.node().LastDrain.Status, api.DrainStatusCanceled)
	wantEqual(t, "the task runs", alive(work), true)
}
