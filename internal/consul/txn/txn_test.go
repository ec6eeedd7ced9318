package txn_test

import (
	"slices"
	"strings"
	"testing"

	"muster/internal/api/route/routetest"
	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/consul/kv"
	"muster/internal/consul/txn"
)

const root = routetest.Root

type server struct{ *routetest.Server }

func serve(t *testing.T) server {
	routes := txn.Routes(txn.Config{Datacenter: routetest.Datacenter, MaxValueSize: 8, MaxBodySize: 1 << 20})
	return server{routetest.New(t).Serve(slices.Concat(routes, kv.Routes(kv.Config{}), catalog.Routes(routetest.Datacenter, catalog.CentralConfig{})))}
}

func (s server) txn(secret string, ops ...string) routetest.Response {
	return s.Do(secret, "PUT", "/v1/txn", "["+strings.Join(ops, ",")+"]")
}

func key(verb, name string) string {
	return `{"KV": {"Verb": "` + verb + `", "Key": "` + name + `", "Value": "dg=="}}`
}

const (
	setNode    = `{"Node": {"Verb": "set", "Node": {"Node": "n", "Address": "x"}}}`
	setService = `{"Service": {"Verb": "set", "Node": "n", "Service": {"ID": "i", "Service": "web"}}}`
	setCheck   = `{"Check": {"Verb": "set", "Check": {"Node": "n", "CheckID": "c", "ServiceID": "i"}}}`
)

func TestAllOrNothing(t *testing.T) {
	s := serve(t)
	s.txn(root, key("set", "a"), setNode, key("get", "absent"), key("check-not-exists", "a")).
		Want(409, `"Results":null`, `"OpIndex":2`, "doesn't exist", `"OpIndex":3`)
	if s.State().Index != 1 {
		t.Fatal("a failed transaction changed the state")
	}
	s.txn(root, key("set", "a"), key("get", "a"), setNode, setService, setCheck).
		Want(200, `"Value":null,"CreateIndex":2`, `"Value":"dg==","CreateIndex":2`, `"ServiceName":"web"`, `"Errors":null`)
	s.txn(root, `{"Service": {"Verb": "delete-cas", "Node": "n", "Service": {"ID": "i", "ModifyIndex": 1}}}`).Want(409, "stale")
	s.txn(root, `{"Service": {"Verb": "delete-cas", "Node": "n", "Service": {"ID": "i", "ModifyIndex": 2}}}`, key("delete-tree", "")).Want(200)
	s.txn(root, `{"Check": {"Verb": "get", "Check": {"Node": "n", "CheckID": "c"}}}`).Want(409, "doesn't exist")
	s.txn(root, key("get-tree", ""), key("get-or-empty", "b")).Want(200, `"Results":[{"KV":{"LockIndex":0,"Key":"b"`)
}

func TestBadOperations(t *testing.T) {
	s := serve(t)
	for op, want := range map[string]string{
		key("frob", "a"): "unknown KV verb", key("set", ""): "Missing key", "{}": "exactly one", key("lock", "a"): "missing session",
		`{"KV": {"Verb": "set", "Key": "a", "Value": "MTIzNDU2Nzg5"}}`: "too large",
		`{"Service": {"Verb": "delete", "Node": "n"}}`:                 "Must provide the ID",
		setCheck: "issing",
	} {
		s.txn(root, op).Want(409, want)
	}
	s.txn(root, `{"KV": {"Verb": "set", "Key": "a", "Value": "!"}}`).Want(400, "base64")
	s.txn(root, slices.Repeat([]string{key("get", "a")}, 129)...).Want(413, "too many")
}

func TestEachRefusedOperationIsExplained(t *testing.T) {
	s := serve(t)
	app := s.Token(`key_prefix "app/" { policy = "write" } node "n" { policy = "write" } service "web" { policy = "write" }`)
	reply := s.txn(app, key("set", "app/a"), key("set", "x"), key("check-index", "y")).
		Want(409, `{"OpIndex":1,"What":"Permission denied`, `to allow: key \"x\"`, `{"OpIndex":2,"What":"Permission denied`)
	if got := reply.Header.Get(wire.MissingHeader); got != "key:write, key:read" || strings.Contains(reply.Body, `"OpIndex":0`) {
		t.Errorf("missing %q in %s", got, reply.Body)
	}
	// The check's need is known only once the ops before it have run.
	s.txn(app, setNode, setService, setCheck).Want(200)
	s.txn(root, strings.Replace(setService, "web", "db", 1)).Want(200)
	s.txn(app, setService).Want(409, "Permission denied")
	s.txn(app, setCheck).Want(409, "Permission denied")
}

func TestHiddenKeysAreLeftOutWhetherOrNotTheyExist(t *testing.T) {
	s := serve(t)
	app := s.Token(`key_prefix "app/" { policy = "write" }`)
	s.txn(root, key("set", "app/a"), key("set", "secret")).Want(200)
	for _, op := range []string{key("get", "secret"), key("get", "absent"), key("get-tree", "s"), key("get-tree", "z")} {
		if reply := s.txn(app, op).Want(200, `"Results":[]`); reply.Header.Get(wire.MissingHeader) != "key:read" {
			t.Errorf("%s: %v", op, reply.Header)
		}
	}
	s.txn(app, key("get", "secret"), key("set", "app/b")).Want(409, "key:read")
}
