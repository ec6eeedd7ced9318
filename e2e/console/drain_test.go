//go:build browser

package console_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
)

func nodeOf(nomad agenttest.API, allocation string) (node api.Node) {
	var a api.Allocation
	nomad.Do(root, "GET", "/v1/allocation/"+allocation, nil).Want(http.StatusOK).Into(&a)
	nomad.Do(root, "GET", "/v1/node/"+a.NodeID, nil).Want(http.StatusOK).Into(&node)
	return node
}

const nodeOperator = `node { policy = "write" }
	namespace "default" { policy = "read" }`

func TestAClientIsDrainedAfterItsDryRun(t *testing.T) {
	t.Parallel()
	consul, nomad := agenttest.StartBoth(t, agenttest.Deny, agenttest.NomadACL+agenttest.NomadClient) // its second client has no certificate for a trio
	defer nomad.StopJobs(root)
	idle := func(count int) object {
		return object{"Count": count, "Tasks": []object{shellTask("work", idleScript)}}
	}
	put(nomad, "/v1/namespace/private", `{"Name": "private"}`)
	report := runScript(nomad, "a-service-with-a-rather-long-name-for-the-storefront", idleScript)
	node := nodeOf(nomad, report)
	pinned := object{"Constraints": []object{{"LTarget": "${node.unique.id}", "Operand": "=", "RTarget": node.ID}}}
	runGroup(nomad, "pinned", idle(1), pinned)
	runGroup(nomad, "secret", idle(1), pinned, object{"Namespace": "private"})
	runGroup(nomad, "agent", idle(1), pinned, object{"Type": "system"})
	runGroup(nomad, "report", idle(5), pinned, object{"Type": "batch"})
	for job, n := range map[string]int{"pinned": 1, "secret": 1, "agent": 1, "report": 5} {
		awaitAllocations(nomad, job, "running", n)
	}
	agenttest.RunNomad(t, agenttest.NomadACL, agenttest.NomadClient, agenttest.ServedBy(consul.API), `name = "spare.eu-west-1.example.com"`)
	defer nomad.StopJobs(root) // while the second client still runs
	b := browse(t, consul.API)
	b.signIn(nomad.NomadToken("operator", nodeOperator))
	b.open("clients/" + node.ID)
	b.click("Make ineligible")
	b.confirm("Make ineligible", node.Name, "keep running")
	b.sees(panel("Client"), "ineligible", "Make eligible")
	b.click("Make eligible")
	b.confirm("Make eligible", node.Name)
	b.sees(panel("Client"), "Make ineligible")

	b.click("Drain")
	b.sees("dialog[open]", "1 allocation would be stopped with nowhere to go", "also affects 1 allocation", "stops: 1", "may finish: 5", "moves: 1", "!secret")
	b.sees("dialog[open] table", "pinned.main[0]", "spare.eu-west-1.example.com")
	b.fill("Deadline, from now", "soon")
	b.sees("dialog[open]:has(button.danger[aria-disabled=true])", "Write a deadline such as")
	b.fill("Deadline, from now", "2h 30m")
	b.fill("Message", "new <kernel>")
	b.fitsBothWidths("drain-dialog")
	b.click("Leave system jobs running")
	b.click("Next")
	b.confirm("Drain", "stays: 1", "agent.main[0]", "!pinned.main[0]")
	b.sees(panel("Drain"), "new <kernel>", "in 2 hr", "keep running", "2 ended, 0 stopping, 5 still to go")
	b.sees(panel("Why"), "drain")
	b.fitsBothWidths("drain")
	if strategy := nodeOf(nomad, report).DrainStrategy; strategy.Deadline != 150*time.Minute || !strategy.IgnoreSystemJobs {
		t.Errorf("the drain is %+v", strategy)
	}
	b.click("Change the drain")
	b.pickInDialog("With no deadline")
	b.confirm("Drain", "as long as it needs")
	b.sees(panel("Drain"), "Deadline\nnone", "new <kernel>", "keep running")
	b.click("Cancel the drain")
	b.confirm("End the drain", "do not come back")
	b.sees(panel("Client"), "Make ineligible", "!draining")

	b.click("Drain")
	b.pickInDialog("By force")
	b.confirm("Drain by force", "stopped at once", "1–5 of", "!may finish")
	b.sees(panel("Last drain"), "complete", "!kernel")
	b.sees(panel("Allocations"), "!running", "!stopping")

	b.signIn(nomad.NomadToken("reader", `node { policy = "read" }`))
	b.open("clients/" + node.ID)
	b.sees(panel("Client"), "may not drain it or make it eligible", "nomad.node:write")
}

func TestHiddenAllocationsAreCountedWhileOthersStop(t *testing.T) {
	t.Parallel()
	b, nomad := startScheduler(t)
	defer nomad.StopJobs(root)
	release := filepath.Join(t.TempDir(), "release")
	defer os.WriteFile(release, nil, 0o600) //nolint:errcheck // the tasks are killed otherwise
	slow := shellTask("work", fmt.Sprintf(`trap '' INT TERM; until [ -e %q ]; do sleep 0.1; done`, release))
	slow["KillTimeout"] = 30 * time.Second
	runGroup(nomad, "slow", object{"Count": 2, "Tasks": []object{slow}})
	put(nomad, "/v1/namespace/private", `{"Name": "private"}`)
	runGroup(nomad, "secret", object{"Count": 3, "Tasks": []object{shellTask("work", idleScript)}}, object{"Namespace": "private"})
	awaitAllocations(nomad, "secret", "running", 3)
	node := nodeOf(nomad, awaitAllocations(nomad, "slow", "running", 2)[0])
	b.signIn(nomad.NomadToken("operator", nodeOperator))
	b.open("clients/" + node.ID)
	b.sees(panel("Allocations"), "3 more allocations on this client are hidden")
	nomad.Do(root, "DELETE", "/v1/job/slow", nil).Want(http.StatusOK)
	b.sees(panel("Allocated"), "96 MiB")
	b.sees(panel("Allocations"), "stopping", "!running", "3 more allocations on this client are hidden")
	nomad.Do(root, "DELETE", "/v1/job/secret?namespace=private", nil).Want(http.StatusOK)
	b.sees(panel("Allocations"), "!on this client are hidden")
}
