//go:build browser

package console_test

import (
	"net/http"
	"testing"

	"muster/internal/agent/agenttest"
)

func TestAnEditOutlastsARestartOfItsAgent(t *testing.T) {
	t.Parallel()
	p := agenttest.Spawn(t, "-server", "-bootstrap", "-data-dir", t.TempDir())
	p.AwaitLeader()
	put(p.API, "/v1/kv/motd", "one")
	b := browse(t, p.API)
	b.open("key/motd")
	b.fill("Value", "two")
	p.Kill()
	b.click("Save")
	b.sees("main", "Not up to date", "!Saved.")
	b.sees("main [role=alert]", "does not answer")
	p.Start()
	b.sees("main", "!Not up to date")
	b.click("Save")
	b.sees("main", "Saved.")
	p.Do("", "GET", "/v1/kv/motd?raw", nil).Want(http.StatusOK, "two")
}
