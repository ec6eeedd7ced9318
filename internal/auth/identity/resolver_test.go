package identity

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"pgregory.net/rapid"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/lib/leaktest"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "20")
	leaktest.Main(m)
}

func (f fixture) caller(secret string) guard.Caller {
	return must(f.service.Resolve(f.t.Context(), acl.Secret(secret)))
}

func TestOtherTokensDisturbNothing(t *testing.T) {
	f := start(t)
	f.policy("a", `key "a" { policy = "read" }`)
	f.policy("b", `key "b" { policy = "read" }`)
	got(f.acl.RoleCreate(&api.ACLRole{Name: "both", Policies: links("b", "a")}, nil))
	secret := f.token("a", "b").SecretID
	before := f.caller(secret)
	twin := got(f.acl.TokenCreate(&api.ACLToken{Policies: links("b"), Roles: links("both")}, nil))
	if after := f.caller(secret); after != before || f.caller(twin.SecretID).Authorizer != before.Authorizer {
		t.Errorf("before %+v, after %+v, twin %+v", before, after, f.caller(twin.SecretID))
	}
}

func TestAHitDoesNotAllocate(t *testing.T) {
	f := start(t, func(c *Config) { c.Tokens = map[Slot]acl.Secret{DefaultSlot: root, RecoverySlot: uuidA} })
	expiring := got(f.acl.TokenCreate(&api.ACLToken{ExpirationTTL: time.Hour}, nil))
	for _, secret := range []string{"", expiring.SecretID} {
		if n := testing.AllocsPerRun(1000, func() { f.caller(secret) }); n != 0 {
			t.Errorf("%v allocations", n)
		}
	}
}

// A model is a token with one role, and policies that each let it read one key.
type model struct {
	keys           map[string]string // by policy ID
	direct, byRole []string
}

func (m model) reads(key string) bool {
	return slices.ContainsFunc(slices.Concat(m.direct, m.byRole), func(id string) bool { return m.keys[id] == key })
}

func TestTheResolverIsNeverStale(t *testing.T) {
	f, serial := start(t), 0
	keys := []string{"a", "b", "c"}
	rapid.Check(t, func(t *rapid.T) {
		name := func() string { serial++; return fmt.Sprint("name-", serial) }
		m, ids := model{keys: map[string]string{}}, []string{}
		role := got(f.acl.RoleCreate(&api.ACLRole{Name: name()}, nil))
		token := got(f.acl.TokenCreate(&api.ACLToken{Roles: links(role.Name)}, nil))
		anyPolicy := func(t *rapid.T) int {
			if len(ids) == 0 {
				t.Skip()
			}
			return rapid.IntRange(0, len(ids)-1).Draw(t, "policy")
		}
		policyFor := func(key string) *api.ACLPolicy {
			return &api.ACLPolicy{Name: name(), Rules: fmt.Sprintf(`key %q { policy = "read" }`, key)}
		}
		var seen string
		var index uint64
		t.Repeat(map[string]func(*rapid.T){
			"create": func(t *rapid.T) {
				key := rapid.SampledFrom(keys).Draw(t, "key")
				id := got(f.acl.PolicyCreate(policyFor(key), nil)).ID
				m.keys[id], ids = key, append(ids, id)
			},
			"edit": func(t *rapid.T) {
				id, key := ids[anyPolicy(t)], rapid.SampledFrom(keys).Draw(t, "key")
				policy := policyFor(key)
				policy.ID, m.keys[id] = id, key
				got(f.acl.PolicyUpdate(policy, nil))
			},
			"delete": func(t *rapid.T) {
				i := anyPolicy(t)
				must(f.acl.PolicyDelete(ids[i], nil))
				delete(m.keys, ids[i])
				ids = slices.Delete(ids, i, i+1)
			},
			"link to the token": func(t *rapid.T) {
				m.direct = []string{ids[anyPolicy(t)]}
				token.Policies = []*api.ACLLink{{ID: m.direct[0]}}
				got(f.acl.TokenUpdate(token, nil))
			},
			"link to the role": func(t *rapid.T) {
				m.byRole = []string{ids[anyPolicy(t)]}
				role.Policies = []*api.ACLLink{{ID: m.byRole[0]}}
				got(f.acl.RoleUpdate(role, nil))
			},
			"": func(t *rapid.T) {
				caller, readable := f.caller(token.SecretID), ""
				for _, key := range keys {
					if caller.Authorizer.Allows(acl.KeyRead.On(key)) != m.reads(key) {
						t.Fatalf("reading %s should be %v", key, m.reads(key))
					}
					readable += fmt.Sprint(m.reads(key))
				}
				if caller.Index < index || readable != seen && caller.Index == index {
					t.Fatalf("from %s to %s the index went from %d to %d", seen, readable, index, caller.Index)
				}
				seen, index = readable, caller.Index
			},
		})
	})
}

func BenchmarkResolve(b *testing.B) {
	f := start(b)
	var rules strings.Builder
	for n := range 300 {
		fmt.Fprintf(&rules, "key_prefix \"app-%d/\" { policy = \"read\" }\n", n)
	}
	f.policy("wide", rules.String())
	secret := f.token("wide").SecretID
	b.ReportAllocs()
	for b.Loop() {
		f.caller(secret)
	}
}
