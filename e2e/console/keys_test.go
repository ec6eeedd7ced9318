//go:build browser

package console_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

func TestAKeyIsSavedWithCheckAndSet(t *testing.T) {
	t.Parallel()
	a := start(t)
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
	b.confirm("Delete", "app/binary", "2 bytes")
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
	b := browse(t, start(t).API)
	b.open("keys")
	b.click("New key")
	b.fill("Value", "unsaved")
	eval[any](b, `window.confirm = () => true; history.back()`)
	b.sees("h1:focus", "Keys")
}

func TestAPanelNamesWhatItsTokenLacks(t *testing.T) {
	t.Parallel()
	a := start(t, agenttest.Deny)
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
	b.sees(".toolbar", "may not change this key or delete it", "key:write")
	b.click("Save")
	b.sees("dialog", "Not allowed")
	b.press(escape)
	b.click("What would allow it")
	b.sees(".toolbar", `key "app/port" { policy = "write" }`)
	b.fits("key-read-only")
	b.fill("Value", "80")
	b.click("app")
	b.sees(".toolbar", "may not create a key here or delete this folder", "key:write")
	b.click("What would allow it")
	b.fits("folder-read-only")

	self, _, err := a.Client(app).ACL().TokenReadSelf(nil)
	if err != nil {
		t.Fatal(err)
	}
	a.Do(root, "DELETE", "/v1/acl/token/"+self.AccessorID, nil).Want(http.StatusOK)
	b.click("Services")
	b.sees("main", "unknown, expired or deleted", "!db")
}

// putKeys writes n keys, whose names are the pattern with each number.
func putKeys(a agenttest.API, pattern string, n int) {
	var ops consul.TxnOps
	for i := range n {
		ops = append(ops, &consul.TxnOp{KV: &consul.KVTxnOp{Verb: consul.KVSet, Key: fmt.Sprintf(pattern, i)}})
		if len(ops) == 100 || i == n-1 {
			put(a, "/v1/txn", ops)
			ops = nil
		}
	}
}

func TestAFolderOfManyKeysIsPagedAndFiltered(t *testing.T) {
	t.Parallel()
	a := start(t)
	putKeys(a.API, "app/key-%06d", 100_000)
	deep := "app/" + strings.Repeat(longName+"/", 5) + "Password"
	put(a.API, "/v1/kv/"+deep, "")
	put(a.API, "/v1/kv/app-old/password", "")
	b := browse(t, a.API)
	b.open("keys/app/")
	b.sees("main", "1–50 of 100,001 keys")
	b.click("Next")
	b.click("key-000060")
	b.sees("h1", "app/key-000060")
	b.must("POST", "/back", object{}, nil)
	b.sees("main", "51–100 of 100,001 keys")
	b.fits("folder")
	b.press("/password")
	b.sees(panel("Matching keys"), deep, "!app-old")
	b.fits("folder-filter")
	b.fill("Filter keys", "app/key-09")
	b.sees(panel("Matching keys"), "10,000 keys match", "1–50 of 1,000")
}

func TestAFolderIsDeletedAfterItsKeysAreCounted(t *testing.T) {
	t.Parallel()
	a := start(t)
	putKeys(a.API, "app/"+longName+"/"+longName+"/%d", 7)
	put(a.API, "/v1/kv/app-old/port", "")
	put(a.API, "/v1/kv/app", "")
	b := browse(t, a.API)
	b.open("keys")
	b.sees("main", "app-old/", "!Delete")
	b.open("keys/app")
	b.sees("h1", "app/")
	b.click("Delete folder")
	b.sees("dialog", "7 keys will go", longName+"/0", "and 2 more")
	put(a.API, "/v1/kv/app/late", "")
	b.confirm("Delete 7 keys")
	b.sees("dialog[open]", "Nothing was deleted", "grown from 7 keys")
	a.Do("", "GET", "/v1/kv/app/late", nil).Want(http.StatusOK)
	b.fits("folder-delete")
	b.press(tab + enter)
	b.sees("h1", "Keys")
	a.Do("", "GET", "/v1/kv/?keys", nil).Want(http.StatusOK, `["app","app-old/port"]`)
}

func TestTypedTextOutlastsTheToken(t *testing.T) {
	t.Parallel()
	a := start(t, agenttest.Deny)
	put(a.API, "/v1/kv/app/motd?flags=7", "one\r\n")
	writer := a.Token("writer", `key_prefix "" { policy = "write" }`)
	self, _, err := a.Client(writer).ACL().TokenReadSelf(nil)
	if err != nil {
		t.Fatal(err)
	}
	b := browse(t, a.API)
	b.signIn(writer)
	b.open("key/app/motd")
	b.fill("Value", "long\nwork")
	a.Do(root, "DELETE", "/v1/acl/token/"+self.AccessorID, nil).Want(http.StatusOK)
	b.click("Save")
	b.sees("form + .caveats", "unknown, expired or deleted")
	b.fits("key-token-ended")
	b.click("Sign in again")
	b.fill("SecretID", root+enter)
	b.sees("textarea", "long\nwork")
	b.click("Save")
	b.sees("main", "Saved.")
	a.Do(root, "GET", "/v1/kv/app/motd?raw", nil).Want(http.StatusOK, "long\r\nwork")
	a.Do(root, "GET", "/v1/kv/app/motd", nil).Want(http.StatusOK, `"Flags":7`)
}

func TestKeepingMineKeepsTheFlags(t *testing.T) {
	t.Parallel()
	a := start(t)
	const key = "/v1/kv/motd"
	put(a.API, key+"?flags=1", "one\r\n")
	b := browse(t, a.API)
	b.open("key/motd")
	keepMine := func(value string) {
		b.click("Keep mine")
		b.click("Save")
		b.sees("main", "Saved.")
		a.Do("", "GET", key+"?raw", nil).Want(http.StatusOK, value)
		a.Do("", "GET", key, nil).Want(http.StatusOK, `"Flags":2`)
	}
	b.fill("Value", "mine\n")
	put(a.API, key+"?flags=2", "theirs")
	b.sees("main", "Someone else has changed this")
	b.fits("key-conflict")
	keepMine("mine\r\n")
	b.fill("Value", "again\n")
	a.Do("", "DELETE", key, nil).Want(http.StatusOK)
	keepMine("again\r\n")

	put(a.API, key, "\xff\x00")
	b.sees("main", "would damage it")
	b.fill("Flags", "18446744073709551615"+enter)
	b.sees("main", "Saved.")
	a.Do("", "GET", key, nil).Want(http.StatusOK, `"Flags":18446744073709551615`, `"/wA="`)
}

func TestARefusalIsInViewBelowItsButton(t *testing.T) {
	t.Parallel()
	a := start(t)
	put(a.API, "/v1/kv/motd", "")
	b := browse(t, a.API)
	b.open("key/motd")
	b.devTools("Emulation.setDeviceMetricsOverride", object{"width": 360, "height": 500, "deviceScaleFactor": 1, "mobile": false}, nil)
	b.fill("Flags", "99999999999999999999"+enter)
	b.sees("[role=alert]", "flags")
	if !eval[bool](b, `const [button, alert] = ['[type=submit]', '[role=alert]'].map(s => document.querySelector(s).getBoundingClientRect());
		return button.top >= 0 && alert.bottom <= innerHeight + 1 && alert.top - button.bottom < 40`) {
		t.Error("the refusal and its button are not in view together")
	}
}
