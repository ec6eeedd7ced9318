package session

import (
	"slices"
	"testing"
	"time"

	"muster/internal/api/route/routetest"
	"muster/internal/consul/catalog"
)

const root = routetest.Root

// serve leaves out the loop that expires sessions, so that tests can move the clock themselves.
func serve(t *testing.T) (*routetest.Server, *Service) {
	s := routetest.New(t)
	service := New(s.Cluster, 10*time.Second)
	task := service.LeaderTask()
	task.Run = nil
	s.Serve(slices.Concat(service.Routes(), catalog.Routes(routetest.Datacenter, catalog.CentralConfig{})), task)
	s.Do(root, "PUT", "/v1/catalog/register", `{"Node": "alpha", "Address": "x",
		"Checks": [{"CheckID": "serfHealth", "Status": "passing"}, {"CheckID": "down"}]}`).Want(200)
	return s, service
}

func newSession(s *routetest.Server, body string) *Session {
	var made struct{ ID string }
	s.Do(root, "PUT", "/v1/session/create", body).Into(&made)
	return Get(s.State(), made.ID)
}

func TestRequestForms(t *testing.T) {
	s, _ := serve(t)
	for body, want := range map[string]string{
		``:                                     `"LockDelay":15000000000,"Behavior":"release","TTL":"","NodeChecks":["serfHealth"]`,
		`{"lockdelay": 5, "checks": []}`:       `"LockDelay":5000000000,"Behavior":"release","TTL":"","NodeChecks":[]`,
		`{"LockDelay": 5000, "Node": "ALPHA"}`: `"Node":"alpha","LockDelay":5000,`,
		`{"LockDelay": null, "TTL": "15.0s"}`:  `"LockDelay":15000000000,"Behavior":"release","TTL":"15.0s"`,
	} {
		s.Do(root, "GET", "/v1/session/info/"+newSession(s, body).ID, nil).Want(200, want)
	}
	for body, want := range map[string]string{
		`{"TTL": "1s"}`: "must be between", `{"TTL": "15"}`: "give a unit", `{"Behavior": "keep"}`: "Behavior",
		`{"Node": "none"}`: "Missing node", `{"NodeChecks": ["none"]}`: "Missing check", `{"ServiceChecks": [{}]}`: "Missing check",
	} {
		s.Do(root, "PUT", "/v1/session/create", body).Want(400, want)
	}
	s.Do(root, "PUT", "/v1/session/create", `{"Checks": ["down"]}`).Want(409, "critical")
}

func TestSessionsAreGuardedByTheirNode(t *testing.T) {
	s, _ := serve(t)
	id := newSession(s, "").ID
	other, reader := s.Token(`session "beta" { policy = "write" }`), s.Token(`session "alpha" { policy = "read" }`)
	s.Do(other, "PUT", "/v1/session/create", nil).Want(403, `on "alpha"`)
	s.Do(other, "PUT", "/v1/session/destroy/"+id, nil).Want(403, "'session:write'\n")
	s.Do(reader, "PUT", "/v1/session/renew/"+id, nil).Want(403, `on "alpha"`)
	for _, path := range []string{"list", "node/alpha", "info/" + id} {
		s.Do(other, "GET", "/v1/session/"+path, nil).Want(200, "[]")
		s.Do(reader, "GET", "/v1/session/"+path, nil).Want(200, id)
	}
}

func TestALeaseLastsTwiceItsTTLAndCannotBeRenewedLate(t *testing.T) {
	s, service := serve(t)
	session, began := newSession(s, `{"TTL": "10s"}`), time.Now()
	newSession(s, "")
	expired := func(after time.Duration) []string {
		return service.deadlines.expired(s.Cluster.Store(), began.Add(after))
	}
	if expired(0) != nil || expired(19*time.Second) != nil || !service.deadlines.renew(session, began.Add(19*time.Second)) || expired(38*time.Second) != nil {
		t.Fatal("the session ended early")
	}
	if got := expired(40 * time.Second); !slices.Equal(got, []string{session.ID}) {
		t.Fatalf("expired: %v", got)
	}
	s.Do(root, "PUT", "/v1/session/renew/"+session.ID, nil).Want(404)
}
