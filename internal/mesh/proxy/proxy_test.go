package proxy

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/lib/proxyconf"
	"muster/internal/mesh/chain"
	"muster/internal/mesh/entry"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheNarrowestSettingWins(t *testing.T) {
	global := proxyconf.Config{BindAddress: "127.0.0.2", HandshakeTimeoutMs: 1, LocalConnectTimeoutMs: 2, ConnectTimeoutMs: 3}
	service := entry.ServiceSettings{MaxInboundConnections: 10, LocalConnectTimeoutMs: 20, UpstreamConfig: &entry.UpstreamConfig{
		Defaults: &entry.Upstream{ConnectTimeoutMs: 30}, Overrides: []entry.Upstream{{Name: "db", ConnectTimeoutMs: 40}},
	}}
	const own = `{"bind_address": "127.0.0.3", "handshake_timeout_ms": 100, "local_connect_timeout_ms": "200", "max_inbound_connections": 5}`
	ended, end := context.WithCancel(t.Context())
	end() // so that nothing is watched
	for _, c := range []struct {
		proxy, db string
		service   entry.ServiceSettings
		global    proxyconf.Config
		want      string // where it listens, the timeouts of a handshake, the service, db and cache, and the most connections
	}{
		{"null", "null", entry.ServiceSettings{}, proxyconf.Config{}, "127.0.0.1:9 10s 1s 5s 5s 10000"},
		{"null", "null", entry.ServiceSettings{}, global, "127.0.0.2:9 1ms 2ms 3ms 3ms 10000"},
		{"null", "null", service, global, "127.0.0.2:9 1ms 20ms 40ms 30ms 10"},
		{own, `{"connect_timeout_ms": 400}`, service, global, "127.0.0.3:9 100ms 200ms 400ms 30ms 5"},
	} {
		p := &Proxy{alive: ended, inputs: inputs{
			global: &globalInputs{config: c.global}, meshEntry: &meshInputs{MeshSettings: new(entry.MeshSettings)},
			services: map[string]*serviceInputs{"web": {leaf: new(leaf), defaults: &c.service}},
		}}
		must(t, json.Unmarshal([]byte(`{"Kind": "connect-proxy", "Address": "127.0.0.1", "Port": 9, "Proxy": {"DestinationServiceName": "web", "Config": `+c.proxy+`, "Upstreams": [
			{"DestinationName": "db", "LocalBindPort": 1, "Config": `+c.db+`}, {"DestinationName": "cache", "LocalBindPort": 2}]}}`), &p.inputs.registration))
		made, err := p.newPlan(ended)
		must(t, err)
		timeout := func(port int) time.Duration {
			return made.upstreams[tcp(loopback, port)].specOf(new(chain.Target)).timeout
		}
		in := made.inbound[""]
		got := fmt.Sprintln(slices.Collect(maps.Keys(made.public))[0].address, made.handshakeTimeout, in.local().targets[0].timeout, timeout(1), timeout(2), in.maxConns)
		if got != c.want+"\n" {
			t.Errorf("got %s, want %s", got, c.want)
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
