package server_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent"
	"muster/internal/agent/agenttest"
	"muster/internal/config"
	"muster/internal/nomad/server/keys"
	"muster/internal/nomad/server/state"
	"muster/internal/ops/snapshot"
	"muster/internal/store"
)

func dryRun(a agenttest.API, secret, archive string) (report snapshot.Report) {
	a.T.Helper()
	a.Do(secret, "PUT", snapshot.DryRunPath, archive).Want(http.StatusOK).Into(&report)
	return report
}

func changeOf(report snapshot.Report, kind string) snapshot.Change {
	for _, change := range report.Changes {
		if change.Kind == kind {
			return change
		}
	}
	return snapshot.Change{}
}

func TestADryRunOfARestore(t *testing.T) {
	t.Parallel()
	const root = agenttest.Root
	a := agenttest.Start(t, agenttest.Deny)
	put := func(key, value string) { a.Do(root, "PUT", "/v1/kv/"+key, value).Want(http.StatusOK) }
	for _, key := range []string{"rewritten", "changed", "deleted"} {
		put(key, "a secret value")
	}
	edited := a.Token("edited", `acl = "write"`)
	saved := a.Do(root, "GET", "/v1/snapshot", nil).Want(http.StatusOK).Body

	put("rewritten", "a secret value")
	put("changed", "another secret value")
	a.Do(root, "DELETE", "/v1/kv/deleted", nil).Want(http.StatusOK)
	for i := range 7 {
		put(fmt.Sprint("new/", i), "")
	}
	later := a.Token("later", `acl = "write"`)
	var policy api.ACLPolicy
	a.Do(root, "GET", "/v1/acl/policy/name/edited", nil).Want(http.StatusOK).Into(&policy)
	policy.Rules += ` operator = "read"`
	a.Do(root, "PUT", "/v1/acl/policy/"+policy.ID, policy).Want(http.StatusOK)
	var query struct{ ID string }
	a.Do(root, "POST", "/v1/query", `{"Name": "web", "Service": {"Service": "web"}}`).Want(http.StatusOK).Into(&query)

	report := dryRun(a.API, root, saved)
	want := snapshot.Change{
		Kind: "Keys", Added: snapshot.Names{Count: 1, First: []string{"deleted"}}, Changed: snapshot.Names{Count: 1, First: []string{"changed"}},
		Removed: snapshot.Names{Count: 7, First: []string{"new/0", "new/1", "new/2", "new/3", "new/4"}},
	}
	if got := changeOf(report, "Keys"); !reflect.DeepEqual(got, want) || report.Origin != snapshot.SameCluster {
		t.Errorf("got %+v of the origin %q, want %+v", got, report.Origin, want)
	}
	text, _ := json.Marshal(report)
	for _, secret := range []string{"secret value", later, query.ID} {
		if strings.Contains(string(text), secret) {
			t.Errorf("the report holds %q: %s", secret, text)
		}
	}
	for secret, want := range map[string]snapshot.TokenFate{root: snapshot.TokenKept, edited: snapshot.TokenChanged, later: snapshot.TokenLost} {
		if got := dryRun(a.API, secret, saved).Token; got != want {
			t.Errorf("a token's fate is %q, want %q", got, want)
		}
	}
	a.Do(root, "GET", "/v1/kv/changed?raw", nil).Want(http.StatusOK, "another")

	stranger := agenttest.Start(t).Do("", "GET", "/v1/snapshot", nil).Want(http.StatusOK).Body
	if got := dryRun(a.API, root, stranger); got.Origin != snapshot.OtherCluster || got.Token != snapshot.TokenInitial {
		t.Errorf("another cluster's snapshot has the origin %q, and leaves the token %q", got.Origin, got.Token)
	}
	future := *a.State()
	future.Level = store.MaxLevel + 1
	var tooNew bytes.Buffer
	if err := snapshot.Write(&tooNew, &future, 1); err != nil {
		t.Fatal(err)
	}
	a.Do(root, "PUT", snapshot.DryRunPath, tooNew.String()).Want(http.StatusBadRequest, "upgrade Muster")
	a.Do(root, "PUT", snapshot.DryRunPath, saved[:len(saved)-4]).Want(http.StatusBadRequest, "damaged")
	a.Do(a.Token("reader", `acl = "read" operator = "write"`), "PUT", snapshot.DryRunPath, saved).Want(http.StatusForbidden, "acl:write")
}

func TestADryRunNamesTheWorkThatWouldStop(t *testing.T) {
	t.Parallel()
	start := func() *agenttest.Agent {
		a := agenttest.StartNomad(t)
		agenttest.Eventually(t, "a root key", func() bool { return keys.Active(a.State()) != nil })
		return a
	}
	server := start()
	save := func() string { return server.Do("", "GET", "/v1/operator/snapshot", nil).Want(http.StatusOK).Body }
	withoutNode := save()
	agenttest.RunNomad(t, agenttest.NomadClient, agenttest.ServedBy(server.API))
	agenttest.Eventually(t, "the node", func() bool { return state.Nodes.Len(server.State()) == 1 })
	withoutJob := save()
	defer server.StopJobs("")
	server.Do("", "PUT", "/v1/jobs", `{"Job": {"ID": "web", "TaskGroups": [{"Name": "g", "Tasks": [
		{"Name": "t", "Driver": "raw_exec", "Config": {"command": "/bin/sleep", "args": ["600"]}}]}]}}`).Want(http.StatusOK)
	agenttest.Eventually(t, "the allocation", func() bool { return state.Allocs.Len(server.State()) == 1 })

	got := dryRun(server.API, "", withoutJob)
	if got.Origin != snapshot.SameCluster || got.Token != "" || fmt.Sprint(got.StoppedJobs.First) != "[web]" || got.StoppedAllocations.Count != 1 || got.UnknownNodes.Count != 0 {
		t.Errorf("without the job: %+v", got)
	}
	if got := dryRun(server.API, "", withoutNode); got.StoppedAllocations.Count != 0 || got.UnknownNodes.Count != 1 {
		t.Errorf("without the node: %+v", got)
	}
	if got := dryRun(start().API, "", save()); got.Origin != snapshot.OtherCluster || fmt.Sprint(got.StartedJobs.First) != "[web]" {
		t.Errorf("in another cluster: %+v", got)
	}
}

func TestAServerStartsFromASnapshot(t *testing.T) {
	t.Parallel()
	const root = agenttest.Root
	lost := agenttest.Start(t, agenttest.Deny)
	lost.Do(root, "PUT", "/v1/kv/era", "saved").Want(http.StatusOK)
	file := agenttest.File(t, lost.Do(root, "GET", "/v1/snapshot", nil).Want(http.StatusOK).Body)

	const acls = `acl { enabled = true, default_policy = "deny" }`
	ports := agenttest.ReservePorts(t)
	args := []string{"-server", "-node", "beta", "-bootstrap-expect", "3", "-data-dir", t.TempDir(), "-hcl", ports.HCL(), "-hcl", acls}
	first := agenttest.RunAs(t, config.Consul, ports, append(args, "-restore", file)...)
	first.Do(root, "GET", "/v1/kv/era?raw&stale", nil).Want(http.StatusOK, "saved")
	first.Do(root, "PUT", "/v1/kv/era", "later").Want(http.StatusOK)
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}

	_, err := agent.Start(config.Consul, append(args, "-restore", agenttest.File(t, "")), io.Discard)
	if err == nil || !strings.Contains(err.Error(), "already holds a server's state") {
		t.Errorf("a start from another file: %v", err)
	}
	if err := os.Remove(file); err != nil {
		t.Fatal(err)
	}
	again := agenttest.RunAs(t, config.Consul, ports, append(args, "-restore", file)...)
	again.Do(root, "GET", "/v1/kv/era?raw", nil).Want(http.StatusOK, "later")

	joined := agenttest.Run(t, "-server", "-node", "gamma", "-bootstrap-expect", "3", "-data-dir", t.TempDir(), "-hcl", acls,
		"-retry-join", agenttest.Loopback(ports.Gossip))
	index := again.State().Index
	agenttest.Eventually(t, "the second server to have the state", func() bool { return joined.State().Index >= index })
	joined.Do(root, "GET", "/v1/kv/era?raw&stale", nil).Want(http.StatusOK, "later")
}

func TestTheStatusOfScheduledSnapshots(t *testing.T) {
	t.Parallel()
	server := agenttest.Start(t, `snapshots { interval = "24h" }`)
	client := agenttest.Run(t, "-node", "beta", "-data-dir", t.TempDir(), "-retry-join", agenttest.Loopback(server.Ports.Gossip))
	client.AwaitLeader()
	var status snapshot.Status
	agenttest.Eventually(t, "a snapshot", func() bool {
		client.Do("", "GET", snapshot.StatusPath, nil).Want(http.StatusOK).Into(&status)
		return status.Last != nil
	})
	if _, _, err := snapshot.ReadFile(status.Last.File, ""); err != nil || status.Last.Server != "alpha" || status.LastFailure != nil {
		t.Errorf("got %+v with %+v, and %v", status, status.Last, err)
	}
}
