package federation_test

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
	"muster/internal/api/wire"
	"muster/internal/config"
)

const writeApp = `key_prefix "app/" { policy = "write" }`

func token(a *agenttest.Agent, body api.ACLToken) (made api.ACLToken) {
	a.Do(root, "PUT", "/v1/acl/token", body).Into(&made)
	return made
}

func TestTokensAndPoliciesHoldOnlyWhereTheyShould(t *testing.T) {
	t.Parallel()
	dc1, dc2 := agenttest.Federate(t)
	web := client(t, dc2, "dc2", "-hcl", `primary_datacenter = "dc1", acl { enabled = true, default_policy = "deny" }`)
	web.Do(root, "PUT", "/v1/acl/policy", api.ACLPolicy{Name: "all", Rules: writeApp}).Want(http.StatusOK)
	web.Do(root, "PUT", "/v1/acl/policy", api.ACLPolicy{Name: "second", Rules: writeApp, Datacenters: []string{"dc2"}}).Want(http.StatusOK)
	all := []*api.ACLLink{{Name: "all"}}
	global := token(web, api.ACLToken{Policies: all})
	for name, tc := range map[string]struct {
		secret string
		want   string // in dc1, from dc1 to dc2, in dc2, from dc2 to dc1
	}{
		"global":       {global.SecretID, "[200 200 200 200]"},
		"scoped":       {token(dc1, api.ACLToken{Policies: []*api.ACLLink{{Name: "second"}}}).SecretID, "[403 200 200 403]"},
		"local to dc1": {token(dc1, api.ACLToken{Policies: all, Local: true}).SecretID, "[200 403 403 200]"},
		"local to dc2": {token(web, api.ACLToken{Policies: all, Local: true}).SecretID, "[403 200 200 403]"},
	} {
		var got []int
		for _, a := range []*agenttest.Agent{dc1, web} {
			for _, suffix := range []string{"", map[*agenttest.Agent]string{dc1: "?dc=dc2", web: "?dc=dc1"}[a]} {
				reply := a.Do(tc.secret, "PUT", "/v1/kv/app/x"+suffix, "x")
				if got = append(got, reply.Status); name == "local to dc2" && a == web && suffix != "" {
					has(t, reply.Header.Get(wire.WarningHeader), "local to datacenter dc2")
				}
			}
		}
		if fmt.Sprint(got) != tc.want {
			t.Errorf("%s: got %v, want %s", name, got, tc.want)
		}
	}
	// A manager of dc2 alone changes nothing that is shared.
	web.Do(root, "PUT", "/v1/acl/policy", api.ACLPolicy{Name: "admin", Rules: `acl = "write"`, Datacenters: []string{"dc2"}}).Want(http.StatusOK)
	admin := token(dc1, api.ACLToken{Policies: []*api.ACLLink{{Name: "admin"}}}).SecretID
	web.Do(admin, "PUT", "/v1/acl/token", api.ACLToken{Policies: all, Local: true}).Want(http.StatusOK)
	web.Do(admin, "PUT", "/v1/acl/token", api.ACLToken{Policies: all}).Want(http.StatusForbidden)
	web.Do(admin, "PUT", "/v1/acl/policy", api.ACLPolicy{Name: "mine"}).Want(http.StatusForbidden)
	web.Do(admin, "DELETE", "/v1/acl/token/"+global.AccessorID, nil).Want(http.StatusForbidden)
	web.Do("", "PUT", "/v1/acl/bootstrap", nil).Want(http.StatusForbidden)

	web.Do(root, "DELETE", "/v1/acl/token/"+global.AccessorID, nil).Want(http.StatusOK)
	web.Do(global.SecretID, "PUT", "/v1/kv/app/x", "x").Want(http.StatusForbidden)
	var feed struct{ Parts []struct{ Rows [][]byte } }
	dc1.Do(root, "GET", "/v1/muster/replica", nil).Into(&feed)
	if rows := fmt.Sprintf("%s", feed); strings.Contains(rows, "PRIVATE KEY") || !strings.Contains(rows, "BEGIN CERTIFICATE") {
		t.Error("the feed must hold the root, and not its key")
	}
}

var indexes = regexp.MustCompile(`"ModifyIndex":\d+`)

// shared returns what a datacenter says of the data that all have in common.
func shared(a *agenttest.Agent) (text string) {
	for _, path := range []string{"acl/policies", "acl/roles", "acl/tokens?filter=Local==false", "connect/intentions", "config/service-defaults", "connect/ca/roots"} {
		text += a.Do(root, "GET", "/v1/"+path, nil).Body + "\n"
	}
	return indexes.ReplaceAllString(text, "")
}

func awaitEqual(t *testing.T, dc1, dc2 *agenttest.Agent) {
	t.Helper()
	agenttest.Eventually(t, "equal copies", func() bool { return shared(dc1) == shared(dc2) })
}

func TestTheCopyFollowsAnyChanges(t *testing.T) {
	t.Parallel()
	dc1, dc2 := agenttest.Federate(t)
	local := token(dc2, api.ACLToken{Local: true})
	random, snapshot := rand.New(rand.NewPCG(8, 8)), ""
	var made []string
	for i := range 120 {
		a, name := []*agenttest.Agent{dc1, dc1, dc2}[random.IntN(3)], fmt.Sprint("n", random.IntN(4))
		var reply struct{ ID, AccessorID string }
		switch kind := []string{"policy", "role", "token"}[random.IntN(3)]; random.IntN(8) {
		case 0, 1:
			a.Do(root, "PUT", "/v1/acl/"+kind, map[string]string{"Name": fmt.Sprint("n", i)}).Into(&reply)
			made = append(made, "/v1/acl/"+kind+"/"+reply.ID+reply.AccessorID)
		case 2, 3:
			if made != nil { // some are gone already
				a.Do(root, []string{"PUT", "DELETE"}[random.IntN(2)], made[random.IntN(len(made))], map[string]string{"Name": fmt.Sprint("n", i)})
			}
		case 4:
			a.Do(root, "PUT", "/v1/connect/intentions/exact?source=web&destination="+name, `{"Action": "allow"}`).Want(http.StatusOK)
		case 5:
			a.Do(root, "DELETE", "/v1/config/service-intentions/"+name, nil).Want(http.StatusOK)
		case 6:
			a.Do(root, "PUT", "/v1/config", fmt.Sprintf(`{"Kind": "service-defaults", "Name": %q, "Meta": {"i": "%d"}}`, name, i)).Want(http.StatusOK)
		case 7:
			awaitEqual(t, dc1, dc2)
		}
		switch i % 40 {
		case 10:
			snapshot = dc1.Do(root, "GET", "/v1/snapshot", nil).Body
		case 35:
			dc1.Do(root, "PUT", "/v1/snapshot", snapshot).Want(http.StatusOK)
		}
	}
	awaitEqual(t, dc1, dc2)
	dc2.Do(local.SecretID, "GET", "/v1/acl/token/self", nil).Want(http.StatusOK)
}

func failure(t *testing.T, a *agenttest.Agent, fragment string) {
	t.Helper()
	agenttest.Eventually(t, "replication to fail with "+fragment, func() bool {
		var status api.ACLReplicationStatus
		a.Do("", "GET", "/v1/acl/replication", nil).Into(&status)
		return status.LastError.After(status.LastSuccess) && strings.Contains(status.LastErrorMessage, fragment)
	})
}

// verifiedLeaf reports whether a datacenter issues a certificate that roots vouch for.
func verifiedLeaf(a *agenttest.Agent, service, roots string) bool {
	leaf, _, err := a.Client(root).Agent().ConnectCALeaf(service, nil)
	if err != nil {
		return false
	}
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	options.Roots.AppendCertsFromPEM([]byte(roots))
	block, rest := pem.Decode([]byte(leaf.CertPEM))
	options.Intermediates.AppendCertsFromPEM(rest)
	cert, err := x509.ParseCertificate(block.Bytes)
	if err == nil {
		_, err = cert.Verify(options)
	}
	return err == nil
}

func TestASecondaryOutlivesWhateverBefallsThePrimary(t *testing.T) {
	t.Parallel()
	dc1, dc2 := agenttest.Federate(t, `performance { rpc_hold_timeout = "1s" }`)
	app := dc2.Token("app", writeApp)
	dc2.Do(root, "PUT", "/v1/connect/intentions/exact?source=web&destination=db", `{"Action": "allow"}`).Want(http.StatusOK)
	roots := func() string { return dc1.Do("", "GET", "/v1/connect/ca/roots?pem", nil).Body }
	oldRoots := roots()
	agenttest.Eventually(t, "a certificate", func() bool { return verifiedLeaf(dc2, "web", oldRoots) })
	dc2.Do(root, "PUT", "/v1/connect/ca/configuration?rotate", `{"Provider": "consul"}`).Want(http.StatusOK)
	newRoot, _, _ := strings.Cut(roots(), "-----\n-----")
	n := 0
	agenttest.Eventually(t, "the new root to sign", func() bool { n++; return verifiedLeaf(dc2, fmt.Sprint("s", n), newRoot+"-----\n") })
	before, snapshot := shared(dc2), dc1.Do(root, "GET", "/v1/snapshot", nil).Body
	intact := func(service string) {
		t.Helper()
		dc2.Do(app, "PUT", "/v1/kv/app/x", "x").Want(http.StatusOK)
		if after := shared(dc2); after != before || !verifiedLeaf(dc2, service, oldRoots) {
			t.Fatalf("signing fails, or the copy changed from\n%s\nto\n%s", before, after)
		}
	}

	// A token that may read everything but secrets would see a shortened list.
	reader := token(dc1, api.ACLToken{Policies: []*api.ACLLink{{Name: "builtin/global-read-only"}}})
	dc2.Do(root, "PUT", "/v1/agent/token/replication", api.AgentToken{Token: reader.SecretID}).Want(http.StatusOK)
	dc1.Do(root, "PUT", "/v1/acl/token/"+reader.AccessorID, reader).Want(http.StatusOK)
	agenttest.Eventually(t, "the refusal", func() bool {
		dc1.Do(root, "PUT", "/v1/acl/token/"+reader.AccessorID, reader)
		return strings.Contains(dc2.Do("", "GET", "/v1/acl/replication", nil).Body, "lacks permission 'acl:write'")
	})
	has(t, dc2.Do(root, "GET", "/v1/muster/doctor", nil).Body, `"replication"`)
	dc2.Do(dc1.Token("newer", writeApp), "PUT", "/v1/kv/app/x", "x").Want(http.StatusOK)
	dc2.Do(root, "PUT", "/v1/agent/token/replication", api.AgentToken{Token: root}).Want(http.StatusOK)
	dc1.Do(root, "PUT", "/v1/snapshot", snapshot).Want(http.StatusOK)
	awaitEqual(t, dc1, dc2)

	if err := dc1.Close(); err != nil {
		t.Fatal(err)
	}
	failure(t, dc2, "no server currently reachable")
	intact("a")
	dc2.Do(root, "PUT", "/v1/acl/policy", api.ACLPolicy{Name: "late"}).Want(http.StatusInternalServerError)
	dc2.Do("99999999-9999-4999-8999-999999999999", "GET", "/v1/kv/app/x", nil).Want(http.StatusForbidden)
	dc2.Do(root, "DELETE", "/v1/acl/token/"+token(dc2, api.ACLToken{Local: true}).AccessorID, nil).Want(http.StatusOK)

	dc1 = server(t, dc1.Ports, "dc1", "alpha", []agenttest.Ports{dc2.Ports}, "-bootstrap", "-hcl", agenttest.Deny) // with an empty disk
	failure(t, dc2, "the primary has lost the data")
	intact("b")
	dc2.Do(root, "PUT", "/v1/muster/replica/adopt", nil).Want(http.StatusOK)
	awaitEqual(t, dc1, dc2)
	dc2.Do(app, "PUT", "/v1/kv/app/x", "x").Want(http.StatusForbidden)
	agenttest.Eventually(t, "a certificate of the new mesh", func() bool { n++; return verifiedLeaf(dc2, fmt.Sprint("s", n), roots()) })
}

func TestADatacenterChangesItsRole(t *testing.T) {
	t.Parallel()
	first, second, dir := agenttest.ReservePorts(t), agenttest.ReservePorts(t), t.TempDir()
	server(t, first, "dc1", "alpha", nil, "-bootstrap", "-hcl", agenttest.Deny).AwaitLeader()
	var dc2 *agenttest.Agent
	restart := func(primary, acl string) {
		if dc2 != nil && dc2.Close() != nil {
			t.Fatal("dc2 did not stop")
		}
		dc2 = server(t, second, "dc2", "alpha", []agenttest.Ports{first}, "-bootstrap", "-data-dir", dir, "-hcl", acl, "-hcl", fmt.Sprintf("primary_datacenter = %q", primary))
		dc2.AwaitLeader()
	}
	restart("dc2", agenttest.Deny)
	own := dc2.Token("own", writeApp)
	restart("dc1", agenttest.DenyAbroad)
	failure(t, dc2, "rows of its own in acl-policies, acl-tokens, ca-roots")
	dc2.Do(own, "PUT", "/v1/kv/app/x", "x").Want(http.StatusOK)
	dc2.Do(root, "PUT", "/v1/muster/replica/adopt", nil).Want(http.StatusOK)
	dc2.AwaitCopy()
	dc2.Do(own, "PUT", "/v1/kv/app/x", "x").Want(http.StatusForbidden)

	restart("dc2", `acl { enabled = true, default_policy = "deny" }`)
	dc2.Token("promoted", writeApp)
	agenttest.Eventually(t, "a root of its own", func() bool { return verifiedLeaf(dc2, "web", dc2.Do("", "GET", "/v1/connect/ca/roots?pem", nil).Body) })
}

func TestNobodyBootstrapsASecondaryThroughTheScheduler(t *testing.T) {
	t.Parallel()
	ports := agenttest.ReservePorts(t)
	nomad := agenttest.API{T: t, Ports: agenttest.Ports{HTTP: ports.HTTPS}}
	a := agenttest.RunAs(t, config.Muster, ports, "-dev", "-hcl", ports.HCL(), "-hcl", ports.WAN("dc2"), "-hcl", agenttest.DenyAbroad,
		"-scheduler-config", agenttest.File(t, fmt.Sprintf("ports { http = %d }\nacl { enabled = true }\nclient { enabled = false }", ports.HTTPS)))
	a.AwaitLeader()
	if reply := nomad.Do("", "PUT", "/v1/acl/bootstrap", nil); reply.Status == http.StatusOK {
		t.Error("it was bootstrapped")
	}
	has(t, a.Do(root, "GET", "/v1/kv/a", nil).Want(http.StatusInternalServerError).Body, "no copy of the primary's tokens yet")
}

func TestAnEntryFromATimeAloneIsNotOverwrittenByThePrimarys(t *testing.T) {
	t.Parallel()
	const noMesh = `connect { enabled = false }` // or its roots alone would stop the copy
	first, second, dir := agenttest.ReservePorts(t), agenttest.ReservePorts(t), t.TempDir()
	dc1 := server(t, first, "dc1", "alpha", nil, "-bootstrap", "-hcl", noMesh)
	dc2 := server(t, second, "dc2", "alpha", nil, "-bootstrap", "-data-dir", dir, "-hcl", noMesh, "-hcl", `primary_datacenter = "dc2"`)
	for a, protocol := range map[*agenttest.Agent]string{dc1: "tcp", dc2: "grpc"} {
		a.AwaitLeader()
		a.Do("", "PUT", "/v1/config", api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: "web", Protocol: protocol}).Want(http.StatusOK)
	}
	if err := dc2.Close(); err != nil {
		t.Fatal(err)
	}
	dc2 = server(t, second, "dc2", "alpha", []agenttest.Ports{first}, "-bootstrap", "-data-dir", dir, "-hcl", noMesh)
	dc2.AwaitLeader()
	failure(t, dc2, "rows of its own in config-entries")
	dc2.Do("", "GET", "/v1/config/service-defaults/web", nil).Want(http.StatusOK, "grpc")
}
