//go:build browser

package console_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"muster/internal/agent/agenttest"
)

func TestAnAllocationsLogsAndAClientsTrueLoad(t *testing.T) {
	t.Parallel()
	consul, nomad := startBoth(t, agenttest.Deny, agenttest.NomadACL+agenttest.NomadClient)
	defer nomad.StopJobs(root)
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	b := browse(t, consul.API)
	b.signIn(root)
	runShop(nomad, output.Name(), 1)
	b.open("jobs/shop")
	b.sees(panel("Deployment"), "2 of 2 healthy")
	b.act(`//section[@aria-label='Allocations']//td//a`, "click", object{})
	b.sees(panel("Logs"), "has written nothing to stdout")
	if _, err := output.WriteString("<script>alert(1)</script>\n"); err != nil {
		t.Fatal(err)
	}
	b.sees("[role=log]", "<script>alert(1)</script>")
	allocation := eval[string](b, `return location.hash.slice(2)`)

	b.signIn(nomad.NomadToken("nodes", `node { policy = "read" }`))
	b.click("Nodes")
	b.sees(panel("Scheduler clients"), "300 MHz of 4,000 MHz")
	b.act(`//section[@aria-label='Scheduler clients']//td//a`, "click", object{})
	b.sees(panel("Allocations"), "nomad.namespace:read-job", "2 more allocations on this client are hidden")
	b.sees(panel("Allocated"), "64 MiB of 4,096 MiB")
	b.sees(panel("In use on the host"), "Memory")
	b.open(allocation)
	b.sees(panel("Allocation"), "nomad.namespace:read-job")

	b.signIn(nomad.NomadToken("jobs", `namespace "default" { capabilities = ["read-job"] }`))
	b.open(allocation)
	b.sees(panel("Logs"), "nomad.namespace:read-logs")
	b.sees(panel("Tasks"), "running")
}

func TestACrashingAllocationIsNotGreen(t *testing.T) {
	t.Parallel()
	b, nomad := startScheduler(t)
	defer nomad.StopJobs(root)
	// The task fails twice, and then stays up.
	flaky := shellTask("a-task-with-a-rather-long-name-that-goes-on", `echo >>local/runs; [ $(wc -l <local/runs) -gt 2 ] || exit 7; `+idleScript)
	runGroup(nomad, "flaky", object{"Tasks": []object{flaky}, "RestartPolicy": object{"Attempts": 5, "Delay": time.Millisecond}})
	b.open("jobs/flaky")
	b.sees(panel("Allocations"), "restarting", "2 restarts", "exit code 7")
	b.open("allocations/" + awaitAllocations(nomad, "flaky", "running", 1)[0])
	b.sees(panel("Tasks")+" .badge.warn", "restarting")
	b.sees(panel("Why"), "7")
	b.sees(panel("Use of resources"), "asked for 32 MiB")
	b.fitsBothWidths("allocation-restarting")

	crash := func(job string, reschedule object) {
		runGroup(nomad, job, object{"Tasks": []object{shellTask("work", "echo farewell; exit 3")}, "RestartPolicy": object{"Attempts": 0, "Mode": "fail"}, "ReschedulePolicy": reschedule})
		b.open("allocations/" + awaitAllocations(nomad, job, "failed", 1)[0])
	}
	crash("later", object{"Unlimited": true, "Delay": 30*time.Minute + 50*time.Second, "DelayFunction": "constant"})
	b.resize(360)
	b.sees(panel("Allocation"), "failed", "exit code 3", "Next reschedule", "in 30 min", "!Restart")
	b.sees(panel("Tasks"), "Exit Code: 3")
	b.sees(panel("Logs"), "farewell", "The log has ended")
	crash("never", object{"Unlimited": false, "Attempts": 0})
	b.sees(panel("Allocation"), "allows no attempt")
}

func TestASilentClientsAllocationsAreNotRunning(t *testing.T) {
	t.Parallel()
	server := agenttest.StartNomad(t, `server { min_heartbeat_ttl = "1s", heartbeat_grace = "5s" }`)
	client := agenttest.NewNomadProcess(t, agenttest.NomadClient, agenttest.ServedBy(server.API))
	client.Start()
	defer server.StopJobs(root)
	runGroup(server.API, "patient", object{"Tasks": []object{shellTask("work", idleScript)}, "Disconnect": object{"LostAfter": time.Hour}})
	unknown := awaitAllocations(server.API, "patient", "running", 1)[0]
	// No one waits for a lost task to end, so this one ends with the test's directory.
	lost := runScript(server.API, "plain", fmt.Sprintf("while [ -d %q ]; do sleep 0.2; done", t.TempDir()))
	b := browse(t, server.API)
	client.Signal(syscall.SIGSTOP)
	defer awaitAllocations(server.API, "patient", "running", 1)
	defer client.Signal(syscall.SIGCONT)
	for id, status := range map[string]string{lost: "lost", unknown: "unknown"} {
		b.open("allocations/" + id)
		b.sees(panel("Tasks"), status, "!running")
		b.sees(panel("Why"), "!Loading")
	}
	b.act(`//section[@aria-label='Allocation']//a[contains(@href, 'clients')]`, "click", object{})
	b.sees(panel("Allocations"), "lost", "unknown", "!running")
	b.sees(panel("Why"), "heartbeat")
	b.fitsBothWidths("client-down")
}

func TestASilentLogSaysSoAndGoesOnWhereItWas(t *testing.T) {
	t.Parallel()
	p := agenttest.NewNomadProcess(t, agenttest.NomadServer, agenttest.NomadClient, `server { heartbeat_grace = "5m" }`)
	p.Start()
	p.AwaitLeader()
	defer p.StopJobs(root)
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	var written strings.Builder
	lines := 0
	write := func(n int) {
		before := written.Len()
		for range n {
			lines++
			fmt.Fprintf(&written, "línea %07d\n", lines)
		}
		if _, err := output.WriteString(written.String()[before:]); err != nil {
			t.Fatal(err)
		}
	}
	task := shellTask("work", "exec tail -c +1 -f "+output.Name())
	task["LogConfig"] = object{"MaxFiles": 2, "MaxFileSizeMB": 1}
	runGroup(p.API, "talker", object{"Tasks": []object{task}})
	b := browse(t, p.API)
	b.open("allocations/" + awaitAllocations(p.API, "talker", "running", 1)[0])
	// caughtUp returns the text on the page, once that is an end of the output with nothing missing or repeated.
	caughtUp := func() string {
		t.Helper()
		b.sees("[role=log]", fmt.Sprintf("%07d\n", lines))
		b.sees(panel("Logs")+" .caveats", "!Not up to date")
		shown := strings.TrimLeft(eval[string](b, `return document.querySelector('[role=log]').textContent`), "\ufffd")
		if !strings.HasSuffix(written.String(), shown) {
			t.Fatalf("the page shows %d bytes that are not the end of the output", len(shown))
		}
		return shown
	}
	whileFrozen := func(n int) {
		p.Signal(syscall.SIGSTOP)
		defer p.Signal(syscall.SIGCONT)
		write(n)
		b.sees(panel("Logs")+" .caveats", "Not up to date", "gone silent")
	}
	write(10)
	caughtUp()
	whileFrozen(6000) // more than a log is first read back
	if shown := caughtUp(); shown != written.String() {
		t.Errorf("the page shows %d of %d bytes", len(shown), written.Len())
	}
	b.sees(panel("Use of resources"), "!not measured now")
	if line := eval[string](b, `return document.querySelector('.chart .used').getAttribute('d')`); strings.Count(line, "M") < 2 {
		t.Errorf("the chart has no gap: %s", line)
	}
	whileFrozen(145_000) // so that the first file is rotated away, and what is read back spans two
	caughtUp()
	b.sees(panel("Logs")+" .quiet", "Earlier output is not shown")
}

func TestAnAllocationIsRestartedAndStopped(t *testing.T) {
	t.Parallel()
	b, nomad := startScheduler(t)
	defer nomad.StopJobs(root)
	release := filepath.Join(t.TempDir(), "release")
	slow := shellTask("server", fmt.Sprintf(`trap 'until [ -e %q ]; do sleep 0.1; done; exit' INT TERM; while :; do sleep 0.1; done`, release))
	slow["KillTimeout"] = 30 * time.Second
	check := object{"Name": "port open", "Type": "tcp", "Interval": time.Second, "Timeout": time.Second}
	runGroup(nomad, "shop", object{
		"Tasks":    []object{slow, shellTask("helper", idleScript)},
		"Networks": []object{{"DynamicPorts": []object{{"Label": "http"}}}},
		"Services": []object{{"Name": "storefront", "Provider": "nomad", "PortLabel": "http", "Tags": []string{"blue"}, "Checks": []object{check}}},
	})
	id := awaitAllocations(nomad, "shop", "running", 1)[0]
	restarts := func(row int) string {
		return fmt.Sprintf("%s tr:nth-child(%d) [data-label=Restarts]", panel("Tasks"), row)
	}
	b.open("allocations/" + id)
	b.sees(panel("Services and checks"), "storefront", "127.0.0.1:", "blue", "port open", "failure", "refused")
	b.sees(panel("Use of resources")+" [aria-label=helper]", "asked for 50 MHz", "asked for 32 MiB", "!not measured")
	b.click("Restart")
	b.pickInDialog("helper")
	b.fitsBothWidths("allocation-restart")
	b.confirm("Restart", "This stops helper in shop.main[0]", id[:8])
	b.sees(restarts(2), "1")
	b.sees(restarts(1), "0")
	b.sees(panel("Tasks"), "!restarting", "!pending")
	b.fitsBothWidths("allocation")

	b.click("Stop")
	b.confirm("Stop", "server and helper", "It will be replaced")
	b.sees(panel("Allocation"), "stopping", "Replaced by")
	b.sees(panel("Tasks"), "stopping", "!running")
	if err := os.WriteFile(release, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	b.sees(panel("Allocation"), "complete")

	next := awaitAllocations(nomad, "shop", "running", 1)[0]
	b.open("allocations/" + next)
	b.sees(panel("Tasks"), "running", "!pending", "!dead")
	b.click("Restart")
	b.sees("dialog[open]", "This stops server and helper")
	b.press(tab + tab + enter)
	b.sees(restarts(1), "1")
	b.sees(restarts(2), "1")

	b.signIn(nomad.NomadToken("reader", `namespace "default" { policy = "read" }`))
	b.open("allocations/" + next)
	b.sees(panel("Allocation"), "may not restart it or stop it", "alloc-lifecycle")
}

func TestAnAllocationsFiles(t *testing.T) {
	t.Parallel()
	b, nomad := startScheduler(t)
	defer nomad.StopJobs(root)
	const odd = "a <b>#odd?name%41 that is rather long, as the names of some files are.txt"
	id := runScript(nomad, "writer", `cd local; echo '<i>hello</i>' >'`+odd+`'; printf 'ELF\0\1' >program; mkfifo pipe; seq 100000 >long;
		echo hidden >../secrets/key; for i in $(seq 300); do : >z$i; done; `+idleScript)
	b.open("allocations/" + id)
	b.click("Files")
	b.click("work/")
	b.click("secrets/")
	b.sees(panel("Files"), "Reading secret file prohibited", "with any token", "!Missing")
	b.click("work")
	b.click("local/")
	b.sees(panel("Files"), "1–50 of 304 files")
	b.fitsBothWidths("files")
	b.click(odd)
	b.sees(".file-text", "<i>hello</i>")
	b.must("POST", "/refresh", object{}, nil)
	b.sees(".file-text", "<i>hello</i>")
	b.fitsBothWidths("file")

	const local = "/files?path=work/local/"
	for name, want := range map[string]string{"program": "not UTF-8 text", "pipe": "not a regular file", "absent": "no such file", "../../../x": "leaves the allocation"} {
		b.open("allocations/" + id + local + name)
		b.sees(panel("Files"), want, "!ELF")
	}
	b.open("allocations/" + id + local + "long")
	b.sees(panel("Files"), "Only the first 256 KiB", "\n45000\n", "!99999")
	saved := t.TempDir()
	b.devTools("Browser.setDownloadBehavior", object{"behavior": "allow", "downloadPath": saved}, nil)
	b.click("Download")
	agenttest.Eventually(t, "the whole file", func() bool {
		content, _ := os.ReadFile(filepath.Join(saved, "long"))
		return strings.Count(string(content), "\n") == 100000
	})

	b.signIn(nomad.NomadToken("jobs", `namespace "default" { capabilities = ["read-job"] }`))
	b.open("allocations/" + id + "/files")
	b.sees(panel("Files"), "nomad.namespace:read-fs")
}
