package gossip_test

import (
	"crypto/tls"
	"crypto/x509"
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
	"muster/internal/lib/tlsconf"
)

// inPlainText sends a request to a cluster port as an agent without TLS does.
func inPlainText(t *testing.T, n *node) (status int, body string) {
	return askPort(t, n, func(conn net.Conn) net.Conn { return conn })
}

// askPort sends a request to a cluster port, within what wrap makes of the connection.
func askPort(t *testing.T, n *node, wrap func(net.Conn) net.Conn) (status int, body string) {
	var h2c http.Protocols
	h2c.SetUnencryptedHTTP2(true)
	through := &http.Transport{Protocols: &h2c, Dial: func(network, address string) (net.Conn, error) {
		conn, err := net.Dial(network, address)
		if err == nil {
			conn = wrap(conn)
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

func TestConsulsAPIOnTheClusterPortTakesTheKey(t *testing.T) {
	t.Parallel()
	server := newNode(t, "alpha").start(`server = true, bootstrap = true`, encrypt(oldKey))
	server.AwaitLeader()
	asANode := tlsconf.KeyedClient(func([]*x509.Certificate) error { return nil })
	status, body := askPort(t, server, func(conn net.Conn) net.Conn { return struct{ net.Conn }{tls.Client(conn, asANode)} })
	if status != http.StatusMisdirectedRequest || !strings.Contains(body, "has not proved the gossip key") {
		t.Errorf("a caller without the key got %d %s", status, body)
	}
}

func TestTheDefaultPolicyDoesNotGiveOutTheKey(t *testing.T) {
	t.Parallel()
	server := newNode(t, "alpha").start(`server = true, bootstrap = true`, encrypt(oldKey), `acl { enabled = true, tokens { initial_management = "root" } }`)
	server.AwaitLeader()
	server.Do("", "GET", keyringPath, nil).Want(http.StatusForbidden)
	server.Do("", "POST", keyringPath, keyBody(newKey)).Want(http.StatusForbidden)
	server.Do("root", "GET", keyringPath, nil).Want(http.StatusOK, oldKey)
	server.Do("root", "PUT", "/v1/acl/policy", api.ACLPolicy{Name: "keys", Rules: `keyring = "read"`}).Want(http.StatusOK)
	token, _, err := server.Client("root").ACL().TokenCreate(&api.ACLToken{Policies: []*api.ACLLink{{Name: "keys"}}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	server.Do(token.SecretID, "GET", keyringPath, nil).Want(http.StatusOK, oldKey)
}
