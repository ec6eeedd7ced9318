//go:build unix

package usage_test

import (
	"net/http"
	"slices"
	"syscall"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/auth/usage"
)

func TestARecordIsIncompleteWhileAnAgentDoesNotAnswer(t *testing.T) {
	server := agenttest.StartNomad(t, agenttest.NomadACL, agenttest.NomadClient)
	server.BootstrapNomad()
	client := agenttest.NewNomadProcess(t, agenttest.NomadACL, agenttest.NomadClient, agenttest.ServedBy(server.API), `name = "far"`)
	client.Start()
	var self usage.Self
	server.Do(root, "GET", usage.Prefix+"self", nil).Into(&self)
	read := func() *usage.Record {
		record := new(usage.Record)
		server.Do(root, "GET", usage.Prefix+"usage/"+self.AccessorID, nil).Want(http.StatusOK).Into(record)
		return record
	}
	agenttest.Eventually(t, "the node", func() bool {
		nodes, _, _ := server.Nomad(root).Nodes().List(nil)
		return len(nodes) == 2 && read().Complete()
	})
	client.Signal(syscall.SIGSTOP)
	record := read()
	client.Signal(syscall.SIGCONT)
	if record.Complete() || !slices.Equal(record.Silent, []string{"far"}) {
		t.Errorf("while the agent is frozen, the silent are %q", record.Silent)
	}
	agenttest.Eventually(t, "a complete record", func() bool { return read().Complete() })
}
