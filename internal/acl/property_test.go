package acl

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// TestMain fixes the seed and the number of cases; -rapid.seed and -rapid.checks override them.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "3000")
	os.Exit(m.Run())
}

// A spec is a rule as the tests write it, independent of the parser's output.
type spec struct {
	keyword, name     string
	prefix            bool
	level, intentions string   // Consul
	capabilities      []string // Nomad
	paths             []spec
}

func (s spec) text() string {
	list := func(words []string) string { return strings.Join(strings.Fields(fmt.Sprintf("%q", words)), ",") }
	switch {
	case s.keyword == "namespace":
		paths := ""
		for _, p := range s.paths {
			paths += fmt.Sprintf("path %q { capabilities = %s } ", p.name, list(p.capabilities))
		}
		return fmt.Sprintf("namespace %q { capabilities = %s variables { %s } }", s.name, list(s.capabilities), paths)
	case !Resource(s.keyword).Named():
		return fmt.Sprintf("%s = %q", s.keyword, s.level)
	case s.prefix:
		s.keyword += "_prefix"
	}
	if s.intentions != "" {
		return fmt.Sprintf("%s %q { policy = %q intentions = %q }", s.keyword, s.name, s.level, s.intentions)
	}
	return fmt.Sprintf("%s %q { policy = %q }", s.keyword, s.name, s.level)
}

func pick[T any](t *rapid.T, from ...T) T { return rapid.SampledFrom(from).Draw(t, "") }

func word(t *rapid.T, letters string) string {
	return rapid.StringOfN(rapid.RuneFrom([]rune(letters)), 0, 3, -1).Draw(t, "name")
}

func consulSpec(t *rapid.T) spec {
	s := spec{keyword: pick(t, "key", "key", "service", "service", "operator", "mesh", "acl"), level: pick(t, "read", "write", "deny")}
	switch s.keyword {
	case "key":
		s.level = pick(t, s.level, s.level, "list")
	case "service":
		s.intentions = pick(t, "", "", "read", "write", "deny")
	default:
		return s
	}
	s.name, s.prefix = word(t, "abA"), pick(t, true, false)
	return s
}

func nomadSpec(t *rapid.T) spec {
	some := func(words ...string) []string {
		return rapid.SliceOfN(rapid.SampledFrom(words), 0, 2).Draw(t, "capabilities")
	}
	s := spec{keyword: "namespace", name: word(t, "ab*"), capabilities: some("read-job", "submit-job", "list-jobs", "deny")}
	for range pick(t, 0, 1, 2) {
		s.paths = append(s.paths, spec{name: word(t, "ab*"), capabilities: some("write", "destroy", "list", "deny")})
	}
	return s
}

func consulNeed(t *rapid.T) Need {
	name := word(t, "abA")
	return pick(t, KeyRead.On(name), KeyList.On(name), KeyWrite.On(name), KeyWrite.Over(Tree, name),
		ServiceRead.On(name), ServiceWrite.On(name), ServiceWrite.Over(AnyCase, name), IntentionRead.On(name), IntentionWrite.On(name),
		OperatorRead.Need(), OperatorWrite.Need(), MeshRead.Need(), MeshWrite.Need(), ACLRead.Need())
}

func nomadNeed(t *rapid.T) Need {
	if pick(t, true, false) {
		return NomadNamespace.To(pick[Access](t, "read-job", "submit-job")).On(word(t, "ab"))
	}
	return Need{Permission: NomadVariables.To(pick(t, Write, List)), Name: word(t, "ab"), Path: word(t, "ab")}
}

// A world is a random token. Spec i is line i+1 of its policy.
type world struct {
	dialect Dialect
	allow   bool
	specs   []spec
	need    func(*rapid.T) Need
}

func drawWorld(t *rapid.T) world {
	w, rule := world{dialect: Consul, allow: pick(t, false, true), need: consulNeed}, consulSpec
	if pick(t, false, false, true) {
		w.dialect, w.need, rule = Nomad, nomadNeed, nomadSpec
	}
	for range rapid.IntRange(0, 10).Draw(t, "rules") {
		w.specs = append(w.specs, rule(t))
	}
	return w
}

func (w world) compile(t *rapid.T, extra ...string) *Authorizer {
	var lines []string
	for _, s := range w.specs {
		lines = append(lines, s.text())
	}
	var policies []*Policy
	for _, text := range append(extra, strings.Join(lines, "\n")) {
		policy, err := Parse(Source{Kind: PolicyKind, Name: "p"}, w.dialect, text)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		policies = append(policies, policy)
	}
	return Compile(w.allow, policies...)
}

// best returns the specs with the highest score; a negative score is no match.
func best(specs []spec, score func(spec) int) (winners []spec) {
	top := 0
	for _, s := range specs {
		if n := score(s); n > top {
			top, winners = n, []spec{s}
		} else if n == top {
			winners = append(winners, s)
		}
	}
	return winners
}

func (w world) slowConsul(keyword, name string, access Access, intention bool, spell func(string) string) (allowed, matched bool) {
	winners := best(w.specs, func(s spec) int {
		switch {
		case s.keyword == keyword && !s.prefix && spell(s.name) == spell(name):
			return 100
		case s.keyword == keyword && s.prefix && strings.HasPrefix(spell(name), spell(s.name)):
			return len(s.name)
		}
		return -1
	})
	order := []string{"", "read", "list", "write", "deny"}
	level, stated := 0, 0
	for _, s := range winners {
		level, stated = max(level, slices.Index(order, s.level)), max(stated, slices.Index(order, s.intentions))
	}
	if intention && stated > 0 {
		level = stated
	} else if intention && order[level] == "write" {
		level = 1
	}
	if level == 0 {
		return w.allow && keyword != "acl", false
	}
	return order[level] != "deny" && level >= slices.Index(order, string(access)), true
}

func globRank(pattern, name string) int {
	if pattern == name {
		return 1000
	}
	if !regexp.MustCompile("^" + strings.ReplaceAll(pattern, "*", ".*") + "$").MatchString(name) {
		return -1
	}
	return len(strings.ReplaceAll(pattern, "*", ""))
}

func slowGlob(specs []spec, name string) (capabilities []string) {
	winners := best(specs, func(s spec) int { return globRank(s.name, name) })
	slices.SortFunc(winners, func(a, b spec) int { return strings.Compare(b.name, a.name) })
	for _, s := range winners {
		if s.name == winners[0].name {
			capabilities = append(capabilities, s.capabilities...)
		}
	}
	return capabilities
}

// slowVariable ranks every pair of a namespace rule and a path in it.
func slowVariable(specs []spec, need Need) []string {
	var pairs []spec
	for _, s := range specs {
		for _, path := range s.paths {
			pairs = append(pairs, spec{name: s.name + "!" + path.name, capabilities: path.capabilities})
		}
	}
	return slowGlob(pairs, need.Name+"!"+need.Path)
}

// slow decides by scanning every rule.
func (w world) slow(need Need) bool {
	resource, access := need.Permission.Split()
	if w.dialect == Nomad {
		held := slowGlob(w.specs, need.Name)
		if resource == NomadVariables && !slices.Contains(held, "deny") {
			held = slowVariable(w.specs, need)
		}
		return slices.Contains(held, string(access)) && !slices.Contains(held, "deny")
	}
	allowed, matched := w.slowConsul(resource.keyword(), need.Name, access, resource == Intention, asWritten)
	switch {
	case resource == Mesh && !matched:
		return w.slow(Operator.To(access).Need())
	case need.Scope == AnyCase:
		folded, matched := w.slowConsul("service", need.Name, access, false, strings.ToLower)
		return allowed && (folded || !matched)
	case need.Scope == Tree: // no rule has a z, so adding one reaches the prefix rules
		allowed = allowed && w.slow(need.Permission.On(need.Name+"z"))
		for _, s := range w.specs {
			if strings.HasPrefix(s.name, need.Name) {
				allowed = allowed && w.slow(need.Permission.On(s.name)) && w.slow(need.Permission.On(s.name+"z"))
			}
		}
	}
	return allowed
}

func TestMatchersAgreeWithAScanOfAllRules(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		a := w.compile(t)
		for range 10 {
			need := w.need(t)
			if need.Scope == Tree && slices.ContainsFunc(w.specs, func(s spec) bool { return !s.prefix && s.level == "write" && s.keyword == "key" }) {
				// A recursive delete also heeds prefix rules that exact rules hide, so it may be stricter.
				if a.Allows(need) && !w.slow(need) {
					t.Fatalf("%v allowed over a name that is not", need)
				}
			} else if got, want := a.Allows(need), w.slow(need); got != want {
				t.Fatalf("%v (scope %d): got %v, want %v", need, need.Scope, got, want)
			}
		}
	})
}

// mended returns w with the denies that fix names turned into grants.
func (w world) mended(fix Fix) world {
	w.specs = slices.Clone(w.specs)
	for _, rule := range fix.Change {
		s := &w.specs[rule.Line-1]
		switch rule.Resource {
		case Intention:
			s.intentions = string(fix.Access)
		case NomadNamespace:
			s.capabilities = []string{"read-job", "submit-job"}
		case NomadVariables:
			s.paths = slices.Clone(s.paths)
			for i := range s.paths {
				if s.paths[i].name == rule.Name {
					s.paths[i].capabilities = []string{string(fix.Access)}
				}
			}
		default:
			s.level = string(fix.Access)
		}
	}
	return w
}

func TestTheOfferedFixAllowsTheRequestAndTakesNothingAway(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		before, need := w.compile(t), w.need(t)
		if before.Allows(need) {
			return
		}
		fix := before.Explain(need).Fix
		after := w.mended(fix).compile(t, fix.Add...)
		if !after.Allows(need) {
			t.Fatalf("%v is still refused after: %v", need, fix)
		}
		for range 30 {
			other := w.need(t)
			if other.Scope == AnyCase { // by design, a rule for one spelling binds them all
				continue
			}
			if before.Allows(other) && !after.Allows(other) {
				t.Fatalf("the fix for %v, %v, takes away %v", need, fix, other)
			}
			narrow := need.Scope == One && other.Scope == One && other.Name != need.Name
			if narrow && !before.Allows(other) && after.Allows(other) {
				t.Fatalf("the fix for %v, %v, also grants %v", need, fix, other)
			}
		}
	})
}

func TestAnyNameSurvivesTheOfferedRule(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{`"`, `\`, "${", "}", "\n", "\xff", "\x00", "ACL not found"}))
		need := KeyWrite.On(strings.Join(rapid.SliceOf(pieces).Draw(t, "name"), ""))
		rule := Grant(need)
		if strings.Contains(rule, "\n") || strings.Contains(rule, "ACL not found") {
			t.Fatalf("unsafe rule %s", rule)
		}
		a := world{dialect: Consul}.compile(t, rule)
		if !a.Allows(need) || a.Allows(KeyRead.On(need.Name+"x")) || a.Allows(OperatorRead.Need()) {
			t.Fatalf("%s does not mean %q", rule, need.Name)
		}
	})
}

func TestTranslationKeepsEveryDecision(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var text string
		for range rapid.IntRange(0, 8).Draw(t, "rules") {
			if s := consulSpec(t); s.keyword != "mesh" {
				s.prefix = false
				text += s.text() + "\n"
			}
		}
		translated, err := Translate(text)
		if err != nil {
			t.Fatal(err)
		}
		old, current := world{dialect: Legacy}.compile(t, text), world{dialect: Consul}.compile(t, translated)
		for range 10 {
			if need := consulNeed(t); old.Allows(need) != current.Allows(need) {
				t.Fatalf("%v differs between\n%s and\n%s", need, text, translated)
			}
		}
	})
}
