package cas_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/api/route/routetest"
	"muster/internal/api/wire"
)

const root = agenttest.Root

func TestMain(m *testing.M) {
	agenttest.Hook()
	m.Run()
}

// A kind is one kind of row that takes ?cas. Its paths end where a parameter can follow.
type kind struct {
	name, create, path string // ID in path stands for the ID in the reply to create
	body               string // with TEXT for its description
	nomad              bool
}

const (
	accessor = "aaaaaaaa-1111-4111-8111-111111111111"
	exact    = "/v1/connect/intentions/exact?source=web&destination=db&"
)

var kinds = []kind{
	{"policy", "PUT /v1/acl/policy?", "/v1/acl/policy/ID?", `{"Name": "p", "Description": "TEXT"}`, false},
	{"role", "PUT /v1/acl/role?", "/v1/acl/role/ID?", `{"Name": "r", "Description": "TEXT", "ServiceIdentities": [{"ServiceName": "web"}]}`, false},
	{"token", "PUT /v1/acl/token?", "/v1/acl/token/" + accessor + "?", `{"AccessorID": "` + accessor + `", "Description": "TEXT"}`, false},
	{"local token", "PUT /v1/acl/token?", "/v1/acl/token/" + accessor + "?", `{"AccessorID": "` + accessor + `", "Description": "TEXT", "Local": true}`, false},
	{"intention", "PUT " + exact, exact, `{"Action": "allow", "Description": "TEXT", "Meta": {}}`, false},
	{
		"intention by ID", "POST /v1/connect/intentions?", "/v1/connect/intentions/ID?",
		`{"SourceName": "a", "DestinationName": "b", "Action": "allow", "Description": "TEXT"}`, false,
	},
	{"Nomad policy", "PUT /v1/acl/policy/p?", "/v1/acl/policy/p?", `{"Name": "p", "Description": "TEXT", "Rules": "node { policy = \"read\" }"}`, true},
	{"Nomad role", "PUT /v1/acl/role?", "/v1/acl/role/ID?", `{"Name": "r", "Description": "TEXT", "Policies": [{"Name": "base"}]}`, true},
	{
		"Nomad token", "PUT /v1/acl/token/" + accessor + "?", "/v1/acl/token/" + accessor + "?",
		`{"SecretID": "bbbbbbbb-1111-4111-8111-111111111111", "Name": "TEXT", "Type": "client", "Policies": ["base"]}`, true,
	},
}

// A row is a created one of a kind.
type row struct {
	kind
	api agenttest.API
}

type stored struct {
	ID, Name, Description string
	ModifyIndex           uint64
}

func create(api agenttest.API, k kind) row {
	method, path, _ := strings.Cut(k.create, " ")
	reply := api.Do(root, method, path+"cas=0", k.body).Want(http.StatusOK)
	wantChanged(api.T, api.Do(root, method, path+"cas=0", k.body))
	if strings.Contains(k.path, "ID") {
		var made stored
		reply.Into(&made)
		k.path = strings.Replace(k.path, "ID", made.ID, 1)
	}
	return row{k, api}
}

func (r row) read() (s stored) {
	r.api.Do(root, "GET", r.path, nil).Want(http.StatusOK).Into(&s)
	if r.name == "Nomad token" {
		s.Description = s.Name
	}
	return s
}

func (r row) write(secret, method string, index uint64, text string) routetest.Response {
	return r.api.Do(secret, method, fmt.Sprint(r.path, "cas=", index), strings.Replace(r.body, "TEXT", text, 1))
}

func wantChanged(t testing.TB, reply routetest.Response) {
	t.Helper()
	if reply.Status != http.StatusConflict || reply.Header.Get(wire.CodeHeader) != string(wire.Changed) {
		t.Errorf("got %d %q with the code %q, want a refusal as changed", reply.Status, reply.Body, reply.Header.Get(wire.CodeHeader))
	}
}

func checkKind(t *testing.T, api agenttest.API, k kind) {
	api.T = t
	r := create(api, k)
	first := r.read().ModifyIndex
	r.write(root, "PUT", first, "0").Want(http.StatusOK)
	for _, method := range []string{"PUT", "DELETE"} {
		wantChanged(t, r.write(root, method, first, "stale"))
		wantChanged(t, r.write(root, method, 0, "stale"))
		r.write("", method, first, "stale").Want(http.StatusForbidden)
		api.Do(root, method, r.path+"cas=x", r.body).Want(http.StatusBadRequest, "?cas")
		api.Do(root, method, r.path+"cas=1&cas-digest=00", r.body).Want(http.StatusBadRequest, "cas-digest")
	}

	// Each writer adds one to the description, so a lost update shows in the sum.
	const writers, each = 4, 3
	var group sync.WaitGroup
	for range writers {
		group.Go(func() {
			for done := 0; done < each && !t.Failed(); {
				was := r.read()
				n, _ := strconv.Atoi(was.Description)
				if reply := r.write(root, "PUT", was.ModifyIndex, strconv.Itoa(n+1)); reply.Status == http.StatusOK {
					done++
				} else {
					wantChanged(t, reply)
				}
			}
		})
	}
	group.Wait()
	last := r.read()
	if last.Description != strconv.Itoa(writers*each) {
		t.Errorf("%d additions gave %s", writers*each, last.Description)
	}

	r.write(root, "DELETE", last.ModifyIndex, "").Want(http.StatusOK)
	if reply := r.write(root, "PUT", last.ModifyIndex, "again"); k.name == "intention by ID" {
		reply.Want(http.StatusNotFound) // without its destination there is no permission to check first
	} else {
		wantChanged(t, reply)
	}
	api.Do(root, "GET", r.path, nil).Want(http.StatusNotFound)
}

func checkKinds(t *testing.T, api agenttest.API, nomad bool) {
	for _, k := range kinds {
		if k.nomad == nomad {
			t.Run(k.name, func(t *testing.T) { checkKind(t, api, k) })
		}
	}
}

func TestOnAServer(t *testing.T) {
	consul, nomad := agenttest.StartBoth(t, agenttest.Deny, agenttest.NomadACL)
	nomad.NomadToken("base", `node { policy = "read" }`)
	checkKinds(t, consul.API, false)
	checkKinds(t, nomad, true)
}

func TestThroughAClientAgent(t *testing.T) {
	ports := agenttest.ReservePorts(t)
	server := agenttest.RunAs(t, "consul", ports, "-server", "-bootstrap", "-node=alpha", "-data-dir", t.TempDir(), "-hcl", agenttest.Deny, "-hcl", ports.HCL())
	server.AwaitLeader()
	client := agenttest.Run(t, "-node=beta", "-data-dir", t.TempDir(), "-hcl", agenttest.Deny, "-retry-join", agenttest.Loopback(ports.Gossip))
	client.AwaitLeader()
	checkKinds(t, client.API, false)
}

func TestFromASecondaryWithOtherIndexes(t *testing.T) {
	dc1, dc2 := agenttest.Federate(t)
	for i := range 200 {
		dc2.Do(root, "PUT", fmt.Sprint("/v1/kv/", i), "").Want(http.StatusOK)
	}
	checkKinds(t, dc2.API, false)

	r := create(dc2.API, kinds[0])
	inPrimary := row{r.kind, dc1.API}
	if r.read().ModifyIndex == inPrimary.read().ModifyIndex {
		t.Fatal("the two datacenters have the same index")
	}
	wantChanged(t, r.write(root, "PUT", inPrimary.read().ModifyIndex, "by the primary's index"))
	index := r.read().ModifyIndex
	inPrimary.path += "dc=dc2&"
	inPrimary.write(root, "PUT", index, "there and back").Want(http.StatusOK)
}

func TestAnIntentionsIndexIsItsOwn(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	r := create(a.API, kinds[4])
	index := r.read().ModifyIndex
	const sibling = "/v1/connect/intentions/exact?source=api&destination=db"
	a.Do(root, "PUT", sibling, `{"Action": "deny"}`).Want(http.StatusOK)
	a.Do(root, "DELETE", sibling, nil).Want(http.StatusOK)
	r.write(root, "PUT", index, "mine").Want(http.StatusOK)

	index = r.read().ModifyIndex
	a.Do(root, "PUT", "/v1/config", `{"Kind": "service-intentions", "Name": "db", "Sources": [{"Name": "web", "Action": "deny"}]}`).Want(http.StatusOK)
	wantChanged(t, r.write(root, "PUT", index, "over the entry's change"))
}
