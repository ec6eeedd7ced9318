package federation_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	"muster/internal/agent/agenttest"
	"muster/internal/api/wire"
	"muster/internal/auth/identity"
	"muster/internal/config"
)

func TestWhoeverBootstrapsAnEmptiedPrimaryDoesNotManageASecondary(t *testing.T) {
	t.Parallel()
	dc1, dc2 := agenttest.Federate(t, `performance { rpc_hold_timeout = "1s" }`)
	if err := dc1.Close(); err != nil {
		t.Fatal(err)
	}
	failure(t, dc2, "no server currently reachable")
	server(t, dc1.Ports, "dc1", "alpha", []agenttest.Ports{dc2.Ports}, "-bootstrap", "-hcl", `acl { enabled = true, default_policy = "deny" }`)
	failure(t, dc2, "the replication slot needs")
	var stranger api.ACLToken
	dc2.Do("", "PUT", "/v1/acl/bootstrap", nil).Into(&stranger)
	dc2.Do(stranger.SecretID, "GET", "/v1/acl/tokens", nil).Want(http.StatusForbidden)
	dc2.Do(stranger.SecretID, "PUT", "/v1/muster/replica/adopt", nil).Want(http.StatusForbidden)

	dc2.Do(root, "PUT", "/v1/agent/token/replication", api.AgentToken{Token: stranger.SecretID}).Want(http.StatusOK)
	dc2.Do(root, "PUT", "/v1/muster/replica/adopt", nil).Want(http.StatusOK)
	dc2.AwaitCopy()
	dc2.Do(stranger.SecretID, "GET", "/v1/acl/tokens", nil).Want(http.StatusOK)
}

func TestDNSNamesTheDatacenterThatAnsweredAfterARestoreFromAnother(t *testing.T) {
	t.Parallel()
	old := agenttest.Start(t, `datacenter = "old"`)
	register(old, "", "10.2.0.1")
	old.Do("", "PUT", "/v1/catalog/register", api.CatalogRegistration{
		Node: "alias", Address: "nowhere.node.dc9.consul", Service: &api.AgentService{Service: "db", Port: 5432},
	}).Want(http.StatusOK)
	old.Do("", "POST", "/v1/query", api.PreparedQueryDefinition{Name: "all", Service: api.ServiceQuery{Service: "db"}}).Want(http.StatusOK)
	a := agenttest.Start(t, `datacenter = "new"`)
	a.Do("", "PUT", "/v1/snapshot", old.Do("", "GET", "/v1/snapshot", nil).Body).Want(http.StatusOK)
	for range 8 { // the order is random, and chasing the alias must not change the datacenter
		has(t, dig(t, a, "db.service.consul.", dns.TypeSRV), "5432 host.node.new.consul.")
	}
	has(t, dig(t, a, "all.query.consul.", dns.TypeSRV), "5432 host.node.new.consul.")
}

func TestAResetInASecondaryRevokesOnlyItsOwnManagers(t *testing.T) {
	t.Parallel()
	first, second, dir := agenttest.ReservePorts(t), agenttest.ReservePorts(t), t.TempDir()
	server(t, first, "dc1", "alpha", nil, "-bootstrap", "-hcl", agenttest.Deny)
	dc2 := agenttest.RunAs(t, config.Muster, second, "-server", "-bootstrap", "-data-dir", dir, "-hcl", second.HCL(), "-hcl", second.WAN("dc2", first), "-hcl", agenttest.DenyAbroad,
		"-scheduler-config", agenttest.File(t, fmt.Sprintf("ports { http = %d }\nacl { enabled = true }\nserver { enabled = true }", second.HTTPS)))
	dc2.AwaitCopy()
	local := token(dc2, api.ACLToken{Local: true, Policies: []*api.ACLLink{{ID: identity.GlobalManagementID}}})
	var global api.ACLToken
	dc2.Do(root, "GET", "/v1/acl/token/self", nil).Into(&global)

	const secret = "88888888-8888-4888-8888-888888888888"
	nomad := agenttest.API{T: t, Ports: agenttest.Ports{HTTP: second.HTTPS}}
	index := regexp.MustCompile(`\d+`).FindString(nomad.Do("", "PUT", "/v1/acl/bootstrap", nil).Body)
	reset := fmt.Appendf(nil, `{"ResetIndex": %s, "SecretSHA256": "%x", "RevokeManagement": true}`, index, sha256.Sum256([]byte(secret)))
	if err := os.WriteFile(identity.ResetPath(dir), reset, 0o600); err != nil {
		t.Fatal(err)
	}
	reply := nomad.Do("", "PUT", "/v1/acl/bootstrap", map[string]string{"BootstrapSecret": secret}).Want(http.StatusOK)
	dc2.Do(secret, "GET", "/v1/acl/token/"+local.AccessorID, nil).Want(http.StatusNotFound)
	dc2.Do(secret, "GET", "/v1/acl/token/"+global.AccessorID, nil).Want(http.StatusOK)
	has(t, reply.Header.Get(wire.WarningHeader), "global management tokens")
}
