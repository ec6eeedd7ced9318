package guide

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	commandTimeout = 5 * time.Minute // enough for a build with an empty cache
	// A reader types slowly enough for an election or a health check to end, so a step is repeated for this long.
	repeatFor = time.Minute
	// After one failure the later steps probably fail too, and are only tried briefly.
	repeatAfterFailure = 5 * time.Second
)

// A Reader runs blocks in bash. The shell's variables carry over from one command to the next.
type Reader struct {
	// Dir is the working and home directory. It has links to the checkout's examples, charts and terraform.
	Dir string
	// Enter, if set, returns the command that runs its arguments on a machine. "" is the first machine.
	Enter func(machine string) []string

	t        testing.TB
	env      []string
	scratch  string // holds the saved variables and each command's output
	decision string // the ID of the last decision that a command printed
}

// NewReader returns a reader whose commands have this process's PATH, and otherwise only env.
func NewReader(t testing.TB, checkout string, env ...string) *Reader {
	r := &Reader{Dir: t.TempDir(), t: t, scratch: t.TempDir()}
	r.env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + r.Dir}, env...)
	checkout, err := filepath.Abs(checkout)
	r.check(err)
	for _, name := range []string{"examples", "charts", "terraform"} {
		r.check(os.Symlink(filepath.Join(checkout, name), filepath.Join(r.Dir, name)))
	}
	r.check(os.WriteFile(filepath.Join(r.scratch, "variables"), nil, 0o600))
	return r
}

func (r *Reader) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// Follow does what the block says, on each of its machines.
func (r *Reader) Follow(b Block) {
	r.t.Helper()
	if b.NotRun != "" {
		return
	}
	machines := b.Machines
	if machines == nil {
		machines = []string{""}
	}
	for _, machine := range machines {
		switch b.Language {
		case "sh":
			r.Run(machine, b.Text)
		case "console":
			for _, s := range steps(b.Text) {
				r.repeat(b.Place, machine, s)
			}
		default:
			r.Run(machine, fmt.Sprintf("install -D -m 644 /dev/stdin %s <<'END_OF_FILE'\n%sEND_OF_FILE", b.File(), b.Text))
		}
	}
}

// Run runs a script, every command of which must succeed.
func (r *Reader) Run(machine, script string) {
	r.t.Helper()
	output, err := r.bash(machine, script)
	if err != nil {
		r.t.Fatalf("%s\n%s: %v\n%s", script, machine, err, output)
	}
}

var decisionLine = regexp.MustCompile(`(?m)(?:^decision:|: muster acl explain) (\w{26})`)

// repeat runs a step until it goes as the guide shows.
func (r *Reader) repeat(place, machine string, s step) {
	r.t.Helper()
	deadline := time.Now().Add(repeatFor)
	if r.t.Failed() {
		deadline = time.Now().Add(repeatAfterFailure)
	}
	command := strings.ReplaceAll(s.command, exampleDecision, r.decision)
	output, err := r.bash(machine, command)
	first := output
	for !s.matches(output, err == nil) {
		if time.Now().After(deadline) {
			r.t.Errorf("%s: %s$ %s\nThe guide shows:\n%s\nThe first run printed:\n%s\nThe last ended with %v, and printed:\n%s", place, machine, command, s.shown, first, err, output)
			return
		}
		time.Sleep(300 * time.Millisecond)
		output, err = r.bash(machine, command)
	}
	if match := decisionLine.FindStringSubmatch(output); match != nil {
		r.decision = match[1]
	}
}

// prelude takes the scratch and the working directory as arguments. It exports every variable, and saves them all at the end.
const prelude = `set -a -e -o pipefail
. "$1/variables"
trap 'export -p >"$1/variables"' EXIT
cd "$2"
`

// bash returns what a script printed. That goes to a file, since a background process would keep a pipe open.
func (r *Reader) bash(machine, script string) (string, error) {
	r.t.Helper()
	file, err := os.CreateTemp(r.scratch, "output")
	r.check(err)
	defer file.Close()

	argv := []string{"bash", "-c", prelude + script, "bash", r.scratch, r.Dir}
	if r.Enter != nil {
		argv = slices.Concat(r.Enter(machine), argv)
	}
	ctx, cancel := context.WithTimeout(r.t.Context(), commandTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = r.env
	cmd.Stdout = file
	cmd.Stderr = file
	runErr := cmd.Run()

	output, err := os.ReadFile(file.Name())
	r.check(err)
	return string(output), runErr
}
