package agents_test

import (
	"net"
	"testing"

	"muster/internal/agent/agenttest"
)

func TestAHostsSidecarsLockNobodyOutByDefault(t *testing.T) {
	agent := agenttest.Start(t)
	for range 900 { // about a hundred sidecars' worth
		conn, err := net.Dial("tcp", agenttest.Loopback(agent.Ports.HTTP))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
	}
	if _, err := agent.Client("").Status().Leader(); err != nil {
		t.Error(err)
	}
}
