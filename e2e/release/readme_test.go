//go:build release && linux

package release_test

import (
	"regexp"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
)

// A quickStart is the README's first four blocks.
type quickStart struct{ build, agent, session, job string }

var fenced = regexp.MustCompile("(?s)```(?:sh|console)\n(.*?)```")

func parseQuickStart(t *testing.T, readme string) quickStart {
	top, _, _ := strings.Cut(readme, "\n## ")
	blocks := fenced.FindAllStringSubmatch(top, -1)
	if len(blocks) != 5 || !strings.HasPrefix(blocks[4][1], "go test") {
		t.Fatalf("the README opens with %d blocks; this test knows the build, the agent, a session, a job and go test", len(blocks))
	}
	return quickStart{blocks[0][1], blocks[1][1], blocks[2][1], blocks[3][1]}
}

// follow does in dir what comes after the build. program is how a reader spells the binary there.
func (q quickStart) follow(t *testing.T, dir, program string) {
	spell := strings.NewReplacer("./muster", program).Replace
	stop := start(t, shell(dir, "exec "+spell(q.agent)))
	defer stop()
	agenttest.Eventually(t, "the agent to come up", func() bool {
		return shell(dir, "NOMAD_TOKEN=try-me "+program+" node status").Run() == nil
	})

	// Every command but the last must succeed. The README shows how that one fails.
	var commands, shown []string
	for line := range strings.Lines(q.session) {
		if command, ok := strings.CutPrefix(line, "$ "); ok {
			commands = append(commands, spell(command))
		} else {
			shown = append(shown, line)
		}
	}
	out, err := shell(dir, strings.Join(commands, "")).CombinedOutput()
	want := strings.ReplaceAll(regexp.QuoteMeta(strings.Join(shown, "")), "…", `[\w-]+`)
	want = regexp.MustCompile(`\w+(\[\\w-\]\+)`).ReplaceAllString(want, "$1") // an ID's start is an example too
	if err == nil || len(shown) == 0 || !regexp.MustCompile(want+`\s*$`).Match(out) {
		t.Fatalf("the session ended with %v, and printed\n%s\nThe README shows\n%s", err, out, strings.Join(shown, ""))
	}

	run(t, dir, spell(q.job))
	agenttest.Eventually(t, "the job's greeting", func() bool {
		out, _ := shell(dir, "NOMAD_TOKEN=try-me "+program+" alloc logs -job hello").Output()
		return strings.Contains(string(out), "hello from hello.web[")
	})
}
