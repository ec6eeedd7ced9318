package acl

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"

	"muster/internal/lib/hcltree"
)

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
