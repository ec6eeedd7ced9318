package server_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
)

// execPath runs a task, and returns the path that runs a command in it.
func execPath(t *testing.T, nomad agenttest.API) string {
	t.Helper()
	nomad.Do(root, "PUT", "/v1/jobs", `{"Job": {"ID": "idle", "TaskGroups": [{"Name": "g",
		"Tasks": [{"Name": "t", "Driver": "raw_exec", "Config": {"command": "sleep", "args": ["600"]}}]}]}}`).Want(http.StatusOK)
	var allocs []api.AllocationListStub
	agenttest.Eventually(t, "the task", func() bool {
		nomad.Do(root, "GET", "/v1/job/idle/allocations", nil).Into(&allocs)
		return len(allocs) == 1 && allocs[0].ClientStatus == "running"
	})
	return "/v1/client/allocation/" + allocs[0].ID + "/exec?command=" + url.QueryEscape(`["true"]`)
}

// openAsPage opens a websocket as the console does, from a page of that origin. It returns "ran", or the refusal.
func openAsPage(t *testing.T, address, origin, secret string) string {
	t.Helper()
	protocols := []string{"muster.console"}
	if secret != "" {
		protocols = append(protocols, "muster.token."+secret)
	}
	header := http.Header{"Origin": {origin}, "User-Agent": {"Mozilla/5.0"}}
	conn, response, err := websocket.Dial(t.Context(), address, &websocket.DialOptions{Subprotocols: protocols, HTTPHeader: header})
	if response == nil {
		t.Fatal(err)
	}
	if secret != "" && strings.Contains(fmt.Sprint(response.Header), secret) {
		t.Errorf("the reply holds the secret: %v", response.Header)
	}
	if err != nil {
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return fmt.Sprint(response.StatusCode, " ", string(text))
	}
	defer func() { _ = conn.CloseNow() }()
	if chosen := response.Header.Values("Sec-WebSocket-Protocol"); len(chosen) != 1 || chosen[0] != protocols[0] {
		t.Errorf("the agent chose the subprotocols %q", chosen)
	}
	var frame api.ExecStreamingOutput
	for !frame.Exited {
		if err := wsjson.Read(context.Background(), conn, &frame); err != nil {
			t.Fatal(err)
		}
	}
	return "ran"
}

func TestTheConsolesWebsocketCarriesItsToken(t *testing.T) {
	consul, nomad := agenttest.StartBoth(t, agenttest.Deny+`, log_level = "trace"`, agenttest.NomadACL+agenttest.NomadClient)
	defer nomad.StopJobs(root)
	path := execPath(t, nomad)
	reader := nomad.NomadToken("reader", `namespace "default" { policy = "read" }`)
	nomad.NomadToken("anonymous", `namespace "default" { capabilities = ["read-job", "alloc-exec", "alloc-node-exec"] }`)
	const unknown, noToken = "22222222-2222-4222-8222-222222222222", "the request carried no token"
	for _, c := range []struct{ secret, direct, bridged string }{
		{root, "ran", "ran"},
		{reader, "alloc-exec", "alloc-exec"},
		{unknown, "403", "403"},
		{"", "ran", noToken},
		{"anonymous", "", noToken},
		{"%20%41nonymous", "", noToken},
		{"%20", "ran", noToken},
		{"%zz", "ran", noToken},
	} {
		if got := openAsPage(t, consul.URL()+"/ui/other"+path, consul.URL(), c.secret); !strings.Contains(got, c.bridged) {
			t.Errorf("through the bridge with %q: got %q, want %q", c.secret, got, c.bridged)
		}
		if c.direct == "" {
			continue
		}
		if got := openAsPage(t, nomad.URL()+path, nomad.URL(), c.secret); !strings.Contains(got, c.direct) {
			t.Errorf("on Nomad's port with %q: got %q, want %q", c.secret, got, c.direct)
		}
	}
	nomad.Do(root, "GET", path, nil).Want(http.StatusUpgradeRequired)
	for _, secret := range []string{root, reader, unknown} {
		if strings.Contains(consul.Log.String(), secret) {
			t.Errorf("the log holds the secret %s", secret)
		}
	}
}

func TestAPageOfAnotherOriginCannotRunACommand(t *testing.T) {
	for name, c := range map[string]struct{ consul, nomad, secret string }{
		"without ACLs": {},
		"with ACLs":    {agenttest.Deny, agenttest.NomadACL, root},
	} {
		t.Run(name, func(t *testing.T) {
			consul, nomad := agenttest.StartBoth(t, c.consul, c.nomad+agenttest.NomadClient)
			defer nomad.StopJobs(root)
			path := execPath(t, nomad)
			for own, address := range map[string]string{nomad.URL(): nomad.URL() + path, consul.URL(): consul.URL() + "/ui/other" + path} {
				for _, origin := range []string{consul.URL(), nomad.URL(), "https://other.example", "http://127.0.0.1:1", "null"} {
					want := "403 A page of another origin"
					if origin == own {
						want = "ran"
					}
					if got := openAsPage(t, address, origin, c.secret); !strings.HasPrefix(got, want) {
						t.Errorf("%s from %s: got %q, want %q", address, origin, got, want)
					}
				}
			}
		})
	}
}

func TestAWebsocketCountsAsAWrite(t *testing.T) {
	consul, nomad := agenttest.StartBoth(t, `http_config { allow_write_http_from = ["192.0.2.0/24"] }`, agenttest.NomadClient)
	defer nomad.StopJobs(root)
	if got := openAsPage(t, consul.URL()+"/ui/other"+execPath(t, nomad), consul.URL(), ""); !strings.Contains(got, "allow_write_http_from") {
		t.Errorf("got %q", got)
	}
}

func TestOnlyTheTerminalsFrameMayHaveInlineStyles(t *testing.T) {
	a := agenttest.Start(t)
	policy := func(path string) string {
		return a.Do("", "GET", path, nil).Want(http.StatusOK).Header.Get("Content-Security-Policy")
	}
	if page := policy("/ui/"); strings.Contains(page, "unsafe") || !strings.Contains(page, "frame-ancestors 'none'") {
		t.Errorf("the console has the policy %q", page)
	}
	frame := policy("/ui/assets/terminal/frame.html")
	for _, want := range []string{"default-src 'none'", "script-src 'self';", "trusted-types 'none'", "frame-ancestors 'self'"} {
		if !strings.Contains(frame, want) || strings.Contains(frame, "connect-src") || strings.Contains(frame, "img-src") {
			t.Errorf("the frame has the policy %q", frame)
		}
	}
}
