//go:build browser

package console_test

import (
	"net/http"
	"testing"

	"muster/internal/agent/agenttest"
)

func TestServicesUpdateLiveAndShowWhoMayCall(t *testing.T) {
	t.Parallel()
	a := start(t, agenttest.Deny)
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
	b.confirm("Change to deny", "web → db")
	b.sees(".edge title", "web may not call db")
	b.click("Delete web → db")
	b.confirm("Delete", "web → db")
	b.sees(panel("In order of precedence"), "There are no intentions")

	if err := a.Close(); err != nil {
		t.Fatal(err)
	}
	b.sees("main", "Not up to date")
}

func TestIntentionsWithWildcards(t *testing.T) {
	t.Parallel()
	a := start(t, agenttest.Deny)
	b := browse(t, a.API)
	b.signIn(root)
	b.open("intentions")
	b.fill("Source", "web")
	b.fill("Destination", "my db"+enter)
	b.confirm("Close", "has no effect", "!Allowed")
	b.act("//label[span='Destination']/input", "click", object{}) // Chromium gives the field the focus back, but not the caret
	b.fill("Destination", "*"+enter)
	b.sees("body", "Allowed web → *", "!has no effect")
	b.open("services/web")
	b.sees(".edge title", "web may call any other service")
}

func TestAProxyOnAHiddenNodeIsNotDenied(t *testing.T) {
	t.Parallel()
	a := start(t, agenttest.Deny)
	a.Token("services", `service_prefix "" { policy = "read" }`)
	put(a.API, "/v1/acl/token/00000000-0000-0000-0000-000000000002", `{"Policies": [{"Name": "services"}]}`)
	put(a.API, "/v1/catalog/register", `{"Node": "n1", "Address": "192.0.2.1",
		"Service": {"Kind": "connect-proxy", "Service": "db-proxy", "Port": 1, "Proxy": {"DestinationServiceName": "db"}}}`)
	b := browse(t, a.API)
	b.open("services/db")
	b.sees(panel("Who may call whom"), "Missing: node:read", "!has no proxy")
}

func intentionPath(source, destination string) string {
	return "/v1/connect/intentions/exact?source=" + source + "&destination=" + destination
}

func TestAnIntentionsEditNeverOverwritesAnother(t *testing.T) {
	t.Parallel()
	a := start(t, agenttest.Deny)
	path := intentionPath("api", "db")
	put(a.API, path, `{"Action": "allow", "Description": "old"}`)
	b := browse(t, a.API)
	b.signIn(root)
	b.open("intentions")

	b.click("Change api → db to deny")
	b.beforeNextWrite("/exact", "PUT", path, `{"Action": "allow", "Description": "newer"}`)
	b.confirm("Change to deny")
	b.sees("tbody", "newer")
	b.confirm("Change to deny", "has changed since it was read")
	b.sees(".announcement", "Denied api → db")
	a.Do(root, "GET", path, nil).Want(http.StatusOK, "deny", "newer")

	b.click("Describe api → db")
	b.sees("dialog", "Describe api → db")
	b.act("//dialog//input", "value", object{"text": selectAll + "mine"})
	put(a.API, path, `{"Action": "allow", "Description": "theirs", "Meta": {"owner": "shop"}}`)
	b.confirm("Keep mine", "theirs")
	b.confirm("Save")
	b.sees("tbody", "mine")
	a.Do(root, "GET", path, nil).Want(http.StatusOK, "allow", "mine", "shop")

	b.fill("Source", "default/api")
	b.fill("Destination", "default/default/db"+enter)
	b.confirm("Cancel", "Replace api → db?", "mine")
	b.fill("Source", "API"+enter)
	b.confirm("Cancel", "only in letter case", "api → db")

	b.click("Change api → db to deny")
	b.beforeNextWrite("/exact", "DELETE", path, "")
	b.confirm("Change to deny")
	b.confirm("Cancel", "has been deleted")
	b.sees(panel("In order of precedence"), "There are no intentions")
	a.Do(root, "GET", path, nil).Want(http.StatusNotFound)
}

func TestIntentionsSayWhatTheAgentDecides(t *testing.T) {
	t.Parallel()
	a := start(t, agenttest.Deny)
	register(a.API, "n1", "cache", "passing", "fine")
	put(a.API, intentionPath("WEB", "cache"), `{"Action": "deny"}`)
	put(a.API, intentionPath("monitor", "*"), `{"Action": "allow"}`)
	put(a.API, intentionPath("batch", "cache-warmer"), `{"Action": "allow"}`)
	b := browse(t, a.API)
	b.signIn(root)
	b.open("intentions")
	b.fill("Source", "web")
	b.fill("Destination", "cache"+enter)
	b.confirm("Add", "only in letter case")
	b.sees("body", "web → cache is still denied", "!Allowed")
	b.confirm("Close", "WEB → cache decides")
	b.sees("tbody", "allow, overridden")
	b.sees(".edge title", "web may not call cache", "batch may call cache-warmer")

	b.open("services/cache")
	b.sees(".edge title", "web may not call cache", "monitor may call cache")
	b.click("Its intentions")
	b.sees(panel("In order of precedence"), "WEB", "monitor", "!cache-warmer")

	b.signIn(a.Token("own", `service_prefix "" { policy = "read" } service "cache-warmer" { policy = "read" intentions = "write" }`))
	b.open("intentions?destination=cache")
	b.sees(panel("Add an intention"), "Missing: intention:write")
	b.click("Delete web → cache")
	b.confirm("Close", "Not allowed", "intention:write")
	b.click("Delete batch → cache-warmer")
	b.confirm("Delete", "batch → cache-warmer")
	b.sees("tbody", "!batch")
}
