package agents_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
	"muster/internal/lib/tlsconf"
	"muster/internal/lib/tlsconf/tlstest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func issuing(ca tlstest.CA) string {
	files := ca.Issue(tlstest.ServerName)
	return fmt.Sprintf(`ca_file = %q, cert_file = %q, key_file = %q
		verify_incoming = true, verify_server_hostname = true, auto_encrypt { allow_tls = true }`, files.CAFile, files.CertFile, files.KeyFile)
}

func issuingServer(t *testing.T, ca tlstest.CA, hcl ...string) *agenttest.Agent {
	return agenttest.Start(t, append(hcl, agenttest.Deny, issuing(ca))...)
}

// enrolling starts the client agent beta, which has no certificate.
func enrolling(t *testing.T, server *agenttest.Agent, ca tlstest.CA, dir, token string) *agenttest.Agent {
	https := agenttest.ReservePorts(t).HTTPS
	a := agenttest.Run(t, "-node=beta", "-data-dir", dir, "-retry-join", agenttest.Loopback(server.Ports.Gossip), "-hcl", deny, "-hcl", fmt.Sprintf(`
		ca_file = %q, ports { https = %d }, acl { tokens { agent = %q } }
		auto_encrypt { tls = true, dns_san = ["beta.example"], ip_san = ["192.0.2.7"] }`, ca.File, https, token))
	a.Ports.HTTPS = https
	return a
}

// shown returns the certificate of a's HTTPS port, if that leads to the one root in PEM.
func shown(a *agenttest.Agent, root string) *x509.Certificate {
	settings := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "beta.example"}
	settings.RootCAs.AppendCertsFromPEM([]byte(root))
	conn, err := tls.Dial("tcp", agenttest.Loopback(a.Ports.HTTPS), settings)
	if err != nil {
		return nil
	}
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0]
}

func activeRoot(server *agenttest.Agent) string {
	var list api.CARootList
	server.Do("", "GET", "/v1/connect/ca/roots", nil).Into(&list)
	return list.Roots[0].RootCertPEM
}

func TestAClientGetsItsCertificateKeepsItAndFollowsARotation(t *testing.T) {
	t.Parallel()
	ca, dir := tlstest.NewCA(t), t.TempDir()
	server := issuingServer(t, ca)
	client := enrolling(t, server, ca, dir, server.Token("other", `node "other" { policy = "write" }`))
	agenttest.Eventually(t, "a refusal", func() bool { return strings.Contains(client.Log.String(), "node:write") })
	if shown(client, activeRoot(server)) != nil || client.Close() != nil {
		t.Fatal("another node's token got a certificate")
	}

	token := server.Token("beta", `node "beta" { policy = "write" }`)
	client = enrolling(t, server, ca, dir, token)
	shows(client, "/v1/catalog/nodes", "alpha")
	first := shown(client, activeRoot(server))
	if first == nil || first.VerifyHostname("192.0.2.7") != nil || !strings.HasSuffix(first.URIs[0].String(), "/agent/client/dc/dc1/id/beta") {
		t.Fatalf("got %+v", first)
	}
	if mode := must(os.Stat(filepath.Join(dir, "auto-encrypt.json"))).Mode().Perm(); mode != 0o600 || client.Close() != nil {
		t.Fatalf("the key's file has the mode %v", mode)
	}

	client = enrolling(t, server, ca, dir, token)
	if _, err := client.Reload(); err != nil || !first.Equal(shown(client, activeRoot(server))) {
		t.Fatalf("the certificate did not outlast a restart and a reload: %v", err)
	}
	server.Do(root, "PUT", "/v1/connect/ca/configuration?rotate", `{"Provider": "consul"}`).Want(200)
	shows(client, "/v1/catalog/nodes", "alpha")
	agenttest.Eventually(t, "a certificate from the new root", func() bool { return shown(client, activeRoot(server)) != nil })
}

// knock opens a lane of the cluster port with a certificate, or none, and returns the status of one request.
func knock(server *agenttest.Agent, lane byte, pair *tls.Certificate, method, path string) (int, error) {
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	transport := &http.Transport{Protocols: protocols, DialContext: func(context.Context, string, string) (net.Conn, error) { return dialLane(server, lane, pair) }}
	defer transport.CloseIdleConnections()
	reply, err := transport.RoundTrip(must(http.NewRequest(method, "http://server"+path, nil)))
	if err != nil {
		return 0, err
	}
	defer reply.Body.Close()
	return reply.StatusCode, nil
}

func dialLane(server *agenttest.Agent, lane byte, pair *tls.Certificate) (net.Conn, error) {
	settings := &tls.Config{InsecureSkipVerify: true}
	if pair != nil {
		settings.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair, nil }
	}
	conn, err := tls.Dial("tcp", agenttest.Loopback(server.Ports.Cluster), settings)
	if err == nil {
		_, err = conn.Write([]byte{lane})
	}
	return struct{ net.Conn }{conn}, err
}

// The mesh is given the very authority of ca_file, so that only the identities keep the certificates apart.
func TestEachCertificateOpensOnlyItsOwnDoor(t *testing.T) {
	t.Parallel()
	ca, dir := tlstest.NewCA(t), t.TempDir()
	server := issuingServer(t, ca, fmt.Sprintf(`connect { ca_config { root_cert = %q, private_key = %q } }`, must(os.ReadFile(ca.File)), must(os.ReadFile(ca.KeyFile))))
	if activeRoot(server) != string(must(os.ReadFile(ca.File))) {
		t.Fatal("the supplied root is not in use")
	}
	shows(enrolling(t, server, ca, dir, root), "/v1/catalog/nodes", "alpha")
	pairOf := func(text []byte) *tls.Certificate {
		var leaf api.LeafCert
		if err := json.Unmarshal(text, &leaf); err != nil {
			t.Fatal(err)
		}
		return new(must(tls.X509KeyPair([]byte(leaf.CertPEM), []byte(leaf.PrivateKeyPEM))))
	}
	agent := pairOf(must(os.ReadFile(filepath.Join(dir, "auto-encrypt.json"))))
	service := pairOf([]byte(server.Do(root, "GET", "/v1/agent/connect/ca/leaf/server.dc1.consul", nil).Want(200).Body))
	own, foreign := ca.Issue("client.dc1.consul"), tlstest.NewCA(t).Issue("client.dc1.consul")

	for name, c := range map[string]struct {
		pair     *tls.Certificate
		admitted bool
	}{
		"an issued one": {agent, true}, "one from ca_file": {must(tlsconf.ReadPair(own.CertFile, own.KeyFile)), true},
		"a service's": {service, false}, "a stranger's": {must(tlsconf.ReadPair(foreign.CertFile, foreign.KeyFile)), false}, "none": {nil, false},
	} {
		if _, err := knock(server, 'H', c.pair, "GET", "/v1/status/leader"); (err == nil) != c.admitted {
			t.Errorf("the API, with %s: %v", name, err)
		}
	}

	// Raft waits in silence for a peer that it admits.
	conn := must(dialLane(server, 'R', agent))
	defer conn.Close()
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("Raft, with an agent's certificate: %v", err)
	}
	for _, pair := range []*tls.Certificate{agent, service} {
		listener := must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{*pair}}))
		defer listener.Close()
		go func() {
			if conn, err := listener.Accept(); err == nil {
				_ = conn.(*tls.Conn).Handshake()
				_ = conn.Close()
			}
		}()
		lax := must(tlsconf.Load(tlsconf.Config{Cluster: tlsconf.Port{Files: own}, VerifyOutgoing: true, ServerNames: []string{tlstest.ServerName}}))
		if _, err := tls.Dial("tcp", listener.Addr().String(), lax.ForDialing(false)); err == nil || !strings.Contains(err.Error(), "vouches for no server") {
			t.Errorf("%v as a server: %v", pair.Leaf.URIs, err)
		}
	}

	for request, want := range map[string]int{
		"PUT /v1/muster/ca/sign/agent": http.StatusMisdirectedRequest, // it gets as far as the check of the node's secret
		"GET /v1/status/leader":        403, "GET /v1/muster/node/index": 403, "PUT /v1/muster/ca/sign/service/web": 403,
		"PUT /v1/muster/ca/sign/agent/../../../../kv/a": 403,
	} {
		method, path, _ := strings.Cut(request, " ")
		if got, err := knock(server, 'E', nil, method, path); got != want {
			t.Errorf("%s without a certificate: %d, %v", request, got, err)
		}
	}
}

func TestAFollowerAdmitsAClientThatTheLeaderCertified(t *testing.T) {
	t.Parallel()
	ca := tlstest.NewCA(t)
	leader := issuingServer(t, ca)
	follower := join(t, leader, "gamma", "server = true", issuing(ca))
	client := enrolling(t, follower, ca, t.TempDir(), root)
	shows(client, "/v1/catalog/nodes", "gamma")
	shows(follower, "/v1/catalog/nodes?stale", "beta")
	follower.Do(root, "GET", "/v1/agent/connect/ca/leaf/web", nil).Want(200)
	if err := leader.Close(); err != nil {
		t.Fatal(err)
	}
	shows(client, "/v1/catalog/nodes?stale", "gamma")
}
