//go:build release && linux

package release_test

import (
	"debug/elf"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"muster/e2e/docs/guide"
	"muster/internal/agent/agenttest"
)

func TestTheDebianPackage(t *testing.T) {
	dist := t.TempDir()
	t.Setenv("DIST", dist)
	clone, revision := cloneCheckout(t)
	revision += "\n"
	run(t, clone, `packaging/release -o "$DIST" linux/`+runtime.GOARCH)
	run(t, dist, "sha256sum -c SHA256SUMS", ".deb: OK", ".tar.gz: OK")
	run(t, dist, "tar xf *.tar.gz && cd muster_*/ && ls LICENSE README.md examples/acl.hcl && grep -q hashicorp/raft@ THIRD-PARTY.txt && grep -q @xterm/xterm@ THIRD-PARTY.txt && ./muster version", revision)

	t.Setenv("PATH", "/usr/sbin:/usr/bin:/sbin:/bin") // which holds no other muster
	run(t, dist, "dpkg -i *.deb")
	run(t, "/", "muster version", revision)
	wantStatic(t, "/usr/bin/muster")
	run(t, "/", "stat -c '%n %U:%G %a' /etc/muster.d /etc/muster.d/agent.hcl /var/lib/muster",
		"/etc/muster.d root:muster 2750", "agent.hcl root:muster 640", "/var/lib/muster muster:muster 711")
	run(t, "/", ". /usr/share/bash-completion/completions/muster && complete -p muster && COMP_LINE='muster memb' muster", "-C 'muster' muster", "members")

	t.Run("quick start", func(t *testing.T) {
		parseQuickStart(t, read(t, checkout, "README.md")).follow(t, "/usr/share/muster", "muster")
	})

	agent := startUnit(t)
	agent.wantUnitsUser()
	run(t, "/", "! muster kv put kept yes", "Permission denied")
	t.Setenv("CONSUL_HTTP_TOKEN", regexp.MustCompile(`SecretID: +(\S+)`).FindStringSubmatch(run(t, "/", "muster acl bootstrap", "SecretID:"))[1])
	run(t, "/", "muster kv put kept 'through it all'")
	if open := run(t, "/", "ss -Hltun | awk '$5 !~ /^127.0.0.1:/'"); open != "" {
		t.Errorf("the packaged configuration listens beyond loopback:\n%s", open)
	}
	run(t, "/", `echo 'node_meta { edited = "by-hand" }' >>/etc/muster.d/agent.hcl`)
	agent.reload()
	agenttest.Eventually(t, "the reload to reach the catalog", func() bool {
		return strings.Contains(run(t, "/", "muster catalog nodes -detailed"), "edited=by-hand")
	})
	agent.stop()

	// An upgrade, and a removal, keep the configuration and the data.
	for _, change := range []string{"dpkg -i *.deb", "dpkg -r muster && test ! -e /usr/bin/muster && test ! -e " + unitFile + " && dpkg -i *.deb"} {
		run(t, dist, change)
		run(t, "/", "grep edited /etc/muster.d/agent.hcl && stat -c '%U:%G %a' /etc/muster.d/agent.hcl", "root:muster 640")
	}
	// A purge keeps the data.
	run(t, dist, "dpkg -P muster && test ! -e /etc/muster.d && ! dpkg-statoverride --list '/etc/muster.d*'", "Kept /var/lib/muster")
	run(t, dist, "dpkg -i *.deb")
	agent = startUnit(t)
	run(t, "/", "muster kv get kept", "through it all")
	agent.stop()

	t.Run("tasks outlive the service", runJobsAsDocumented)
}

func wantStatic(t *testing.T, path string) {
	binary, err := elf.Open(path)
	check(t, err)
	defer binary.Close()
	if slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Errorf("%s needs a dynamic linker", path)
	}
}

// runJobsAsDocumented writes the scheduler's file that the guide to a cluster by hand shows last, which is for a client.
func runJobsAsDocumented(t *testing.T) {
	for _, block := range guide.Read(t, checkout+"/docs/cluster-by-hand.md") {
		if file := block.File(); file == "/etc/muster.d/scheduler.hcl" {
			check(t, os.WriteFile(file, []byte(block.Text), 0o644))
		}
	}
	run(t, "/", `echo "encrypt = \"$(muster keygen)\"" >/etc/muster.d/gossip.hcl`)
	run(t, "/", `printf 'scheduler {\nplugin "raw_exec" { config { enabled = true } }\n}' >/etc/muster.d/raw.hcl`) // there are no cgroups here
	t.Setenv("NOMAD_TOKEN", os.Getenv("CONSUL_HTTP_TOKEN"))
	if mode := unitSetting(t, "KillMode"); mode != "process" {
		t.Fatalf("with KillMode=%s systemd would end the tasks", mode)
	}

	const tasks = `grep -las 'while echo hell[o]' /proc/[0-9]*/cmdline || true`
	agent := startUnit(t)
	run(t, "/", "muster job run -detach /usr/share/muster/examples/hello.nomad.hcl")
	var before string
	agenttest.Eventually(t, "both tasks to run", func() bool {
		running := strings.Count(run(t, "/", "muster job allocs hello"), "running")
		before = run(t, "/", tasks)
		return running == 2 && len(strings.Fields(before)) == 2 // a shell that has just forked shows twice
	})
	agent.stop()
	for task := range strings.FieldsSeq(before) {
		run(t, "/", "grep -q hello "+task)
	}
	startUnit(t)
	run(t, "/", "muster job stop -detach hello")
	agenttest.Eventually(t, "the next agent to end them", func() bool { return run(t, "/", tasks) == "" })
}
