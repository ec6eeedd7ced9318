package ca

import (
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/acl"
	"muster/internal/api/route/routetest"
	"muster/internal/cluster"
)

// ownRoot makes an authority as an operator would bring it.
func ownRoot(edit func(*x509.Certificate)) map[string]any {
	key := must(newKey("ec", 384))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Own"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(year),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	edit(template)
	return map[string]any{"PrivateKey": must(encodeKey(key)).Reveal(), "RootCert": encodeCertificate(must(signer{template, key}.sign(template, key.Public())))}
}

func asItIs(*x509.Certificate) {}

func TestRotationDropsNoTraffic(t *testing.T) {
	f := serve(t)
	own := ownRoot(asItIs)
	peers := []peer{f.peer()}
	for _, step := range []struct {
		query  string
		config map[string]any
	}{
		{"?rotate", nil}, {"", map[string]any{"private_key_type": "rsa"}}, {"", own},
		{"", map[string]any{"PrivateKey": ownRoot(asItIs)["PrivateKey"]}}, {"", own},
	} {
		before := activeRoot(f.State()).ID
		if f.configure(step.query, step.config).Want(200); activeRoot(f.State()).ID == before {
			t.Fatalf("step %d did not rotate", len(peers))
		}
		peers = append(peers, f.peer())
		for i, client := range peers {
			for j, server := range peers {
				if err := handshake(client, server); err != nil {
					t.Fatalf("generation %d to %d: %v", i, j, err)
				}
			}
		}
	}
	if handshake(peers[0], serve(t).peer()) == nil {
		t.Error("another cluster's leaf was accepted")
	}
}

func TestSettingsThatChangeNoRootRotateNothing(t *testing.T) {
	f := serve(t)
	own := ownRoot(asItIs)
	f.configure("", own).Want(200)
	before, connect := activeRoot(f.State()).ID, f.Client(root).Connect()
	own["PrivateKey"] = "\ufeff" + strings.ReplaceAll(own["PrivateKey"].(string), "\n", "\r\n  ")
	f.configure("", own).Want(200)
	read, _, err := connect.CAGetConfig(nil)
	if err != nil {
		t.Fatal(err)
	}
	read.Config["LeafCertTTL"], read.Config["IntermediateCertTTL"] = 2*time.Hour, "8760h"
	if warning := f.Do(root, "PUT", configPath, read).Want(200).Header.Get("X-Muster-Warning"); !strings.Contains(warning, "IntermediateCertTTL") {
		t.Errorf("warning: %q", warning)
	}
	if leaf := f.leaf(root, "web"); activeRoot(f.State()).ID != before || leaf.ValidBefore.Sub(leaf.ValidAfter) != 2*time.Hour+clockSkew {
		t.Errorf("the root changed, or the leaf lasts from %v to %v", leaf.ValidAfter, leaf.ValidBefore)
	}
}

func TestNoRouteGivesUpTheKey(t *testing.T) {
	f := serve(t)
	own := ownRoot(asItIs)
	replies := f.configure("", own).Want(200).Body
	own["PrivateKeyType"] = "rsa"
	replies += f.configure("", own).Want(400).Body
	for _, path := range []string{configPath, rootsPath, rootsPath + "?pem", "/v1/agent/connect/ca/roots"} {
		replies += f.Do(root, "GET", path, nil).Want(200).Body
	}
	if strings.Contains(replies, "PRIVATE KEY") || strings.Contains(replies, keyBody(own["PrivateKey"].(string))) {
		t.Error(replies)
	}
	if retired := newestFirst(f.State())[1]; retired.PrivateKey != "" || storedSettings(f.State()).Settings.PrivateKey != "" {
		t.Error("a key that nothing needs is still stored")
	}
}

func TestBadSettingsChangeNothing(t *testing.T) {
	f := serve(t)
	index := f.State().Index
	for want, config := range map[string]map[string]any{
		"LeafCertTTL must":      {"LeafCertTTL": "1m"},
		"RootCertTTL must":      {"RootCertTTL": "100h"},
		"ec or rsa":             {"PrivateKeyType": "dsa"},
		"PrivateKeyBits":        {"PrivateKeyType": "rsa", "PrivateKeyBits": 1024},
		"not an unencrypted":    {"PrivateKey": acl.Hidden},
		`"leaf_cert_ttl"`:       {"LeafCertTLL": "2h"},
		"needs its PrivateKey":  {"RootCert": ownRoot(asItIs)["RootCert"]},
		"not the certificate":   {"RootCert": ownRoot(asItIs)["RootCert"], "PrivateKey": ownRoot(asItIs)["PrivateKey"]},
		"not a CA's":            ownRoot(func(c *x509.Certificate) { c.IsCA = false }),
		"replaced at once":      ownRoot(func(c *x509.Certificate) { c.NotAfter = time.Now().Add(time.Hour) }),
		"cannot vouch for the ": ownRoot(func(c *x509.Certificate) { c.PermittedURIDomains = []string{"example.com"} }),
	} {
		f.configure("", config).Want(400, want)
	}
	f.Do(root, "PUT", configPath, `{"Provider": "vault", "Config": {"Token": "s3"}}`).Want(400, `"vault" is not supported`)
	if f.State().Index != index {
		t.Error("something was written")
	}
}

func TestARootThatCannotCrossSignNeedsForce(t *testing.T) {
	f := serve(t)
	f.configure("", ownRoot(func(c *x509.Certificate) { c.MaxPathLenZero = true })).Want(200)
	f.configure("?rotate", nil).Want(400, "ForceWithoutCrossSigning")
	f.Do(root, "PUT", configPath+"?rotate", api.CAConfig{Provider: "consul", ForceWithoutCrossSigning: true}).Want(200)
}

func TestOldRootsGoWithTheirLastLeaf(t *testing.T) {
	f := serve(t)
	f.configure("", map[string]any{"LeafCertTTL": "100h"}).Want(200)
	for range maxRoots - 1 {
		f.configure("?rotate", map[string]any{"LeafCertTTL": "1h"}).Want(200)
	}
	f.configure("?rotate", nil).Want(409, "roots already")
	for _, step := range []struct {
		after time.Duration
		left  int
	}{{59 * time.Minute, maxRoots}, {99 * time.Hour, 2}, {101 * time.Hour, 1}} {
		must(f.ca.maintainRoots(t.Context(), f.State(), time.Now().Add(step.after)))
		if got := roots.Len(f.State()); got != step.left {
			t.Errorf("after %v: %d roots, want %d", step.after, got, step.left)
		}
	}
	if err := handshake(f.peer(), f.peer()); err != nil {
		t.Error(err)
	}
}

func TestARootIsReplacedBeforeItExpires(t *testing.T) {
	f := serve(t)
	f.configure("", ownRoot(asItIs)).Want(200)
	old := activeRoot(f.State())
	settle := func(now time.Time) *Root {
		for range 3 {
			must(f.ca.maintainRoots(t.Context(), f.State(), now))
		}
		return activeRoot(f.State())
	}
	if settle(old.NotAfter.Add(-145*time.Hour)).ID != old.ID {
		t.Fatal("it was replaced early")
	}
	next := settle(old.NotAfter.Add(-143 * time.Hour))
	if next.ID == old.ID || len(next.IntermediateCerts) != 1 || next.PrivateKeyBits != 384 || storedSettings(f.State()).Settings.RootCert != "" {
		t.Fatalf("got %+v", next)
	}
	if settle(next.NotAfter.Add(time.Hour)).ID == next.ID {
		t.Error("a root that expired while the cluster was off stays")
	}
}

func TestARootStoredWithoutSettingsGoesOn(t *testing.T) {
	first := must(newRoot(clusterID, Settings{}, time.Now()))
	der := must(x509.MarshalPKCS8PrivateKey(must(parseKey(first.PrivateKey))))
	first.PrivateKey = acl.Secret(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
	f := serve(t, func(s *routetest.Server) cluster.LeaderTask {
		return cluster.LeaderTask{Prepare: func(ctx context.Context) error {
			_, err := createFirstRoot.Run(ctx, s.Cluster, *first)
			return err
		}}
	})
	if got := activeRoot(f.State()); got.ID != first.ID || got.LongestLeaf != defaultLeafTTL {
		t.Fatalf("got %+v", got)
	}
	old := f.peer()
	f.configure("?rotate", nil).Want(200)
	if err := handshake(old, f.peer()); err != nil {
		t.Error(err)
	}
}

func FuzzParseConfiguration(f *testing.F) {
	f.Add(`{"Provider": "consul", "Config": {"LeafCertTTL": 7200000000000, "PrivateKeyBits": 384, "RootCert": "x"}}`)
	f.Add("provider = \"consul\"\nconfig { private_key_type = \"RSA\" }")
	f.Fuzz(func(t *testing.T, text string) {
		if c, _, err := ParseConfiguration([]byte(text)); err == nil && c.Config.leafTTL() < time.Hour {
			t.Errorf("accepted %+v", c)
		}
	})
}
