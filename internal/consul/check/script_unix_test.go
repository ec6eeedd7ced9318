//go:build unix

package check

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"muster/internal/consul/catalog"
)

func TestScriptExitStatus(t *testing.T) {
	sh := func(script string) Definition { return Definition{Args: []string{"sh", "-c", script}} }
	expect(t, sh("echo fine"), catalog.Passing, "fine")
	expect(t, sh("echo slow >&2; exit 1"), catalog.Warning, "slow")
	expect(t, sh("exit 2"), catalog.Critical, "exit status 2")
	expect(t, Definition{Args: []string{"no-such-program"}}, catalog.Critical, "not found")
	if got := expect(t, sh("yes | head -n 100000"), catalog.Passing, "y"); len(got.Output) != 64 {
		t.Errorf("kept %d bytes", len(got.Output))
	}
}

func TestATimeoutKillsTheScriptsChildren(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, timeUp := context.WithCancel(t.Context())
	defer timeUp()
	done := make(chan Result)
	go func() {
		done <- (&Definition{Args: []string{"sh", "-c", `(sleep 20; echo survived) > "$0" & wait`, pipe}}).probe(ctx, 64)
	}()
	child, err := os.Open(pipe) // returns once the child has opened its end
	if err != nil {
		t.Fatal(err)
	}
	defer child.Close()
	timeUp()
	if said, _ := io.ReadAll(child); len(said) > 0 {
		t.Errorf("the child %s", said)
	}
	if got := <-done; got.Status != catalog.Critical {
		t.Errorf("got %+v", got)
	}
}
