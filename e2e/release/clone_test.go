//go:build release && linux

package release_test

import (
	"path/filepath"
	"testing"
)

// cloneCheckout commits the checkout's files, as they now are, to a new repository. It returns
// a clone of that, and how `muster version` should name its commit.
func cloneCheckout(t *testing.T) (clone, revision string) {
	// Not the machine's own flags, which may hide the commit. -trimpath lets another directory share the build cache.
	t.Setenv("GOFLAGS", "-trimpath")
	dir := t.TempDir()
	t.Setenv("ORIGIN", filepath.Join(dir, "origin.git"))
	run(t, checkout, `git init -q --bare "$ORIGIN"
		export GIT_DIR=$ORIGIN GIT_WORK_TREE=$PWD
		git add -A
		git -c user.name=test -c user.email=test@muster.invalid -c commit.gpgSign=false commit -q --no-verify -m test`)
	return filepath.Join(dir, "muster"), "\nRevision " + run(t, dir, `git clone -q "file://$ORIGIN" muster && git -C muster rev-parse HEAD`)[:8]
}

func TestAClone(t *testing.T) {
	clone, revision := cloneCheckout(t)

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
