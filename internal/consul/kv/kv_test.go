package kv_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/api/route/routetest"
	"muster/internal/api/wire"
	"muster/internal/consul/catalog"
	"muster/internal/consul/kv"
	"muster/internal/consul/session"
)

const root = routetest.Root

func serve(t *testing.T, listPolicy bool) *routetest.Server {
	s := routetest.New(t)
	sessions := session.New(s.Cluster, time.Millisecond)
	routes := slices.Concat(kv.Routes(kv.Config{MaxValueSize: 1024, ListPolicy: listPolicy}), sessions.Routes(), catalog.Routes(routetest.Datacenter, catalog.CentralConfig{}))
	s.Serve(routes, sessions.LeaderTask())
	s.Do(root, "PUT", "/v1/catalog/register", `{"Node": "alpha", "Address": "x", "Check": {"CheckID": "serfHealth", "Status": "passing"}}`).Want(200)
	return s
}

func newSession(s *routetest.Server, body string) string {
	var made struct{ ID string }
	s.Do(root, "PUT", "/v1/session/create", body).Into(&made)
	return made.ID
}

func read(s *routetest.Server, key string) api.KVPair {
	var pairs []api.KVPair
	s.Do(root, "GET", "/v1/kv/"+key, nil).Into(&pairs)
	return pairs[0]
}

func TestWritesAndReads(t *testing.T) {
	s := serve(t, false)
	if reply := s.Do(root, "GET", "/v1/kv/a", nil).Want(404); reply.Index() != "1" || reply.Body != "" {
		t.Errorf("an absent key gives %q at index %s", reply.Body, reply.Index())
	}
	for _, step := range []struct {
		method, path, body string
		status             int
		want               string
	}{
		{"GET", "?keys", "", 200, "[]"},
		{"PUT", "a/1?cas=0&flags=7", "one", 200, "true"},
		{"PUT", "a/1?cas=0", "two", 200, "false"},
		{"PUT", "a/1?cas=2", "two", 200, "false"},
		{"PUT", "a/1?flags=7", "one", 200, "true"},
		{"GET", "a/1", "", 200, `[{"LockIndex":0,"Key":"a/1","Flags":7,"Value":"b25l","CreateIndex":3,"ModifyIndex":3}]`},
		{"PUT", "a/1?cas=3", "<b>", 200, "true"},
		{"GET", "a/1?raw", "", 200, "<b>"},
		{"PUT", "a/b%2Fc+d/", "", 200, "true"},
		{"GET", "a/b/c+d/", "", 200, `"Value":null`},
		{"GET", "a/?keys&separator=/", "", 200, `["a/1","a/b/"]`},
		{"GET", "a/b?recurse=true", "", 200, "c+d"},
		{"DELETE", "a/1?cas=3", "", 200, "false"},
		{"DELETE", "absent?cas=3", "", 200, "true"},
		{"DELETE", "a/?recurse", "", 200, "true"},
		{"GET", "a?keys", "", 404, ""},
		{"GET", "", "", 400, "Missing key name"},
		{"DELETE", "", "", 400, "Missing key name"},
		{"PUT", "a?cas=x", "", 400, "?cas"},
		{"PUT", "a?cas=1&acquire=x", "", 400, "Conflicting flags"},
		{"PUT", "a?acquire=x", "", 400, "UUID"},
		{"PUT", "a?acquire=11111111-1111-4111-8111-111111111111", "", 400, "invalid session"},
		{"PUT", "%ff", "", 400, "UTF-8"},
		{"PUT", strings.Repeat("k", 8000), strings.Repeat("v", 1024), 200, "true"},
		{"PUT", "a", strings.Repeat("v", 1025), 413, "too large"},
	} {
		s.Do(root, step.method, "/v1/kv/"+step.path, step.body).Want(step.status, step.want)
	}
	if index := s.Do(root, "GET", "/v1/kv/a/?recurse", nil).Index(); index != "6" {
		t.Errorf("the index after a delete is %s", index)
	}
}

func TestALockHasOneHolderAndEndsWithItsSession(t *testing.T) {
	s := serve(t, false)
	first, second, third := newSession(s, `{"LockDelay": "0s"}`), newSession(s, ""), newSession(s, `{"checks": []}`)
	s.Do(root, "PUT", "/v1/kv/lock?acquire="+first, nil).Want(200, "true")
	s.Do(root, "PUT", "/v1/kv/lock?acquire="+first, "again").Want(200, "true")
	s.Do(root, "PUT", "/v1/kv/lock?acquire="+second, nil).Want(200, "false")
	s.Do(root, "PUT", "/v1/kv/lock?release="+second, nil).Want(200, "false")
	s.Do(root, "PUT", "/v1/session/destroy/"+first, nil).Want(200, "true")
	s.Do(root, "PUT", "/v1/kv/lock?acquire="+second, nil).Want(200, "true")
	if pair := read(s, "lock"); pair.Session != second || pair.LockIndex != 2 {
		t.Errorf("%+v", pair)
	}

	s.Do(root, "PUT", "/v1/catalog/register", `{"Node": "alpha", "Address": "x", "Check": {"CheckID": "serfHealth"}}`).Want(200)
	if pair := read(s, "lock"); pair.Session != "" {
		t.Errorf("a critical check left %+v", pair)
	}
	s.Do(root, "PUT", "/v1/kv/lock?acquire="+third, nil).Want(200, "false") // the lock delay
	s.Do(root, "PUT", "/v1/kv/other?acquire="+third, nil).Want(200, "true")
	s.Do(root, "PUT", "/v1/catalog/deregister", `{"Node": "alpha"}`).Want(200)
	if pair := read(s, "other"); pair.Session != "" {
		t.Errorf("a removed node left %+v", pair)
	}
}

func TestAnExpiredSessionDeletesItsKeysAndWakesWatchers(t *testing.T) {
	s := serve(t, false)
	id := newSession(s, `{"TTL": "1.0s", "behavior": "delete"}`)
	s.Do(root, "PUT", "/v1/kv/leader?acquire="+id, nil).Want(200, "true")
	s.Do(root, "GET", "/v1/kv/leader?wait=1m&index=4", nil).Want(404)
	s.Do(root, "PUT", "/v1/session/renew/"+id, nil).Want(404)
}

func TestPrefixRules(t *testing.T) {
	const rules = `key_prefix "app/" { policy = "write" } key_prefix "app/db/" { policy = "deny" } key_prefix "doc/" { policy = "read" }`
	s := serve(t, false)
	app := s.Token(rules)
	s.Do(root, "PUT", "/v1/kv/app/port", nil)
	if reply := s.Do(app, "GET", "/v1/kv/app/?keys", nil); reply.Header.Get(wire.FilteredHeader) != "" {
		t.Error("a whole list is marked as shortened")
	}
	s.Do(root, "PUT", "/v1/kv/app/db/password", nil)
	if reply := s.Do(app, "GET", "/v1/kv/app/?keys&separator=/", nil); reply.Body != `["app/port"]` || reply.Header.Get(wire.MissingHeader) != "key:read" {
		t.Errorf("got %s with %v", reply.Body, reply.Header)
	}
	s.Do(app, "DELETE", "/v1/kv/app/?recurse", nil).Want(403, "lies under that prefix")
	s.Do(app, "DELETE", "/v1/kv/app/p?recurse", nil).Want(200)

	strict := serve(t, true)
	strict.Do(strict.Token(rules), "GET", "/v1/kv/doc/?recurse", nil).Want(403, "key:list")
}
