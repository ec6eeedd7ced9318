package nomad_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/api/link"
	"muster/internal/cluster"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/servertest"
)

const (
	password = "correct-horse-battery"
	items    = `{"Items": {"password": "` + password + `"}}`
)

func TestNoFileHoldsItemsInTheClear(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	a := agenttest.StartNomad(t, fmt.Sprintf("data_dir = %q", dir))
	a.Do("", "PUT", "/v1/var/findable-path", items).Want(http.StatusOK)
	a.Do("", "PUT", "/v1/var/lock?lock-acquire", items).Want(http.StatusOK)
	var all []byte
	noError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(path) // a directory has none
		all = append(all, content...)
		return err
	}))
	if !bytes.Contains(all, []byte("findable-path")) || bytes.Contains(all, []byte(password)) {
		t.Error("the data directory lacks the variable, or holds its items")
	}
}

// place runs the job "shop" on a simulated node, and returns its task's identity and what ends its allocation.
func place(t *testing.T, server agenttest.API) (jwt string, end func()) {
	upstream := cluster.NewUpstream(cluster.UpstreamConfig{Servers: func() []string { return []string{agenttest.Loopback(server.Ports.Cluster)} }})
	t.Cleanup(upstream.Close)
	n := servertest.NewNode("simulated", &link.Link{Upstream: upstream})
	n.Datacenter = "simulated"
	noError(t, n.Register(t))
	jobs := server.Nomad(root).Jobs()
	_, _, err := jobs.Register(servertest.Job(t, "shop", "type = \"batch\"\ndatacenters = [\"simulated\"]", servertest.Task(100, 100, "one")), nil)
	noError(t, err)
	var placed []*nomad.AllocationListStub
	agenttest.Eventually(t, "the placement", func() bool {
		placed, _, _ = jobs.Allocations("shop", false, nil)
		return len(placed) == 1
	})
	token, _, err := nodeapi.FetchIdentity(t.Context(), n.Link, placed[0].ID, "main", "default")
	noError(t, err)
	return token.Reveal(), func() {
		noError(t, nodeapi.SendReports(t.Context(), n.Link, []nodeapi.AllocReport{{ID: placed[0].ID, Status: nomad.AllocClientStatusComplete}}))
	}
}

func TestATaskIsACallerOnServersAndClients(t *testing.T) {
	t.Parallel()
	server := agenttest.StartNomad(t, agenttest.NomadACL, `server { heartbeat_grace = "1h" }`)
	server.BootstrapNomad()
	client := agenttest.RunNomad(t, agenttest.NomadACL, agenttest.NomadClient, agenttest.ServedBy(server.API))
	client.AwaitLeader()
	jwt, end := place(t, server.API)
	for _, path := range []string{"nomad/jobs/shop/web", "nomad/jobs/bank"} {
		server.Do(root, "PUT", "/v1/var/"+path, items).Want(http.StatusOK)
	}
	bind := func(name, job, rules string) {
		server.Do(root, "PUT", "/v1/acl/policy/"+name, nomad.ACLPolicy{Name: name, Rules: rules, JobACL: &nomad.JobACL{Namespace: "default", JobID: job}}).Want(http.StatusOK)
	}
	const rules = readAgent + ` namespace "*" { policy = "read" }`
	bind("shorter", "sho", rules)
	bind("longer", "shop2", rules)
	agents := []*agenttest.Agent{server, client}
	for _, a := range agents {
		a.Do(jwt, "GET", "/v1/var/nomad/jobs/shop/web", nil).Want(http.StatusOK, password)
		a.Do(jwt, "GET", "/v1/var/nomad/jobs/bank", nil).Want(http.StatusForbidden, `workload identity "shop/web/main"`, "bound to the job")
		a.Do(jwt, "PUT", "/v1/var/nomad/jobs/shop/web", items).Want(http.StatusForbidden)
		if list := a.Do(jwt, "GET", "/v1/vars", nil).Want(http.StatusOK, "shop/web"); bytes.Contains([]byte(list.Body), []byte("bank")) {
			t.Errorf("the task lists %s", list.Body)
		}
		for _, path := range []string{"/v1/services", "/v1/services?namespace=*", "/v1/service/web"} {
			a.Do(jwt, "GET", path, nil).Want(http.StatusOK)
		}
		for _, path := range []string{"/v1/jobs", "/v1/job/shop", "/v1/nodes", "/v1/agent/self", "/v1/acl/tokens", "/v1/event/stream?topic=Job"} {
			a.Do(jwt, "GET", path, nil).Want(http.StatusForbidden)
		}
	}
	bind("own", "shop", rules)
	for _, a := range agents {
		for _, path := range []string{"/v1/job/shop", "/v1/agent/self", "/v1/var/nomad/jobs/shop/web"} {
			a.Do(jwt, "GET", path, nil).Want(http.StatusOK)
		}
	}
	end()
	for _, a := range agents {
		a.Do(jwt, "GET", "/v1/agent/self", nil).Want(http.StatusForbidden)
		a.Do(jwt, "GET", "/v1/var/nomad/jobs/shop/web", nil).Want(http.StatusForbidden)
	}
}

func TestATaskIsNoCallerOnTheConsulAPI(t *testing.T) {
	t.Parallel()
	consul, scheduler := agenttest.StartBoth(t, agenttest.Deny, agenttest.NomadACL)
	scheduler.Ports.Cluster = consul.Ports.Cluster
	jwt, _ := place(t, scheduler)
	scheduler.Do(jwt, "GET", "/v1/services", nil).Want(http.StatusOK)
	consul.Do(jwt, "GET", "/v1/catalog/services", nil).Want(http.StatusForbidden, "ACL not found")
}

func TestLocksAndStreamsOutlastALeader(t *testing.T) {
	t.Parallel()
	const settings = `server { enabled = true, bootstrap_expect = 3 }`
	first := agenttest.RunNomad(t, settings)
	agents := []*agenttest.Agent{first}
	for range 2 {
		agents = append(agents, agenttest.RunNomad(t, settings, fmt.Sprintf(`server { server_join { retry_join = [%q] } }`, agenttest.Loopback(first.Ports.Gossip))))
	}
	agents = append(agents, agenttest.RunNomad(t, agenttest.NomadClient, agenttest.ServedBy(first.API)))
	var streams []<-chan *nomad.Events
	for _, a := range agents {
		a.AwaitLeader()
		for _, stale := range []bool{false, true} {
			events, err := a.Nomad("").EventStream().Stream(t.Context(), map[nomad.Topic][]string{nomad.TopicNodePool: {"gpu"}}, 0, &nomad.QueryOptions{AllowStale: stale})
			noError(t, err)
			streams = append(streams, events)
		}
	}
	vars := agents[3].Nomad("").Variables()
	held, _, err := vars.AcquireLock(&nomad.Variable{Path: "leader", Lock: &nomad.VariableLock{TTL: "1h"}, Items: nomad.VariableItems{"password": password}}, nil)
	noError(t, err)

	operator := first.Nomad("").Operator()
	peers, err := operator.RaftGetConfiguration(nil)
	noError(t, err)
	heir := peers.Servers[0]
	if heir.Leader {
		heir = peers.Servers[1]
	}
	agenttest.Eventually(t, "the transfer", func() bool {
		_ = operator.RaftTransferLeadershipByID(heir.ID, nil)
		leader, _ := first.Nomad("").Status().Leader()
		return leader == heir.Address
	})

	first.Do("", "PUT", "/v1/var/leader?lock-acquire", nil).Want(http.StatusConflict)
	first.Do("", "GET", "/v1/var/leader", nil).Want(http.StatusOK, password)
	_, _, err = vars.RenewLock(held, nil)
	noError(t, err)
	first.Do("", "PUT", "/v1/node/pool/gpu", "{}").Want(http.StatusOK)
	for i, events := range streams {
		if frame := <-events; frame.Err != nil || frame.Events[0].Type != "NodePoolUpserted" {
			t.Errorf("stream %d: %+v", i, frame)
		}
	}
}
