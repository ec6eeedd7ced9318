//go:build browser

package console_test

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/lib/tlsconf/tlstest"
)

const terminalFrame = `document.querySelector('iframe').contentDocument`

// onScreen waits until the terminal shows a match of the pattern.
func (b *browser) onScreen(pattern string) {
	b.Helper()
	b.until(func() error {
		text := eval[string](b, `return `+terminalFrame+`.querySelector('.xterm-rows')?.innerText ?? ''`)
		if !regexp.MustCompile(pattern).MatchString(text) {
			return fmt.Errorf("want %q on the screen %q", pattern, text)
		}
		return nil
	})
}

func (b *browser) openTerminal() {
	b.Helper()
	b.click("Open a terminal")
	b.sees(panel("Terminal"), "Connected", "Shift+Tab")
}

func TestATerminalRunsACommand(t *testing.T) {
	t.Parallel()
	b, nomad := startScheduler(t)
	defer nomad.StopJobs(root)
	helper := shellTask("helper", idleScript)
	helper["Env"] = object{"TERM": ""} // instead of that of whoever runs the test
	runGroup(nomad, "shop", object{"Tasks": []object{shellTask("server", idleScript), helper}})
	id := awaitAllocations(nomad, "shop", "running", 1)[0]
	address := "allocations/" + id + "/terminal?task=helper&command=id"
	b.open(address)
	b.sees(panel("Terminal"), "Open a terminal", "!Connect")
	if loaded := eval[bool](b, `return frames.length > 0 || performance.getEntriesByType('resource').some(r => r.name.includes('xterm'))`); loaded {
		t.Error("an address alone has loaded the terminal")
	}
	b.openTerminal()
	b.press("echo in-$NOMAD_TASK_NAME é $TERM; echo wide=$(stty size)" + enter)
	b.onScreen(`in-helper.é.xterm`)
	b.onScreen(`wide=\d+.1\d\d`)
	b.press(`printf '\033]0;pwned\007\033]8;;http://192.0.2.1/\007lin%s\033]8;;\007\033]52;c;eA==\007 \033[31m<b>red</b>\033[m\n' ked` + enter)
	b.onScreen(`linked.<b>red`)
	if found := eval[string](b, `const frame = `+terminalFrame+`; return document.title + frame.title + frame.querySelectorAll('a, b, [class*=underline]').length`); strings.Contains(found, "pwned") || !strings.HasSuffix(found, "0") {
		t.Errorf("escape codes have left the titles and links %q", found)
	}
	b.fitsBothWidths("terminal")
	b.resize(600)
	b.press(`until [ $(stty size | cut -d' ' -f2) -lt 80 ]; do sleep 0.1; done; echo narrow=$?` + enter)
	b.onScreen(`narrow=0`)
	b.must("POST", "/actions", object{"actions": []object{{"type": "key", "id": "keyboard", "actions": []object{
		{"type": "keyDown", "value": "\ue008"}, {"type": "keyDown", "value": tab}, {"type": "keyUp", "value": tab}, {"type": "keyUp", "value": "\ue008"},
	}}}}, nil)
	if focused := eval[string](b, `return document.activeElement.textContent`); focused != "Close the terminal" {
		t.Fatalf("after Shift+Tab the focus is on %q", focused)
	}
	b.press(enter)
	b.sees(panel("Terminal"), "The terminal was closed")

	b.fill("Command", `sh -c "echo 'a  b`)
	b.sees(panel("Terminal"), "quote that is not closed")
	b.fill("Command", `sh -c "echo 'two words'; exit 4"`+enter)
	b.sees(panel("Terminal"), "exit code 4")
	b.onScreen(`two.words`)
	b.fill("Command", "/no/such/program"+enter)
	b.sees(panel("Terminal")+" [role=alert]", "/no/such/program")

	b.signIn(nomad.NomadToken("exec", `namespace "default" { capabilities = ["read-job", "alloc-exec"] }`))
	b.open(address)
	b.sees(panel("Terminal"), "may not open a terminal", "Missing: nomad.namespace:alloc-node-exec")
	b.signIn(nomad.NomadToken("exec", `namespace "default" { capabilities = ["read-job", "alloc-exec", "alloc-node-exec"] }`))
	b.open(address)
	b.openTerminal()
	nomad.Do(root, "PUT", "/v1/acl/policy/exec", object{"Name": "exec", "Rules": `namespace "default" { policy = "read" }`}).Want(http.StatusOK)
	b.sees(panel("Terminal"), "the token no longer allows this session")
}

func TestATerminalOnNomadsPortWithoutACLs(t *testing.T) {
	t.Parallel()
	a := agenttest.StartNomad(t, agenttest.NomadClient)
	defer a.StopJobs(root)
	b := browse(t, a.API)
	b.open("allocations/" + runScript(a.API, "near", idleScript))
	b.click("Terminal")
	b.openTerminal()
	b.press("exit" + enter)
	b.sees(panel("Terminal"), "exit code 0")
}

func TestATerminalOverHTTPSAndTheBridgeToAnotherNode(t *testing.T) {
	t.Parallel()
	files, port := tlstest.NewCA(t).Issue("server.dc1.consul"), agenttest.ReservePorts(t).HTTPS
	https := fmt.Sprintf(`, ports { https = %d }, tls { https { cert_file = %q, key_file = %q } }`, port, files.CertFile, files.KeyFile)
	consul, nomad := agenttest.StartBoth(t, agenttest.Deny+https, agenttest.NomadACL+`
		server { heartbeat_grace = "5m" }
		tls { http = false }`)
	client := agenttest.NewNomadProcess(t, agenttest.NomadACL, agenttest.NomadClient, agenttest.ServedBy(consul.API), `datacenter = "far"`)
	client.Start()
	defer nomad.StopJobs(root)
	runGroup(nomad, "far", object{"Tasks": []object{shellTask("work", idleScript)}}, object{"Datacenters": []string{"far"}})
	id := awaitAllocations(nomad, "far", "running", 1)[0]
	b := browseAt(t, "https://"+agenttest.Loopback(port))
	b.signIn(root)
	if protocol := eval[string](b, `return performance.getEntriesByType('navigation')[0].nextHopProtocol`); protocol != "h2" {
		t.Errorf("the page came over %q", protocol)
	}
	b.open("allocations/" + id + "/terminal")
	b.openTerminal()
	b.press("echo in-$NOMAD_JOB_NAME" + enter)
	b.onScreen("in-far")
	client.Signal(syscall.SIGSTOP)
	b.sees(panel("Terminal"), "gone silent")
	client.Signal(syscall.SIGCONT)
	eval[any](b, `frames[0].setTimeout = () => 0`) // so that the screen draws no more
	b.press("head -c 10000000 /dev/zero" + enter)
	b.sees(panel("Terminal"), "Connected", "some of its output is missing")
	client.Kill()
	b.sees(panel("Terminal"), "The connection broke")

	client.Args = append(client.Args, "-config", agenttest.File(t, `client { disable_remote_exec = true }`))
	client.Start()
	agenttest.Eventually(t, "the client", func() bool {
		return nomad.Do(root, "GET", "/v1/client/allocation/"+id+"/stats", nil).Status == http.StatusOK
	})
	b.click("Open a terminal")
	b.sees(panel("Terminal"), "disable_remote_exec")
}
