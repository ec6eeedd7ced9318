package acl

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func sidecarWorld(t *rapid.T) world {
	w := world{dialect: Consul, allow: pick(t, false, false, true)}
	for range rapid.IntRange(0, 5).Draw(t, "rules") {
		w.specs = append(w.specs, spec{
			keyword: "service", prefix: pick(t, false, true), level: pick(t, "read", "write", "write", "deny"),
			name: pick(t, "", "w", "web", "web", "WEB", "web-", "web-sidecar-proxy", "WEB-sidecar-proxy", "db"),
		})
	}
	return w
}

func sidecarNeed(t *rapid.T) Need {
	const name = "web" + SidecarSuffix
	return pick(t, ServiceRead.OnStored(name), ServiceWrite.OnStored(name), ServiceWrite.Over(AnyCase, name)).AsSidecar()
}

// slowSidecar is the rule as the manual words it.
func (w world) slowSidecar(need Need) bool {
	denied := slices.ContainsFunc(w.specs, func(s spec) bool {
		name := strings.ToLower(s.name)
		return s.level == "deny" && (name == need.Name || s.prefix && strings.HasPrefix(need.Name, name))
	})
	exact := slices.ContainsFunc(w.specs, func(s spec) bool { return !s.prefix && s.name == "web" })
	return w.slow(need.Permission.Over(need.Scope, need.Name)) || exact && w.slow(need.Permission.On("web")) && !denied
}

func TestASidecarIsAuthorisedByItsNameOrByAnExactRuleForItsService(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, need := sidecarWorld(t), sidecarNeed(t)
		a := w.compile(t)
		if got, want := a.Allows(need), w.slowSidecar(need); got != want {
			t.Fatalf("%+v under %+v: got %v, want %v", need, w.specs, got, want)
		}
		if a.Allows(need) {
			return
		}
		fix := a.Explain(need).Fix
		if !w.mended(fix).compile(t, strings.Join(fix.Add, "\n")).Allows(need) {
			t.Fatalf("%+v under %+v: %s does not allow it", need, w.specs, fix)
		}
	})
}

func TestAClearanceByNameCoversASidecarButNotTheReverse(t *testing.T) {
	byName := ServiceWrite.Over(AnyCase, "web"+SidecarSuffix)
	namesake := Need{Permission: ServiceWrite, Name: byName.Name, Scope: AnyCase, Stored: true}
	if err := (Clearance{Needs: []Need{byName}}).Cover(byName.AsSidecar(), namesake); err != nil {
		t.Error(err)
	}
	err := Clearance{Needs: []Need{byName.AsSidecar()}}.Cover(byName, namesake)
	if unchecked, ok := errors.AsType[*UncheckedError](err); !ok || len(unchecked.Needs) != 2 {
		t.Errorf("got %v", err)
	}
}
