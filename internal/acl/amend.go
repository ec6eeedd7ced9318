package acl

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// maxAmendBytes bounds the text that one amendment parses while it looks for the place of an edit.
const maxAmendBytes = 32 << 20

// CanTake reports whether a rule for need can be added to p.
func (p *Policy) CanTake(need Need) bool { return p.Source.Kind == PolicyKind && p.accepts(need) }

// Amend returns the text of p, one of a's policies, with the fix for need applied. Comments, layout and line ends stay.
// A deny that is in the way is changed, and a rule for the same name is widened where that can be done in place.
//
// A parsed rule knows only its line. So each place where an edit fits is tried, and parsing the result shows which was right.
func (a *Authorizer) Amend(p *Policy, text string, need Need) (string, error) {
	need = a.Restate(need)
	fix := a.fix(need)
	m := amendment{policy: p, text: text, budget: maxAmendBytes}
	var denies []int
	for _, rule := range fix.Change {
		if rule.Policy != p {
			return "", fmt.Errorf("%s, denies it, and no rule of another policy can beat that deny", rule)
		}
		denies = append(denies, slices.IndexFunc(placedRules(p), func(placed placedRule) bool { return placed.Rule == rule }))
	}
	resource, _ := need.Permission.Split()
	for i, at := range denies {
		if !m.widen(at, resource, fix.Access) {
			return "", fmt.Errorf("%s, denies it, and is not written in a way that can be changed safely", fix.Change[i])
		}
	}
	for _, rule := range fix.Add {
		if err := m.add(rule, resource, fix.Access); err != nil {
			return "", err
		}
	}
	return m.text, nil
}

// An amendment is a policy in the middle of an edit. Its policy is always what its text parses to.
type amendment struct {
	policy *Policy
	text   string
	budget int
}

// A placedRule is a rule with, if it is for variables, the name of the namespace rule that holds it.
type placedRule struct {
	*Rule
	namespace string
}

func placedRules(p *Policy) (rules []placedRule) {
	for _, rule := range p.Rules {
		rules = append(rules, placedRule{Rule: rule})
		for _, path := range rule.Paths {
			rules = append(rules, placedRule{path, rule.Name})
		}
	}
	return rules
}

func (r placedRule) sameName(other placedRule) bool {
	return r.Match == other.Match && r.Name == other.Name && r.namespace == other.namespace
}

// meaning is equal for rules that decide alike.
func (r placedRule) meaning() string {
	return fmt.Sprintf("%s %d %q %q %t %v", r.Resource, r.Match, r.Name, r.namespace, r.Deny, r.Grants)
}

func meanings(rules []placedRule) (all []string) {
	for _, rule := range rules {
		all = append(all, rule.meaning())
	}
	slices.Sort(all)
	return all
}

// try takes text if it parses to rules that pass the test.
func (m *amendment) try(text string, test func([]placedRule) bool) bool {
	m.budget -= len(text)
	parsed, err := Parse(m.policy.Source, m.policy.Dialect, text)
	if err != nil || !test(placedRules(parsed)) {
		return false
	}
	m.policy = parsed
	m.text = text
	return true
}

// A replacement is a pattern with its template, as regexp.Regexp.Expand takes it.
type replacement struct {
	pattern  *regexp.Regexp
	template string
}

// tryEach tries the replacement at each place where it fits, from a line on.
func (m *amendment) tryEach(r replacement, line int, test func([]placedRule) bool) bool {
	text := m.text
	start := 0
	for range line - 1 {
		start += strings.IndexByte(text[start:], '\n') + 1
	}
	before, rest := text[:start], text[start:]
	for _, match := range r.pattern.FindAllStringSubmatchIndex(rest, -1) {
		if m.budget < 0 {
			return false
		}
		replaced := r.pattern.ExpandString(nil, r.template, rest, match)
		if m.try(before+rest[:match[0]]+string(replaced)+rest[match[1]:], test) {
			return true
		}
	}
	return false
}

var (
	lowerLevel       = regexp.MustCompile(`(?i)"(deny|read|list)"`)
	denyWord         = regexp.MustCompile(`(?i)"deny"`)
	denyItem         = regexp.MustCompile(`(?i),\s*"deny"|"deny"(\s*,\s*)?`)
	denyingPolicy    = regexp.MustCompile(`(?i)("?)policy"?(\s*[=:]\s*)"deny"`)
	policySetting    = regexp.MustCompile(`(?i)("?)policy"?(\s*[=:]\s*)"\w+"`)
	capabilitiesList = regexp.MustCompile(`(?i)capabilities"?\s*[=:]\s*\[`)
)

// widenings returns the edits that may make a rule grant access, the narrowest first.
func widenings(rule *Rule, access Access) []replacement {
	word := Quote(string(access))
	switch {
	case !rule.Resource.IsNomad():
		return []replacement{{lowerLevel, word}}
	case rule.Deny:
		return []replacement{{denyingPolicy, "${1}capabilities${1}${2}[" + word + "]"}, {denyWord, word}}
	}
	return []replacement{{capabilitiesList, "${0}" + word + ", "}, {policySetting, "$0, ${1}capabilities${1}${2}[" + word + "]"}, {lowerLevel, word}}
}

// widen makes the rule at an index of placedRules grant access to a resource, and changes no other rule.
func (m *amendment) widen(at int, resource Resource, access Access) bool {
	before := placedRules(m.policy)
	target := before[at]
	edits := widenings(target.Rule, access)
	grants := func(rule placedRule) bool { return slices.Contains(rule.Grants, access) }
	if resource == NomadVariables && target.Resource == NomadNamespace { // its deny goes, and the namespace itself gains nothing
		edits = []replacement{{denyingPolicy, "${1}capabilities${1}${2}[]"}, {denyItem, ""}}
		grants = func(placedRule) bool { return true }
	}
	test := func(after []placedRule) bool {
		if len(after) != len(before) || after[at].Deny || !grants(after[at]) {
			return false
		}
		for i, rule := range before {
			if !rule.sameName(after[i]) || i != at && rule.meaning() != after[i].meaning() {
				return false
			}
		}
		return true
	}
	return slices.ContainsFunc(edits, func(edit replacement) bool { return m.tryEach(edit, target.Line, test) })
}

var errNotAdded = errors.New("the policy would not be valid with the rule added; it may be too long")

// add adds a rule, given as one line of HCL, or widens the policy's rule for the same name.
func (m *amendment) add(rule string, resource Resource, access Access) error {
	parsed, err := Parse(m.policy.Source, resource.Language(), rule)
	if err != nil {
		return err
	}
	before, added := placedRules(m.policy), placedRules(parsed)
	at := slices.IndexFunc(before, func(old placedRule) bool {
		isNamesake := func(rule placedRule) bool { return rule.Resource == resource && rule.sameName(old) }
		return old.Resource == resource && !old.Deny && slices.ContainsFunc(added, isNamesake)
	})
	if at >= 0 && m.widen(at, resource, access) || resource == Intention && m.addIntentions(added[len(added)-1], access) {
		return nil
	}
	wanted := meanings(slices.Concat(before, added))
	test := func(after []placedRule) bool { return slices.Equal(meanings(after), wanted) }
	formatted := m.policy.FormatRules(resource.Language(), rule)
	if m.policy.JSON && m.insertJSON(formatted, test) || !m.policy.JSON && m.try(withLine(m.text, formatted), test) {
		return nil
	}
	return errNotAdded
}

// addIntentions puts the setting for an intention rule into the policy's service rule of the same name, if it has one.
func (m *amendment) addIntentions(intention placedRule, access Access) bool {
	before := placedRules(m.policy)
	at := slices.IndexFunc(before, func(rule placedRule) bool { return rule.Resource == Service && !rule.Deny && rule.sameName(intention) })
	wanted := meanings(slices.Concat(before, []placedRule{intention}))
	edit := replacement{policySetting, "$0, ${1}intentions${1}${2}" + Quote(string(access))}
	return at >= 0 && m.tryEach(edit, before[at].Line, func(after []placedRule) bool { return slices.Equal(meanings(after), wanted) })
}

// insertJSON puts a member into the object of the same key, if there is one, so that the key is not repeated.
func (m *amendment) insertJSON(member string, test func([]placedRule) bool) bool {
	if key, object, isObject := strings.Cut(member, ": {"); isObject {
		inner := strings.TrimSuffix(strings.TrimSuffix(object, ","), "}")
		opening := regexp.MustCompile(regexp.QuoteMeta(key) + `\s*:\s*\{(\s*)`)
		if m.tryEach(replacement{opening, "${0}" + strings.ReplaceAll(inner, "$", "$$") + ",${1}"}, 1, test) {
			return true
		}
	}
	head, body, _ := strings.Cut(m.text, "{")
	indent := body[:len(body)-len(strings.TrimLeft(body, " \t\r\n"))]
	return m.try(head+"{"+indent+member+body, test)
}

// withLine appends a line to a text, with the text's own line ends.
func withLine(text, line string) string {
	end := "\n"
	if strings.Contains(text, "\r\n") {
		end = "\r\n"
	}
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += end
	}
	return text + line + end
}
