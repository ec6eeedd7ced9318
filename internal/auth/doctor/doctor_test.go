package doctor

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/auth/identity"
	"muster/internal/lib/tlsconf"
)

// These are the faults that agents on loopback, with a true clock, cannot have. e2e/doctor has the rest.
func TestExamine(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	leaf := func(age time.Duration) *x509.Certificate {
		return &x509.Certificate{NotBefore: now.Add(-age), NotAfter: now.Add(100*time.Hour - age)}
	}
	listening := func(addr string) []netip.AddrPort { return []netip.AddrPort{netip.MustParseAddrPort(addr)} }
	for name, c := range map[string]struct {
		change func(*Facts)
		want   string
	}{
		"HTTP on loopback":       {func(f *Facts) { f.PlainHTTP = listening("[::1]:8500") }, ""},
		"HTTP everywhere":        {func(f *Facts) { f.PlainHTTP = listening("0.0.0.0:8500") }, "Consul's API listens beyond loopback"},
		"HTTP without ACLs":      {func(f *Facts) { f.PlainHTTP, f.ACLs = listening("0.0.0.0:8500"), false }, ""},
		"Nomad's HTTP":           {func(f *Facts) { f.PlainNomad = listening("192.0.2.1:4646") }, "Nomad's API listens beyond loopback"},
		"only verify_outgoing":   {func(f *Facts) { f.Server = true }, "without verify_incoming"},
		"a renewal that is due":  {func(f *Facts) { f.Issued = leaf(80 * time.Hour) }, ""},
		"one that is overdue":    {func(f *Facts) { f.Issued = leaf(90 * time.Hour) }, "failed to renew"},
		"nothing issued":         {func(f *Facts) { f.TLS.UseIssued = true }, "has not got"},
		"an expired certificate": {func(f *Facts) { f.Certificates = []tlsconf.FileCertificate{{Cert: leaf(101 * time.Hour)}} }, "expired at 2029-12-31T23:00:00Z"},
		"down_policy":            {func(f *Facts) { f.Anonymous = &identity.SlotStatus{Authorizer: acl.Compile(true)} }, "down_policy"},
	} {
		f := Facts{Now: now, ACLs: true, TLS: tlsconf.Config{VerifyOutgoing: true}}
		c.change(&f)
		if got := Examine(f).Findings; c.want == "" && len(got) > 0 || c.want != "" && (len(got) != 1 || !strings.Contains(got[0].Problem, c.want)) {
			t.Errorf("%s: got %+v, want %q", name, got, c.want)
		}
	}
}

func TestATokenThatCannotBeLookedUpDoesNotPass(t *testing.T) {
	got := Examine(Facts{
		ACLs: true, ServesDNS: true, TLS: tlsconf.Config{VerifyOutgoing: true},
		Slots: []identity.SlotStatus{{Slot: identity.DefaultSlot, Unchecked: "No cluster leader"}},
	})
	if len(got.Findings) != 0 || len(got.Unchecked) != 3 {
		t.Errorf("want default-token, dns-token and dead-token unchecked: %+v", got)
	}
}

func TestAReportIsBounded(t *testing.T) {
	f, long := Facts{ACLs: true, Now: time.Now()}, strings.Repeat("<", 5000)
	for i := range 1000 {
		f.Stuck = append(f.Stuck, Stuck{ID: fmt.Sprint(i), Reason: long, ToAllow: []string{long}})
		f.Certificates = append(f.Certificates, tlsconf.FileCertificate{File: fmt.Sprint(i, long), Cert: new(x509.Certificate)})
	}
	body, err := json.Marshal(Examine(f))
	if cuts := strings.Count(string(body), "There are more"); err != nil || len(body) > route.DefaultMaxBody/2 || cuts != 2 {
		t.Errorf("%d bytes, with %d cuts: %v", len(body), cuts, err)
	}
}

func TestDiagnoseTakesTheNewestReportOfEachLiveAgent(t *testing.T) {
	member := func(name string) Agent { return Agent{Name: name, Gossips: true} }
	faulty := Outcome{Findings: []Finding{{Check: DeadToken, Problem: "dead"}}}
	got := Diagnose(Survey{
		Reports: []Report{
			{member("mended"), faulty, time.Minute}, {member("mended"), Outcome{}, time.Second}, {member("gone"), faulty, time.Second},
			{Agent{Name: "both", Gossips: true, NodeID: "1"}, faulty, time.Second}, {Agent{Name: "worker", NodeID: "2"}, faulty, time.Second},
		},
		Cluster: &Cluster{HasLeader: true, Voters: []Voter{{"s", true}}, Agents: []Agent{
			member("mended"), member("both"), {Name: "both", NodeID: "1"}, {Name: "worker", NodeID: "2"}, {Name: "silent", NodeID: "3"},
		}},
	})
	if len(got.Findings) != 1 || len(got.Unchecked) != 1 ||
		fmt.Sprint(got.Examined, got.Findings[0].Agents, got.Unchecked[0].Agents) != "[both mended worker] [both worker] [silent]" {
		t.Errorf("%+v", got)
	}
}
