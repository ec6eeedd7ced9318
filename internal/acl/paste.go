package acl

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"muster/internal/lib/hcltree"
)

// accepts reports whether a rule for need can be added to p.
func (p *Policy) accepts(need Need) bool {
	resource := need.Permission.Resource()
	switch {
	case p.JSON && (!utf8.ValidString(need.Name) || !utf8.ValidString(need.Path)): // JSON cannot spell such a name
		return false
	case p.Dialect == Legacy:
		return resource != ACL && (resource == Intention || slices.Contains(legacyResources, resource))
	case p.Source.NomadOnly:
		return resource.IsNomad()
	}
	return p.Source.Kind == PolicyKind && !p.Source.Builtin
}

// policyFor returns the policy that a fix for need is best added to, or nil if none can take it.
// That is the one whose rule refused, else one that has rules for the resource, else any.
func (a *Authorizer) policyFor(need Need) *Policy {
	if rule := a.Decide(need).Rule; rule != nil && rule.Policy.accepts(need) {
		return rule.Policy
	}
	if m := a.matchers[need.Permission.Resource()]; m != nil && m.sorted[0].rules[0].Policy.accepts(need) {
		return m.sorted[0].rules[0].Policy
	}
	for _, p := range a.policies {
		if p.accepts(need) {
			return p
		}
	}
	return nil
}

// newPolicy returns an empty policy of the kind that a's holder can be given.
func (a *Authorizer) newPolicy(need Need) *Policy {
	if len(a.policies) == 0 {
		return Empty(need.Permission.Resource().Language())
	}
	return Empty(a.policies[0].Dialect.language())
}

const noConsulRulesNote = "the anonymous policy and those bound to a job cannot take Consul's rules"

// isTokenless reports whether a is for a task's identity, or for a request to Nomad's API without a token.
func (a *Authorizer) isTokenless() bool {
	return a.implicit != nil || slices.ContainsFunc(a.policies, func(p *Policy) bool { return p.Source.NomadOnly })
}

// newPolicyPlace tells where a fix goes that none of a's policies can take.
func (a *Authorizer) newPolicyPlace(need Need) string {
	isNomads := need.Permission.Resource().IsNomad()
	switch {
	case a.implicit != nil && isNomads:
		return "a new policy bound to the job"
	case !isNomads && a.isTokenless():
		return "the policy of a token, and send that token, or a policy that a binding rule gives to the job; " + noConsulRulesNote
	case slices.ContainsFunc(a.policies, func(p *Policy) bool { return p.Dialect == Legacy }):
		return "a new policy for the token, with its legacy rules as `muster acl translate` rewrites them, since a policy replaces those"
	}
	return "a new policy for the token"
}

// place tells where in p a rule for need goes.
func (p *Policy) place(need Need) string {
	place := p.Source.String()
	if p.Dialect.language() != need.Permission.Resource().Language() {
		place += " of " + p.Dialect.Product() + "'s API"
	}
	if p.JSON {
		place += ", after its opening brace"
	}
	return place
}

// FormatRules returns rules of one language, each given as one line of HCL, as one line to paste into p:
// at the end of an HCL policy, and after the opening brace of a JSON one.
func (p *Policy) FormatRules(language Dialect, rules ...string) string {
	rules = slices.Clone(rules)
	if p.Mixed > 0 || language != p.Dialect.language() {
		for i, rule := range rules {
			rules[i] = explicit(language, rule)
		}
	}
	text := strings.Join(rules, " ")
	if !p.JSON || text == "" {
		return text
	}
	tree, err := hcltree.Parse([]byte(text))
	if err != nil {
		return text // only a name too long for any policy does not parse
	}
	if p.blank {
		return jsonMembers(tree.Fields)
	}
	return jsonMembers(tree.Fields) + ","
}

// jsonMembers writes fields as the members of a JSON object. Blocks of one name become one member.
func jsonMembers(fields []hcltree.Field) string {
	var members []string
	for i, field := range fields {
		sameBlock := func(other hcltree.Field) bool { return other.Name == field.Name && other.Value.Kind == hcltree.Object }
		if slices.ContainsFunc(fields[:i], sameBlock) {
			continue
		}
		value := *field.Value
		for _, later := range fields[i+1:] {
			if sameBlock(later) {
				value.Fields = slices.Concat(value.Fields, later.Value.Fields)
			}
		}
		members = append(members, quoteJSON(field.Name)+": "+jsonValue(&value))
	}
	return strings.Join(members, ", ")
}

func jsonValue(v *hcltree.Value) string {
	switch v.Kind {
	case hcltree.Object:
		return "{" + jsonMembers(v.Fields) + "}"
	case hcltree.List:
		items := make([]string, len(v.Items))
		for i, item := range v.Items {
			items[i] = jsonValue(item)
		}
		return "[" + strings.Join(items, ", ") + "]"
	}
	return quoteJSON(v.Text)
}

// quoteJSON is Quote for JSON. Unlike encoding/json, it escapes all that a terminal would not show as text.
func quoteJSON(name string) string {
	var quoted strings.Builder
	for _, r := range name {
		switch {
		case r == '"' || r == '\\':
			quoted.WriteString(`\` + string(r))
		case unicode.IsPrint(r):
			quoted.WriteRune(r)
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(&quoted, `\u%04x`, unit)
			}
		}
	}
	return `"` + escapeSpecial.Replace(quoted.String()) + `"`
}
