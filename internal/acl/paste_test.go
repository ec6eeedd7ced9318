package acl

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"muster/internal/lib/hcltree"
)

// A document is one source of a random token's rules.
type document struct {
	source  Source
	dialect Dialect
	json    bool
	specs   []spec
	others  []string // rules that deny nothing, as the document spells them
	pasted  []string
}

// sharedRules are those whose keyword both languages have.
var sharedRules = map[Dialect][]string{
	Consul: {`node "a" { policy = "read" }`, `agent "a" { policy = "read" }`, `operator = "read"`},
	Nomad:  {`node { policy = "read" }`, `agent { policy = "read" }`, `operator { policy = "read" }`},
}

func drawDocument(t *rapid.T, name string, dialect Dialect) *document {
	d := &document{source: Source{Kind: PolicyKind, Name: name}, dialect: dialect, json: pick(t, false, true)}
	languages := pick(t, []Dialect{dialect}, []Dialect{dialect, dialect.other()})
	switch kind := pick(t, "", "", "", "fixed", "limited"); {
	case kind == "fixed" && dialect == Consul:
		d.source.Builtin = true
		return d
	case kind == "limited" && dialect == Consul:
		d.source.Kind, d.dialect, languages = "legacy token", Legacy, []Dialect{Consul}
	case kind == "limited":
		d.source.NomadOnly, languages = true, []Dialect{Nomad}
	}
	for range rapid.IntRange(0, 6).Draw(t, "rules") {
		switch language := pick(t, languages...); {
		case pick(t, false, false, true):
			rule := pick(t, sharedRules[language]...)
			if language != dialect {
				rule = fmt.Sprintf("%s { %s }", language, rule)
			}
			d.others = append(d.others, rule)
		case language == Nomad:
			d.specs = append(d.specs, nomadSpec(t))
		default:
			s := consulSpec(t)
			if d.dialect == Legacy {
				s.prefix = false
			}
			if d.dialect != Legacy || s.keyword != "mesh" {
				d.specs = append(d.specs, s)
			}
		}
	}
	return d
}

// text writes the document, with the fixes pasted where the manual says.
func (d *document) text(t *rapid.T) string {
	lines := slices.Clone(d.others)
	for _, s := range d.specs {
		if s.keyword == "operator" && d.dialect == Nomad {
			lines = append(lines, "consul { "+s.text()+" }")
		} else {
			lines = append(lines, s.text())
		}
	}
	if !d.json {
		return strings.Join(append(lines, d.pasted...), "\n")
	}
	var members []string
	for _, line := range lines {
		tree, err := hcltree.Parse([]byte(line))
		if err != nil {
			t.Fatal(err)
		}
		object, _ := json.Marshal(plain(tree))
		members = append(members, string(object[1:len(object)-1]))
	}
	text := "{" + strings.Join(members, ",\n") + "}"
	for _, fix := range d.pasted {
		text = "{" + fix + text[1:]
	}
	return text
}

// plain returns v for encoding/json, with each block in a list, as converters from HCL write it.
func plain(v *hcltree.Value) any {
	switch v.Kind {
	case hcltree.Object:
		members := map[string]any{}
		for _, field := range v.Fields {
			if field.Value.Kind != hcltree.Object {
				members[field.Name] = plain(field.Value)
				continue
			}
			blocks, _ := members[field.Name].([]any)
			members[field.Name] = append(blocks, plain(field.Value))
		}
		return members
	case hcltree.List:
		items := []any{}
		for _, item := range v.Items {
			items = append(items, plain(item))
		}
		return items
	}
	return v.Text
}

// lift turns a deny that a fix names into a grant.
func (d *document) lift(rule *Rule, access Access) {
	granting := func(capabilities []string) []string {
		return append(slices.DeleteFunc(slices.Clone(capabilities), func(c string) bool { return c == deny }), string(access))
	}
	for i := range d.specs {
		s := &d.specs[i]
		named := s.keyword == rule.Resource.keyword() && s.name == rule.Name
		sameMatch := d.dialect == Legacy || s.prefix == (rule.Match == Prefix)
		switch {
		case rule.Resource == NomadVariables:
			for j, path := range s.paths {
				if path.name == rule.Name {
					s.paths[j].capabilities = granting(path.capabilities)
				}
			}
		case rule.Resource == NomadNamespace && named:
			s.capabilities = []string{"read-job", "submit-job"}
		case rule.Resource == Intention && named && sameMatch && s.intentions == deny:
			s.intentions = string(access)
		case rule.Resource != Intention && named && sameMatch && s.level == deny:
			s.level = string(access)
		}
	}
}

func compileAll(t *rapid.T, api Dialect, documents []*document) *Authorizer {
	policies := []*Policy{}
	for _, d := range documents {
		policy, err := Parse(d.source, d.dialect, d.text(t))
		if err != nil {
			t.Fatalf("%s: %v", d.text(t), err)
		}
		policies = append(policies, policy)
	}
	if len(policies) == 0 {
		policies = append(policies, Empty(api))
	}
	return Compile(false, policies...)
}

func anyNeed(t *rapid.T) Need {
	pieces := rapid.SampledFrom([]string{`"`, `\`, "${", "}", ",", "\n", "\xff", "\x00", "é", "\U000e0001", "ACL not found"})
	odd := strings.Join(rapid.SliceOfN(pieces, 1, 4).Draw(t, "name"), "")
	return pick(t, consulNeed(t), consulNeed(t), nomadNeed(t), KeyWrite.On(odd), VariableWrite.At("a", odd), pick(t,
		NodeWrite.On("a"), AgentWrite.On("a"), OperatorWrite.Need(), KeyringRead.Need(), NodeRead.Over(Tree, ""), ServiceRead.Anywhere(),
		NomadNodeWrite.Need(), NomadAgentWrite.Need(), NomadOperatorWrite.Need(), SnapshotSave.Need(), NodePoolRead.On("a"), MountReadOnly.On("a"),
		SeeNamespace.On("a"), ServiceWrite.On("a"+SidecarSuffix).AsSidecar()))
}

var (
	placeNamed = regexp.MustCompile(`^(?:policy|legacy token) "(\d)"`)
	addedPart  = regexp.MustCompile(`^(?:change .* beat that deny\)(?:, and add |$))?(.*)$`)
)

// The test follows the two lines that an operator reads, and nothing else of the fix but the denies that it names.
func TestEveryFixCanBePastedIntoThePolicyThatItNames(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		api := pick(t, Consul, Nomad)
		var documents []*document
		for i := range rapid.IntRange(0, 3).Draw(t, "policies") {
			documents = append(documents, drawDocument(t, fmt.Sprint(i), api))
		}
		before, need := compileAll(t, api, documents), anyNeed(t)
		if before.Allows(need) {
			return
		}
		fix := before.Explain(need).Fix
		if len(fix.Add) > maxFixParts {
			t.Skip("the refusal says that another will follow")
		}
		for _, rule := range fix.Change {
			documents[rule.Policy.Source.Name[0]-'0'].lift(rule, fix.Access)
		}
		rules, place := addedPart.FindStringSubmatch(fix.String())[1], fix.Where()
		switch named := placeNamed.FindStringSubmatch(place); {
		case rules == "":
		case named != nil:
			d := documents[named[1][0]-'0']
			if d.source.Builtin || d.json != strings.Contains(place, "after its opening brace") {
				t.Fatalf("%s cannot be added to %s", rules, place)
			}
			d.pasted = append(d.pasted, rules)
		case strings.HasPrefix(place, "a new policy"), strings.HasPrefix(place, "the policy of a token"):
			documents = append(documents, &document{source: Source{Kind: PolicyKind}, dialect: api, pasted: []string{rules}})
		default:
			t.Fatalf("%s has the place %q", rules, place)
		}
		after := compileAll(t, api, documents)
		if !after.Allows(need) || strings.Contains(rules, "ACL not found") {
			t.Fatalf("%v is still refused after %s in %s", need, fix, place)
		}
		for range 10 {
			other := anyNeed(t)
			if other.Permission.Resource().Language() != need.Permission.Resource().Language() && before.Allows(other) != after.Allows(other) {
				t.Fatalf("the fix for %v, %s, changes %v", need, fix, other)
			}
		}
	})
}

func TestAFixGoesIntoAPolicyThatCanTakeIt(t *testing.T) {
	parse := func(source Source, dialect Dialect, text string) *Policy {
		policy, err := Parse(source, dialect, text)
		if err != nil {
			t.Fatal(err)
		}
		return policy
	}
	keys := parse(Source{Kind: PolicyKind, Name: "keys"}, Consul, `key_prefix "" { policy = "read" }`)
	jobs := parse(Source{Kind: PolicyKind, Name: "jobs"}, Nomad, `{"namespace": {"a": {"policy": "read"}}}`)
	builtin := parse(Source{Kind: PolicyKind, Name: "all", Builtin: true}, Consul, `key_prefix "" { policy = "read" }`)
	for _, c := range []struct {
		held        []*Policy
		need        Need
		rule, place string
	}{
		{[]*Policy{builtin, keys}, KeyWrite.On("a"), `key "a" { policy = "write" }`, `policy "keys"`},
		{[]*Policy{builtin}, KeyWrite.On("a"), `key "a" { policy = "write" }`, "a new policy for the token"},
		{[]*Policy{keys}, NomadNodeRead.Need(), `nomad { node { policy = "read" } }`, `policy "keys" of Consul's API`},
		{[]*Policy{jobs}, OperatorRead.Need(), `"consul": {"operator": "read"},`, `policy "jobs" of Nomad's API, after its opening brace`},
		{[]*Policy{Empty(Nomad)}, NodeRead.On("a"), `consul { node "a" { policy = "read" } }`, "a new policy for the token"},
	} {
		if fix := Compile(false, c.held...).Explain(c.need).Fix; fix.String() != c.rule || fix.Where() != c.place {
			t.Errorf("%v: got %s in %s, want %s in %s", c.need, fix, fix.Where(), c.rule, c.place)
		}
	}
}
