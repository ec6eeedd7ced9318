//go:build browser

package console_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/api/wire"
)

func TestPermissionPagesFitWithLongNamesAndManyRows(t *testing.T) {
	t.Parallel()
	a := start(t, agenttest.Deny)
	loseLeader(a.API)
	const long = "payments-reconciliation-worker-eu-west-1-production"
	const key = "/v1/kv/teams/" + long + "/settings/"
	for i := range 60 {
		a.Token(fmt.Sprint(long, "-", i), strings.Repeat("# a comment\n", 8)+`key_prefix "teams/" { policy = "read" }`)
		put(a.API, intentionPath(fmt.Sprint(long[:5+i%40], i), long), `{"Action": "allow", "Description": "Asked for by the payments team, until the move to the new queue is done"}`)
	}
	put(a.API, intentionPath("PAYME0", long), `{"Action": "deny"}`)
	role := create(a.API, "/v1/acl/role", `{"Name": "`+long+`", "Policies": [{"Name": "`+long+`-0"}]}`)
	user := create(a.API, "/v1/acl/token", `{"Description": "The nightly reconciliation of payments in eu-west-1", "Roles": [{"Name": "`+long+`"}]}`)
	var decision string
	for i := range 20 {
		a.Do(user.SecretID, "GET", fmt.Sprint(key, i), nil).Want(http.StatusNotFound)
		decision = a.Do(user.SecretID, "PUT", fmt.Sprint(key, i), "").Want(http.StatusForbidden).Header.Get(wire.DecisionHeader)
	}
	b := browse(t, a.API)
	b.signIn(root)
	for width, theme := range map[int]string{1280: "light", 360: "dark"} {
		b.resize(width)
		b.act("//option[@value='"+theme+"']", "click", object{})
		fits := func(name string) {
			const overflows = `return [document.documentElement, ...document.querySelectorAll('dialog, .scroll:has(table)')].some(e => e.scrollWidth > e.clientWidth)`
			if eval[bool](b, overflows) {
				t.Errorf("%s is wider than %d pixels", name, width)
			}
			b.screenshot(fmt.Sprint(name, "-", width))
		}
		for _, c := range []struct{ name, address, shows, button, asks string }{
			{"tokens", "tokens", "New Consul token", "", ""},
			{"policy", "policies/consul/" + long + "-0", "Lint", "Delete", "would lose"},
			{"role", "roles/consul/" + role.ID, "to find the others", "", ""},
			{"token", "tokens/" + user.AccessorID, "to find the others", "", ""},
			{"denials", "denials", "nightly", "", ""},
			{"decision", "decisions/" + decision, "still denied", "Apply the fix…", "recorded use"},
			{"intentions", "intentions", "overridden", "Delete PAYME0 → " + long, "will decide"},
		} {
			b.open(c.address)
			b.sees("main", c.shows, "!Loading")
			fits(c.name)
			if c.button != "" {
				b.act(fmt.Sprintf(`//button[normalize-space()='%s' or @aria-label='%[1]s']`, c.button), "value", object{"text": enter})
				b.sees("dialog", c.asks, "!Loading")
				fits(c.name + "-dialog")
				b.press(escape)
				b.sees("dialog", "!Cancel")
			}
		}
	}
}
