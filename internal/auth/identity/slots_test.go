package identity

import (
	"net/http"
	"os"
	"testing"

	"github.com/hashicorp/go-hclog"

	"muster/internal/acl"
	"muster/internal/api/route/routetest"
)

func TestSlotsStandInForAMissingToken(t *testing.T) {
	f := start(t)
	set := func(name, secret string) {
		f.Do(root, "PUT", "/v1/agent/token/"+name, map[string]string{"Token": secret}).Want(http.StatusOK)
	}
	dns := func(accessor, slot string) {
		t.Helper()
		if caller := must(f.service.ResolveSlot(t.Context(), DNSSlot)); caller.Accessor != accessor || caller.Slot != slot || caller.Anonymous != (slot == "") {
			t.Errorf("DNS runs as %+v, want %s from slot %q", caller, accessor, slot)
		}
	}
	first, second := f.token(), f.token()
	dns(AnonymousAccessor, "")
	changed := f.service.Slots.Changed()
	set("acl_token", first.SecretID)
	<-changed
	dns(first.AccessorID, "default")
	f.Do("", "GET", "/v1/acl/tokens", nil).Want(http.StatusForbidden, first.AccessorID, "default slot")
	f.Do("", "GET", "/v1/acl/token/self", nil).Want(http.StatusForbidden, "ACL not found")
	set("dns", second.SecretID)
	dns(second.AccessorID, "dns")
	set("dns", "")
	dns(first.AccessorID, "default")

	set("default", first.AccessorID)
	f.Do("", "GET", "/v1/acl/tokens", nil).Want(http.StatusForbidden, "ACL not found")
	if record := f.Decisions.Records("")[0]; record.Slot != "default" || record.Reason != "that is an AccessorID, not a SecretID" {
		t.Errorf("recorded %+v", record)
	}
	f.Do(root, "PUT", "/v1/agent/token/default", `{"Token": "<hidden>"}`).Want(http.StatusBadRequest)
	f.Do(root, "PUT", "/v1/agent/token/default", `{}`).Want(http.StatusBadRequest)
	f.Do(root, "PUT", "/v1/agent/token/other", `{}`).Want(http.StatusNotFound)
	f.Do(first.SecretID, "PUT", "/v1/agent/token/default", `{"Token": ""}`).Want(http.StatusForbidden, "agent:write")
}

func TestOnlyTheRecoveryTokenWorksWithoutALeader(t *testing.T) {
	server := routetest.New(t)
	service := must(New(Config{Enabled: true, AllowByDefault: true, NodeName: "alpha", Tokens: map[Slot]acl.Secret{RecoverySlot: "rescue"}}, server.Cluster))
	f := fixture{service: service, t: t}
	f.holds("rescue", true, acl.AgentWrite.On("alpha"), acl.NodeRead.On("any"))
	f.holds("rescue", false, acl.AgentRead.On("bravo"), acl.NodeWrite.On("alpha"), acl.KeyRead.On("any"))
	_ = server.Cluster.Close()
	if caller, err := service.Resolve(t.Context(), ""); err == nil || err.Error() == "ACL not found" {
		t.Errorf("a state that never caught up gave %+v, %v", caller, err)
	}
}

func TestPersistenceAndReload(t *testing.T) {
	for _, persist := range []bool{true, false} {
		config := Config{DataDir: t.TempDir(), PersistTokens: persist, Logger: hclog.NewNullLogger(), Tokens: map[Slot]acl.Secret{DefaultSlot: "file"}}
		slots := must(OpenSlots(config))
		want := func(slots *Slots, persisted, otherwise acl.Secret) {
			t.Helper()
			if got := slots.Get(DefaultSlot); got != map[bool]acl.Secret{true: persisted, false: otherwise}[persist] {
				t.Errorf("with persistence %v the slot holds %q", persist, got.Reveal())
			}
		}
		must(0, slots.Set(DefaultSlot, "api"))
		must(0, slots.Reload(config.Tokens))
		want(slots, "api", "api")
		want(must(OpenSlots(config)), "api", "file")
		must(0, slots.Reload(map[Slot]acl.Secret{DefaultSlot: "edited"}))
		want(slots, "api", "edited")
		if info, err := os.Stat(config.DataDir + "/acl-tokens.json"); (err == nil) != persist || persist && info.Mode().Perm() != 0o600 {
			t.Errorf("the file: %v, %v", info, err)
		}
	}
}
