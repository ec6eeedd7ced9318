//go:build browser

package console_test

import (
	"testing"

	"muster/internal/agent/agenttest"
)

func TestServicesUpdateLiveAndShowWhoMayCall(t *testing.T) {
	t.Parallel()
	a := agenttest.Start(t, agenttest.Deny)
	register(a.API, "n1", "db", "passing", "fine")
	b := browse(t, a.API)
	b.signIn(root)
	b.sees(panel("Failing checks"), "Every check passes.")
	b.sees(panel("Latest denials"), "!Missing", "!Loading")
	register(a.API, "n1", "db", "critical", "disk full")
	b.sees(panel("Failing checks"), "disk full")
	b.click("db")
	b.sees(panel("Instances"), "critical", "192.0.2.1:80")
	b.sees(".edge title", "any service may not call db")

	b.click("Its intentions")
	b.fill("Source", "web"+enter)
	b.sees(panel("In order of precedence"), "web", "allow")
	b.open("services/db")
	b.sees(".edge title", "web may call db", "any other service may not call db")
	b.open("intentions")
	b.click("Change web → db to deny")
	b.answer("to deny", "accept")
	b.sees(".edge title", "web may not call db")
	b.click("Delete web → db")
	b.answer("Delete", "accept")
	b.sees(panel("In order of precedence"), "There are no intentions")

	if err := a.Close(); err != nil {
		t.Fatal(err)
	}
	b.sees("main", "Not up to date")
}

func TestIntentionsWithWildcards(t *testing.T) {
	t.Parallel()
	a := agenttest.Start(t, agenttest.Deny)
	b := browse(t, a.API)
	b.signIn(root)
	b.open("intentions")
	b.fill("Source", "web")
	b.fill("Destination", "my db"+enter)
	b.sees(panel("Add an intention"), "has no effect", "!Allowed")
	b.fill("Destination", "*"+enter)
	b.sees(panel("Add an intention"), "Allowed web → *", "!has no effect")
	b.open("services/web")
	b.sees(".edge title", "web may call any other service")
}

func TestAProxyOnAHiddenNodeIsNotDenied(t *testing.T) {
	t.Parallel()
	a := agenttest.Start(t, agenttest.Deny)
	a.Token("services", `service_prefix "" { policy = "read" }`)
	put(a.API, "/v1/acl/token/00000000-0000-0000-0000-000000000002", `{"Policies": [{"Name": "services"}]}`)
	put(a.API, "/v1/catalog/register", `{"Node": "n1", "Address": "192.0.2.1",
		"Service": {"Kind": "connect-proxy", "Service": "db-proxy", "Port": 1, "Proxy": {"DestinationServiceName": "db"}}}`)
	b := browse(t, a.API)
	b.open("services/db")
	b.sees(panel("Who may call whom"), "Missing: node:read", "!has no proxy")
}
