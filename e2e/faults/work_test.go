//go:build faults && linux

package faults_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/config"
	"muster/internal/nomad/server/servertest"
)

// heartbeatLimit is how long a node of a workplace may be silent.
const heartbeatLimit = 4 * time.Second

// A workplace is a server and a client with both APIs, and one task that has a service and a template.
type workplace struct {
	*cluster
	t      *testing.T
	server *node
	jobs   agenttest.API // the server's
	ledger string
	first  taskStart
}

func startWorkplace(t *testing.T) *workplace {
	w := &workplace{t: t, ledger: filepath.Join(t.TempDir(), "ledger")}
	newNode := func(name string, group uint32, consul, scheduler string) *node {
		n := &node{name: name, disk: t.TempDir(), group: group, Process: agenttest.NewProcess(t)}
		check(t, syscall.Mount("tmpfs", n.disk, "tmpfs", 0, "size=128m"))
		t.Cleanup(func() { _ = syscall.Unmount(n.disk, syscall.MNT_DETACH) })
		n.Program = config.Muster
		n.Args = append(n.Args, "-node", name, "-data-dir", filepath.Join(n.disk, "data"), "-hcl", consul,
			"-hcl", `performance { raft_multiplier = 1 }, retry_interval = "200ms", gossip_lan { probe_interval = "300ms", probe_timeout = "200ms" }`,
			"-scheduler-config", agenttest.File(t, fmt.Sprintf("bind_addr = \"127.0.0.1\"\nports { http = %d }\n%s", n.Ports.HTTPS, scheduler)))
		n.Adjust = func(cmd *exec.Cmd) {
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Gid: group}, Pdeathsig: syscall.SIGKILL}
		}
		n.Start()
		return n
	}
	w.server = newNode("server", firstGroup, "server = true, bootstrap = true", `server { enabled = true, min_heartbeat_ttl = "1s", heartbeat_grace = "3s" }`)
	client := newNode("client", firstGroup+1, fmt.Sprintf("retry_join = [%q]", agenttest.Loopback(w.server.Ports.Gossip)),
		agenttest.NomadClient+"\nclient { disk_total_mb = 10000 }")
	w.cluster = &cluster{t, []*node{w.server}, client}
	w.jobs = agenttest.API{T: t, Ports: agenttest.Ports{HTTP: w.server.Ports.HTTPS}}
	t.Cleanup(func() { // tasks outlive their agents
		client.Kill()
		for _, s := range taskStarts(w.ledger) {
			if s.alive() {
				_ = syscall.Kill(s.pid, syscall.SIGKILL)
			}
		}
		w.firewall("")
	})
	w.jobs.AwaitLeader()
	w.server.Do("", "PUT", "/v1/kv/setting", "one").Want(http.StatusOK)
	w.submit("db", "head -c 20000000 /dev/zero", `
		service { name = "db" }
		template {
			data        = "{{ keyOrDefault \"setting\" \"none\" }}"
			destination = "local/setting"
			change_mode = "noop"
		}`)
	agenttest.Eventually(t, "the task", func() bool { return len(taskStarts(w.ledger)) == 1 })
	w.first = taskStarts(w.ledger)[0]
	w.await(w.server.API, "/v1/health/service/db?passing", w.first.alloc)
	return w
}

// submit runs a job whose task runs script and then notes its start.
func (w *workplace) submit(name, script, more string) {
	job := servertest.Job(w.t, name, "", fmt.Sprintf(`task "main" {
		driver = "raw_exec"
		config {
			command = "/bin/sh"
			args    = ["-c", "%s; echo $NOMAD_ALLOC_ID 0 %s $$ >>%s; exec sleep 300"]
		}
		%s
	}`, script, name, w.ledger, more))
	_, _, err := w.jobs.Nomad("").Jobs().Register(job, nil)
	check(w.t, err)
}

func (w *workplace) await(at agenttest.API, path, fragment string) {
	w.t.Helper()
	agenttest.Eventually(w.t, fragment+" in "+path, func() bool { return strings.Contains(at.Do("", "GET", path, nil).Body, fragment) })
}

func (w *workplace) setting() string {
	text, _ := os.ReadFile(filepath.Join(w.client.disk, "data", "alloc", w.first.alloc, "main", "local", "setting"))
	return string(text)
}

// wantUnharmed has the node take another job, and checks that the first task is as it was.
func (w *workplace) wantUnharmed() {
	w.t.Helper()
	w.submit("next", "true", "")
	w.await(w.jobs, "/v1/job/next/allocations", `"ClientStatus":"running"`)
	var a api.Allocation
	w.jobs.Do("", "GET", "/v1/allocation/"+w.first.alloc, nil).Into(&a)
	if !w.first.alive() || a.ClientStatus != api.AllocClientStatusRunning || a.DesiredStatus != api.AllocDesiredStatusRun {
		w.t.Errorf("the first task is alive: %v; its allocation is %s, and is to %s", w.first.alive(), a.ClientStatus, a.DesiredStatus)
	}
	w.await(w.server.API, "/v1/health/service/db?passing", w.first.alloc)
}

func TestWorkOutlivesAFrozenServer(t *testing.T) {
	w := startWorkplace(t)
	// The node is frozen too, and for longer, so that no heartbeat waits in the server's socket.
	w.client.Signal(syscall.SIGSTOP)
	w.server.Signal(syscall.SIGSTOP)
	time.Sleep(heartbeatLimit + time.Second)
	w.server.Signal(syscall.SIGCONT)
	time.Sleep(500 * time.Millisecond)
	w.client.Signal(syscall.SIGCONT)
	w.wantUnharmed()
}

func TestWorkOutlivesTheServersData(t *testing.T) {
	w := startWorkplace(t)
	saved := w.server.Do("", "GET", "/v1/snapshot", nil).Want(http.StatusOK).Body
	w.server.Kill()
	check(t, os.RemoveAll(filepath.Join(w.server.disk, "data")))
	w.client.Kill()
	w.server.Start()
	w.client.Start()
	w.jobs.AwaitLeader()
	w.await(w.jobs, "/v1/muster/nodes/waiting", `"client"`)
	w.await(w.server.API, "/v1/health/service/db", w.first.alloc) // so the node's agent works with the empty server
	if setting := w.setting(); setting != "one" {
		t.Errorf("the empty server's lack of a key was rendered as %q", setting)
	}
	w.server.Do("", "PUT", "/v1/snapshot", saved).Want(http.StatusOK)
	w.wantUnharmed()
}

func TestALostAllocationStaysOutOfTheCatalog(t *testing.T) {
	w := startWorkplace(t)
	w.isolate(w.client)
	w.await(w.jobs, "/v1/allocation/"+w.first.alloc, `"ClientStatus":"lost"`)

	// Gossip heals first, while the node has yet to hear of the loss.
	w.firewall(fmt.Sprintf("meta skgid %d tcp dport %d drop", w.client.group, w.server.Ports.Cluster))
	w.await(w.server.API, "/v1/health/node/client", "Agent alive")
	w.server.Do("", "PUT", "/v1/catalog/register", fmt.Sprintf(
		`{"Node": "client", "SkipNodeUpdate": true, "Service": {"ID": "_nomad-task-%s-main-db-", "Service": "db"}}`, w.first.alloc)).Want(http.StatusOK)
	if listed := w.server.Do("", "GET", "/v1/catalog/service/db", nil).Body; strings.Contains(listed, w.first.alloc) || !w.first.alive() {
		t.Errorf("the task is alive: %v; the catalog has %s", w.first.alive(), listed)
	}

	w.firewall("")
	agenttest.Eventually(t, "the lost task's replacement", func() bool { return !w.first.alive() && len(taskStarts(w.ledger)) == 2 })
	w.await(w.server.API, "/v1/health/service/db?passing", taskStarts(w.ledger)[1].alloc)
}

func TestWorkOutlivesALogThatNobodyReads(t *testing.T) {
	w := startWorkplace(t)
	reply, err := http.Get(w.jobs.URL() + "/v1/client/fs/logs/" + w.first.alloc + "?task=main&type=stdout&follow=true")
	check(t, err)
	defer reply.Body.Close()
	for deadline := time.Now().Add(heartbeatLimit + time.Second); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		w.client.Do("", "PUT", "/v1/kv/other", "value").Want(http.StatusOK)
	}
	w.wantUnharmed()
}

func TestWorkOutlivesAFullDiskOnItsNode(t *testing.T) {
	w := startWorkplace(t)
	free := w.fill(w.client)
	w.await(w.jobs, "/v1/nodes", "no space")
	w.await(w.server.API, "/v1/muster/doctor", "The node cannot start tasks")
	w.submit("waits", "true", "")
	w.await(w.jobs, "/v1/job/waits/evaluations", "no space")
	w.jobs.Do("", "GET", "/v1/job/waits/allocations", nil).Want(http.StatusOK, "[]")
	w.server.Do("", "PUT", "/v1/kv/setting", "two").Want(http.StatusOK)
	w.await(w.jobs, "/v1/allocation/"+w.first.alloc, "no space left")

	free()
	w.await(w.jobs, "/v1/job/waits/allocations", `"ClientStatus":"running"`)
	agenttest.Eventually(t, "the template", func() bool { return w.setting() == "two" })
	w.wantUnharmed()
}
