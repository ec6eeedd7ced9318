package acl

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestASharedKeywordMeansWhatItsPolicyOrBlockSays(t *testing.T) {
	const (
		consuls = `node "a" { policy = "read" } agent "a" { policy = "read" } operator = "read"`
		nomads  = `node { policy = "read" } agent { policy = "read" } operator { policy = "read" }`
	)
	needs := map[Dialect][]Need{
		Consul: {NodeRead.On("a"), AgentRead.On("a"), OperatorRead.Need(), MeshRead.Need()},
		Nomad:  {NomadNodeRead.Need(), NomadAgentRead.Need(), NomadOperatorRead.Need()},
	}
	for _, c := range []struct {
		dialect       Dialect
		text          string
		consul, nomad bool
	}{
		{Consul, consuls, true, false},
		{Nomad, nomads, false, true},
		{Consul, "nomad { " + nomads + " }", false, true},
		{Nomad, "consul { " + consuls + " }", true, false},
		{Consul, consuls + " nomad { " + nomads + " }", true, true},
		{Nomad, "\ufeffConsul {\r\n" + consuls + "\r\n}\r\nNOMAD { " + nomads + " } # both", true, true},
		{Consul, `{"nomad": [{"node": {"policy": "read"}}, {"agent": [{"policy": "read"}], "operator": {"policy": "read"}}], "consul": null}`, false, true},
	} {
		a := mustCompile(t, c.dialect, c.text)
		for language, want := range map[Dialect]bool{Consul: c.consul, Nomad: c.nomad} {
			for _, need := range needs[language] {
				if a.Allows(need) != want {
					t.Errorf("%s as %s: %v is not %v", c.text, c.dialect, need, want)
				}
			}
		}
	}
}

func TestRulesInTheWrongPlaceAreRefused(t *testing.T) {
	for _, c := range []struct {
		source     Source
		dialect    Dialect
		text, want string
	}{
		{Source{}, Consul, "\nnode { policy = \"read\" }", "line 2: this node rule is in Nomad's form, and the policy is of Consul's API: put the rule inside nomad { ... }"},
		{Source{}, Nomad, `operator = "read"`, "put the rule inside consul { ... }"},
		{Source{}, Nomad, `nomad { key "a" { policy = "read" } }`, "move it out of the nomad block"},
		{Source{}, Nomad, `consul { consul { } }`, "unknown rule"},
		{Source{}, Nomad, `consul { namespace_prefix "" { } }`, "not supported"},
		{Source{}, Nomad, `consul = "read"`, "expected a block"},
		{Source{}, Legacy, `nomad { }`, "unknown rule"},
		{Source{NomadOnly: true}, Nomad, `acl = "write"`, "neither the anonymous policy nor one bound to a job"},
		{Source{NomadOnly: true}, Nomad, `consul { operator = "write" }`, "neither the anonymous policy nor one bound to a job"},
		{Source{Foreign: true}, Consul, `namespace "a" { policy = "write" }`, "not supported"},
		{Source{Foreign: true}, Nomad, `acl = "write"`, "unknown rule"},
	} {
		if _, err := Parse(c.source, c.dialect, c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("Parse(%q) as %s = %v, want %s", c.text, c.dialect, err, c.want)
		}
	}
}

// Feature level 1 reads a policy in its API's own language alone, as a Foreign one is read.
func TestAPolicyIsMixedExactlyIfItsOwnLanguageCannotReadIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := drawDocument(t, "p", pick(t, Consul, Nomad))
		text := d.text(t)
		policy, err := Parse(d.source, d.dialect, text)
		if err != nil {
			t.Fatal(err)
		}
		alone, err := Parse(Source{Foreign: true}, d.dialect, text)
		if (err != nil) != (policy.Mixed > 0) {
			t.Fatalf("%s is mixed from line %d, and its own language gives %v", text, policy.Mixed, err)
		}
		if need := anyNeed(t); err == nil && Compile(false, alone).Allows(need) != Compile(false, policy).Allows(need) {
			t.Fatalf("%s changed its meaning for %v", text, need)
		}
	})
}

// apart compiles a policy as an agent at feature level 1 is given it.
func apart(policy *Policy) (*Authorizer, error) {
	var parts []*Policy
	for _, language := range []Dialect{Consul, Nomad} {
		for _, text := range policy.TextsIn(language) {
			part, err := Parse(Source{Foreign: true}, language, text)
			if err != nil {
				return nil, err
			}
			parts = append(parts, part)
		}
	}
	return Compile(false, parts...), nil
}

func TestAPolicysLanguagesDecideTheSameApart(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := drawDocument(t, "p", pick(t, Consul, Nomad))
		if d.dialect == Legacy { // it is never mixed
			return
		}
		text := d.text(t)
		policy, err := Parse(d.source, d.dialect, text)
		if err != nil {
			t.Fatal(err)
		}
		parts, err := apart(policy)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		for range 20 {
			need := anyNeed(t)
			got, want := parts.Decide(need), Compile(false, policy).Decide(need)
			if got.Allowed != want.Allowed || want.Rule != nil && want.Rule.Resource != NomadVariables && got.Rule.Line != want.Rule.Line {
				t.Fatalf("%s: %v is %+v apart, and %+v together", text, need, got, want)
			}
		}
	})
}

func TestAPolicyThatGrowsPastTheLimitApartIsCutUp(t *testing.T) {
	name := strings.Repeat("\u00ad", MaxPolicySize/20) // Quote makes it three times as long
	text := `namespace "a" { policy = "read" }`
	for _, stem := range []string{"a", "b", "c", "d", "e"} {
		text += "\nkey \"" + stem + name + "\" { policy = \"read\" }"
	}
	policy, err := Parse(Source{}, Nomad, text)
	if err != nil {
		t.Fatal(err)
	}
	parts, err := apart(policy)
	if err != nil || len(policy.TextsIn(Consul)) != 2 || !parts.Allows(KeyRead.On("a"+name), KeyRead.On("e"+name), ReadJob.On("a")) {
		t.Errorf("%d texts lost a rule, or gave %v", len(policy.TextsIn(Consul)), err)
	}
}
