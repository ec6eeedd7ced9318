package server_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
	"muster/internal/api/wire"
	"muster/internal/auth/decisions"
)

// recordsPerToken is how many decisions the log keeps of one token.
const recordsPerToken = 256

// lendingQuery stores a query of the service web, which holds a token that may not see its instance.
func lendingQuery(a agenttest.API, secret string) (id string) {
	var query struct{ ID string }
	a.Do(root, "PUT", "/v1/catalog/register", `{"Node": "n", "Address": "10.0.0.1", "Service": {"Service": "web"}}`).Want(http.StatusOK)
	a.Do(root, "POST", "/v1/query", api.PreparedQueryDefinition{Name: "web", Token: secret, Service: api.ServiceQuery{Service: "web"}}).Into(&query)
	return query.ID
}

func TestDecisionsHoldNoIDThatWorksAsASecret(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	secret := a.Token("nothing", "")
	query := lendingQuery(a.API, secret)
	var session struct{ ID string }
	a.Do(root, "PUT", "/v1/session/create", `{"Node": "n", "NodeChecks": []}`).Into(&session)
	a.Do("", "GET", "/v1/query/"+query+"/execute", nil).Want(http.StatusOK)
	a.Do(secret, "GET", "/v1/query/"+strings.ToUpper(query), nil).Want(http.StatusForbidden)
	a.Do(secret, "PUT", "/v1/session/renew/"+session.ID, nil).Want(http.StatusForbidden)
	a.Do("", "GET", "/v1/query/web/execute", nil).Want(http.StatusOK)
	listed := strings.ToLower(a.Do(root, "GET", "/v1/muster/decisions", nil).Want(http.StatusOK, "/v1/session/renew/", "/v1/query/web/execute").Body)
	if strings.Contains(listed, query) || strings.Contains(listed, session.ID) {
		t.Errorf("the query %s or the session %s is in %s", query, session.ID, listed)
	}
}

func TestRunningAQueryDoesNotDisplaceTheDecisionsOfItsToken(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	secret := a.Token("nothing", "")
	lendingQuery(a.API, secret)
	own := a.Do(secret, "PUT", "/v1/kv/a", "").Want(http.StatusForbidden).Header.Get(wire.DecisionHeader)
	for range recordsPerToken {
		a.Do("", "GET", "/v1/query/web/execute", nil).Want(http.StatusOK)
	}
	a.Do(root, "GET", "/v1/muster/decision/"+own, nil).Want(http.StatusOK)
}

func TestACountDoesNotConfirmAGuessAtAHiddenName(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	secret := a.Token("app", `node "n" { policy = "write" } service "app" { policy = "write" }`)
	register := func(secret, id, name string, status int) string {
		body := fmt.Sprintf(`{"Node": "n", "Address": "10.0.0.1", "Service": {"ID": %q, "Service": %q}}`, id, name)
		return a.Do(secret, "PUT", "/v1/catalog/register", body).Want(status).Body
	}
	register(root, "taken", "name-7", http.StatusOK)
	if told := register(secret, "taken", "app", http.StatusForbidden); strings.Contains(told, "name-7") {
		t.Fatal(told)
	}
	for i := range recordsPerToken {
		register(secret, "guess", fmt.Sprint("name-", i), http.StatusForbidden)
	}
	var records []decisions.Record
	a.Do(secret, "GET", "/v1/muster/decisions?limit=1000", nil).Into(&records)
	for _, record := range records {
		if record.Count != 1 || len(records) != recordsPerToken {
			t.Fatalf("of %d records, one has the count %d: %s", len(records), record.Count, record.Told)
		}
	}
}

func TestLargeRefusalsDoNotDisplaceSmallOnesOfAnotherToken(t *testing.T) {
	a := agenttest.Start(t, agenttest.Deny)
	quiet, count := a.Token("quiet", ""), recordsPerToken-1
	for range count {
		a.Do(quiet, "PUT", "/v1/kv/a", "").Want(http.StatusForbidden)
	}
	var ops api.TxnOps
	for i := range 16 {
		ops = append(ops, &api.TxnOp{KV: &api.KVTxnOp{Verb: api.KVSet, Key: fmt.Sprint(i, strings.Repeat("x", 1000))}})
	}
	for i := range 3 {
		loud := a.Token(fmt.Sprint("loud-", i), "")
		for range 200 {
			if reply := a.Do(loud, "PUT", "/v1/txn", ops); reply.Header.Get(wire.DecisionHeader) == "" {
				t.Fatalf("no decision: %.200s", reply.Body)
			}
		}
	}
	var records []decisions.Record
	if a.Do(quiet, "GET", "/v1/muster/decisions?limit=1000", nil).Into(&records); len(records) != count {
		t.Errorf("%d of its %d records are left", len(records), count)
	}
}
