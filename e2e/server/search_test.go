package server_test

import (
	"fmt"
	"net/http"
	"net/url"
	"runtime"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
	"muster/internal/api/wire"
	"muster/internal/ops/search"
)

const searchPath = "/v1/muster/search?q="

// found returns the results of a search, each as its kind and name.
func found(api agenttest.API, secret, query string) string {
	var groups []search.Group
	api.Do(secret, "GET", searchPath+url.QueryEscape(query), nil).Want(http.StatusOK).Into(&groups)
	var all []string
	for _, group := range groups {
		for _, result := range group.Results {
			all = append(all, group.Kind+":"+result.Name)
		}
	}
	return strings.Join(all, " ")
}

func searchable(t *testing.T, hcl ...string) *agenttest.Agent {
	a := agenttest.Start(t, append(hcl, agenttest.Deny)...)
	tags := strings.Fields("a b c d e f g h i j k l m n o p seventeenth")
	for _, write := range [][2]any{
		{"/v1/catalog/register", consul.CatalogRegistration{
			Node: "Warehouse", Address: "192.0.2.7", Service: &consul.AgentService{Service: "shop", ID: "i-42", Port: 8080, Tags: tags},
			Check: &consul.AgentCheck{CheckID: "_service_maintenance:i-42", ServiceID: "i-42", Status: "critical"},
		}},
		{"/v1/kv/app/Shop/port", "unsearched"},
		{"/v1/kv/vault/unseal", ""},
		{"/v1/connect/intentions/exact?source=till&destination=shop", `{"Action": "deny", "Description": "until the audit"}`},
		{"/v1/acl/role", `{"Name": "cashier"}`},
		{"/v1/acl/policy", `{"Name": "ledger"}`},
		{"/v1/acl/token", `{"Description": "nightly backup", "AccessorID": "abcd1234-0000-4000-8000-000000000000", "SecretID": "` + searchedSecret + `"}`},
	} {
		a.Do(root, "PUT", write[0].(string), write[1]).Want(http.StatusOK)
	}
	return a
}

const searchedSecret = "5ec2e700-0000-4000-8000-000000000000"

func TestSearchFindsEachKind(t *testing.T) {
	a := searchable(t, `log_level = "trace"`)
	for query, want := range map[string]string{
		"SHOP":           "services:shop instances:i-42 keys:app/Shop/port intentions:till → shop",
		"seventeenth":    "services:shop",
		"i-42":           "services:shop instances:i-42",
		"192.0.2.7:8080": "instances:i-42",
		"warehouse":      "nodes:Warehouse",
		"shop critical":  "services:shop instances:i-42",
		"maintenance":    "services:shop instances:i-42",
		"shop passing":   "",
		"port app/":      "keys:app/Shop/port",
		"audit deny":     "intentions:till → shop",
		"backup":         "tokens:nightly backup",
		"ABCD12":         "tokens:nightly backup",
		"cashier":        "roles:cashier",
		"ledger":         "policies:ledger",
		"unsearched":     "",
		searchedSecret:   "",
		"":               "",
	} {
		if got := found(a.API, root, query); got != want {
			t.Errorf("%q finds %q, want %q", query, got, want)
		}
	}
	found(a.API, a.Token("nothing", ""), searchedSecret)
	if kept := a.Log.String() + a.Do(root, "GET", "/v1/muster/decisions", nil).Want(http.StatusOK, "muster/search").Body; strings.Contains(kept, searchedSecret) {
		t.Error("the query was logged")
	}
	for query, want := range map[string]string{
		strings.Repeat("a", 4097): "limit 4096", strings.Repeat("a+", 17): "limit 16", "a&limit=1001": "at most 1000", "a&kind=jobs": "must be one of",
	} {
		a.Do(root, "GET", searchPath+query, nil).Want(http.StatusBadRequest, want)
	}
}

func TestSearchTellsNothingOfHiddenRows(t *testing.T) {
	a := searchable(t)
	token := a.Token("some", `service "shop" { policy = "read", intentions = "deny" } key_prefix "app/" { policy = "read" }`)
	if got, want := found(a.API, token, "shop"), "services:shop keys:app/Shop/port"; got != want {
		t.Errorf("found %q, want %q", got, want)
	}
	for _, path := range []string{searchPath, "/v1/muster/keys/?q="} {
		seen := func(query string) string {
			reply := a.Do(token, "GET", path+query, nil).Want(http.StatusOK)
			reply.Header.Del("Date")
			reply.Header.Del(wire.DecisionHeader)
			return fmt.Sprint(reply.Header, reply.Body)
		}
		nothing := seen("absent")
		if !strings.Contains(nothing, "key:read") {
			t.Errorf("the reply does not say what may hide results: %s", nothing)
		}
		for _, hidden := range []string{"unseal", "i-42", "warehouse", "critical", "192.0.2.7", "till", "backup", "cashier", "ledger"} {
			if got := seen(hidden); got != nothing {
				t.Errorf("%s%s gives %s, and an absent name %s", path, hidden, got, nothing)
			}
		}
	}
	if missing := a.Do(root, "GET", searchPath+"shop", nil).Header.Get(wire.MissingHeader); missing != "" {
		t.Errorf("a management token is said to lack %s", missing)
	}
}

func TestSearchKeepsToTheKeyListPolicy(t *testing.T) {
	a := searchable(t, `acl { enable_key_list_policy = true }`)
	token := a.Token("some", `key_prefix "" { policy = "read" } key_prefix "app/" { policy = "list" } key "app/Shop/port" { policy = "read" }`)
	if got, want := found(a.API, token, "/"), "keys:app/Shop/port"; got != want {
		t.Errorf("found %q, want %q", got, want)
	}
	a.Do(token, "GET", "/v1/muster/keys/vault/", nil).Want(http.StatusForbidden, "key:list")
}

// withRows starts an agent that has n keys and n instances, each with a check, on n/50 nodes.
func withRows(tb testing.TB, n int) *agenttest.Agent {
	a := agenttest.Start(tb, agenttest.Deny)
	for node := range n / 50 {
		name := fmt.Sprint("Node-", node)
		keys := consul.TxnOps{}
		catalog := consul.TxnOps{{Node: &consul.NodeTxnOp{Verb: consul.NodeSet, Node: consul.Node{Node: name, Address: "192.0.2.1"}}}}
		for i := range 50 {
			id := fmt.Sprint("Web-", node, "-", i)
			keys = append(keys, &consul.TxnOp{KV: &consul.KVTxnOp{Verb: consul.KVSet, Key: "app/Production/settings/" + id}})
			instance := consul.AgentService{ID: id, Service: fmt.Sprint("web-", i), Port: 8080, Tags: []string{"blue", "v1"}}
			check := consul.HealthCheck{Node: name, CheckID: id, ServiceID: id, Status: "passing"}
			catalog = append(catalog,
				&consul.TxnOp{Service: &consul.ServiceTxnOp{Verb: consul.ServiceSet, Node: name, Service: instance}},
				&consul.TxnOp{Check: &consul.CheckTxnOp{Verb: consul.CheckSet, Check: check}})
		}
		a.Do(root, "PUT", "/v1/txn", keys).Want(http.StatusOK)
		a.Do(root, "PUT", "/v1/txn", catalog).Want(http.StatusOK)
	}
	return a
}

func BenchmarkSearch(b *testing.B) {
	a := withRows(b, 100_000)
	for _, query := range []string{"absent&kind=keys", "web&kind=keys", "absent&kind=instances", "absent", "web"} {
		b.Run(query, func(b *testing.B) {
			b.ReportAllocs()
			runtime.GC()
			for b.Loop() {
				a.Do(root, "GET", searchPath+query, nil).Want(http.StatusOK)
			}
		})
	}
}
