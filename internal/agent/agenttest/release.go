package agenttest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// ReleaseCommit is the commit of the last release.
const ReleaseCommit = "d7d41a4c903d81e57872c38a6d41adf713f5c14a"

// Release returns the path of the last release's binary, for Process.Binary.
// The first call on a machine builds it from git, into the user's cache directory.
func Release(t testing.TB) string {
	t.Helper()
	path, err := releaseBinary()
	if err != nil {
		t.Fatalf("build the last release: %v", err)
	}
	return path
}

var releaseBinary = sync.OnceValues(func() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	binary := filepath.Join(cache, "muster-releases", ReleaseCommit, "muster")
	if _, err := os.Stat(binary); err == nil {
		return binary, nil
	}
	return binary, buildRelease(binary)
})

// buildRelease renames the binary into place, since several test programs may build it at once.
func buildRelease(binary string) error {
	top, err := output("", "git", "rev-parse", "--show-toplevel")
	if err != nil {
		return fmt.Errorf("this test needs a git clone: %w", err)
	}
	if _, err := output(top, "git", "cat-file", "-e", ReleaseCommit+"^{commit}"); err != nil {
		return fmt.Errorf("this clone lacks commit %s; if it is shallow, run `git fetch --unshallow`: %w", ReleaseCommit, err)
	}
	if err := os.MkdirAll(filepath.Dir(binary), 0o755); err != nil {
		return err
	}
	source, err := os.MkdirTemp(filepath.Dir(binary), "source")
	if err != nil {
		return err
	}
	defer os.RemoveAll(source)

	if _, err := output(top, "git", "archive", "--output", filepath.Join(source, "source.tar"), ReleaseCommit); err != nil {
		return err
	}
	if _, err := output(source, "tar", "-xf", "source.tar"); err != nil {
		return err
	}
	stamp := "-ldflags=-X muster/internal/version.revision=" + ReleaseCommit[:8]
	if _, err := output(source, "go", "build", "-trimpath", "-buildvcs=false", stamp, "-o", "muster", "./cmd/muster"); err != nil {
		return err
	}
	return os.Rename(filepath.Join(source, "muster"), binary)
}

// output runs a program in dir, and returns what it printed.
func output(dir, program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", cmd, err, stderr.String())
	}
	return strings.TrimSpace(string(out)), nil
}
