//go:build clients

package e2e_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"testing"

	"muster/internal/agent/agenttest"
)

func proxyTo(a *agenttest.Agent) http.Handler {
	return httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: agenttest.Loopback(a.Ports.HTTP)})
}

func TestWaysToReachTheAgents(t *testing.T) {
	t.Parallel()
	consul, nomad := agenttest.Start(t, agenttest.Deny), startNomad(t)
	secure := func(a *agenttest.Agent) *httptest.Server {
		server := httptest.NewUnstartedServer(proxyTo(a))
		server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
		server.StartTLS()
		t.Cleanup(server.Close)
		return server
	}
	front := secure(consul)
	p := newProject(t, front.URL, secure(nomad).URL, keysConfig(`"app/port"`, `"1"`)+`resource "muster_namespace" "shop" { name = "shop" }`)
	p.fails("plan", "certificate signed by unknown authority")

	key, err := x509.MarshalPKCS8PrivateKey(front.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	p.write("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})))
	p.write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	p.tls = "ca_file = \"cert.pem\"\ncert_file = \"cert.pem\"\nkey_file = \"key.pem\""
	says(t, p.must("apply"), "2 added")

	t.Log("the environment, and a Unix socket")
	socket := filepath.Join(home, "agent.sock")
	local := httptest.NewUnstartedServer(proxyTo(consul))
	_ = local.Listener.Close()
	if local.Listener, err = net.Listen("unix", socket); err != nil {
		t.Fatal(err)
	}
	local.Start()
	defer local.Close()
	p.consul, p.nomad, p.token, p.nomadToken, p.tls = "", "", "", "", ""
	p.env = []string{"CONSUL_HTTP_ADDR=unix://" + socket, "CONSUL_HTTP_TOKEN=" + root, "NOMAD_ADDR=" + nomad.URL(), "NOMAD_TOKEN=" + root}
	says(t, p.must("destroy"), "2 destroyed")
}
