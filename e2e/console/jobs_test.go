//go:build browser

package console_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"muster/internal/agent/agenttest"
)

// runShop submits a job whose tasks print what is added to a file.
func runShop(nomad agenttest.API, file string, version int) {
	put(nomad, "/v1/jobs", fmt.Sprintf(`{"Job": {"ID": "shop", "TaskGroups": [{"Name": "web", "Count": 2,
		"Update": {"Canary": 1, "MaxParallel": 2, "MinHealthyTime": 1000000},
		"Tasks": [{"Name": "server", "Driver": "raw_exec", "Env": {"VERSION": "%d"}, "Resources": {"CPU": 150, "MemoryMB": 32},
			"Config": {"command": "tail", "args": ["-f", %q]}}]}]}}`, version, file))
}

func TestADeploymentIsPromoted(t *testing.T) {
	t.Parallel()
	consul, nomad := agenttest.StartBoth(t, agenttest.Deny, agenttest.NomadACL+agenttest.NomadClient)
	defer nomad.StopJobs(root)
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	b := browse(t, consul.API)
	b.signIn(root)
	b.click("Jobs")
	b.sees("main", "No job has been submitted")
	runShop(nomad, output.Name(), 1)
	b.click("shop")
	b.sees(panel("Deployment"), "successful", "2 of 2 healthy")
	runShop(nomad, output.Name(), 2)
	b.sees(panel("Deployment"), "1 of 2 healthy", "not promoted")
	b.click("Promote the canaries")
	b.answer("version 1", "accept")
	b.sees(panel("Deployment"), "successful", "Version 1")
	b.sees(panel("Events"), "Started")

	b.sees(panel("Allocations")+" tbody tr:nth-child(n+3)", "complete", "!running")
}
