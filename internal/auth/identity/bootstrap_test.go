package identity

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"

	"muster/internal/acl"
	"muster/internal/api/route/routetest"
)

func (f fixture) bootstrap(secret string) routetest.Response {
	return f.Do("stale-token", "PUT", "/v1/acl/bootstrap", api.BootstrapRequest{BootstrapSecret: secret})
}

func (f fixture) writeReset(format string, args ...any) {
	if err := os.WriteFile(ResetPath(f.service.config.DataDir), fmt.Appendf(nil, format, args...), 0o600); err != nil {
		f.t.Fatal(err)
	}
}

func TestOnlyOneBootstrapWins(t *testing.T) {
	f := start(t, func(c *Config) { c.InitialManagement = "" })
	f.Do(root, "GET", "/v1/acl/tokens", nil).Want(http.StatusForbidden, "must be bootstrapped", "ACL not found")
	f.bootstrap("short").Want(http.StatusBadRequest, "UUID")
	var wins atomic.Int32
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			if f.bootstrap("").Status == http.StatusOK {
				wins.Add(1)
			}
		})
	}
	if group.Wait(); wins.Load() != 1 {
		t.Errorf("%d bootstraps won", wins.Load())
	}
	f.bootstrap("").Want(http.StatusForbidden, fmt.Sprintf("Permission denied: ACL bootstrap no longer allowed (reset index: %d)", f.State().Index))
}

func TestABareResetIndexAllowsOneMoreBootstrap(t *testing.T) {
	f := start(t)
	index := bootstrapOf(f.State()).ResetIndex
	for _, text := range []string{"", "junk", fmt.Sprint(index + 1), fmt.Sprintf(`{"ResetIndex": %d}`, index)} {
		f.writeReset("%s", text)
		f.bootstrap("").Want(http.StatusForbidden)
	}
	f.writeReset("\ufeff%d\r\n", index)
	f.bootstrap(uuidA).Want(http.StatusOK, uuidA)
	f.holds(uuidA, true, acl.ACLWrite.Need())
	f.holds(root, true, acl.ACLWrite.Need())
	if _, err := os.Stat(ResetPath(f.service.config.DataDir)); !os.IsNotExist(err) {
		t.Errorf("the reset file: %v", err)
	}
	f.writeReset("%d", index)
	f.bootstrap("").Want(http.StatusForbidden)
}

func TestRecoveryAdmitsOnlyTheOperatorAndRevokesManagement(t *testing.T) {
	f := start(t)
	got(f.acl.RoleCreate(&api.ACLRole{Name: "admin", Policies: links("global-management")}, nil))
	byRole, reader := got(f.acl.TokenCreate(&api.ACLToken{Roles: links("admin")}, nil)), f.token("builtin/global-read-only")
	got(f.acl.TokenUpdate(&api.ACLToken{AccessorID: AnonymousAccessor, Roles: links("admin")}, nil))
	f.Do(root, "PUT", "/v1/acl/create", `{"ID": "old", "Type": "management"}`).Want(http.StatusOK)

	f.writeReset(`{"ResetIndex": %d, "SecretSHA256": %q, "RevokeManagement": true}`, bootstrapOf(f.State()).ResetIndex, strings.ToUpper(digest(uuidA)))
	f.bootstrap("").Want(http.StatusForbidden)
	f.bootstrap(uuidB).Want(http.StatusForbidden)
	f.bootstrap(uuidA).Want(http.StatusOK)

	// The next leader still has root in its configuration.
	if err := f.service.LeaderTask().Prepare(t.Context()); err != nil {
		t.Fatal(err)
	}
	for _, secret := range []string{root, byRole.SecretID, "old", ""} {
		f.Do(secret, "GET", "/v1/acl/tokens", nil).Want(http.StatusForbidden)
	}
	f.holds(reader.SecretID, true, acl.ACLRead.Need())
	f.holds(uuidA, true, acl.ACLWrite.Need())
}

func TestPreparingAgainChangesNothing(t *testing.T) {
	f := start(t)
	management := got(f.acl.PolicyRead(GlobalManagementID, nil))
	management.Name = "everything"
	got(f.acl.PolicyUpdate(management, nil))
	before := f.State().Index
	if err := f.service.LeaderTask().Prepare(t.Context()); err != nil || f.State().Index != before {
		t.Errorf("the index went from %d to %d: %v", before, f.State().Index, err)
	}
}
