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

// claims returns those of its identity that are known. An empty one is known to be absent.
func (w Workload) claims() map[string]string {
	claims := map[string]string{"nomad_namespace": w.Namespace}
	if w.JobID != "" {
		claims["nomad_job_id"] = w.JobID
	}
	if w.Service != "" {
		claims["nomad_service"], claims["nomad_task"] = w.Service, ""
	}
	if w.IsTask {
		claims["nomad_service"] = ""
	}
	if w.Task != "" {
		claims["nomad_task"] = w.Task
	}
	return claims
}

// An offer is what one binding rule may grant to a workload.
type offer struct {
	rule    *BindingRule
	builtin bool
	role    string // that the rule binds, if it binds one
	sources []identity.RuleSource
}

// offers returns what the binding rules may grant to w. Where a rule derives an identity's name from a claim
// that is not known, the name is one that bears on need. Where a selector tests such a claim, it may hold.
func (s *Service) offers(state *store.Snapshot, w Workload, need acl.Need) (offers []offer) {
	for m := range methods.Scan(state, "") {
		if m.takesWorkloads() {
			offers = append(offers, m.offers(state, s.config.Datacenter, w, need)...)
		}
	}
	return offers
}

// offers is Service.offers for the rules of one method.
func (m *Method) offers(s *store.Snapshot, datacenter string, w Workload, need acl.Need) (offers []offer) {
	known := m.valuesOf(w)
	for rule := range rulesByMethod.Find(s, m.Name) {
		if _, err := rule.selector(m); err != nil {
			continue
		}
		for _, c := range rule.choices(s, known, need) {
			if o, ok := rule.offer(s, datacenter, c); ok {
				o.builtin = rule.isBuiltin(m)
				offers = append(offers, o)
			}
		}
	}
	return offers
}

// offered returns the rules that the built-in binding rules among offers grant, and those that operators' rules do.
func offered(offers []offer) (builtin, granted []identity.RuleSource) {
	for _, o := range offers {
		if o.builtin {
			builtin = append(builtin, o.sources...)
		} else {
			granted = append(granted, o.sources...)
		}
	}
	return builtin, granted
}

// Grants reports whether an operator's binding rule may grant need to w.
func (s *Service) Grants(state *store.Snapshot, w Workload, need acl.Need) bool {
	return slices.ContainsFunc(s.offers(state, w, need), func(o offer) bool {
		return !o.builtin && identity.Rights{Sources: o.sources}.RulesAllow(need)
	})
}

// takesWorkloads reports whether the method is for a scheduler's identities. One that
// fetches its keys may be for another cluster's, which cannot be told from here.
func (m *Method) takesWorkloads() bool {
	isNomads := func(claim string) bool { return strings.HasPrefix(strings.TrimPrefix(claim, "/"), "nomad_") }
	return m.Config.SchedulerKeys || slices.ContainsFunc(slices.Collect(maps.Keys(m.Config.ClaimMappings)), isNomads)
}

// values are the attributes of a login that are known, by names such as value.team.
type values map[string]string

func (m *Method) valuesOf(w Workload) values {
	known, claims := values{}, w.claims()
	for claim, name := range m.Config.ClaimMappings {
		if value, ok := claims[strings.TrimPrefix(claim, "/")]; ok {
			known["value."+name] = value
		}
	}
	return known
}

// A choice is the name that a rule binds, with the values that lead to it.
type choice struct {
	name   string
	values values
}

// choices returns the names that the rule may bind.
func (b *BindingRule) choices(s *store.Snapshot, known values, need acl.Need) (choices []choice) {
	pattern := b.BindName
	if b.BindType == "templated-policy" {
		pattern = b.variable()
	}
	unknown := slices.DeleteFunc(blank.FindAllString(pattern, -1), func(written string) bool { return known.has(attributeIn(written)) })
	sample, err := fill(pattern, func(attribute string) string {
		if known.has(attribute) {
			return known[attribute]
		}
		return "x"
	})
	if err != nil {
		return nil
	} else if len(unknown) == 0 {
		return []choice{{sample, known}}
	}
	fits := known.matcher(pattern)
	for _, name := range b.candidates(s, sample, need) {
		found := fits.FindStringSubmatch(name)
		if found == nil {
			continue
		}
		c := choice{name, known}
		if len(unknown) == 1 { // several could share the name in more than one way
			c.values = maps.Clone(known)
			c.values[attributeIn(unknown[0])] = found[1]
		}
		choices = append(choices, c)
	}
	return choices
}

// candidates returns the names that are worth trying for a rule whose name a workload can choose.
func (b *BindingRule) candidates(s *store.Snapshot, sample string, need acl.Need) (names []string) {
	switch b.BindType {
	case "policy":
		for p := range identity.ConsulPolicies(s) {
			names = append(names, strings.ToLower(p.Name))
		}
	case "role":
		for role := range identity.ConsulRoles(s) {
			names = append(names, strings.ToLower(role.Name))
		}
	default:
		names = []string{need.Name, strings.TrimSuffix(need.Name, acl.SidecarSuffix), need.Name + "x", sample}
		for _, literal := range quoted.FindAllString(b.Selector, -1) { // which the selector may insist on
			names = append(names, literal[1:len(literal)-1])
		}
	}
	return slices.Compact(names)
}

func attributeIn(written string) string { return strings.TrimSpace(strings.Trim(written, "${}")) }

func (v values) has(attribute string) bool {
	_, known := v[attribute]
	return known
}

func (v values) attributes() jwtauth.Attributes {
	attributes := jwtauth.Attributes{Value: map[string]string{}}
	for attribute, value := range v {
		if value != "" {
			attributes.Value[strings.TrimPrefix(attribute, "value.")] = value
		}
	}
	return attributes
}

// matcher matches the names that pattern can be filled in to, with a group for each unknown attribute.
func (v values) matcher(pattern string) *regexp.Regexp {
	blanks, text := blank.FindAllString(pattern, -1), ""
	for i, literal := range blank.Split(pattern, -1) {
		text += regexp.QuoteMeta(literal)
		if i >= len(blanks) {
			break
		} else if attribute := attributeIn(blanks[i]); v.has(attribute) {
			text += regexp.QuoteMeta(v[attribute])
		} else {
			text += "(.+)"
		}
	}
	return regexp.MustCompile("^" + strings.ToValidUTF8(text, "") + "$")
}

// offer returns what the rule grants under a choice, and reports whether its selector may hold.
func (b *BindingRule) offer(s *store.Snapshot, datacenter string, c choice) (offer, bool) {
	attributes := c.values.attributes()
	possible, err := filter.Possible(b.Selector, attributes, func(path []string) bool { return c.values.has(strings.Join(path, ".")) })
	if err != nil || !possible {
		return offer{}, false
	}
	chosen, o := *b, offer{rule: b}
	if b.BindType == "templated-policy" {
		chosen.BindVars = &identity.Variables{Name: c.name}
	} else {
		chosen.BindName = c.name
	}
	if b.BindType == "role" {
		o.role = c.name
	}
	var t identity.Token
	if err := chosen.grant(s, datacenter, &t, attributes.Text); err != nil {
		return offer{}, false
	}
	o.sources = t.OwnRights(s, datacenter).Sources
	return o, true
}
