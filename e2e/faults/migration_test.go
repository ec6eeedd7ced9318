//go:build faults && linux

package faults_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/nomad/server/servertest"
)

// movingJob writes its data once. At each start it notes the data's digest in a ledger, and ends with the test.
const movingJob = `ephemeral_disk { migrate = true }
task "main" {
	driver = "raw_exec"
	config {
		command = "/bin/sh"
		args    = ["-c", <<-EOT
			cd ../alloc/data
			[ -e many ] || { mkdir many; head -c 40000000 /dev/urandom | split -b 20000 -a 4 - many/; }
			cat many/* | cksum >>%[1]s
			while [ -e %[1]s ]; do sleep 0.2; done # %[2]s
		EOT
		]
	}
}`

// A move is a server with ACLs, and two clients between which a job moves.
type move struct {
	t       *testing.T
	server  *agenttest.Process
	clients [2]*node
	ledger  string
}

func startMove(t *testing.T, heartbeatGrace string) *move {
	m := &move{t: t, ledger: filepath.Join(t.TempDir(), "ledger")}
	m.server = agenttest.NewNomadProcess(t, agenttest.NomadServer, agenttest.NomadACL,
		fmt.Sprintf(`server { min_heartbeat_ttl = "1s", heartbeat_grace = %q }`, heartbeatGrace))
	m.server.Start()
	m.server.AwaitLeader()
	m.server.BootstrapNomad()
	for i := range m.clients {
		n := &node{name: fmt.Sprint("client", i), disk: t.TempDir()}
		check(t, syscall.Mount("tmpfs", n.disk, "tmpfs", 0, "size=128m"))
		t.Cleanup(func() { _ = syscall.Unmount(n.disk, syscall.MNT_DETACH) })
		n.Process = agenttest.NewNomadProcess(t, agenttest.NomadACL, agenttest.NomadClient, agenttest.ServedBy(m.server.API),
			fmt.Sprintf("name = %q\nclient { alloc_dir = %q, disk_total_mb = 10000 }", n.name, n.disk))
		n.Start()
		m.clients[i] = n
	}
	m.runOn(0, "first")
	m.awaitStarts(1)
	return m
}

func (m *move) runOn(client int, version string) {
	constraint := fmt.Sprintf("constraint {\nattribute = \"${node.unique.name}\"\nvalue = %q\n}\nupdate { max_parallel = 0 }", m.clients[client].name)
	job := servertest.Job(m.t, "db", constraint, fmt.Sprintf(movingJob, m.ledger, version))
	m.server.Do(agenttest.Root, "PUT", "/v1/jobs", api.JobRegisterRequest{Job: job}).Want(http.StatusOK)
}

func (m *move) starts() []string {
	text, _ := os.ReadFile(m.ledger)
	lines := strings.Split(string(text), "\n")
	return lines[:len(lines)-1]
}

func (m *move) awaitStarts(n int) {
	m.t.Helper()
	agenttest.Eventually(m.t, fmt.Sprint("start ", n), func() bool { return len(m.starts()) == n })
}

func (m *move) awaitEvent(fragment string) {
	m.t.Helper()
	agenttest.Eventually(m.t, fragment, func() bool {
		return strings.Contains(m.server.Do(agenttest.Root, "GET", "/v1/job/db/allocations", nil).Body, fragment)
	})
}

// find returns the paths in a client's allocation directory that match a pattern.
func (m *move) find(client int, pattern string) []string {
	found, _ := filepath.Glob(filepath.Join(m.clients[client].disk, pattern))
	return found
}

// cut kills a process once a client is receiving the data.
func (m *move) cut(receiver int, victim *agenttest.Process) {
	m.t.Helper()
	starts := len(m.starts())
	for deadline, _ := m.t.Deadline(); m.find(receiver, "*.incoming/alloc/data/many") == nil; {
		if len(m.starts()) != starts || !deadline.IsZero() && time.Until(deadline) < time.Minute {
			m.t.Fatal("the transfer was not seen")
		}
		time.Sleep(time.Millisecond)
	}
	victim.Kill()
}

func (m *move) wantSameData(starts int) {
	m.t.Helper()
	m.awaitStarts(starts)
	if all := m.starts(); all[starts-1] != all[0] {
		m.t.Fatalf("the task started on other data: %q", all)
	}
}

func TestAMigrationThatIsCutShortIsTriedAgain(t *testing.T) {
	m := startMove(t, "1m")
	for round, victim := range []*agenttest.Process{m.clients[0].Process, m.clients[0].Process, m.server} { // sender, receiver, leader
		to := (round + 1) % 2
		m.runOn(to, fmt.Sprint(round))
		m.cut(to, victim)
		victim.Start()
		m.server.AwaitLeader()
		m.wantSameData(round + 2)
		agenttest.Eventually(t, "the old copy to go", func() bool { return m.find(1-to, "*/alloc/data") == nil })
	}

	// The next allocation finds no room, and is replaced before it has run. No collection takes the only copy.
	filler := filepath.Join(m.clients[0].disk, "filler")
	check(t, os.WriteFile(filler, make([]byte, 100<<20), 0o600))
	m.runOn(0, "no room")
	m.awaitEvent("too little room")
	m.runOn(0, "a chain")
	m.server.Do(agenttest.Root, "PUT", "/v1/system/gc", nil).Want(http.StatusOK)
	m.clients[1].Do(agenttest.Root, "PUT", "/v1/client/gc", nil).Want(http.StatusOK)
	check(t, os.Remove(filler))
	m.wantSameData(5)

	m.runOn(0, "the same node")
	m.wantSameData(6)
}

func TestAMigrationFromANodeThatGoesDownStartsEmpty(t *testing.T) {
	m := startMove(t, "3s")
	m.runOn(1, "second")
	m.cut(1, m.clients[0].Process)
	m.awaitStarts(2)
	m.awaitEvent("its node is down")
	m.clients[0].Start()
	m.clients[0].AwaitLeader()
	agenttest.Eventually(t, "the old node to be back", func() bool {
		return !strings.Contains(m.server.Do(agenttest.Root, "GET", "/v1/nodes", nil).Body, `"Status":"down"`)
	})
	m.server.Do(agenttest.Root, "PUT", "/v1/system/gc", nil).Want(http.StatusOK)
	m.clients[0].Do(agenttest.Root, "PUT", "/v1/client/gc", nil).Want(http.StatusOK)
	if old, now := m.find(0, "*/alloc/data/many/*"), m.find(1, "*/alloc/data/many/*"); len(old) != 2000 || len(now) != 2000 || m.starts()[0] == m.starts()[1] {
		t.Errorf("the old copy has %d files, and the task has made %d; their digests are %q", len(old), len(now), m.starts())
	}
}
