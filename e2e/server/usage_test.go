package server_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"muster/internal/acl"
	"muster/internal/agent/agenttest"
	"muster/internal/auth/usage"
)

func TestReportedUseOutlivesTheLeadersCrash(t *testing.T) {
	server := agenttest.Spawn(t, "-server", "-bootstrap", "-node=alpha", "-data-dir", t.TempDir(), "-hcl", agenttest.Deny)
	server.AwaitLeader()
	client := agenttest.Run(t, "-node=beta", "-data-dir", t.TempDir(), "-hcl", agenttest.Deny, "-retry-join", agenttest.Loopback(server.Ports.Gossip))
	client.AwaitLeader()
	secret := server.Token("app", `agent "beta" { policy = "read" }`)
	accessor := holder(server.API, secret).Accessor
	client.Do(secret, "GET", "/v1/agent/self", nil).Want(http.StatusOK)
	if err := client.Close(); err != nil { // which hands over its reports
		t.Fatal(err)
	}
	server.Kill()
	server.Start()
	server.AwaitLeader()
	var u usage.Usage
	if server.Do(root, "GET", usage.Prefix+"usage/"+accessor, nil).Into(&u); !slices.Contains(u.Needs, acl.AgentRead.On("beta")) {
		t.Errorf("complete %v: %+v", u.Complete(), u)
	}
}

func TestOneTokenCannotFillTheStoreOfUse(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	secret := a.Token("loud", `key_prefix "" { policy = "read" }`)
	var u usage.Usage
	for round := range 3 { // each fits in what an agent holds between two reports
		for i := range 450 {
			a.Do(secret, "GET", fmt.Sprint("/v1/kv/", round, "/", i, strings.Repeat("x", 4000)), nil).Want(http.StatusNotFound)
		}
		a.Do(root, "GET", usage.Prefix+"usage/"+holder(a.API, secret).Accessor, nil).Into(&u)
	}
	if len(u.Needs)*4000 > 4<<20 || len(u.Beyond) != 1 {
		t.Errorf("%d names of 4000 bytes, and %d gaps", len(u.Needs), len(u.Beyond))
	}
}

func TestACallerWithoutATokenCannotSpellOutRules(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	secret := a.Token("app", `key_prefix "merger/" { policy = "read" } service_prefix "" { policy = "read" } service "payroll" { policy = "deny" }`)
	a.Do(root, "PUT", "/v1/agent/token/default", map[string]string{"Token": secret}).Want(http.StatusOK)
	for _, need := range []acl.Need{acl.KeyRead.Over(acl.Somewhere, "m"), acl.ServiceRead.Over(acl.Tree, "p")} {
		a.Do(secret, "PUT", usage.Prefix+"check", []acl.Need{need}).Want(http.StatusOK)
		for _, none := range []string{"", "anonymous"} {
			a.Do(none, "PUT", usage.Prefix+"check", []acl.Need{need}).Want(http.StatusBadRequest, "token")
		}
	}
	a.Do("", "PUT", usage.Prefix+"check", []acl.Need{acl.KeyRead.Over(acl.Somewhere, ""), acl.KeyWrite.Over(acl.Tree, "m")}).Want(http.StatusOK)
}

func TestASecretGivenForAnAccessorStaysOutOfTheAuditLog(t *testing.T) {
	log := newAuditLog(t)
	a := agenttest.Start(t, agenttest.Deny, log.hcl())
	secret := a.Token("app", "")
	for _, path := range []string{"holder/", "usage/"} {
		a.Do(root, "GET", usage.Prefix+path+secret, nil).Want(http.StatusNotFound)
	}
	if err := a.Close(); err != nil {
		t.Fatal(err)
	}
	if text := log.text(); strings.Contains(text, secret) || !strings.Contains(text, usage.Prefix+"usage/") {
		t.Errorf("the secret is %s, and the log:\n%s", secret, text)
	}
}
