package acl

import (
	"fmt"
	"strings"

	"muster/internal/lib/hcltree"
)

const deny = "deny"

var (
	legacyResources = []Resource{ACL, Agent, Event, Key, Keyring, Node, Operator, Query, Service, Session}
	consulResources = append([]Resource{Identity, Mesh, Peering}, legacyResources...)

	legacyKeywords = keywordsOf(legacyResources, false)
	consulKeywords = keywordsOf(consulResources, true)

	// levels lists what each level grants, the level itself last.
	levels = map[string][]Access{"read": {Read}, "list": {Read, List}, "write": {Read, List, Write}}
)

// keywordsOf returns the words that open rules for resources.
func keywordsOf(resources []Resource, withPrefixes bool) []string {
	var words []string
	for _, resource := range resources {
		words = append(words, string(resource))
		if resource.Named() && withPrefixes {
			words = append(words, string(resource)+"_prefix")
		}
	}
	return words
}

func (p *Policy) readConsul(keyword string, field hcltree.Field) error {
	stem, isPrefix := strings.CutSuffix(keyword, "_prefix")
	resource := Resource(stem)
	if resource == Identity || resource == Peering {
		p.warn(field.Line, "%s rules have no effect: Muster lacks that feature", stem)
	}
	if resource == ACL && p.Dialect == Legacy {
		p.warn(field.Line, "acl rules have no effect in a legacy token, as in Consul: use a management token")
		return nil
	}
	if !resource.Named() {
		rule := &Rule{Policy: p, Line: field.Line, Resource: resource}
		level, err := rule.setLevel(field.Value)
		rule.Text = fmt.Sprintf("%s = %q", keyword, level)
		p.Rules = append(p.Rules, rule)
		return err
	}
	match := Exact
	if isPrefix || p.Dialect == Legacy {
		match = Prefix
	}
	blocks, err := labelled(field)
	if err != nil {
		return err
	}
	for _, b := range blocks {
		rule := &Rule{Policy: p, Line: b.line, Resource: resource, Match: match, Name: b.label}
		if err := p.readConsulBody(rule, b.body); err != nil {
			return err
		}
	}
	return nil
}

func (p *Policy) readConsulBody(rule *Rule, body *hcltree.Value) error {
	known := []string{"policy"}
	if rule.Resource == Service || rule.Resource == Identity {
		known = append(known, "intentions")
	}
	set, err := settings(body, known...)
	if err != nil {
		return err
	}
	if set["policy"].Value == nil {
		return hcltree.Errorf(rule.Line, "%.200s sets no policy", rule.Head())
	}
	level, err := rule.setLevel(set["policy"].Value)
	if err != nil {
		return err
	}
	rule.Text = consulRule(rule.Head(), level, "")
	p.Rules = append(p.Rules, rule)

	// Tools that generate policies write an unset field as "" or null.
	value := set["intentions"].Value
	if value == nil || value.Kind == hcltree.Null || value.Kind == hcltree.String && value.Text == "" {
		return nil
	}
	intention := *rule
	intention.Resource = Intention
	intentionLevel, err := intention.setLevel(value)
	rule.Text = consulRule(rule.Head(), level, intentionLevel)
	intention.Text = rule.Text
	if rule.Resource == Service {
		p.Rules = append(p.Rules, &intention)
	}
	return err
}

func (r *Rule) setLevel(v *hcltree.Value) (string, error) {
	if r.Resource != Key && strings.EqualFold(v.Text, "list") {
		return "", hcltree.Errorf(v.Line, `the level "list" is for keys only; use "read"`)
	}
	level, err := oneOf("level", v, []string{"read", "list", "write", deny})
	r.Deny = level == deny
	r.Grants = levels[level]
	return level, err
}

// level is the word that a rule of a Consul dialect was written with.
func (r *Rule) level() string {
	if r.Deny {
		return deny
	}
	return string(r.Grants[len(r.Grants)-1])
}

func consulRule(head, level, intentions string) string {
	if intentions == "" {
		return fmt.Sprintf("%s { policy = %q }", head, level)
	}
	return fmt.Sprintf("%s { policy = %q, intentions = %q }", head, level, intentions)
}

// Translate rewrites a Legacy policy as a Consul one that allows the same.
func Translate(legacy string) (string, error) {
	p, err := Parse(Source{}, Legacy, legacy)
	if err != nil {
		return "", err
	}
	var out strings.Builder
	for _, rule := range p.Rules {
		switch {
		case rule.Resource == Intention: // part of its service rule's text
		case rule.Resource.Named():
			out.WriteString(strings.Replace(rule.Text, " ", "_prefix ", 1) + "\n")
		default:
			out.WriteString(rule.Text + "\n")
		}
	}
	return out.String(), nil
}
