package server_test

import (
	"net/http"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/api/wire"
	"muster/internal/auth/decisions"
)

// refusedPoll sends a request as polling, and returns the ID of its decision.
func refusedPoll(t *testing.T, secret, method, url, body string) string {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	request.Header.Set(wire.PollingHeader, "1")
	request.Header.Set("X-Consul-Token", secret)
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	_ = reply.Body.Close()
	id := reply.Header.Get(wire.DecisionHeader)
	if reply.StatusCode != http.StatusForbidden || id == "" {
		t.Fatalf("%s %s got %d with the decision %q", method, url, reply.StatusCode, id)
	}
	return id
}

func TestADecisionsIDConfirmsNoGuessOfAPoller(t *testing.T) {
	const root = agenttest.Root
	a := agenttest.Start(t, agenttest.Deny)
	own := a.Token("mine", `node "n" { policy = "write" } service "mine" { policy = "write" }`)
	a.Do(root, "PUT", "/v1/acl/token/00000000-0000-0000-0000-000000000002", `{"Policies": [{"Name": "mine"}]}`).Want(http.StatusOK)
	instance := func(id, service string) string {
		return `{"Node": "n", "Address": "10.0.0.1", "Service": {"ID": "` + id + `", "Service": "` + service + `"}}`
	}
	a.Do(root, "PUT", "/v1/catalog/register", instance("taken", "hidden")).Want(http.StatusOK)

	for who, secret := range map[string]string{"no token": "", "a token": own} {
		register := func(id, service string) string {
			return refusedPoll(t, secret, "PUT", a.URL()+"/v1/catalog/register", instance(id, service))
		}
		if register("taken", "mine") == register("free", "hidden") {
			t.Errorf("with %s, the right guess at a hidden name got the same decision", who)
		}
	}

	var self struct{ AccessorID string }
	a.Do(own, "GET", "/v1/acl/token/self", nil).Into(&self)
	list := func(secret string) string { return refusedPoll(t, secret, "GET", a.URL()+"/v1/acl/tokens", "") }
	unknown := list("aaaaaaaa-1111-4111-8111-111111111111")
	if (list("bbbbbbbb-1111-4111-8111-111111111111") == unknown) != (list(self.AccessorID) == unknown) {
		t.Error("the decision tells an AccessorID from a secret that never existed")
	}
	if first := list(own); list(own) != first {
		t.Error("a token's repeat got another decision")
	}

	var records []decisions.Record
	a.Do(root, "GET", "/v1/muster/decisions", nil).Into(&records)
	before := len(records)
	list("aaaaaaaa-1111-4111-8111-111111111111")
	a.Do(root, "GET", "/v1/muster/decisions", nil).Into(&records)
	if len(records) != before {
		t.Errorf("a repeat took the log from %d records to %d", before, len(records))
	}
}
