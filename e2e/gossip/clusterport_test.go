package gossip_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

// inPlainText sends a request to a cluster port as an agent without TLS does.
func inPlainText(t *testing.T, n *node) (status int, body string) {
	var h2c http.Protocols
	h2c.SetUnencryptedHTTP2(true)
	through := &http.Transport{Protocols: &h2c, Dial: func(network, address string) (net.Conn, error) {
		conn, err := net.Dial(network, address)
		if err == nil {
			_, err = conn.Write([]byte("H"))
		}
		return conn, err
	}}
	defer through.CloseIdleConnections()
	reply, err := (&http.Client{Transport: through}).Get("http://" + agenttest.Loopback(n.Ports.Cluster) + "/v1/status/leader")
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	text, _ := io.ReadAll(reply.Body)
	return reply.StatusCode, string(text)
}

func TestTheClusterPortOutlivesAKeysRotation(t *testing.T) {
	t.Parallel()
	const server = `server = true, bootstrap_expect = 3, gossip_lan { suspicion_mult = 100 }`
	alpha := newNode(t, "alpha").start(server, encrypt(oldKey))
	servers := []*node{alpha}
	for _, name := range []string{"bravo", "charlie"} {
		servers = append(servers, newNode(t, name).start(server, encrypt(oldKey), joining(alpha)))
	}
	client := newNode(t, "delta").start(encrypt(oldKey), joining(alpha), `gossip_lan { suspicion_mult = 100 }`)
	awaitPool(append(servers, client)...)
	client.AwaitLeader()
	for _, s := range servers {
		s.awaitLog("takes no more plain text")
		if status, body := inPlainText(t, s); status != http.StatusConflict || !strings.Contains(body, "plain text") {
			t.Errorf("%s answers plain text with %d: %s", s.name, status, body)
		}
	}

	var written atomic.Int64
	var done atomic.Bool
	var writer sync.WaitGroup
	stopWriter := func() {
		done.Store(true)
		writer.Wait()
	}
	defer stopWriter()
	writer.Go(func() {
		for kv := client.Client("").KV(); !done.Load(); written.Add(1) {
			if _, err := kv.Put(&api.KVPair{Key: "count", Value: fmt.Append(nil, written.Load())}, nil); err != nil {
				t.Errorf("a write failed: %v", err)
			}
		}
	})
	for _, step := range [][2]string{{"POST", newKey}, {"PUT", newKey}, {"DELETE", oldKey}} {
		alpha.Do("", step[0], keyringPath, keyBody(step[1])).Want(http.StatusOK)
		before := written.Load()
		agenttest.Eventually(t, "further writes", func() bool { return written.Load() > before+10 })
	}
	stopWriter()

	last := servers[2]
	last.stop()
	client.Do("", "PUT", "/v1/kv/missed", "x").Want(http.StatusOK)
	last.start(server, joining(alpha)) // with the saved keyring alone
	if status, _ := inPlainText(t, last); status != http.StatusConflict {
		t.Errorf("right after a restart, plain text gets %d", status)
	}
	agenttest.Eventually(t, "the restarted server to catch up", func() bool {
		pair, _, _ := last.Client("").KV().Get("missed", &api.QueryOptions{AllowStale: true})
		return pair != nil
	})
}
