//go:build browser

package console_test

import (
	"net/http"
	"testing"

	"muster/internal/agent/agenttest"
)

func TestAKeyIsSavedWithCheckAndSet(t *testing.T) {
	t.Parallel()
	a := agenttest.Start(t)
	const key = "/v1/kv/app/my%20port%3F"
	put(a.API, key+"?flags=18446744073709551615", "one\r\ntwo")
	put(a.API, "/v1/kv/app/binary", "\xff\x00")
	b := browse(t, a.API)
	b.open("keys")
	b.click("app/")
	b.click("my port?")
	b.fill("Value", "mine\nagain")
	put(a.API, key+"?flags=18446744073709551615", "theirs\r\n")
	b.click("Save")
	b.sees("main", "Nothing was saved", "Someone else has changed this", "theirs")
	a.Do("", "GET", key+"?raw", nil).Want(http.StatusOK, "theirs")

	b.click("Overview")
	b.answer("without saving", "dismiss")
	b.click("Keep mine")
	b.click("Save")
	b.sees("main", "Saved.")
	a.Do("", "GET", key+"?raw", nil).Want(http.StatusOK, "mine\r\nagain")
	a.Do("", "GET", key, nil).Want(http.StatusOK, "18446744073709551615")

	b.open("key/app/binary")
	b.sees("main", "would damage it")
	b.click("Delete")
	b.answer("app/binary", "accept")
	b.sees(panel("Keys and folders"), "my port?", "!binary")
	b.click("New key")
	b.fill("Name", "app/my port?"+enter)
	b.sees("main", "exists already")
	b.fill("Name", "app/new"+enter)
	b.sees("h1", "app/new")
	a.Do("", "GET", "/v1/kv/app/new", nil).Want(http.StatusOK)
}

func TestGoingBackFromAFieldThatHasBeenTypedIn(t *testing.T) {
	t.Parallel()
	b := browse(t, agenttest.Start(t).API)
	b.open("keys")
	b.click("New key")
	b.fill("Value", "unsaved")
	eval[any](b, `window.confirm = () => true; history.back()`)
	b.sees("h1:focus", "Keys")
}

func TestAPanelNamesWhatItsTokenLacks(t *testing.T) {
	t.Parallel()
	a := agenttest.Start(t, agenttest.Deny)
	register(a.API, "n1", "db", "passing", "")
	put(a.API, "/v1/kv/app/port", "80")
	put(a.API, "/v1/kv/secret", "x")
	b := browse(t, a.API)
	b.open("services")
	b.sees(panel("In the catalog"), "service:read", "Nothing here is visible")
	b.click("Sign in")
	b.fill("SecretID", "wrong"+enter)
	b.sees("main", "No live token has that secret")
	app := a.Token("app", appRules)
	b.fill("SecretID", app+enter)
	b.sees(panel("In the catalog"), "db", "on hidden nodes", "Missing: node:read.")
	b.click("What would allow it")
	b.sees(".copyable", `node_prefix "" { policy = "read" }`)

	b.click("Overview")
	b.sees(panel("Servers"), "The leader is at", "may not see this", "operator:read")
	b.sees(panel("Latest denials"), "only this token's own", "acl:read")
	b.click("Keys")
	b.sees(panel("Keys and folders"), "app/", "key:read", "!secret")
	b.open("key/app/port")
	b.fill("Value", "81")
	b.click("Save")
	b.sees("main", "may not do that", "key:write")
	b.fill("Value", "80")
	b.click("See the decision")
	b.sees(panel("Why"), `key "app/port" { policy = "write" }`)

	self, _, err := a.Client(app).ACL().TokenReadSelf(nil)
	if err != nil {
		t.Fatal(err)
	}
	a.Do(root, "DELETE", "/v1/acl/token/"+self.AccessorID, nil).Want(http.StatusOK)
	b.click("Services")
	b.sees("main", "unknown, expired or deleted", "!db")
}
