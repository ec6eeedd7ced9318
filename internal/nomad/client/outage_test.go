//go:build linux

package client_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/nomad/server/node"
)

// An outage is a site whose server is a process too, with its data in data.
type outage struct {
	*site
	serverAgent, clientAgent *agenttest.Process
	data                     string
}

func startOutage(t *testing.T, serverHCL ...string) *outage {
	s, dirs := newSite(t)
	o := &outage{site: s, data: filepath.Join(t.TempDir(), "data")}
	o.serverAgent = agenttest.NewNomadProcess(t, append(serverHCL, agenttest.NomadServer)...)
	o.serverAgent.Args = append(o.serverAgent.Args, "-data-dir", o.data)
	o.clientAgent = agenttest.NewNomadProcess(t, agenttest.NomadClient, dirs, agenttest.ServedBy(o.serverAgent.API))
	s.server, s.client, s.nomad = o.serverAgent.API, o.clientAgent.API, o.serverAgent.Nomad("")
	o.startServer()
	o.clientAgent.Start()
	return o
}

func (o *outage) startServer() {
	o.serverAgent.Start()
	o.serverAgent.AwaitLeader()
}

// loseServers starts an empty server in place of the other, and returns once it has turned the node away.
func (o *outage) loseServers() {
	o.serverAgent.Kill()
	must(o.T, os.RemoveAll(o.data))
	o.startServer()
	o.awaitWaiting()
}

func (o *outage) awaitWaiting() {
	o.eventually("the node to be turned away", func() bool {
		return strings.Contains(o.server.Do("", "GET", node.WaitingPath, nil).Body, `"ID"`) && strings.Contains(o.clientAgent.Log.String(), "muster node adopt")
	})
}

func (o *outage) snapshot() string {
	return o.server.Do("", "GET", "/v1/operator/snapshot", nil).Want(http.StatusOK).Body
}

func (o *outage) restore(snapshot string) {
	o.server.Do("", "PUT", "/v1/operator/snapshot", snapshot).Want(http.StatusOK)
}

// run starts a job whose one task notes each of its processes, and has some data.
func (o *outage) run(name, settings string, more ...string) (a *api.Allocation, pid int) {
	o.submit(name, settings, quickly, sh("main", "echo rows > ../alloc/data/table; echo $$ >> local/pids; "+idle, more...))
	a = o.reaches(name, "running")
	return a, o.pids(a, "main/local/pids", 1)[0]
}

func (o *outage) awaitEnd(pid int) {
	o.eventually("the task to end", func() bool { return !alive(pid) })
}

func TestEmptyServersTakeNothingFromANodeAndARestoreBringsItBack(t *testing.T) {
	t.Parallel()
	o := startOutage(t)
	o.setVariable("nomad/jobs/db", "x")
	a, pid := o.run("db", service, template("local/paths", `{{ range nomadVarList }}{{ .Path }}{{ end }}`))
	saved := o.snapshot()

	o.loseServers()
	o.clientAgent.Kill() // a new agent reads its templates' inputs at once
	o.clientAgent.Start()
	o.serves(a)
	o.client.Do("", "GET", "/v1/muster/doctor", nil).Want(http.StatusOK, "wait")
	o.server.Do("", "GET", "/v1/nodes", nil).Want(http.StatusOK, "[]")

	o.restore(saved)
	o.reaches("db", "running")
	wantEqual(t, "the task lives", alive(pid), true)
	wantEqual(t, "the file", o.read(a, "main/local/paths"), "nomad/jobs/db")
	o.stop("db")
	o.awaitEnd(pid)
	o.pids(a, "main/local/pids", 1)
}

func TestAnAdoptedNodeStopsItsTasksAndKeepsTheirData(t *testing.T) {
	t.Parallel()
	o := startOutage(t)
	a, pid := o.run("db", service)
	o.loseServers()
	o.server.Do("", "PUT", node.WaitingPath+"/"+a.ID+"/adopt", nil).Want(http.StatusNotFound)
	o.server.Do("", "PUT", node.WaitingPath+"/"+a.NodeID+"/adopt", nil).Want(http.StatusOK)
	o.awaitEnd(pid)
	o.run("next", service)
	wantEqual(t, "the data", o.read(a, "alloc/data/table"), "rows\n")
	o.eventually("the data to be collected on request", func() bool {
		o.put("/v1/client/gc", nil).Want(http.StatusOK)
		return o.read(a, "alloc/data/table") == ""
	})
}

func TestAPurgedNodeComesBackByItself(t *testing.T) {
	t.Parallel()
	o := startOutage(t)
	a, pid := o.run("db", service)
	o.server.Do("", "PUT", "/v1/node/"+a.NodeID+"/purge", nil).Want(http.StatusOK)
	o.awaitEnd(pid)
	o.await("db", "replaced", func(next *api.Allocation) bool { return next.ID != a.ID && next.ClientStatus == "running" })
}

func TestAfterARestoreTheNodeRunsWhatTheSnapshotSays(t *testing.T) {
	t.Parallel()
	o := startOutage(t)
	stopped := map[string]*api.Allocation{}
	for name, settings := range map[string]string{"collected": service, "service": service, "batch": batch, "system": `type = "system"`} {
		stopped[name], _ = o.run(name, settings)
	}
	saved := o.snapshot()
	for name := range stopped {
		o.stop(name)
		o.ends(name, "complete")
	}
	o.put("/v1/client/allocation/"+stopped["collected"].ID+"/gc", nil).Want(http.StatusOK)
	later, pid := o.run("later", service)
	o.put("/v1/client/metadata", `{"Meta": {"rack": "r7"}}`).Want(http.StatusOK)

	o.restore(saved)
	for name := range stopped {
		o.await(name, "running again", func(a *api.Allocation) bool {
			pids := strings.Fields(o.read(a, "main/local/pids"))
			return a.ClientStatus == "running" && len(pids) == 1 && alive(o.pids(a, "main/local/pids", 1)[0])
		})
	}
	o.awaitEnd(pid)
	o.eventually("the node's description", func() bool { return strings.Contains(o.server.Do("", "GET", "/v1/node/"+later.NodeID, nil).Body, "r7") })
	wantEqual(t, "the data of what the snapshot lacks", o.read(later, "alloc/data/table"), "rows\n")
}

func TestTheServersCollectionRemovesAnAllocationsData(t *testing.T) {
	t.Parallel()
	o := startOutage(t)
	a, _ := o.run("db", service)
	o.stop("db")
	o.ends("db", "complete")
	o.put("/v1/client/allocation/"+a.ID+"/signal", nil).Want(http.StatusConflict, "is dead")
	o.run("other", service) // by now the node has heard that its report arrived
	o.server.Do("", "PUT", "/v1/system/gc", nil).Want(http.StatusOK)
	o.holds(a, "alloc/data/table", "")
}

func TestACrashedTaskRestartsWithNoServers(t *testing.T) {
	t.Parallel()
	o := startOutage(t)
	o.setVariable("nomad/jobs/j", "one")
	o.submit("j", service, "restart {\nattempts = 9\ndelay = \"10ms\"\nrender_templates = true\n}",
		sh("main", note("$V $${NOMAD_TOKEN:+token}")+"echo $$ >> local/pids; "+idle, "identity { env = true }", template("local/env", "V="+ownVariable, "env = true")))
	a := o.reaches("j", "running")
	crash := func(run int) { must(t, syscall.Kill(o.pids(a, "main/local/pids", run)[run-1], syscall.SIGKILL)) }
	o.pids(a, "main/local/pids", 1)
	o.serverAgent.Kill()
	crash(1)
	o.pids(a, "main/local/pids", 2)
	o.clientAgent.Kill()
	crash(2)
	o.clientAgent.Start()
	o.holds(a, notes, strings.Repeat("one token\n", 3))
}

func TestARestartReachesATaskThatWaitsOutItsDelay(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.submit("j", service, "restart {\nattempts = 5\ndelay = \"1h\"\ninterval = \"24h\"\n}", sh("main", note("run")+"exit 1"))
	for run, body := range []string{"", `{"AllTasks": true}`} {
		a := s.await("j", "waiting", func(a *api.Allocation) bool { return strings.Count(eventLog(a, "main"), "Task restarting in") > run })
		s.put("/v1/client/allocation/"+a.ID+"/restart", body).Want(http.StatusOK)
		s.holds(a, notes, strings.Repeat("run\n", run+2))
	}
}

// The node resumes its watch, since what it is to run is the same in the copy.
func TestServersStartedFromAnOlderCopyLearnAgainThatATaskHasEnded(t *testing.T) {
	o := startOutage(t)
	_, pid := o.run("report", `type = "batch"`+"\nreschedule {\nattempts = 0\n}", "restart { attempts = 0 }")
	older := filepath.Join(t.TempDir(), "older")
	o.serverAgent.Kill()
	must(t, os.CopyFS(older, os.DirFS(o.data)))
	o.startServer()
	must(t, syscall.Kill(pid, syscall.SIGKILL))
	o.ends("report", "failed")

	o.serverAgent.Kill()
	must(t, os.RemoveAll(o.data))
	must(t, os.Rename(older, o.data))
	o.startServer()
	o.ends("report", "failed")
}
