package usage_test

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

const root = agenttest.Root

func TestMain(m *testing.M) {
	agenttest.Hook()
	m.Run()
}

func usageOf(a agenttest.API, secret string) (u usage.Record) {
	var self usage.Self
	a.Do(secret, "GET", usage.Prefix+"self", nil).Into(&self)
	a.Do(root, "GET", usage.Prefix+"usage/"+self.AccessorID, nil).Into(&u)
	return u
}

func TestUseIsRecordedWhicheverAgentGrantsItAndOutlivesARestart(t *testing.T) {
	ports := agenttest.ReservePorts(t)
	args := []string{"-server", "-bootstrap", "-node=alpha", "-data-dir", t.TempDir(), "-hcl", agenttest.Deny, "-hcl", ports.HCL()}
	server := agenttest.RunAs(t, "consul", ports, args...)
	server.AwaitLeader()
	client := agenttest.Run(t, "-node=beta", "-data-dir", t.TempDir(), "-hcl", agenttest.Deny, "-retry-join", agenttest.Loopback(ports.Gossip))
	client.AwaitLeader()
	const rules = `key_prefix "" { policy = "write" } service_prefix "" { policy = "write" } node_prefix "" { policy = "read" }`
	first, second := server.Token("first", rules), server.Token("second", rules)
	client.Do(first, "PUT", "/v1/kv/a", "x").Want(http.StatusOK)
	client.Do(first, "PUT", "/v1/agent/service/register", `{"Name": "web"}`).Want(http.StatusOK)
	client.Do(first, "GET", "/v1/agent/members", nil).Want(http.StatusOK)
	client.Do(first, "GET", "/v1/agent/self", nil).Want(http.StatusForbidden)
	for _, secret := range []string{first, second} { // the second is served from the cache
		server.Do(secret, "GET", "/v1/kv/?recurse", nil).Want(http.StatusOK)
	}
	has := func(u usage.Record, needs ...acl.Need) bool {
		return !slices.ContainsFunc(needs, func(need acl.Need) bool { return !slices.Contains(u.Needs, need) })
	}
	want := []acl.Need{acl.KeyWrite.On("a"), acl.ServiceWrite.Over(acl.AnyCase, "web"), acl.NodeRead.On("beta"), acl.KeyRead.Over(acl.Tree, "")}
	agenttest.Eventually(t, "the client agent's report", func() bool {
		u := usageOf(client.API, first)
		return has(u, want...) && u.Complete()
	})

	server.Do(first, "PUT", "/v1/kv/last", "x").Want(http.StatusOK)
	if err := server.Close(); err != nil {
		t.Fatal(err)
	}
	server = agenttest.RunAs(t, "consul", ports, args...)
	server.AwaitLeader()
	if u := usageOf(server.API, first); !has(u, append(want, acl.KeyWrite.On("last"))...) || has(u, acl.AgentRead.On("beta")) || !u.Usage.Complete() || u.Last.IsZero() {
		t.Errorf("the first token: %+v", u)
	}
	if u := usageOf(server.API, second); !has(u, acl.KeyRead.Over(acl.Tree, "")) || has(u, acl.KeyWrite.On("a")) {
		t.Errorf("the second token: %+v", u)
	}
}

func TestRepeatedUseCostsNoWrite(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	secret := a.Token("reader", `key_prefix "" { policy = "read" }`)
	read := func() uint64 {
		for i := range 200 {
			a.Do(secret, "GET", fmt.Sprint("/v1/kv/", i), nil).Want(http.StatusNotFound)
		}
		usageOf(a.API, secret)
		return a.State().Index
	}
	read()
	// The slack is for times of last use, and the agent's own entry.
	if before, after := read(), read(); after > before+5 {
		t.Errorf("200 reads took the index from %d to %d", before, after)
	}
}

func TestARecordSaysWhenItIsIncomplete(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	many, odd := a.Token("many", `key_prefix "" { policy = "write" }`), a.Token("odd", `key_prefix "" { policy = "write" }`)
	for batch := range 33 {
		var ops []string
		for i := range 128 {
			ops = append(ops, fmt.Sprintf(`{"KV": {"Verb": "set", "Key": "cache/%d-%d"}}`, i, batch))
		}
		a.Do(many, "PUT", "/v1/txn", "["+strings.Join(ops, ",")+"]").Want(http.StatusOK)
	}
	if u := usageOf(a.API, many); len(u.Needs) != 2*4096 || len(u.Beyond) != 2 || !strings.HasPrefix(u.Beyond[0].Name, "cache/") || u.Complete() {
		t.Errorf("%d needs, and beyond them %+v", len(u.Needs), u.Beyond)
	}
	a.Do(odd, "GET", "/v1/kv/%ff", nil)
	if u := usageOf(a.API, odd); u.Complete() {
		t.Errorf("%+v", u)
	}

	var self usage.Self
	a.Do(many, "GET", usage.Prefix+"self", nil).Into(&self)
	rows := func() (n int) {
		for _, table := range a.State().Sizes() {
			if table.Name == "acl-usage" {
				n = table.Rows
			}
		}
		return n
	}
	before := rows()
	a.Do(root, "DELETE", "/v1/acl/token/"+self.AccessorID, nil).Want(http.StatusOK)
	if after := rows(); after != before-1 {
		t.Errorf("deleting a token left %d of %d records", after, before)
	}
}

func TestCheckTellsNoMoreThanARefusal(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	secret := a.Token("app", `key_prefix "app/" { policy = "read" }`)
	ask := func(secret string) (answers []usage.Answer) {
		a.Do(secret, "PUT", usage.Prefix+"check", []acl.Need{acl.KeyWrite.On("app/x"), acl.KeyRead.On("app/x")}).Into(&answers)
		return answers
	}
	own := ask(secret)
	a.Do(secret, "PUT", "/v1/kv/app/x", "").Want(http.StatusForbidden, own[0].Because, own[0].ToAllow)
	a.Do(root, "PUT", "/v1/agent/token/default", map[string]string{"Token": secret}).Want(http.StatusOK)
	if lent := ask(""); strings.Contains(lent[0].Because, "app") || !lent[1].Allowed || own[1] != (usage.Answer{Allowed: true}) {
		t.Errorf("with no token %+v, with it %+v", lent, own)
	}
	for _, body := range []string{`[{"Permission": "key:fly"}]`, `[{"Permission": "key:read", "Scope": 9}]`, `[{"Permission": "key:read", "Sidecar": true}]`} {
		a.Do(secret, "PUT", usage.Prefix+"check", body).Want(http.StatusBadRequest)
	}
}
