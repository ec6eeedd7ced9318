package managed_test

import (
	"bytes"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/e2e/exercise"
	"muster/internal/agent/agenttest"
)

const shortLived = `cluster { certificate_ttl = "4s" }`

func TestRenewalsAndRotationsFailNoRequest(t *testing.T) {
	t.Parallel()
	first := exercise.NewMachine(t, "first", shortLived).Init()
	second := add(t, first, "second", shortLived, "-server")
	web := add(t, first, "web", noTasks)
	exercise.AwaitMembers(first, second, web)
	awaitDNS(t, web, "first.node.consul.")
	before := identityOf(t, web)
	earlyInvitation := first.Invite()

	stop := writeThrough(t, httpsClient(t, first), first, second, web)
	for range 2 {
		wantText(t, web.Run("rotate"), "The CA and the gossip key are replaced")
	}
	rotated := certificateOf(t, web)
	agenttest.Eventually(t, "a certificate to expire", func() bool { return time.Now().After(rotated.NotAfter.Add(time.Second)) })
	stop()
	writeThrough(t, httpsClient(t, web), first, second, web)()

	after := identityOf(t, web)
	if bytes.Equal(after.Bundle.Authority.Root, before.Bundle.Authority.Root) || len(after.Bundle.GossipKeys) != 1 || bytes.Equal(after.Bundle.GossipKeys[0], before.Bundle.GossipKeys[0]) {
		t.Error("the client has the old CA or gossip key")
	}
	if after.Bundle.CAKey != nil || identityOf(t, second).Bundle.CAKey == nil {
		t.Error("the CA's key must be on the servers, and only there")
	}
	if certificateOf(t, web).VerifyHostname("server.dc1.consul") == nil {
		t.Error("a client's certificate has the servers' name")
	}
	exercise.NewMachine(t, "late", noTasks).Join(earlyInvitation)
	web.Do(root, "GET", "/v1/operator/keyring", nil).Want(http.StatusBadRequest, "muster cluster rotate")
}

func TestMachinesThatWereOffCatchUp(t *testing.T) {
	t.Parallel()
	first := exercise.NewMachine(t, "first", shortLived).Init()
	second := add(t, first, "second", shortLived, "-server")
	third := add(t, first, "third", shortLived, "-server")
	web := add(t, first, "web", noTasks)
	exercise.AwaitMembers(first, second, third, web)
	first.Do(root, "PUT", "/v1/operator/autopilot/configuration", `{"CleanupDeadServers": false, "LastContactThreshold": "2s", "MaxTrailingLogs": 250}`).Want(http.StatusOK)

	third.Kill()
	web.Kill()
	for range 2 {
		wantText(t, first.Run("rotate"), "next reach the leader: third, web")
	}
	// Only the server that missed the rotations can give the first a quorum, and every certificate has expired.
	second.Kill()
	first.Kill()
	expiry := certificateOf(t, first).NotAfter
	agenttest.Eventually(t, "the certificates to expire", func() bool { return time.Now().After(expiry) })
	web.Start()
	third.Start()
	first.Start()
	exercise.AwaitMembers(first, third, web)
	writeThrough(t, httpsClient(t, first), first, third, web)()

	// A DNS token that is deleted is replaced.
	tokens, _, err := first.Client(root).ACL().TokenList(nil)
	check(t, err)
	old := identityOf(t, web).Bundle.DNSToken
	for _, token := range tokens {
		if token.Description == "DNS on web" {
			_, err := first.Client(root).ACL().TokenDelete(token.AccessorID, nil)
			check(t, err)
		}
	}
	agenttest.Eventually(t, "a new DNS token", func() bool { return identityOf(t, web).Bundle.DNSToken != old })
	awaitDNS(t, web, "third.node.consul.")
}

func TestARestoreKeepsTheMachinesAndANewServerStartsFromASnapshot(t *testing.T) {
	t.Parallel()
	first := exercise.NewMachine(t, "first", "").Init()
	gone := exercise.NewMachine(t, "gone", noTasks).Join(first.Invite())
	invitation := first.Invite()
	first.Do(root, "PUT", "/v1/kv/kept", "yes").Want(http.StatusOK)
	early := first.Do(root, "GET", "/v1/snapshot", nil).Want(http.StatusOK).Body

	web := exercise.NewMachine(t, "web", noTasks).Join(invitation)
	web.Start()
	exercise.AwaitMembers(web)
	first.Run("evict", "gone")
	first.Do(root, "PUT", "/v1/snapshot", early).Want(http.StatusOK)
	exercise.AwaitMembers(first, web)
	awaitDNS(t, web, "first.node.consul.")
	refused(t, "has been used")(exercise.NewMachine(t, "again", noTasks).SetUp("join", invitation))
	gone.Start()
	if gone.Wait() != 1 {
		t.Error("a machine that was evicted after the snapshot runs")
	}

	// The only server is lost with its disk, and another takes its name and address.
	file := agenttest.File(t, first.Do(root, "GET", "/v1/snapshot", nil).Want(http.StatusOK).Body)
	first.Kill()
	check(t, os.RemoveAll(first.DataDir))
	successor := exercise.NewMachine(t, "first", "")
	successor.Configure("z", first.Ports.HCL())
	successor.Ports = first.Ports
	successor.Init("-snapshot", file)
	exercise.AwaitMembers(successor, web)
	pair, _, err := web.Client(root).KV().Get("kept", &api.QueryOptions{RequireConsistent: true})
	if err != nil || pair == nil {
		t.Errorf("the key is %v, %v", pair, err)
	}
}
