package analysis

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"muster/internal/acl"
)

func TestDiffFindsWhatTryingEveryNameFinds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		dialect, allow := pick(t, acl.Consul, acl.Nomad), pick(t, false, true)
		shared := drawRules(t, dialect)
		before := compile(t, dialect, allow, strings.Join(append(shared, drawRule(t, dialect)), "\n"))
		after := compile(t, dialect, allow, strings.Join(append(shared, drawRule(t, dialect)), "\n"))
		changes, err := Diff(before, after)
		if err != nil {
			t.Fatal(err)
		}
		for _, c := range changes {
			for _, permission := range c.Permissions {
				need := acl.Need{Permission: permission, Name: c.Example.Name, Path: c.Example.Path, Sidecar: c.Example.Sidecar}
				if before.Allows(need) == c.Gained || after.Allows(need) != c.Gained {
					t.Fatalf("the example of %+v shows no such change", c)
				}
			}
		}
		for _, need := range questions[dialect] {
			was, is := before.Decide(need), after.Decide(need)
			if was.Allowed != is.Allowed && !slices.ContainsFunc(changes, func(c Change) bool {
				return c.Gained == is.Allowed && slices.Contains(c.Permissions, need.Permission) &&
					(need.Scope == acl.Tree || c.Old == Cite(was.Rule) && c.New == Cite(is.Rule))
			}) {
				t.Fatalf("%+v went from %v to %v, which is not in %+v", need, was.Allowed, is.Allowed, changes)
			}
		}
	})
}

func TestATranslationIsEqual(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		legacy := strings.NewReplacer("_prefix", "", "mesh", "keyring").Replace(strings.Join(drawRules(t, acl.Consul), "\n"))
		current, err := acl.Translate(legacy)
		changes, _ := Diff(compile(t, acl.Legacy, false, legacy), compile(t, acl.Consul, false, current))
		if err != nil || len(changes) > 0 {
			t.Fatalf("%v, %+v", err, changes)
		}
	})
}

func TestDiffSeesSidecarsAndParts(t *testing.T) {
	const web, submit = `service "web" { policy = "write" }`, `namespace "a" { capabilities = ["submit-job"] }`
	changes, _ := Diff(compile(t, acl.Consul, false, web), compile(t, acl.Consul, false, web+` service_prefix "" { policy = "deny" }`))
	if len(changes) != 1 || !changes[0].Example.Sidecar {
		t.Errorf("a deny that takes the sidecar away: %+v", changes)
	}
	changes, _ = Diff(compile(t, acl.Nomad, false, submit), compile(t, acl.Nomad, false, submit+` namespace "a" { capabilities = ["plan-job"] }`))
	if len(changes) != 0 {
		t.Errorf("a part of what is held: %+v", changes)
	}
}

func TestDiffTakesLargePoliciesAndRefusesTangledOnes(t *testing.T) {
	var large, tangled strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&large, "namespace \"team-%d-*\" { policy = \"read\" }\n", i)
	}
	for _, letter := range "abcdefghijklmnopqrstuvwxyz" {
		fmt.Fprintf(&tangled, "namespace \"*%c*\" { policy = \"read\" }\n", letter)
	}
	empty := compile(t, acl.Nomad, false, "")
	if changes, err := Diff(empty, compile(t, acl.Nomad, false, large.String()+`namespace "*-prod" { policy = "deny" }`)); err != nil || len(changes) != 1000 {
		t.Errorf("%d changes, %v", len(changes), err)
	}
	if _, err := Diff(empty, compile(t, acl.Nomad, false, tangled.String())); !errors.Is(err, ErrTooComplex) {
		t.Error(err)
	}
}
