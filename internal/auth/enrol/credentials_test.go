package enrol

import (
	"crypto/x509"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// chainFrom returns what a machine shows whose certificate ca signed at that time.
func chainFrom(ca CA, name string, server bool, at time.Time) []*x509.Certificate {
	own := must(x509.ParseCertificate(must(NewIdentity(name)).Certificate))
	signed := must(ca.sign(subject{name, "dc1", server, netip.MustParseAddr("10.0.0.9")}.template(at, time.Hour), own.PublicKey))
	return must(x509.ParseCertificates(slices.Concat(signed, slices.Concat(ca.Chain...))))
}

func trusting(ca CA) *Credentials {
	id := must(NewIdentity("self"))
	id.Bundle = Bundle{Datacenter: "dc1", Authority: ca.Authority}
	c := &Credentials{}
	c.current.Store(must(parse(id)))
	return c
}

func TestAnAgentAcceptsNewerCAsAndNoOlderOne(t *testing.T) {
	now := time.Now()
	all := []CA{must(newCA(nil, now))}
	for i := range maxChain + 1 {
		all = append(all, must(newCA(&all[i], now)))
	}
	latest := chainFrom(all[len(all)-1], "s1", true, now)
	for i, ca := range all {
		if err := trusting(ca).VerifyServer(latest); (err == nil) != (i > 0) {
			t.Errorf("%d rotations behind: %v", len(all)-1-i, err)
		}
	}
	if trusting(all[1]).VerifyAgent(chainFrom(all[0], "s1", true, now)) == nil {
		t.Error("a certificate from the former CA is accepted, for a key that nobody knows")
	}
}

func TestOnlyAServersCertificatePassesForOne(t *testing.T) {
	now := time.Now()
	ca := must(newCA(nil, now))
	agent := trusting(ca)
	invited := pinned{pin: keyOf(must(x509.ParseCertificate(ca.Root)))}
	for _, name := range []string{"web", "server", "server.dc1", "server.dc1.consul"} {
		client := chainFrom(ca, name, false, now)
		if agent.VerifyAgent(client) != nil || agent.VerifyServer(client) == nil || invited.VerifyServer(client) == nil {
			t.Errorf("a client named %s is refused, or taken for a server", name)
		}
	}
	if err := invited.VerifyServer(chainFrom(ca, "s1", true, now.Add(24*time.Hour))); err != nil {
		t.Errorf("a server whose clock is ahead: %v", err)
	}
	if server := chainFrom(ca, "s1", true, now); agent.VerifyServer(server) != nil || agent.VerifyRaftPeer(server) == nil {
		t.Error("a certificate alone must make a server, and must not get it the log")
	}
	// An impostor can send the pinned root along with its own certificate.
	impostor := append(chainFrom(must(newCA(nil, now)), "s1", true, now), must(x509.ParseCertificate(ca.Root)))
	if invited.VerifyServer(impostor) == nil {
		t.Error("another CA's server is accepted")
	}
	if agent.VerifyAgent(chainFrom(ca, "web", false, now.Add(-2*time.Hour))) == nil || agent.VerifyAgent(nil) == nil {
		t.Error("an expired certificate is accepted, or none")
	}
}

func TestAWrongClockIsNamed(t *testing.T) {
	now := time.Now()
	for offset, want := range map[time.Duration]string{time.Hour: "1h0m0s ahead of", -3 * time.Minute: "3m0s behind"} {
		if err := checkClock(now.Add(offset), now); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", offset, err)
		}
	}
	if err := checkClock(now.Add(maxClockError), now); err != nil {
		t.Error(err)
	}
}
