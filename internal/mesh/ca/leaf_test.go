package ca

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"net"
	"net/url"
	"strings"
	"testing"
	"time"

	"muster/internal/api/route/routetest"
)

func TestALeafNamesOneServiceAndBelongsToOneToken(t *testing.T) {
	f := serve(t)
	web, other := f.Token(`service "web" { policy = "write" }`), f.Token(`service_prefix "" { policy = "write" } service "db" { policy = "deny" }`)
	leaf := f.leaf(web, "web")
	cert := must(tls.X509KeyPair([]byte(leaf.CertPEM), []byte(leaf.PrivateKeyPEM))).Leaf
	if fmt.Sprint(cert.URIs) != "["+webURI+"]" || leaf.ServiceURI != webURI || cert.IsCA || cert.DNSNames != nil || !cert.NotAfter.Equal(leaf.ValidBefore) {
		t.Errorf("got %+v", cert)
	}
	if f.leaf(web, "web") != leaf {
		t.Error("the leaf was not remembered")
	}
	if f.leaf(other, "web").PrivateKeyPEM == leaf.PrivateKeyPEM {
		t.Error("two tokens share a key")
	}
	f.Do(web, "GET", leafPath+"db", nil).Want(403, `'service:write' on "db"`)
	f.Do(other, "GET", leafPath+"DB", nil).Want(403, "letter case")
	for _, name := range []string{"", "web/x", "web%3Fx", "web%23", "w%2565b", "*", "w%C3%A9b", strings.Repeat("a", 257)} {
		f.Do(root, "GET", leafPath+name, nil).Want(400, "Invalid service name")
	}
}

func TestTheLeaderSignsOnlyWhatItAuthorised(t *testing.T) {
	f := serve(t)
	token := f.Token(`service "web" { policy = "write" }`)
	uris := func(texts ...string) (list []*url.URL) {
		for _, text := range texts {
			list = append(list, must(url.Parse(text)))
		}
		return list
	}
	db := strings.Replace(webURI, "web", "db", 1)
	for _, csr := range []x509.CertificateRequest{
		{}, {URIs: uris(db)}, {URIs: uris(webURI, db)}, {URIs: uris(webURI, webURI)}, {URIs: uris(webURI + "?x")},
		{URIs: uris(strings.Replace(webURI, "1111", "9999", 1))}, {URIs: uris(strings.Replace(webURI, "dc1", "dc2", 1))},
		{URIs: uris(webURI), DNSNames: []string{"server.dc1.consul"}}, {URIs: uris(webURI), IPAddresses: []net.IP{net.IPv6loopback}},
	} {
		f.Do(token, "PUT", signServicePath+"web", request(&csr)).Want(400, "Invalid certificate request")
	}
	f.Do(token, "PUT", signServicePath+"db", request(&x509.CertificateRequest{URIs: uris(db)})).Want(403)

	asksToBeCA := pkix.Extension{Id: asn1.ObjectIdentifier{2, 5, 29, 19}, Value: must(asn1.Marshal(struct{ IsCA bool }{true}))}
	var signed Signed
	f.Do(token, "PUT", signServicePath+"web", request(&x509.CertificateRequest{
		URIs: uris(webURI), Subject: pkix.Name{CommonName: "server.dc1.consul"}, ExtraExtensions: []pkix.Extension{asksToBeCA},
	})).Into(&signed)
	if cert := must(parseCertificate(signed.CertPEM)); cert.IsCA || cert.Subject.CommonName != "" {
		t.Errorf("the request's subject or extension was copied: %+v", cert)
	}
}

// blocked starts a query for a newer leaf, and returns once it waits.
func (f fixture) blocked(token string, index uint64) <-chan routetest.Response {
	reply := make(chan routetest.Response, 1)
	go func() { reply <- f.Do(token, "GET", fmt.Sprint(leafPath, "web?index=", index), nil) }()
	for f.Router.Blocked() < 2 { // the other is the Follower's
		time.Sleep(time.Millisecond)
	}
	return reply
}

func TestAQueryWakesForARenewal(t *testing.T) {
	f := serve(t)
	must(configure.Run(t.Context(), f.Cluster, change{Settings: Settings{LeafCertTTL: 3 * time.Second}, Against: activeRoot(f.State()).ID}))
	first := f.leaf(root, "web")
	if next := f.leaf(root, fmt.Sprint("web?index=", first.ModifyIndex)); next.ModifyIndex <= first.ModifyIndex || next.PrivateKeyPEM == first.PrivateKeyPEM {
		t.Errorf("index %d follows %d, or the key is the same", next.ModifyIndex, first.ModifyIndex)
	}
}

func TestRenewalIsDueWellBeforeExpiry(t *testing.T) {
	now := time.Now()
	for luck, want := range map[float64]time.Duration{0: 60 * time.Hour, 1: 80 * time.Hour} {
		c := &credential{Signed: Signed{RootID: "new", ValidBefore: now.Add(100 * time.Hour)}, requestedAt: now, jitter: luck}
		lagging := &rootsState{RootList: RootList{ActiveRootID: "old"}, at: now.Add(-time.Second)}
		if got := c.renewalTime(lagging, time.Minute).Sub(now).Round(time.Second); got != want {
			t.Errorf("luck %v: due after %v, want %v", luck, got, want)
		}
	}
}

func TestAQueryWakesForARotationAndIsAuthorisedAgain(t *testing.T) {
	f := serve(t)
	token := f.Token(`service "web" { policy = "write" }`)
	first := f.leaf(token, "web")
	if same := f.leaf(token, fmt.Sprint("web?wait=10ms&index=", first.ModifyIndex)); same != first {
		t.Fatal("the leaf changed for no reason")
	}
	reply := f.blocked(token, first.ModifyIndex)
	f.configure("?rotate", nil).Want(200)
	next := first
	(<-reply).Into(&next)
	cert := must(tls.X509KeyPair([]byte(next.CertPEM), []byte(next.PrivateKeyPEM))).Leaf
	if err := cert.CheckSignatureFrom(must(parseCertificate(activeRoot(f.State()).RootCert))); err != nil {
		t.Error(err)
	}

	reply = f.blocked(token, next.ModifyIndex)
	f.Revoke(token)
	f.configure("?rotate", nil).Want(200)
	(<-reply).Want(403, "ACL not found")
}

func TestSigningIsRateLimitedAndAHeldLeafOutlastsThat(t *testing.T) {
	f := serve(t)
	f.configure("", map[string]any{"CSRMaxPerSecond": 0.001}).Want(200)
	first := f.leaf(root, "web")
	f.Do(root, "GET", leafPath+"db", nil).Want(429, "CSRMaxPerSecond")
	f.configure("?rotate", map[string]any{"CSRMaxPerSecond": 0.001}).Want(200)
	if f.leaf(root, fmt.Sprint("web?wait=200ms&index=", first.ModifyIndex)) != first {
		t.Error("the old leaf was not served")
	}
	f.configure("", nil).Want(200)
	if f.leaf(root, fmt.Sprint("web?index=", first.ModifyIndex)) == first {
		t.Error("the renewal was not tried again")
	}
}

func FuzzParseService(f *testing.F) {
	for _, seed := range []string{webURI, webURI + "/", webURI + "\n", webURI + "%2F", "spiffe://x/agent/client/dc/dc1/id/a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, uri string) {
		if id, err := ParseService(uri); err == nil && id.URI().String() != uri {
			t.Errorf("%q is a second spelling of %s", uri, id.URI())
		}
	})
}
