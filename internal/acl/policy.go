package acl

import (
	"fmt"
	"slices"
	"strings"

	"muster/internal/lib/hcltree"
)

// MaxPolicySize is the longest policy text, in bytes, that Parse accepts.
const MaxPolicySize = 1 << 20

// maxWarnings bounds Policy.Warnings, which travel in reply headers.
const maxWarnings = 16

// A Dialect is a language that policies are written in. A policy of the dialect Consul or Nomad may hold the other's rules too.
type Dialect string

// The dialects.
const (
	Consul Dialect = "consul"
	Legacy Dialect = "legacy" // Consul before 1.4, where every named rule is a prefix rule
	Nomad  Dialect = "nomad"
)

// A Source says where rules came from, in the words of an explanation.
type Source struct {
	Kind string // "policy", "service identity", "legacy token", ...
	Name string
	// Builtin marks a policy whose rules nobody can change.
	Builtin bool `json:",omitempty"`
	// NomadOnly marks a policy for callers that have no token to use on Consul's API. It may hold no rule of Consul's.
	NomadOnly bool `json:",omitempty"`
	// Foreign marks a policy that Consul or Nomad itself stores. Neither gives the other's rules any effect, so it may hold none.
	Foreign bool `json:",omitempty"`
}

// PolicyKind is the Kind of a stored policy, and of one in a file.
const PolicyKind = "policy"

func (s Source) String() string {
	if s.Name == "" { // a legacy token need have none
		return s.Kind
	}
	return s.Kind + " " + Quote(s.Name)
}

// A Policy is a parsed set of rules. It is never modified after Parse.
type Policy struct {
	Source   Source
	Dialect  Dialect
	Rules    []*Rule
	Warnings []string // what is harmless but has no effect or is repeated, each with its line
	// Mixed is the line of the first rule or block that the dialect's own language lacks, or 0.
	Mixed int
	JSON  bool // the text is JSON, not HCL

	blank bool // the text has no field
}

// Empty returns a policy with no rules. Compiling it tells an Authorizer the dialect for its fixes.
func Empty(dialect Dialect) *Policy { return &Policy{Dialect: dialect, blank: true} }

// Renamed returns a copy of a Consul policy with name in place of placeholder. Neither may need escaping.
func (p *Policy) Renamed(source Source, placeholder, name string) *Policy {
	renamed := &Policy{Source: source, Dialect: p.Dialect, Rules: make([]*Rule, len(p.Rules))}
	rules := make([]Rule, len(p.Rules)) // one allocation for all
	for i, rule := range p.Rules {
		rules[i] = *rule
		rules[i].Policy = renamed
		rules[i].Name = strings.ReplaceAll(rule.Name, placeholder, name)
		rules[i].Text = strings.ReplaceAll(rule.Text, placeholder, name)
		renamed.Rules[i] = &rules[i]
	}
	return renamed
}

// A Match is how a rule's name selects things.
type Match uint8

// The ways to match. A rule for a resource without names is Exact on "".
const (
	Exact Match = iota
	Prefix
	Glob
)

// A Rule grants or denies access to the things that its name selects.
type Rule struct {
	Policy   *Policy
	Line     int
	Resource Resource
	Match    Match
	Name     string
	Deny     bool
	Grants   []Access // all that the rule grants, implied accesses included
	Paths    []*Rule  // the variable rules inside a Nomad namespace rule
	Text     string   // the rule on one line of HCL, as its policy must spell it

	implied bool // an intention rule that follows from a service rule's policy
}

// Head returns the rule without its body: key_prefix "app/".
func (r *Rule) Head() string {
	keyword := r.Resource.keyword()
	switch {
	case !r.Resource.Named():
		return keyword
	case r.Resource == NomadVariables:
		keyword = "path"
	case r.Match == Prefix && r.Policy.Dialect != Legacy:
		keyword += "_prefix"
	}
	return keyword + " " + Quote(r.Name)
}

// String locates the rule: policy "app" line 3, key_prefix "app/".
func (r *Rule) String() string {
	return fmt.Sprintf("%s line %d, %s", r.Policy.Source, r.Line, r.Head())
}

// Parse reads a policy in HCL or JSON. Text that does not parse whole is
// refused with its line.
func Parse(source Source, dialect Dialect, text string) (*Policy, error) {
	if len(text) > MaxPolicySize {
		return nil, fmt.Errorf("rules are %d bytes long, limit %d", len(text), MaxPolicySize)
	}
	tree, err := hcltree.Parse([]byte(text))
	if err != nil {
		return nil, err
	}
	p := &Policy{Source: source, Dialect: dialect, JSON: tree.JSON, blank: len(tree.Fields) == 0}
	for _, field := range tree.Fields {
		switch {
		case dialect == Legacy, dialect == Implicit, source.Foreign:
			err = p.read(dialect, field)
		case dialect == Consul, dialect == Nomad:
			err = p.readTopLevel(field)
		default:
			err = fmt.Errorf("unknown dialect %q", dialect)
		}
		if err != nil {
			return nil, err
		}
	}
	p.warnOfDuplicates()
	return p, nil
}

func (p *Policy) warn(line int, format string, args ...any) {
	if len(p.Warnings) < maxWarnings {
		p.Warnings = append(p.Warnings, hcltree.Errorf(line, format, args...).Error())
	}
}

func (p *Policy) warnOfDuplicates() {
	type head struct {
		resource Resource
		text     string
	}
	first := map[head]int{}
	for _, rule := range p.Rules {
		if rule.Resource == Intention {
			continue
		}
		key := head{rule.Resource, rule.Head()}
		if line, seen := first[key]; seen {
			p.warn(rule.Line, "%.200s repeats line %d; the two are merged, and a deny wins", rule.Head(), line)
		} else {
			first[key] = rule.Line
		}
	}
}

// A block is one labelled block of a policy.
type block struct {
	label string
	line  int
	body  *hcltree.Value
}

// labelled returns the blocks of a field that is written `keyword "label" { ... }`.
func labelled(field hcltree.Field) ([]block, error) {
	needsName := hcltree.Errorf(field.Line, `%s needs a name and a block: %[1]s "name" { ... }`, field.Name)
	members, err := field.Value.Members()
	if err != nil || field.Block && len(members) == 0 {
		return nil, needsName
	}
	var blocks []block
	for _, member := range members {
		bodies, err := member.Value.Objects()
		if err != nil || len(bodies) == 0 {
			return nil, needsName
		}
		for _, body := range bodies {
			blocks = append(blocks, block{member.Name, member.Line, body})
		}
	}
	return blocks, nil
}

// settings returns a block's fields by lower-case name, refusing unknown and repeated ones.
func settings(body *hcltree.Value, known ...string) (map[string]hcltree.Field, error) {
	found := map[string]hcltree.Field{}
	for _, field := range body.Fields {
		name := strings.ToLower(field.Name)
		if !slices.Contains(known, name) {
			return nil, unknown("setting", field.Name, field.Line, known)
		}
		if _, twice := found[name]; twice {
			return nil, hcltree.Errorf(field.Line, "%s is set twice in one rule", name)
		}
		found[name] = field
	}
	return found, nil
}

// oneOf returns v as a lower-case word from known.
func oneOf(what string, v *hcltree.Value, known []string) (string, error) {
	if v.Kind != hcltree.String {
		return "", hcltree.Errorf(v.Line, "%s must be a string, not %s", what, v.Kind)
	}
	word := strings.ToLower(v.Text)
	if !slices.Contains(known, word) {
		return "", unknown(what, v.Text, v.Line, known)
	}
	return word, nil
}

func unknown(what, word string, line int, known []string) error {
	return hcltree.Errorf(line, "unknown %s %.200s; did you mean %q?", what, Quote(word), hcltree.Nearest(word, known))
}
