package acl

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// deniesTwice finds a rule that no single edit changes, and which is left to the user.
var deniesTwice = regexp.MustCompile(`"deny"[^{}]*"deny"`)

func TestAnAmendedPolicyAllowsTheNeedAndTakesNothingAway(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := drawDocument(t, "edited", pick(t, Consul, Nomad))
		text := strings.ReplaceAll(d.text(t), "\n", pick(t, "\n", "\r\n"))
		parse := func() (*Policy, *Authorizer) {
			p, err := Parse(d.source, d.dialect, text)
			if err != nil {
				t.Fatalf("%q: %v", text, err)
			}
			return p, Compile(false, p)
		}
		need := anyNeed(t)
		p, before := parse()
		if !p.CanTake(need) {
			return
		}
		after := before
		for round := 0; !after.Allows(need); round++ {
			amended, err := after.Amend(p, text, need)
			if err != nil && deniesTwice.MatchString(text) {
				return
			}
			if err != nil || round == 3 {
				t.Fatalf("round %d for %v in %q: %v", round, need, text, err)
			}
			text = amended
			p, after = parse()
		}
		others := rapid.SliceOfN(rapid.Custom(anyNeed), 20, 20).Draw(t, "others")
		if at := slices.IndexFunc(others, func(other Need) bool { return before.Allows(other) && !after.Allows(other) }); at >= 0 {
			t.Fatalf("%q, amended for %v, no longer allows %v", text, need, others[at])
		}
	})
}
