package acl

import (
	"testing"

	"pgregory.net/rapid"
)

func TestBeyondMissesNoName(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		draw := func() *Authorizer {
			d := drawDocument(t, "p", Consul)
			policy, err := Parse(d.source, d.dialect, d.text(t))
			if err != nil {
				t.Fatal(err)
			}
			return Compile(pick(t, false, true), policy)
		}
		a, other := draw(), draw()
		for range 20 {
			asked := anyNeed(t)
			if asked.Permission.Resource().IsNomad() {
				continue
			}
			need := asked.Permission.On(asked.Name)
			found, beyond := a.AllowsMoreThan(other, need.Permission)
			if !beyond && a.Allows(need) && !other.Allows(need) {
				t.Fatalf("%v was missed", need)
			}
			if beyond && (!a.Allows(found) || other.Allows(found)) {
				t.Fatalf("%v is no difference", found)
			}
		}
	})
}
