package acl

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// drawLimited returns a token's rules, its submitter's, the granted ones, and the token within that limit.
func drawLimited(t *rapid.T) (own, submitter, granted, limited *Authorizer) {
	allow := pick(t, true, false)
	draw := func(most int) *Authorizer {
		var policies []*Policy
		for _, s := range rapid.SliceOfN(rapid.Custom(consulSpec), 0, most).Draw(t, "rules") {
			policy, err := Parse(Source{}, Consul, s.text())
			if err != nil {
				t.Fatal(err)
			}
			policies = append(policies, policy)
		}
		return Compile(allow, policies...)
	}
	own, submitter, granted = draw(6), draw(6), draw(2)
	return own, submitter, granted, own.LimitedBy(submitter, "somebody", granted)
}

func drawLimitedNeed(t *rapid.T) Need {
	permission := pick(t, KeyRead, KeyList, KeyWrite, ServiceRead, ServiceWrite, IntentionRead, IntentionWrite, OperatorWrite, MeshRead, ACLRead)
	if !permission.Resource().Named() {
		return permission.Need()
	}
	return permission.Over(pick(t, One, One, Stem, Tree), word(t, "abA"))
}

func TestALimitedTokenNeverExceedsItsParts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		own, submitter, granted, limited := drawLimited(t)
		need := drawLimitedNeed(t)
		byRule := granted.Allows(need) && granted.Decide(need).Rule != nil
		if got, want := limited.Allows(need), own.Allows(need) && (submitter.Allows(need) || byRule); got != want {
			t.Fatalf("%v: got %v, want %v", need, got, want)
		}
		if own.Allows(need) && !limited.Allows(need) && !strings.Contains(limited.Explain(need).Because, "somebody") {
			t.Fatalf("%v: the submitter is not named in %q", need, limited.Explain(need).Because)
		}
	})
}

func TestAFlattenedLimitDecidesAlike(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		_, _, _, limited := drawLimited(t)
		text := limited.Flatten()
		policy, err := Parse(Source{}, Consul, text)
		if err != nil {
			t.Fatal(err)
		}
		flat, need := Compile(pick(t, true, false), policy), drawLimitedNeed(t)
		if need.Scope == Tree { // the limit asks one part for the whole tree, and the flat rules may piece it together
			need = need.Permission.On(need.Name + word(t, "abA"))
		}
		got, want := flat.Allows(need), limited.Allows(need)
		if mixesCases := strings.Contains(text, "A"); got && !want || want && !got && !mixesCases {
			t.Fatalf("%+v: got %v, want %v, from\n%s", need, got, want, text)
		}
	})
}
