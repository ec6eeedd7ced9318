package format_test

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"muster/e2e/exercise"
	"muster/internal/agent/agenttest"
)

func (f fixture) readings(t *testing.T) (all []reading) {
	check(t, json.Unmarshal(f.read(t, ".json"), &all))
	if len(all) == 0 {
		t.Fatal("the fixture has no readings")
	}
	return all
}

func TestADataDirectoryOpens(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		if f.isManaged() {
			f.wantManagedServerToStart(t)
			return
		}
		ports := agenttest.ReservePorts(t)
		s := start(t, exercise.Config{Datacenter: f.datacenter(), Node: "alpha", Ports: ports, Dir: f.unpack(t), Consul: ports.WAN(f.datacenter())})
		for _, r := range f.readings(t) {
			wantKept(t, r.Path, r.Reply, r.get(s.API, s.nomad))
		}
		s.wantSecretsToWork(f)
	})
}

func TestASnapshotRestores(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		if f.isManaged() {
			f.wantManagedSnapshotToStart(t)
			return
		}
		// An empty secondary has no tokens until it reaches its primary, so each datacenter is its own primary here.
		settings := agenttest.Deny + "\n" + `primary_datacenter = "` + f.datacenter() + `"`
		s := start(t, exercise.Config{Datacenter: f.datacenter(), Node: "beta", Ports: agenttest.ReservePorts(t), Dir: t.TempDir(), Consul: settings})
		s.Do(root, "PUT", "/v1/snapshot", string(f.read(t, ".snap"))).Want(http.StatusOK)
		for _, r := range f.readings(t) {
			if !r.Local {
				wantKept(t, r.Path, r.Reply, r.get(s.API, s.nomad))
			}
		}
		s.wantSecretsToWork(f)
	})
}

// wantSecretsToWork uses the tokens and the CA's key.
func (s server) wantSecretsToWork(f fixture) {
	for i, round := range rounds {
		s.Do(readerSecret(i), "GET", "/v1/kv/"+round+"/text?raw", nil).Want(http.StatusOK, "grüße from "+round)
		s.Do(readerSecret(i), "PUT", "/v1/kv/"+round+"/text", "x").Want(http.StatusForbidden, `policy "`+round+`"`)
	}
	if f.datacenter() != "dc1" { // a secondary's intermediate certificate lasts a year
		return
	}
	t, agent := s.T.(*testing.T), s.Client(root).Agent()
	roots, _, err := agent.ConnectCARoots(nil)
	check(t, err)
	leaf, _, err := agent.ConnectCALeaf("web", nil)
	check(t, err)
	active := slices.IndexFunc(roots.Roots, func(r *api.CARoot) bool { return r.Active })
	if active < 0 {
		t.Fatal("no root is active")
	}
	// Not Verify: the clock may be set before the fixture was made.
	check(t, certificate(t, leaf.CertPEM).CheckSignatureFrom(certificate(t, roots.Roots[active].RootCertPEM)))
}

func certificate(t *testing.T, text string) *x509.Certificate {
	block, _ := pem.Decode([]byte(text))
	cert, err := x509.ParseCertificate(block.Bytes)
	check(t, err)
	return cert
}

// The client finds its tasks gone, as after a reboot.
func TestAClientTakesUpItsJournal(t *testing.T) {
	t.Parallel()
	for _, f := range fixtures(t, "v*") {
		if f.name() != "dc1" {
			continue
		}
		s := start(t, exercise.Config{Datacenter: "dc1", Node: "alpha", Ports: agenttest.ReservePorts(t), Dir: f.unpack(t), RunsTasks: true})
		t.Cleanup(func() { s.nomad.StopJobs(root) })
		s.nomad.Do(root, "GET", "/v1/client/metadata", nil).Want(http.StatusOK, `"rack":"late"`)
		var allocs []*nomad.AllocationListStub
		s.nomad.Do(root, "GET", "/v1/allocations?namespace=late", nil).Into(&allocs)
		if len(allocs) != 2 {
			t.Fatalf("%d allocations, want the service's and the dispatched job's", len(allocs))
		}
		for _, a := range allocs {
			logs := "/v1/client/fs/logs/" + a.ID + "?task=main&type=stdout&plain=true"
			if a.JobID != "web" {
				s.nomad.Do(root, "GET", logs, nil).Want(http.StatusOK, "payload of late")
				continue
			}
			agenttest.Eventually(t, "the service's second start in the same allocation", func() bool {
				return strings.Count(s.nomad.Do(root, "GET", logs, nil).Body, "started") == 2
			})
		}
	}
}
