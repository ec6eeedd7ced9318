package proxy

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"net/url"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/lib/proxyconf"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheNarrowestSettingWins(t *testing.T) {
	global := proxyconf.Config{BindAddress: "127.0.0.2", HandshakeTimeoutMs: 1, LocalConnectTimeoutMs: 2, ConnectTimeoutMs: 3}
	service := &api.ServiceConfigEntry{MaxInboundConnections: 10, LocalConnectTimeoutMs: 20, UpstreamConfig: &api.UpstreamConfiguration{
		Defaults: &api.UpstreamConfig{ConnectTimeoutMs: 30}, Overrides: []*api.UpstreamConfig{nil, {Name: "db", ConnectTimeoutMs: 40}},
	}}
	const own = `{"bind_address": "127.0.0.3", "handshake_timeout_ms": 100, "local_connect_timeout_ms": "200", "max_inbound_connections": 5}`
	type outcome struct {
		public                           string
		handshake, local, db, cache, max int64
	}
	for _, c := range []struct {
		proxy, db string
		service   *api.ServiceConfigEntry
		global    proxyconf.Config
		want      outcome
	}{
		{"null", "null", &api.ServiceConfigEntry{}, proxyconf.Config{}, outcome{"127.0.0.1:9", 10_000, 1000, 5000, 5000, 10_000}},
		{"null", "null", &api.ServiceConfigEntry{}, global, outcome{"127.0.0.2:9", 1, 2, 3, 3, 10_000}},
		{"null", "null", service, global, outcome{"127.0.0.2:9", 1, 20, 40, 30, 10}},
		{own, `{"connect_timeout_ms": 400}`, service, global, outcome{"127.0.0.3:9", 100, 200, 400, 30, 5}},
	} {
		var registration api.AgentService
		must(t, json.Unmarshal([]byte(`{"Address": "127.0.0.1", "Port": 9, "Proxy": {"Config": `+c.proxy+`, "Upstreams": [
			{"DestinationName": "db", "LocalBindPort": 1, "Config": `+c.db+`}, {"DestinationName": "cache", "LocalBindPort": 2}]}}`), &registration))
		p, err := newPlan(&registration, c.service, c.global)
		must(t, err)
		got := outcome{p.public.address, p.handshakeTimeout.Milliseconds(), p.localTimeout.Milliseconds(),
			p.upstreams[tcp(loopback, 1)].timeout.Milliseconds(), p.upstreams[tcp(loopback, 2)].timeout.Milliseconds(), int64(p.maxInbound)}
		if got != c.want {
			t.Errorf("got %+v, want %+v", got, c.want)
		}
	}
}

func TestAChainToTheRootIsNotEnough(t *testing.T) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	issue := func(template, parent *x509.Certificate) *x509.Certificate {
		template.NotAfter = time.Now().Add(time.Hour)
		der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), key)
		must(t, err)
		cert, err := x509.ParseCertificate(der)
		must(t, err)
		return cert
	}
	root := &x509.Certificate{IsCA: true, BasicConstraintsValid: true}
	root.Subject.CommonName = "root"
	root = issue(root, root)
	trust := &trustBundle{"a.consul", x509.NewCertPool(), x509.NewCertPool()}
	trust.roots.AddCert(root)
	const web = "spiffe://a.consul/ns/default/dc/dc1/svc/web"
	for i, uris := range [][]string{
		{web}, {}, {web, web}, {web + "?x"}, {"spiffe://b.consul/ns/default/dc/dc1/svc/web"}, {"https://a.consul/ns/default/dc/dc1/svc/web"},
		{"spiffe://a.consul/agent/client/dc/dc1/id/web"}, {"spiffe://a.consul/ns/other/dc/dc1/svc/web"}, {"spiffe://a.consul"},
	} {
		var template x509.Certificate
		for _, text := range uris {
			uri, err := url.Parse(text)
			must(t, err)
			template.URIs = append(template.URIs, uri)
		}
		id, err := trust.verify([]*x509.Certificate{issue(&template, root)}, x509.ExtKeyUsageServerAuth)
		if accepted := err == nil; accepted != (i == 0) || accepted && id != (identity{"a.consul", "dc1", "web"}) {
			t.Errorf("%v: got %+v, %v", uris, id, err)
		}
	}
}

func TestAFullLobbyDropsItsOldestConnection(t *testing.T) {
	var l handshakeQueue
	var peers []net.Conn
	for range maxHandshakes + 1 {
		ours, theirs := net.Pipe()
		defer l.add(ours)()
		peers = append(peers, theirs)
	}
	if _, err := peers[0].Read(make([]byte, 1)); !errors.Is(err, io.EOF) || peers[1].SetDeadline(time.Time{}) != nil || l.waiting.Len() != maxHandshakes {
		t.Errorf("the oldest read %v, and %d wait", err, l.waiting.Len())
	}
}

func TestNamesStayWordsInTheSuggestedCommand(t *testing.T) {
	for names, want := range map[[2]string]string{
		{"web", "db.v2"}:    "web db.v2",
		{"-deny", "db"}:     "-- -deny db",
		{"a; $(id)", "d b"}: `'a; $(id)' 'd b'`,
		{"it's", "db"}:      `'it'\''s' db`,
	} {
		if got := intentionFix(names[0], names[1]); got != "muster intention create -allow -replace "+want {
			t.Errorf("%q: got %s", names, got)
		}
	}
}

func TestAProxyTakesNoCertificateButItsDestinations(t *testing.T) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{URIs: []*url.URL{{Scheme: "spiffe", Host: "a.consul", Path: "/ns/default/dc/dc1/svc/db"}}}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	private, err := x509.MarshalECPrivateKey(key)
	must(t, err)
	issued := api.LeafCert{
		CertPEM:       string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})),
		PrivateKeyPEM: string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: private})),
	}
	for destination, want := range map[string]bool{"db": true, "web/../db": false, "DB": false} {
		if _, err := newLeaf(issued, destination); (err == nil) != want {
			t.Errorf("%s: %v", destination, err)
		}
	}
}
