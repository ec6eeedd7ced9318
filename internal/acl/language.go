package acl

import (
	"cmp"
	"slices"
	"strings"

	"muster/internal/lib/hcltree"
)

// sharedKeywords open a rule in both Consul's language and Nomad's. At the top level of a policy they
// belong to its own dialect, and inside a block `consul { ... }` or `nomad { ... }` to the one named.
var sharedKeywords = []string{"agent", "node", "operator"}

// Product returns the name of the program whose language d is.
func (d Dialect) Product() string {
	if d.language() == Nomad {
		return "Nomad"
	}
	return "Consul"
}

// language returns Nomad if the dialect's rules are for Nomad's resources, and Consul otherwise.
func (d Dialect) language() Dialect {
	if d == Nomad || d == Implicit {
		return Nomad
	}
	return Consul
}

func (d Dialect) other() Dialect {
	if d.language() == Nomad {
		return Consul
	}
	return Nomad
}

// Language returns Consul or Nomad, whichever has rules for r.
func (r Resource) Language() Dialect {
	if r.IsNomad() {
		return Nomad
	}
	return Consul
}

// counterpart returns the other language's resource for the keyword of r, which is one of sharedKeywords.
func (r Resource) counterpart() Resource {
	if r.IsNomad() {
		return Resource(r.keyword())
	}
	return "nomad." + r
}

func (d Dialect) keywords() []string {
	switch d {
	case Consul:
		return consulKeywords
	case Legacy:
		return legacyKeywords
	}
	return nomadKeywords
}

// Embed returns a rule of one language, given on one line, as a policy of dialect d must spell it.
func (d Dialect) Embed(language Dialect, rule string) string {
	if language == d.language() {
		return rule
	}
	return explicit(language, rule)
}

// explicit returns a rule in a form that means the same in a policy of either API.
func explicit(language Dialect, rule string) string {
	if keyword, _, _ := strings.Cut(rule, " "); slices.Contains(sharedKeywords, keyword) {
		return string(language) + " { " + rule + " }"
	}
	return rule
}

// readTopLevel reads one field of a policy of either API, which may be in the other's language.
func (p *Policy) readTopLevel(field hcltree.Field) error {
	keyword := strings.ToLower(field.Name)
	own, other := p.Dialect, p.Dialect.other()
	switch {
	case slices.Contains(own.keywords(), keyword):
		err := p.read(own, field)
		if err != nil && readsAs(other, field) {
			return hcltree.Errorf(field.Line, "this %s rule is in %s's form, and the policy is of %s's API: put the rule inside %s { ... }",
				keyword, other.Product(), own.Product(), other)
		}
		return err
	case keyword == string(Consul), keyword == string(Nomad):
		p.Mixed = cmp.Or(p.Mixed, field.Line)
		return p.readBlock(Dialect(keyword), field)
	case slices.Contains(other.keywords(), keyword):
		p.Mixed = cmp.Or(p.Mixed, field.Line)
		return p.read(other, field)
	case isTenancy(keyword):
		return tenancyError(field)
	}
	return unknown("rule", field.Name, field.Line, slices.Concat(consulKeywords, nomadKeywords, []string{string(Consul), string(Nomad)}))
}

// readsAs reports whether field is a valid rule of that dialect.
func readsAs(dialect Dialect, field hcltree.Field) bool {
	return new(Policy).read(dialect, field) == nil
}

// readBlock reads `consul { ... }` or `nomad { ... }`, which holds rules of that language alone.
func (p *Policy) readBlock(language Dialect, block hcltree.Field) error {
	fields, err := block.Value.Members()
	if err != nil {
		return err
	}
	first := len(p.Rules)
	for _, field := range fields {
		keyword := strings.ToLower(field.Name)
		if !slices.Contains(language.keywords(), keyword) && slices.Contains(language.other().keywords(), keyword) {
			return hcltree.Errorf(field.Line, "%s is a rule of %s's: move it out of the %s block", keyword, language.other().Product(), language)
		}
		if err := p.read(language, field); err != nil {
			return err
		}
	}
	for _, rule := range p.Rules[first:] {
		rule.Text = p.Dialect.Embed(language, rule.Text)
	}
	return nil
}

// read reads one field as a rule of that dialect.
func (p *Policy) read(dialect Dialect, field hcltree.Field) error {
	keyword := strings.ToLower(field.Name)
	switch {
	case dialect.language() == Consul && isTenancy(keyword):
		return tenancyError(field)
	case !slices.Contains(dialect.keywords(), keyword):
		return unknown("rule", field.Name, field.Line, dialect.keywords())
	case dialect.language() == Nomad:
		return p.readNomad(keyword, field)
	case p.Source.NomadOnly:
		return hcltree.Errorf(field.Line, "%s is a rule of Consul's, and neither the anonymous policy nor one bound to a job applies on Consul's API: "+
			"give the rule to Consul's anonymous token, or to a job's tasks by a binding rule", keyword)
	}
	return p.readConsul(keyword, field)
}

// isTenancy reports whether keyword opens a block that only Consul Enterprise has.
func isTenancy(keyword string) bool {
	stem := strings.TrimSuffix(keyword, "_prefix")
	return stem == "namespace" || stem == "partition"
}

func tenancyError(field hcltree.Field) error {
	keyword := strings.ToLower(field.Name)
	return hcltree.Errorf(field.Line, "Consul's %s rules are not supported: the Consul API has one %s here, so write the inner rules at the top level",
		keyword, strings.TrimSuffix(keyword, "_prefix"))
}

// HasRulesIn reports whether p has a rule in that language.
func (p *Policy) HasRulesIn(language Dialect) bool {
	return slices.ContainsFunc(p.Rules, func(r *Rule) bool { return r.Resource.Language() == language })
}

// TextsIn returns the rules of one language in a Consul or Nomad policy, as texts of policies in that language alone.
// There are several texts only if one would pass MaxPolicySize. In the first, each rule keeps its line, so that an explanation cites the right one.
func (p *Policy) TextsIn(language Dialect) (texts []string) {
	var text strings.Builder
	line := 1
	for _, rule := range p.Rules {
		if rule.Resource.Language() != language || rule.Resource == Intention { // part of its service rule's text
			continue
		}
		bare := rule.Text
		if inner, embedded := strings.CutPrefix(bare, string(language)+" { "); embedded {
			bare = strings.TrimSuffix(inner, " }")
		}
		gap := strings.Repeat("\n", max(rule.Line-line, 0)) + " "
		line = max(line, rule.Line)
		if text.Len()+len(gap)+len(bare) > MaxPolicySize {
			texts = append(texts, text.String())
			gap = ""
			text.Reset()
		}
		text.WriteString(gap + bare)
	}
	if text.Len() > 0 {
		texts = append(texts, text.String())
	}
	return texts
}
