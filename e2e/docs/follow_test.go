//go:build clients && linux

package docs_test

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"muster/e2e/docs/guide"
	"muster/internal/agent/agenttest"
)

// sites has the machines that each guide speaks of. Their addresses count up from 10.0.0.1.
var sites = map[string]struct {
	machines string
	setUp    string // a script in testdata that makes, on each machine, what the guide takes as given
}{
	"quick-start.md":     {machines: "laptop"},
	"permissions.md":     {machines: "laptop"},
	"services.md":        {machines: "laptop"},
	"jobs.md":            {machines: "laptop"},
	"troubleshooting.md": {machines: "laptop"},
	"cluster.md":         {machines: "s1 s2 s3 web-1 web-2"},
	"cluster-by-hand.md": {machines: "s1 s2 s3 web-1 dc2-s1"},
	"upgrade.md":         {machines: "s1 s2 s3 web-1", setUp: "last-release.sh"},
	"migration.md":       {machines: "new old", setUp: "old-and-new.sh"},
}

// TestTheGuidesAreTrue needs root, unshare, nsenter, ip, curl, dig, jq, python3, consul and nomad, and a clone with the last release.
func TestTheGuidesAreTrue(t *testing.T) {
	bin := build(t)
	release := filepath.Dir(agenttest.Release(t))
	// The guides mostly wait, so t.Parallel's limit of one for each core would only make them slow.
	var running sync.WaitGroup
	for page := range sites {
		running.Go(func() { t.Run(page, func(t *testing.T) { follow(t, page, bin, release) }) })
	}
	running.Wait()
}

func follow(t *testing.T, page, bin, release string) {
	// Python comes from the system, since a version manager's needs the real home directory.
	reader := guide.NewReader(t, checkout, "PATH=/usr/bin:/usr/sbin:"+os.Getenv("PATH"), "TMPDIR=/run/tmp")
	t.Cleanup(func() { showLogsOfFailure(t, reader.Dir) })
	names := strings.Fields(sites[page].machines)
	reader.Enter = startMachines(t, names, bin, release).enter
	if script := sites[page].setUp; script != "" {
		for _, name := range names {
			reader.Run(name, read(t, "e2e/docs/testdata/"+script))
		}
	}
	for _, block := range guide.Read(t, filepath.Join(checkout, "docs", page)) {
		reader.Follow(block)
	}
}

func showLogsOfFailure(t *testing.T, dir string) {
	if !t.Failed() {
		return
	}
	logs, _ := filepath.Glob(filepath.Join(dir, "*.log"))
	for _, log := range logs {
		text, _ := os.ReadFile(log)
		t.Logf("the end of %s:\n%s", filepath.Base(log), text[max(0, len(text)-3000):])
	}
}
