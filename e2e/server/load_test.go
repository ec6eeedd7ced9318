package server_test

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"muster/internal/agent/agenttest"
)

func TestSlowReadersHoldUpNobodyElse(t *testing.T) {
	server := agenttest.Start(t)
	client := agenttest.Run(t, "-data-dir", t.TempDir(), "-node", "web", "-retry-join", agenttest.Loopback(server.Ports.Gossip))
	client.AwaitLeader()
	for i := range 16 { // 11 MB of JSON, which no socket's buffers hold
		server.Do("", "PUT", fmt.Sprint("/v1/kv/big/", i), strings.Repeat("x", 500_000)).Want(http.StatusOK)
	}
	for _, a := range []*agenttest.Agent{server, client} {
		for range 20 {
			conn, err := net.Dial("tcp", agenttest.Loopback(a.Ports.HTTP))
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			fmt.Fprint(conn, "GET /v1/kv/big/?recurse HTTP/1.1\r\nHost: a\r\n\r\n")
			if status, _ := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(status, "200") {
				t.Fatalf("got %q", status)
			}
		}
		a.Do("", "PUT", "/v1/kv/big/new", a.URL()).Want(http.StatusOK)
		var entries []struct{ Value []byte }
		if a.Do("", "GET", "/v1/kv/big/?recurse", nil).Into(&entries); len(entries) != 17 || string(entries[16].Value) != a.URL() {
			t.Errorf("got %d entries", len(entries))
		}
	}
}
