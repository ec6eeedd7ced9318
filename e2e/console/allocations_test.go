//go:build browser

package console_test

import (
	"os"
	"path/filepath"
	"testing"

	"muster/internal/agent/agenttest"
)

func TestAnAllocationsLogsAndAClientsTrueLoad(t *testing.T) {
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
	runShop(nomad, output.Name(), 1)
	b.open("jobs/shop")
	b.sees(panel("Deployment"), "2 of 2 healthy")
	b.act(`//section[@aria-label='Allocations']//td//a`, "click", object{})
	b.sees(panel("Logs"), "has written nothing to stdout")
	if _, err := output.WriteString("<script>alert(1)</script>\n"); err != nil {
		t.Fatal(err)
	}
	b.sees("[role=log]", "<script>alert(1)</script>")
	allocation := eval[string](b, `return location.hash.slice(2)`)

	b.signIn(nomad.NomadToken("nodes", `node { policy = "read" }`))
	b.click("Nodes")
	b.sees(panel("Scheduler clients"), "300 MHz of 4,000 MHz")
	b.act(`//section[@aria-label='Scheduler clients']//td//a`, "click", object{})
	b.sees(panel("Allocations"), "nomad.namespace:read-job", "2 more allocations on this client are hidden")
	b.sees(panel("Allocated"), "64 MiB of 4,096 MiB")
	b.sees(panel("In use on the host"), "Memory")
	b.open(allocation)
	b.sees(panel("Allocation"), "nomad.namespace:read-job")

	b.signIn(nomad.NomadToken("jobs", `namespace "default" { capabilities = ["read-job"] }`))
	b.open(allocation)
	b.sees(panel("Logs"), "nomad.namespace:read-logs")
	b.sees(panel("Tasks"), "running")
}
