package analysis

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"muster/internal/acl"
)

func drawUse(t *rapid.T, dialect acl.Dialect) acl.Need {
	if dialect == acl.Nomad {
		name, path := pick(t, "a", "b", "ab", "ba"), "a"+word(t, "ab/")
		return pick(t, acl.ReadJob.On(name), acl.SubmitJob.On(name), acl.SeeNamespace.On(name), acl.VariableRead.At(name, path), acl.VariableWrite.At(name, path),
			acl.ReadJob.Over(acl.Somewhere, ""), acl.ReadJob.Over(acl.Tree, ""), acl.Need{Permission: acl.VariableList, Name: name, Path: path, Scope: acl.Tree})
	}
	key, service := word(t, "ab/"), word(t, "ab-")
	return pick(t, acl.KeyRead.On(key), acl.KeyWrite.On(key), acl.KeyList.Over(acl.Stem, key), acl.KeyRead.Over(acl.Stem, key), acl.KeyWrite.Over(acl.Tree, key),
		acl.KeyRead.Over(acl.Somewhere, key), acl.ServiceRead.On(service), acl.ServiceWrite.Over(acl.AnyCase, service), acl.IntentionRead.On(service),
		acl.IntentionWrite.On(service), acl.ServiceWrite.On(service+acl.SidecarSuffix).AsSidecar(), acl.OperatorWrite.Need(), acl.MeshRead.Need())
}

func TestALearnedPolicyCoversTheUseAndNoMoreThanWasHeld(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		dialect, fold := pick(t, acl.Consul, acl.Nomad), pick(t, false, true)
		broad := map[acl.Dialect]string{
			acl.Consul: `key_prefix "" { policy = "write" } service_prefix "" { policy = "write" } operator = "write"`,
			acl.Nomad:  `namespace "*" { policy = "write" variables { path "*" { capabilities = ["read", "write"] } } }`,
		}
		held := compile(t, dialect, false, strings.Join(append(drawRules(t, dialect), pick(t, "", broad[dialect])), "\n"))
		var uses []acl.Need
		for range rapid.IntRange(1, 20).Draw(t, "uses") {
			uses = append(uses, drawUse(t, dialect))
		}
		learned, err := Learn(held, uses, fold)
		if err != nil {
			t.Fatal(err)
		}
		text := strings.Join(slices.Concat(learned.Consul, learned.Nomad), "\n")
		least := compile(t, dialect, false, text)
		for _, need := range uses {
			if held.Allows(need) && !least.Allows(need) {
				t.Fatalf("%+v is not covered by\n%s", need, text)
			}
		}
		for _, need := range questions[dialect] {
			if least.Allows(need) && !held.Allows(need) && (dialect == acl.Consul || len(learned.Wider) == 0) {
				t.Fatalf("%+v is gained by\n%s", need, text)
			}
		}
	})
}

func TestLearn(t *testing.T) {
	root := Set{Authorizer: acl.Unrestricted}
	siblings := []acl.Need{acl.KeyRead.On("app/1/name"), acl.KeyRead.On("app/2/name"), acl.KeyRead.On("app/3/name"), acl.KeyWrite.On("app/1/name")}
	for _, c := range []struct {
		held Set
		uses []acl.Need
		fold bool
		want string
	}{
		{root, siblings, false, `key "app/1/name" { policy = "write" }|key "app/2/name" { policy = "read" }|key "app/3/name" { policy = "read" }`},
		{root, siblings, true, `key_prefix "app/" { policy = "read" }|key "app/1/name" { policy = "write" }`},
		{root, []acl.Need{acl.KeyRead.On("a"), acl.KeyRead.On("b"), acl.KeyRead.On("\"\n${")}, true,
			`key "\"\n\u0024{" { policy = "read" }|key "a" { policy = "read" }|key "b" { policy = "read" }`},
		{compile(t, acl.Consul, false, `key_prefix "" { policy = "write" } key "a/secret" { policy = "deny" }`),
			[]acl.Need{acl.KeyRead.Over(acl.Stem, "a/"), acl.KeyRead.On("a/b"), acl.NodeRead.On("refused since")}, false,
			`key_prefix "a/" { policy = "read" }|key "a/secret" { policy = "deny" }`},
		{root, []acl.Need{acl.ServiceWrite.On("web"), acl.ServiceWrite.On("web-sidecar-proxy").AsSidecar()}, false, `service "web" { policy = "write" }`},
		{root, []acl.Need{acl.NomadNodeRead.Need(), acl.ReadJob.On("a"), acl.ReadJob.Over(acl.Somewhere, ""), acl.VariableRead.At("a", "x/y"), acl.ReadJob.On("b*")}, false,
			`namespace "a" { capabilities = ["read-job"], variables { path "x/y" { capabilities = ["read"] } } }|node { policy = "read" }`},
	} {
		learned, err := Learn(c.held, c.uses, c.fold)
		if got := strings.Join(slices.Concat(learned.Consul, learned.Nomad), "|"); got != c.want || err != nil {
			t.Errorf("%v:\n got %s, %v\nwant %s", c.uses, got, err, c.want)
		}
	}
}

func TestUnused(t *testing.T) {
	held := compile(t, acl.Consul, false, `key "a" { policy = "read" }
		key "b" { policy = "read" }
		key "c" { policy = "deny" }
		service "x" { policy = "read" }
		service "y" { policy = "read", intentions = "write" }`)
	var lines []int
	for _, c := range Unused(held, []acl.Need{acl.KeyRead.On("a"), acl.KeyWrite.On("b"), acl.IntentionRead.On("x")}) {
		lines = append(lines, c.Line)
	}
	if !slices.Equal(lines, []int{2, 5}) {
		t.Error(lines)
	}
}
