//go:build clients

package main

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
)

func TestCompareMeasuresBothSides(t *testing.T) {
	dir := t.TempDir()
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", dir, ".", "../cmd/muster").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	compare := exec.CommandContext(t.Context(), filepath.Join(dir, "bench"), "compare", "-muster", filepath.Join(dir, "muster"), "-runs=1", "-services=2", "-duration=200ms", "reads")
	out, err := compare.CombinedOutput()
	rows := regexp.MustCompile(`(?m)^\| [^|]+ \| [1-9]\d*[^|]+ \| [1-9]\d*[^|]+ \| \d+\.\d \|$`).FindAll(out, -1)
	if err != nil || len(rows) != 5 {
		t.Errorf("%v: %s", err, out)
	}
}
