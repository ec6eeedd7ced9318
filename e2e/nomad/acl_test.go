package nomad_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/agent/agenttest"
	"muster/internal/api/wire"
)

const (
	root      = agenttest.Root
	readAgent = `agent { policy = "read" }`
	otherID   = "b306571d-a3fa-42d2-ac5b-bbe49d8c3c7f"
)

func guarded(t *testing.T, hcl ...string) *agenttest.Agent {
	t.Parallel()
	a := agenttest.StartNomad(t, append(hcl, agenttest.NomadACL)...)
	a.BootstrapNomad()
	return a
}

// got fails the test on an error of the official client, and drops the reply's metadata.
func got[T, M any](value T, _ M, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func TestOneBootstrapUntilAReset(t *testing.T) {
	dir := t.TempDir()
	a := guarded(t, fmt.Sprintf(`data_dir = %q`, dir))
	a.Do("", "PUT", "/v1/acl/bootstrap", `{"BootstrapSecret": "short"}`).Want(http.StatusBadRequest, "invalid acl token")
	var index int
	if _, err := fmt.Sscanf(a.Do("stale", "PUT", "/v1/acl/bootstrap", nil).Want(http.StatusBadRequest).Body, "ACL bootstrap already done (reset index: %d)", &index); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, "server", "acl-bootstrap-reset"), fmt.Appendln(nil, index), 0o600); err != nil {
		t.Fatal(err)
	}
	if token := got(a.Nomad("").ACLTokens().Bootstrap(nil))(t); token.Type != "management" || !token.Global {
		t.Errorf("got %+v", token)
	}
}

func TestRightsFollowPoliciesByName(t *testing.T) {
	a := guarded(t)
	c := a.Nomad(root)
	token := got(c.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: []string{"later"}}, nil))(t)
	self := func() int { return a.Do(token.SecretID, "GET", "/v1/agent/self", nil).Status }
	a.Do(token.SecretID, "GET", "/v1/agent/self", nil).Want(http.StatusForbidden, "Permission denied", `to allow: agent { policy = "read" }`)
	a.NomadToken("Later", readAgent)
	before := self()
	a.NomadToken("later", readAgent)
	during := self()
	a.Do(root, "DELETE", "/v1/acl/policy/later", nil).Want(http.StatusOK)
	if before != 403 || during != 200 || self() != 403 {
		t.Errorf("before, with and after the policy: %d %d %d", before, during, self())
	}

	role := got(c.ACLRoles().Create(&nomad.ACLRole{Name: "readers", Policies: []*nomad.ACLRolePolicyLink{{Name: "Later"}}}, nil))(t)
	token.Roles = []*nomad.ACLTokenRoleLink{{Name: "readers"}}
	if token = got(c.ACLTokens().Update(token, nil))(t); token.Roles[0].ID != role.ID || self() != 200 {
		t.Errorf("through a role: %+v, %d", token.Roles[0], self())
	}
	a.Do(root, "DELETE", "/v1/acl/role/"+role.ID, nil).Want(http.StatusOK)
	if self() != 403 {
		t.Error("a deleted role still grants")
	}
}

func TestATokenSeesOnlyWhatItHolds(t *testing.T) {
	a := guarded(t)
	secret := a.NomadToken("mine", readAgent)
	other := got(a.Nomad(a.NomadToken("theirs", "")).ACLTokens().Self(nil))(t)
	own := got(a.Nomad(secret).ACLTokens().Self(nil))(t)
	a.Do(root, "PUT", "/v1/acl/role", `{"Name": "theirs", "Policies": [{"Name": "theirs"}]}`).Want(http.StatusOK)
	for _, path := range []string{"policies", "policy/self", "roles", "policy/mine", "token/" + own.AccessorID} {
		reply := a.Do(secret, "GET", "/v1/acl/"+path, nil).Want(http.StatusOK)
		filtered := reply.Header.Get(wire.NomadFilteredHeader) != ""
		if strings.Contains(reply.Body, "theirs") || filtered != (path == "policies" || path == "roles") || path != "roles" && !strings.Contains(reply.Body, "mine") {
			t.Errorf("%s: filtered %v: %s", path, filtered, reply.Body)
		}
	}
	for _, path := range []string{"policy/theirs", "policy/absent", "role/name/theirs", "tokens", "token/" + other.AccessorID} {
		reply := a.Do(secret, "GET", "/v1/acl/"+path, nil).Want(http.StatusForbidden, "to allow: use a management token")
		a.Do(root, "GET", "/v1/muster/decision/"+reply.Header.Get(wire.DecisionHeader), nil).Want(http.StatusOK, "use a management token")
	}
	index := a.Do(secret, "GET", "/v1/acl/policies", nil).Index()
	if a.NomadToken("more", ""); a.Do(secret, "GET", "/v1/acl/policies", nil).Index() != index {
		t.Error("the index follows hidden policies")
	}
}

func TestTheAnonymousPolicyIsForRequestsWithoutAToken(t *testing.T) {
	a := guarded(t)
	a.Do("", "GET", "/v1/agent/self", nil).Want(http.StatusForbidden)
	a.NomadToken("anonymous", readAgent)
	a.Do("", "GET", "/v1/agent/self", nil).Want(http.StatusOK)
	a.Do("", "GET", "/v1/acl/token/self", nil).Want(http.StatusOK, `"AccessorID":"anonymous"`)
	for _, secret := range []string{a.NomadToken("nothing", ""), otherID} {
		a.Do(secret, "GET", "/v1/agent/self", nil).Want(http.StatusForbidden, "Permission denied")
	}
}

func TestBadACLWritesAreRefused(t *testing.T) {
	a := guarded(t)
	token := got(a.Nomad(a.NomadToken("p", "")).ACLTokens().Self(nil))(t)
	update := "token/" + token.AccessorID
	for _, c := range [][3]string{
		{"policy/a", `{"Name": "b"}`, "does not match"},
		{"policy/a", `{"Name": "a", "Rules": "\nnamespace \"a\" { policy = \"reed\" }"}`, "line 2"},
		{"policy/a", `{"Name": "a", "Rules": "kye \"a\" { policy = \"read\" }"}`, "unknown rule"},
		{"policy/a", `{"Name": "a", "JobACL": {"JobID": "web"}}`, "JobACL"},
		{"role", `{"Name": "r", "Policies": [{"Name": "absent"}]}`, "cannot find policy"},
		{"role", `{"Name": "r", "Policies": [null]}`, "Policies holds a null"},
		{"token", `{"Type": "client"}`, "missing policies"},
		{"token", `{"Type": "management", "Policies": ["p"]}`, "management token"},
		{"token", `{"Type": "client", "Roles": [{"Name": "absent"}]}`, "No such ACL role"},
		{"token", `{"Type": "management", "ExpirationTTL": "1s"}`, "less than 1m0s"},
		{"token", `{"Type": "management", "ExpirationTime": "2999-01-01T00:00:00Z"}`, "more than 24h0m0s"},
		{update, `{"Type": "management", "Global": true}`, "global"},
		{update, `{"Type": "management", "ExpirationTTL": "1h"}`, "expiration"},
		{update, `{"Type": "management", "SecretID": "` + otherID + `"}`, "SecretID"},
		{"token/" + otherID, `{"Type": "management", "SecretID": "c28ba0f6-ab8d-4e4d-b9f0-7f9f5d1c2e3a"}`, "cannot upload"},
		{"token/" + otherID, `{"Type": "client", "Policies": ["p"], "SecretID": "` + root + `"}`, "already in use"},
	} {
		a.Do(root, "PUT", "/v1/acl/"+c[0], c[1]).Want(http.StatusBadRequest, c[2])
	}
}

func TestTokensExpireAndPage(t *testing.T) {
	a := guarded(t, `acl { token_min_expiration_ttl = "1ms" }`)
	tokens := a.Nomad(root).ACLTokens()
	lasting := got(tokens.Create(&nomad.ACLToken{Type: "management", ExpirationTTL: time.Hour}, nil))(t)
	if read := got(tokens.Info(lasting.AccessorID, nil))(t); !reflect.DeepEqual(read, lasting) || read.ExpirationTime.Sub(read.CreateTime) != time.Hour {
		t.Errorf("wrote %+v, read %+v", lasting, read)
	}
	uploaded := got(tokens.Upload(&nomad.ACLToken{AccessorID: otherID, SecretID: "c28ba0f6-ab8d-4e4d-b9f0-7f9f5d1c2e3a", Type: "client", Policies: []string{"p"}}, nil))(t)
	brief := got(tokens.Create(&nomad.ACLToken{Type: "management", ExpirationTTL: 50 * time.Millisecond}, nil))(t)
	agenttest.Eventually(t, "expiry", func() bool { return a.Do(brief.SecretID, "GET", "/v1/acl/tokens", nil).Status == http.StatusForbidden })

	first, meta, err := tokens.List(&nomad.QueryOptions{PerPage: 2})
	if err != nil {
		t.Fatal(err)
	}
	rest := got(tokens.List(&nomad.QueryOptions{NextToken: meta.NextToken}))(t)
	if len(first) != 2 || first[1].AccessorID != lasting.AccessorID || len(rest) != 1 || rest[0].AccessorID != uploaded.AccessorID {
		t.Errorf("pages of %d and %d", len(first), len(rest))
	}
	for _, q := range []nomad.QueryOptions{{Prefix: otherID[:8]}, {Filter: `Type == "client"`}} {
		if list := got(tokens.List(&q))(t); len(list) != 1 || list[0].AccessorID != otherID {
			t.Errorf("%+v gave %d", q, len(list))
		}
	}
	woken := make(chan string)
	go func() { woken <- a.Do(root, "GET", fmt.Sprint("/v1/acl/tokens?index=", meta.LastIndex), nil).Body }()
	a.Do(root, "DELETE", "/v1/acl/token/"+otherID, nil).Want(http.StatusOK)
	if body := <-woken; strings.Contains(body, otherID) || strings.Contains(body, root) {
		t.Errorf("the blocking list shows %s", body)
	}
}

func TestAOneTimeSecretWorksOnce(t *testing.T) {
	a := guarded(t)
	secret, anyone := a.NomadToken("p", ""), a.Nomad("").ACLTokens()
	issue := func() string { return got(a.Nomad(secret).ACLTokens().UpsertOneTimeToken(nil))(t).OneTimeSecretID }
	replaced, used := issue(), issue()
	token := got(anyone.ExchangeOneTimeToken(used, nil))(t)
	if token.SecretID != secret {
		t.Error("it was exchanged for another token")
	}
	refused := func(oneTime string) {
		a.Do("", "PUT", "/v1/acl/token/onetime/exchange", nomad.OneTimeTokenExchangeRequest{OneTimeSecretID: oneTime}).Want(http.StatusForbidden)
	}
	refused(replaced)
	refused(used)
	orphan := issue()
	a.Do(root, "DELETE", "/v1/acl/token/"+token.AccessorID, nil).Want(http.StatusOK)
	refused(orphan)
	a.Do("", "PUT", "/v1/acl/token/onetime", nil).Want(http.StatusForbidden)
}

func TestWithACLsOff(t *testing.T) {
	t.Parallel()
	a := agenttest.StartNomad(t)
	a.Do("", "GET", "/v1/acl/policies", nil).Want(http.StatusBadRequest, "ACL support disabled")
	if token := got(a.Nomad("").ACLTokens().Self(nil))(t); token.AccessorID != "acls-disabled" {
		t.Errorf("got %+v", token)
	}
	a.Do("", "GET", "/v1/quotas", nil).Want(http.StatusNotImplemented, "quotas")
	a.Do("", "POST", "/v1/quota/db", nil).Want(http.StatusNotImplemented, "quotas")
}

func TestBothHalvesShareTokensButNotNamesOrDefaults(t *testing.T) {
	t.Parallel()
	const recovery = "recovery-secret"
	consul, scheduler := agenttest.StartBoth(t, agenttest.Deny+fmt.Sprintf(`
		acl { default_policy = "allow", tokens { default = %q, agent_recovery = %q } }`, root, recovery), agenttest.NomadACL)
	scheduler.Do("", "PUT", "/v1/acl/bootstrap", nil).Want(http.StatusBadRequest, "already done")
	consul.Do(root, "PUT", "/v1/acl/token/00000000-0000-0000-0000-000000000002", `{"Policies": [{"Name": "global-management"}]}`).Want(http.StatusOK)
	for _, secret := range []string{"", "anonymous", recovery, consul.Token("same", `agent_prefix "" { policy = "write" }`)} {
		scheduler.Do(secret, "GET", "/v1/agent/self", nil).Want(http.StatusForbidden)
	}

	manager := consul.Token("manager", `acl = "write"`)
	scheduler.Do(manager, "GET", "/v1/acl/token/self", nil).Want(http.StatusOK, `"Type":"management"`)
	made := got(scheduler.Nomad(manager).ACLTokens().Create(&nomad.ACLToken{Type: "management"}, nil))(t)
	operator := scheduler.NomadToken("same", `operator { policy = "write" } agent { policy = "write" }`)
	var listed []api.ACLTokenListEntry
	consul.Do(made.SecretID, "GET", "/v1/acl/tokens", nil).Into(&listed)
	if theirs := got(scheduler.Nomad(root).ACLTokens().List(nil))(t); len(listed) != 4 || len(theirs) != 2 {
		t.Errorf("Consul lists %d tokens, and Nomad %d", len(listed), len(theirs))
	}
	for _, path := range []string{"/v1/operator/snapshot", "/v1/agent/keyring/list"} {
		reply := scheduler.Do(operator, "GET", path, nil).Want(http.StatusForbidden, "management token")
		consul.Do(root, "GET", "/v1/muster/decision/"+reply.Header.Get(wire.DecisionHeader), nil).Want(http.StatusOK)
	}
}
