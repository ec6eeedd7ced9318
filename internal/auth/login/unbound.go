package login

import (
	"fmt"
	"slices"
	"strings"

	"muster/internal/auth/login/jwtauth"
	"muster/internal/store"
)

// maxExplainedRules is how many binding rules a refusal speaks of.
const maxExplainedRules = 8

// whyUnbound says why no rule granted anything to a login. It names the attributes that each
// rule tests, with the caller's own values, and does not reveal the values that would pass.
func (m *Method) whyUnbound(s *store.Snapshot, attributes jwtauth.Attributes) string {
	var missing, unmatched []string
	for rule := range rulesByMethod.Find(s, m.Name) {
		if rule.matches(m, attributes) {
			name, _ := interpolate(rule.BindName, attributes.Text)
			missing = append(missing, fmt.Sprintf("rule %s matches, but the %s API has no %s %.256q", rule.ID, apiName(rule.isNomads()), rule.BindType, name))
		} else {
			unmatched = append(unmatched, "rule "+rule.ID+" does not match"+m.describeTested(rule, attributes))
		}
	}
	reasons := slices.Concat(missing, unmatched)
	switch left := len(reasons) - maxExplainedRules; {
	case len(reasons) == 0:
		return "it has no rules"
	case left > 0:
		reasons = append(reasons[:maxExplainedRules], fmt.Sprintf("and %d more", left))
	}
	return strings.Join(reasons, "; ")
}

func (m *Method) describeTested(rule *BindingRule, attributes jwtauth.Attributes) string {
	var facts []string
	for _, name := range rule.tested() {
		facts = append(facts, m.describe(name, attributes))
	}
	if len(facts) == 0 {
		return ""
	}
	return ", where " + strings.Join(facts, " and ")
}

// describe says what a login has for an attribute, such as list.groups.
func (m *Method) describe(attribute string, attributes jwtauth.Attributes) string {
	kind, name, _ := strings.Cut(attribute, ".")
	switch {
	case !m.maps(attribute):
		return fmt.Sprintf("the auth method does not map %.128s", attribute)
	case kind == "list" && len(attributes.List[name]) > 0:
		return fmt.Sprintf("%s is %.300s", attribute, fmt.Sprintf("%q", attributes.List[name]))
	case attributes.Text(attribute) != "":
		return fmt.Sprintf("%s is %.128q", attribute, attributes.Text(attribute))
	}
	for claim, mapped := range m.mappings(kind) {
		if mapped == name {
			return fmt.Sprintf("%s is empty, as the claim %q is absent or empty", attribute, claim)
		}
	}
	return attribute + " is empty"
}
