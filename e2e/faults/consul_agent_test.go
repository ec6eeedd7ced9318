//go:build faults && linux

package faults_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
	"muster/internal/config"
)

// serveWeb registers an instance of web with n, and returns once it passes. It has a TTL check named ttl.
func (c *cluster) serveWeb(n *node, id, ttl string) {
	web := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	c.t.Cleanup(web.Close)
	check(c.t, n.Client(root).Agent().ServiceRegister(&api.AgentServiceRegistration{ID: id, Name: "web", Checks: api.AgentServiceChecks{
		{CheckID: "ttl", TTL: ttl},
		{HTTP: web.URL, Interval: "1s"},
		{TCP: web.Listener.Addr().String(), Interval: "1s"},
		{AliasNode: c.servers[0].name},
	}}))
	agenttest.Eventually(c.t, "web to pass", func() bool { return renew(n) == nil && c.webPasses() })
}

func renew(n *node) error { return n.Client(root).Agent().UpdateTTL("ttl", "", api.HealthPassing) }

func (c *cluster) webPasses() bool {
	return strings.Contains(c.servers[0].Do(root, "GET", "/v1/health/service/web?passing", nil).Body, `"Service":"web"`)
}

// wantWebPassing fails the test if any check of web leaves passing before the result is called.
func (c *cluster) wantWebPassing() (verify func()) {
	statuses := func() (all []string) {
		checks, _, err := c.servers[0].Client(root).Health().Checks("web", nil)
		check(c.t, err)
		for _, found := range checks {
			all = append(all, fmt.Sprint(found.CheckID, " ", found.Status, " ", found.CreateIndex))
		}
		return all
	}
	want := strings.Join(statuses(), ", ")
	done := make(chan struct{})
	var watching sync.WaitGroup
	watching.Go(func() {
		for !c.t.Failed() {
			if got := strings.Join(statuses(), ", "); got != want {
				c.t.Errorf("web's checks are %q, want %q", got, want)
			}
			select {
			case <-done:
				return
			case <-time.After(5 * time.Millisecond):
			}
		}
	})
	verify = sync.OnceFunc(func() {
		close(done)
		watching.Wait()
	})
	c.t.Cleanup(verify)
	return verify
}

// restartClient ends the client with signal, and returns once the next one has compared its entries with the catalog.
func (c *cluster) restartClient(signal syscall.Signal) {
	c.client.Signal(signal)
	c.client.Wait()
	c.client.Start()
	c.client.AwaitLeader()
	agenttest.Eventually(c.t, "the sync", func() bool {
		reply := c.client.Do(root, "GET", "/v1/muster/agent/sync", nil)
		return strings.Count(reply.Body, `"synced"`) == 5
	})
}

func TestARestartedAgentLeavesItsServicesPassing(t *testing.T) {
	c := start(t, "", 1, "")
	c.serveWeb(c.client, "_nomad-task-web", "1m") // as a job's
	verify := c.wantWebPassing()
	c.restartClient(syscall.SIGTERM)
	c.restartClient(syscall.SIGKILL)
	verify()
}

func TestAClientWithAFullDiskKeepsItsChecksAndRestarts(t *testing.T) {
	c := start(t, "", 1, "")
	c.serveWeb(c.client, "web", "1m")
	check(t, c.client.Client(root).Agent().UpdateTTL("ttl", "", api.HealthCritical))
	c.fill(c.client)
	check(t, renew(c.client)) // the disk still says critical
	agenttest.Eventually(t, "web to pass", c.webPasses)
	verify := c.wantWebPassing()
	c.restartClient(syscall.SIGKILL)
	check(t, renew(c.client))
	verify()
}

func TestAStalledServerEndsNoSessionAndFailsNoCheck(t *testing.T) {
	c := start(t, "", 1, `session_ttl_min = "2s"`)
	server := c.servers[0]
	c.serveWeb(server, "web", "4s")
	sessions := server.Client(root).Session()
	id, _, err := sessions.Create(&api.SessionEntry{Node: c.client.name, TTL: "2s"}, nil)
	check(t, err)
	check(t, renew(server))

	server.Signal(syscall.SIGSTOP)
	time.Sleep(6 * time.Second)
	server.Signal(syscall.SIGCONT)
	time.Sleep(time.Second) // for the overdue timers to fire
	alive := func() bool {
		found, _, err := sessions.Info(id, nil)
		check(t, err)
		return found != nil
	}
	if !alive() || !c.webPasses() {
		t.Fatalf("the session is alive: %v; web passes: %v", alive(), c.webPasses())
	}
	agenttest.Eventually(t, "real silence to count", func() bool { return !alive() && !c.webPasses() })
}

func TestAnAgentWithTasksStaysOnSIGTERMAndRestartsOnAFullDisk(t *testing.T) {
	c := start(t, "", 1, "")
	both := func(n *node, scheduler string) {
		n.Kill()
		settings := fmt.Sprintf("bind_addr = \"127.0.0.1\"\nports { http = %d }\nacl { enabled = true }\n%s", n.Ports.HTTPS, scheduler)
		n.Program, n.Args = config.Muster, append(n.Args, "-scheduler-config", agenttest.File(t, settings))
		n.Start()
		n.AwaitLeader()
	}
	both(c.servers[0], "server { enabled = true }")
	both(c.client, agenttest.NomadClient)
	scheduler := agenttest.API{T: t, Ports: agenttest.Ports{HTTP: c.servers[0].Ports.HTTPS}}
	scheduler.Do(root, "POST", "/v1/jobs", `{"Job": {"ID": "sleep", "TaskGroups": [{"Name": "g", "EphemeralDisk": {"SizeMB": 10}, "Tasks": [{
		"Name": "t", "Driver": "raw_exec", "Config": {"command": "/bin/sleep", "args": ["300"]}, "LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": 1}}]}]}}`).Want(200)
	t.Cleanup(func() { scheduler.StopJobs(root) })
	agenttest.Eventually(t, "the task to run", func() bool {
		return strings.Contains(scheduler.Do(root, "GET", "/v1/allocations", nil).Body, `"ClientStatus":"running"`)
	})
	c.serveWeb(c.client, "web", "1m")
	verify := c.wantWebPassing()
	free := c.fill(c.client)
	defer free()
	c.restartClient(syscall.SIGTERM)
	verify()
}
