package ca

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/route/routetest"
	"muster/internal/api/wire"
)

func TestAnAgentCannotAskForAServersOrAServicesName(t *testing.T) {
	f := serve(t)
	for _, csr := range []x509.CertificateRequest{
		{DNSNames: []string{"Server.dc1.consul"}}, {DNSNames: []string{"*.dc1.consul"}}, {DNSNames: []string{"a b"}},
		{URIs: []*url.URL{must(url.Parse(webURI))}},
	} {
		_, err := requestCertificate(t.Context(), f.Link, link.Call{Path: signAgentPath, Token: root}, &csr)
		if refusal, ok := errors.AsType[*wire.Error](err); !ok || refusal.Status != 400 {
			t.Errorf("%v %v: %v", csr.DNSNames, csr.URIs, err)
		}
	}
}

func TestAnAgentRenewsItsCertificateAndReplacesADamagedOne(t *testing.T) {
	f := serve(t)
	must(configure.Run(t.Context(), f.Cluster, change{Settings: Settings{LeafCertTTL: 3 * time.Second}, Against: activeRoot(f.State()).ID}))
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var installed []*tls.Certificate
	e := &Enroller{
		Link: f.Link, Roots: NewFollower(f.Link), Token: func() (acl.Secret, string) { return root, "" }, Logger: f.Logger,
		File: filepath.Join(t.TempDir(), "saved"),
		Install: func(pair *tls.Certificate) {
			if installed = append(installed, pair); len(installed) == 2 {
				stop()
			}
		},
	}
	if err := os.WriteFile(e.File, []byte(`{"CertPEM": "cut o`), 0o600); err != nil {
		t.Fatal(err)
	}
	e.Load()
	e.Run(ctx)
	if first, second := installed[0].Leaf, installed[1].Leaf; !second.NotAfter.After(first.NotAfter) {
		t.Errorf("%v follows %v", second.NotAfter, first.NotAfter)
	}
	e.DNSNames = []string{"renamed"}
	if e.Load(); len(installed) > 2 {
		t.Error("a certificate for other names was taken up again")
	}
}

func TestAnAgentOfAnotherClusterIsNotVerified(t *testing.T) {
	f := serve(t)
	c := must(requestCertificate(t.Context(), f.Link, link.Call{Path: signAgentPath, Token: root}, new(x509.CertificateRequest)))
	chain := []*x509.Certificate{must(parseCertificate(c.CertPEM))}
	if err := VerifyAgent(f.State(), routetest.Datacenter, chain); err != nil {
		t.Error(err)
	}
	if VerifyAgent(serve(t).State(), routetest.Datacenter, chain) == nil || VerifyAgent(f.State(), "dc", chain) == nil {
		t.Error("it passed with another root, or in another datacenter")
	}
}

func TestAnAgentThatCannotReachTheServersAsksAfresh(t *testing.T) {
	now := time.Now()
	e := &Enroller{Roots: NewFollower(nil), current: &credential{Signed: Signed{ValidBefore: now.Add(100 * time.Hour)}, requestedAt: now}}
	for lostAt, want := range map[time.Time]time.Duration{
		{}: 60 * time.Hour, now.Add(time.Hour): time.Hour + minTimeWithoutServers, now.Add(-time.Hour): minTimeWithoutServers,
	} {
		e.Roots.latest.Store(&rootsState{lostAt: lostAt})
		if got := e.renewalTime().Sub(now).Round(time.Second); got != want {
			t.Errorf("lost at %v: due after %v, want %v", lostAt, got, want)
		}
	}
}
