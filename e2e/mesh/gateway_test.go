//go:build unix

package mesh_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	"muster/internal/agent/agenttest"
	"muster/internal/consul/catalog"
)

const readAll = readNodes + `service_prefix "" { policy = "read" } `

// gateway runs and registers a gateway, with a token that may write it and the services in writes.
func (m *mesh) gateway(kind, name string, writes ...string) *process {
	m.t.Helper()
	rules := readAll
	for _, service := range append(writes, name) {
		rules += fmt.Sprintf(`service %q { policy = "write" } `, service)
	}
	p := m.proxy(m.Token(name, rules), "-gateway="+kind, "-register", "-service", name, "-address", agenttest.Loopback(m.port()))
	p.awaitLog("registered")
	return p
}

func (m *mesh) allow(source, destination string) {
	m.Do(root, "PUT", "/v1/connect/intentions/exact?source="+source+"&destination="+destination, `{"Action": "allow"}`).Want(http.StatusOK)
}

// withTLS returns the site as a caller reaches it who trusts roots, and asks for name.
func (s site) withTLS(roots, name string) site {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: name}
	config.RootCAs.AppendCertsFromPEM([]byte(roots))
	secured := site{s.t, strings.Replace(s.base, "http", "https", 1), &http.Client{Timeout: patience, Transport: &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: true}}}
	s.t.Cleanup(secured.client.CloseIdleConnections)
	return secured
}

func selfSigned(t *testing.T, name string) (cert, key string) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), cryptorand.Reader)
	must(t, err)
	template := &x509.Certificate{DNSNames: []string{name}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(cryptorand.Reader, template, template, private.Public(), private)
	must(t, err)
	encoded, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded}))
}

// addressOf asks the agent's DNS for an A record.
func (m *mesh) addressOf(name string) string {
	answer, err := dns.Exchange(new(dns.Msg).SetQuestion(name, dns.TypeA), agenttest.Loopback(m.Ports.DNS))
	if must(m.t, err); len(answer.Answer) == 0 {
		return ""
	}
	return answer.Answer[0].(*dns.A).A.String()
}

func TestAnIngressGatewayRoutesByHost(t *testing.T) {
	m := newHTTPMesh(t)
	m.Do(root, "PUT", "/v1/agent/token/default", `{"Token": "`+m.Token("dns", readAll)+`"}`).Want(http.StatusOK)
	m.httpBackend("one", tell("one"))
	plain, secure := m.port(), m.port()
	listeners := func(host string) string {
		return fmt.Sprintf(`Kind = "ingress-gateway", Name = "edge", Listeners = [
		  { Port = %d, Protocol = "http", Services = [{ Name = "*" }] },
		  { Port = %d, Protocol = "http", TLS { Enabled = true }, Services = [{ Name = "db", Hosts = [%q], ResponseHeaders { Set { x-edge = "yes" } } }] }]`, plain, secure, host)
	}
	m.configure(listeners("*.example.com"))
	gateway := m.gateway("ingress", "edge")
	s := siteAt(t, plain)
	if got := s.await("403", "GET /", "Host: db.ingress.consul"); strings.Contains(got.text, "edge") {
		t.Errorf("a stranger is told %s", got.text)
	}
	m.allow("edge", "db")
	s.await("200 one", "GET /", "Host: DB.ingress.consul:80", "X-Forwarded-Proto: https", "X-Forwarded-For: 10.0.0.1").
		wantHeaders(t, "Got-X-Forwarded-Proto: http", "Got-X-Forwarded-For: 10.0.0.1, 127.0.0.1")
	s.want("404", "GET /", "Host: other.ingress.consul")

	roots, _, err := m.Client(root).Connect().CARoots(nil)
	must(t, err)
	siteAt(t, secure).withTLS(roots.Roots[0].RootCertPEM, "shop.example.com").await("200 one POST / order", "POST / order", "Host: shop.example.com").
		wantHeaders(t, "Got-X-Forwarded-Proto: https", "X-Edge: yes")
	m.Do(root, "GET", "/v1/health/ingress/db", nil).Want(http.StatusOK, fmt.Sprint(`"Port":`, secure))
	m.Do(root, "GET", "/v1/catalog/gateway-services/edge", nil).Want(http.StatusOK, `"FromWildcard":true`)
	if ingress, virtual := m.addressOf("db.ingress.consul."), m.addressOf("db.virtual.consul."); ingress != "127.0.0.1" || !catalog.VirtualRange.Contains(netip.MustParseAddr(virtual)) {
		t.Errorf("DNS gave %q and %q", ingress, virtual)
	}
	if got := m.addressOf("absent.virtual.consul."); got != "" {
		t.Errorf("a service that is not there has the address %s", got)
	}
	m.configure(listeners("server.dc1.consul"))
	gateway.awaitLog("would pass for a server's name")
}

func TestAnAPIGatewayServesItsRoutesAndKeepsItsKey(t *testing.T) {
	m := newHTTPMesh(t)
	m.httpBackend("one", tell("one"))
	m.configure(`Kind = "service-defaults", Name = "queue", Protocol = "tcp"`)
	l, queuePort := m.listen()
	answer(t, l, "queue")
	m.register(root, "queue", "queue", queuePort)
	m.proxy(root, "-sidecar-for", "queue")
	m.allow("edge", "*")
	web, stream := m.port(), m.port()
	m.configure(fmt.Sprintf(`Kind = "api-gateway", Name = "edge", Listeners = [
	  { Name = "web", Port = %d, Protocol = "http", Hostname = "*.example.com", TLS { Certificates = [{ Kind = "inline-certificate", Name = "shop" }] } },
	  { Name = "stream", Port = %d, Protocol = "tcp" }]`, web, stream))
	m.configure(`Kind = "tcp-route", Name = "queue", Parents = [{ Name = "edge" }], Services = [{ Name = "queue" }]`)
	m.configure(`Kind = "tcp-route", Name = "late", Parents = [{ Name = "edge" }, { Name = "absent" }], Services = [{ Name = "queue" }]`)
	m.configure(`Kind = "http-route", Name = "shop", Parents = [{ Name = "edge", SectionName = "web" }], Hostnames = ["shop.example.com", "other.org"]
	Rules = [
	  { Services = [{ Name = "db" }] },
	  { Matches = [{ Path { Match = "prefix", Value = "/v1" }, Headers = [{ Match = "present", Name = "x-beta" }] }]
	    Filters { URLRewrite { Path = "/v2" }, Headers = [{ Set { x-rule = "beta" } }] }
	    Services = [{ Name = "db", Weight = 1 }, { Name = "absent" }] }]`)
	m.gateway("api", "edge").awaitLog(`needs the inline-certificate "shop"`)
	m.Do(root, "GET", "/v1/config/api-gateway/edge", nil).Want(http.StatusOK, "InvalidCertificateRef", "RouteConflict")
	m.Do(root, "GET", "/v1/config/tcp-route/late", nil).Want(http.StatusOK, "GatewayNotFound", "serves the older tcp-route")
	agenttest.Eventually(t, "the queue", func() bool { return call(stream, " ping") == "queue ping" })

	cert, key := selfSigned(t, "shop.example.com")
	m.configure(fmt.Sprintf(`Kind = "inline-certificate", Name = "shop", Certificate = %q, PrivateKey = %q`, cert, key))
	s := siteAt(t, web).withTLS(cert, "shop.example.com")
	s.await("200 one GET /v1/a", "GET /v1/a", "Host: shop.example.com")
	for range 10 {
		s.want("200 one GET /v2/a", "GET /v1/a", "Host: shop.example.com", "X-Beta: 1").wantHeaders(t, "Got-X-Rule: beta")
	}
	s.want("404", "GET /", "Host: other.org")

	for _, path := range []string{"/v1/config/inline-certificate/shop", "/v1/config/inline-certificate", "/v1/muster/gateway/api-gateway/other"} {
		if body := m.Do(root, "GET", path, nil).Want(http.StatusOK).Body; strings.Contains(body, "PRIVATE KEY") {
			t.Errorf("%s shows the key", path)
		}
	}
	m.Do(root, "GET", "/v1/config/inline-certificate?filter="+url.QueryEscape(`PrivateKey matches "BEGIN"`), nil).Want(http.StatusBadRequest)
	m.Do(m.Token("reader", readAll+`mesh = "read"`), "GET", "/v1/muster/gateway/api-gateway/edge", nil).Want(http.StatusForbidden)
}

func TestATerminatingGatewayReachesSubsetsOverTLS(t *testing.T) {
	m := newHTTPMesh(t)
	cert, key := selfSigned(t, "db.example.com")
	pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
	must(t, err)
	for _, id := range []string{"one", "two"} {
		l, port := m.listen()
		server := &http.Server{Handler: tell(id)}
		go func() { _ = server.Serve(tls.NewListener(l, &tls.Config{Certificates: []tls.Certificate{pair}})) }()
		t.Cleanup(func() { _ = server.Close() })
		m.Do(root, "PUT", "/v1/catalog/register", api.CatalogRegistration{
			Node: "outside", Address: "127.0.0.1", Service: &api.AgentService{ID: id, Service: "db", Port: port, Meta: map[string]string{"id": id}},
		}).Want(http.StatusOK)
	}
	link := func(name string) {
		m.configure(fmt.Sprintf(`Kind = "terminating-gateway", Name = "exit", Services = [{ Name = "unreadable" }, { Name = "*", CAFile = %q, SNI = %q }]`, agenttest.File(t, cert), name))
	}
	link("db.example.com")
	m.configure(strings.Replace(twoSubsets, `DefaultSubset = "one"`, `DefaultSubset = "two"`, 1))
	m.gateway("terminating", "exit", "db")
	m.web = m.Token("web-reads-all", readAll+`service "web" { policy = "write" }`)
	s := m.caller().site()
	s.await("200 two", "GET /")
	for range 6 {
		s.want("200 two", "GET /")
	}
	link("other.example.com")
	s.await("503 The request failed at the step handshake", "GET /")
	m.intend("deny")
	s.await("403", "GET /")
}

func TestMeshGatewaysCarryAFailoverToAnotherDatacenter(t *testing.T) {
	t.Parallel()
	dc1, dc2 := agenttest.Federate(t)
	near := on(t, dc1.API)
	near.web = near.Token("web-reads-all", readAll+`service "web" { policy = "write" }`)
	near.configure(`Kind = "proxy-defaults", Config { protocol = "http" }, MeshGateway { Mode = "local" }`)
	near.configure(`Kind = "service-resolver", Name = "db", Failover = { "*" = { Datacenters = ["dc2"] } }`)
	far := &mesh{API: dc2.API, t: t, db: root}
	far.httpBackend("far", tell("far"))
	s := near.caller().site()
	s.await("503", "GET /")

	run := func(m *mesh) *process {
		return m.proxy(root, "-gateway=mesh", "-register", "-address", agenttest.Loopback(m.port()), "-access-log", "stdout")
	}
	local, remote := run(near), run(far)
	s.await("200 far", "GET /")
	local.kill()
	s.await("503", "GET /")
	remote.awaitLog(`"direction":"transit","destination":"db"`)
	near.configure(`Kind = "service-defaults", Name = "db", MeshGateway { Mode = "remote" }`)
	s.await("200 far", "GET /")
	near.httpBackend("near", tell("near"))
	s.await("200 near", "GET /")
}
