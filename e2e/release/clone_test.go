//go:build release && linux

package release_test

import (
	"path/filepath"
	"testing"
)

// TestAClone sees the checkout's last commit, and none of the changes since.
func TestAClone(t *testing.T) {
	// Not the machine's own flags, which may hide the commit. -trimpath lets another directory share the build cache.
	t.Setenv("GOFLAGS", "-trimpath")
	clone := filepath.Join(t.TempDir(), "muster")
	t.Setenv("CLONE", clone)
	run(t, checkout, `git clone -q --depth 1 "file://$PWD" "$CLONE"`)
	revision := "\nRevision " + run(t, checkout, "git rev-parse HEAD")[:8]

	q := parseQuickStart(t, read(t, clone, "README.md"))
	run(t, clone, q.build)
	run(t, clone, "./muster version", revision+"\n")
	q.follow(t, clone, "./muster")

	t.Run("a changed tree says so", func(t *testing.T) {
		run(t, clone, "echo >>README.md && "+q.build+"./muster version", revision+"+dirty\n")
		run(t, clone, "packaging/revision", revision[len("\nRevision "):]+"+dirty\n")
	})
	t.Run("a worktree names its commit", func(t *testing.T) {
		run(t, clone, "git worktree add -q --detach ../tree && cd ../tree && packaging/build && ./muster version", revision+"\n")
	})
}
