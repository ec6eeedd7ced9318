package ui_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheFilesOfXtermAreAsReleased(t *testing.T) {
	const dir = "assets/xterm/"
	sums, err := os.ReadFile(dir + "SHA256SUMS")
	if err != nil {
		t.Fatal(err)
	}
	names, _ := filepath.Glob(dir + "*/*")
	if listed := strings.Count(string(sums), "\n"); len(names) != listed {
		t.Errorf("there are %d files and %d checksums", len(names), listed)
	}
	for _, name := range names {
		content, err := os.ReadFile(name)
		line := fmt.Sprintf("%x  %s\n", sha256.Sum256(content), strings.TrimPrefix(filepath.ToSlash(name), dir))
		if err != nil || !strings.Contains(string(sums), line) {
			t.Errorf("%s is not what packaging/update-xterm wrote: %v", name, err)
		}
	}
}
