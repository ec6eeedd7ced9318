package docs_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	_ "muster/internal/cli" // so that a change to it is not answered from the test cache
)

var update = flag.Bool("update", false, "rewrite the reference's table of commands")

// build returns a directory that holds this checkout's muster.
func build(t *testing.T) string {
	bin := t.TempDir()
	output, err := exec.Command("go", "build", "-ldflags=-s", "-o", bin, "muster/cmd/muster").CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return bin
}

var subcommand = regexp.MustCompile(`(?m)^  (\S+) +(.+)$`)

// commandRows returns a table row for each command under the one that words name, which starts with the program's name.
func commandRows(t *testing.T, binary string, words []string, summary string) string {
	cmd := exec.Command(binary, append(words[1:], "-help")...)
	cmd.Args[0] = words[0] // the name that it is started under chooses the commands
	help, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s -help: %v\n%s", words, err, help)
	}
	_, list, isGroup := strings.Cut(string(help), "\nCommands:\n")
	if !isGroup {
		return fmt.Sprintf("| `%s` | %s |\n", strings.Join(words, " "), summary)
	}
	var rows strings.Builder
	for _, match := range subcommand.FindAllStringSubmatch(list, -1) {
		rows.WriteString(commandRows(t, binary, append(words, match[1]), match[2]))
	}
	return rows.String()
}

func TestTheReferenceListsTheCommands(t *testing.T) {
	const (
		page    = "docs/reference/commands.md"
		heading = "| Command | Does |\n| --- | --- |\n"
	)
	binary := filepath.Join(build(t), "muster")
	var want string
	for _, top := range []string{"consul", "nomad", "muster cluster", "muster kube"} {
		want += commandRows(t, binary, strings.Fields(top), "")
	}
	intro, got, _ := strings.Cut(read(t, page), heading)
	if got == want {
		return
	}
	if !*update {
		t.Fatalf("%s is out of date: run go test ./e2e/docs -run Commands -update", page)
	}
	if err := os.WriteFile(filepath.Join(checkout, page), []byte(intro+heading+want), 0o644); err != nil {
		t.Fatal(err)
	}
}
