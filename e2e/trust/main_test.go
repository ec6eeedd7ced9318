//go:build faults && linux

// Package trust_test checks what agents grant to callers that are not on loopback. It runs in a
// network namespace of its own, whose one other address stands for the network.
package trust_test

import (
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"

	"muster/internal/agent/agenttest"
	"muster/internal/api/route/routetest"
)

const (
	host = "192.168.77.1"
	root = agenttest.Root

	oldKey = "d8wu8CSUrqgtjVsvcBPmhQ=="
	newKey = "pUqJrVyVRj5jsiYEkM/tFQYfWyJIv4s3XkvDwy7Cu5s="
)

func TestMain(m *testing.M) {
	agenttest.MainIsolated(m, "ip link add eth0 type veth peer name far; ip addr add "+host+"/24 dev eth0; ip link set eth0 up; ip link set far up")
}

func onNetwork(port int) string { return fmt.Sprint(host, ":", port) }

// fromNetwork sends a request that does not come over loopback.
func fromNetwork(a agenttest.API, secret, method, path string, body any) routetest.Response {
	a.T.Helper()
	return routetest.Do(a.T, secret, method, "http://"+onNetwork(a.Ports.HTTP)+path, body)
}

func listens(address string) bool {
	conn, err := net.Dial("tcp", address)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

func awaitLog(p *agenttest.Process, fragment string) {
	p.T.Helper()
	agenttest.Eventually(p.T, fmt.Sprintf("%q in the log", fragment), func() bool { return strings.Contains(p.Log.String(), fragment) })
}

// wantRefusal waits for an agent to stop by itself, with that cause.
func wantRefusal(p *agenttest.Process, fragments ...string) {
	p.T.Helper()
	agenttest.Eventually(p.T, "the agent to stop", func() bool { return !p.Running() })
	if p.Wait() == 0 {
		p.T.Error("the agent stopped without an error")
	}
	for _, fragment := range fragments {
		awaitLog(p, fragment)
	}
}

func stop(p *agenttest.Process) {
	p.T.Helper()
	p.Signal(syscall.SIGTERM)
	p.Wait()
}

// nomadAgent returns a `nomad agent` that has not been started, on every address.
func nomadAgent(t *testing.T, hcl ...string) *agenttest.Process {
	return agenttest.NewNomadProcess(t, append([]string{`bind_addr = "0.0.0.0"`}, hcl...)...)
}

// keyedServer starts a lone scheduler with ACLs and a gossip key, and no token yet.
func keyedServer(t *testing.T, hcl ...string) *agenttest.Process {
	settings := fmt.Sprintf(`server { encrypt = %q, min_heartbeat_ttl = "1s" }`, oldKey)
	server := nomadAgent(t, append([]string{agenttest.NomadServer, agenttest.NomadACL, settings}, hcl...)...)
	server.Start()
	server.AwaitLeader()
	return server
}
