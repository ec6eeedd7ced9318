package login

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/filter"
	"muster/internal/auth/identity"
	"muster/internal/auth/login/jwtauth"
	"muster/internal/store"
)

// This file predicts what binding rules would grant a workload that has not logged in.

// A Workload is what is known of a task or a service. An empty name stands for any.
type Workload struct {
	Namespace, JobID string
	Service          string
	IsTask           bool // it is known not to be a service
	Task             string
}

// claims returns the claims of the workload's identity that are known. An empty claim is known to be absent.
func (w Workload) claims() map[string]string {
	claims := map[string]string{"nomad_namespace": w.Namespace}
	if w.JobID != "" {
		claims["nomad_job_id"] = w.JobID
	}
	if w.Service != "" {
		claims["nomad_service"] = w.Service
		claims["nomad_task"] = ""
	}
	if w.IsTask {
		claims["nomad_service"] = ""
	}
	if w.Task != "" {
		claims["nomad_task"] = w.Task
	}
	return claims
}

// A possibleGrant is what one binding rule may grant to a workload.
type possibleGrant struct {
	rule    *BindingRule
	builtin bool
	role    string // the role that the rule binds, if it binds one
	sources []identity.RuleSource
}

// possibleGrants returns what the binding rules may grant to w. If a rule derives an identity's name from a claim that
// is not known, it tries the names that matter to need. If a selector tests such a claim, the test is assumed to pass.
func (s *Service) possibleGrants(state *store.Snapshot, w Workload, need acl.Need) (grants []possibleGrant) {
	for m := range methods.Scan(state, "") {
		if m.acceptsWorkloads() {
			grants = append(grants, m.possibleGrants(state, s.config.Datacenter, w, need)...)
		}
	}
	return grants
}

// possibleGrants is Service.possibleGrants for the rules of one auth method.
func (m *Method) possibleGrants(s *store.Snapshot, datacenter string, w Workload, need acl.Need) (grants []possibleGrant) {
	known := m.attributesOf(w)
	for rule := range rulesByMethod.Find(s, m.Name) {
		if _, err := rule.selector(m); err != nil {
			continue
		}
		for _, c := range rule.possibleBindings(s, known, need) {
			if g, ok := rule.possibleGrant(s, datacenter, c); ok {
				g.builtin = rule.isBuiltin(m)
				grants = append(grants, g)
			}
		}
	}
	return grants
}

// splitSources returns the ACL rules that built-in binding rules grant, and those that operators' binding rules grant.
func splitSources(grants []possibleGrant) (builtin, granted []identity.RuleSource) {
	for _, g := range grants {
		if g.builtin {
			builtin = append(builtin, g.sources...)
		} else {
			granted = append(granted, g.sources...)
		}
	}
	return builtin, granted
}

// MayGrant reports whether an operator's binding rule may grant need to w.
func (s *Service) MayGrant(state *store.Snapshot, w Workload, need acl.Need) bool {
	return slices.ContainsFunc(s.possibleGrants(state, w, need), func(g possibleGrant) bool {
		return !g.builtin && identity.Rights{Sources: g.sources}.RulesAllow(need)
	})
}

// acceptsWorkloads reports whether the auth method is for a scheduler's identities. A method that
// fetches its keys may be for another cluster's scheduler, which cannot be told from here.
func (m *Method) acceptsWorkloads() bool {
	isNomads := func(claim string) bool { return strings.HasPrefix(strings.TrimPrefix(claim, "/"), "nomad_") }
	return m.Config.SchedulerKeys || slices.ContainsFunc(slices.Collect(maps.Keys(m.Config.ClaimMappings)), isNomads)
}

// knownAttributes are the attributes of a login that are known, by names such as value.team.
type knownAttributes map[string]string

func (m *Method) attributesOf(w Workload) knownAttributes {
	known := knownAttributes{}
	claims := w.claims()
	for claim, name := range m.Config.ClaimMappings {
		if value, ok := claims[strings.TrimPrefix(claim, "/")]; ok {
			known["value."+name] = value
		}
	}
	return known
}

// A binding is a name that a rule may bind, with the attributes that lead to it.
type binding struct {
	name   string
	values knownAttributes
}

// possibleBindings returns the names that the rule may bind.
func (b *BindingRule) possibleBindings(s *store.Snapshot, known knownAttributes, need acl.Need) (bindings []binding) {
	pattern := b.BindName
	if b.BindType == "templated-policy" {
		pattern = b.variable()
	}
	unknown := slices.DeleteFunc(placeholder.FindAllString(pattern, -1), func(written string) bool { return known.has(attributeIn(written)) })
	sample, err := interpolate(pattern, func(attribute string) string {
		if known.has(attribute) {
			return known[attribute]
		}
		return "x"
	})
	if err != nil {
		return nil
	}
	if len(unknown) == 0 {
		return []binding{{sample, known}}
	}
	fits := known.matcher(pattern)
	for _, name := range b.candidates(s, sample, need) {
		found := fits.FindStringSubmatch(name)
		if found == nil {
			continue
		}
		c := binding{name, known}
		if len(unknown) == 1 { // several unknown attributes could make up the name in more than one way
			c.values = maps.Clone(known)
			c.values[attributeIn(unknown[0])] = found[1]
		}
		bindings = append(bindings, c)
	}
	return bindings
}

// candidates returns the names that are worth trying for a rule whose name a workload can choose.
func (b *BindingRule) candidates(s *store.Snapshot, sample string, need acl.Need) (names []string) {
	switch {
	case b.isNomads() && b.BindType == "policy":
		for p := range identity.Policies.Scan(s, "") {
			if p.API == identity.Nomad {
				names = append(names, p.Name)
			}
		}
	case b.isNomads():
		for role := range identity.Roles.Scan(s, "") {
			if role.API == identity.Nomad {
				names = append(names, role.Name)
			}
		}
	case b.BindType == "policy":
		for p := range identity.ConsulPolicies(s) {
			names = append(names, strings.ToLower(p.Name))
		}
	case b.BindType == "role":
		for role := range identity.ConsulRoles(s) {
			names = append(names, strings.ToLower(role.Name))
		}
	default:
		names = []string{need.Name, strings.TrimSuffix(need.Name, acl.SidecarSuffix), need.Name + "x", sample}
		for _, literal := range quoted.FindAllString(b.Selector, -1) { // the selector may require one of its literals
			names = append(names, literal[1:len(literal)-1])
		}
	}
	return slices.Compact(names)
}

func attributeIn(written string) string { return strings.TrimSpace(strings.Trim(written, "${}")) }

func (v knownAttributes) has(attribute string) bool {
	_, known := v[attribute]
	return known
}

func (v knownAttributes) attributes() jwtauth.Attributes {
	attributes := jwtauth.Attributes{Value: map[string]string{}}
	for attribute, value := range v {
		if value != "" {
			attributes.Value[strings.TrimPrefix(attribute, "value.")] = value
		}
	}
	return attributes
}

// matcher matches the names that pattern can be filled in to, with a group for each unknown attribute.
func (v knownAttributes) matcher(pattern string) *regexp.Regexp {
	placeholders := placeholder.FindAllString(pattern, -1)
	text := ""
	for i, literal := range placeholder.Split(pattern, -1) {
		text += regexp.QuoteMeta(literal)
		if i >= len(placeholders) {
			break
		}
		if attribute := attributeIn(placeholders[i]); v.has(attribute) {
			text += regexp.QuoteMeta(v[attribute])
		} else {
			text += "(.+)"
		}
	}
	return regexp.MustCompile("^" + strings.ToValidUTF8(text, "") + "$")
}

// possibleGrant returns what the rule grants with one binding, and reports whether its selector may pass.
func (b *BindingRule) possibleGrant(s *store.Snapshot, datacenter string, c binding) (possibleGrant, bool) {
	attributes := c.values.attributes()
	possible, err := filter.Possible[jwtauth.Attributes](b.Selector, func(path []string) bool { return c.values.has(strings.Join(path, ".")) })
	if err != nil || !possible(attributes) {
		return possibleGrant{}, false
	}
	chosen := *b
	g := possibleGrant{rule: b}
	if b.BindType == "templated-policy" {
		chosen.BindVars = &identity.Variables{Name: c.name}
	} else {
		chosen.BindName = c.name
	}
	if b.BindType == "role" {
		g.role = c.name
	}
	var t identity.Token
	if err := chosen.grant(s, datacenter, &t, attributes.Text); err != nil {
		return possibleGrant{}, false
	}
	g.sources = t.OwnRights(s, datacenter).Sources
	return g, true
}
