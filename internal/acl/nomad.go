package acl

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"muster/internal/lib/hcltree"
)

// A vocabulary is what the body of one kind of Nomad rule may say.
type vocabulary struct {
	policies     map[string][]Access // the shorthands of `policy =`, besides deny
	capabilities []Access
	implies      map[Access][]Access
	// unused are capabilities that Nomad has and that no route of Muster asks for.
	unused []Access
}

var (
	namespaceRead = []Access{
		"list-jobs", "parse-job", "read-job", "csi-list-volume", "csi-read-volume", "host-volume-read",
		"list-scaling-policies", "read-scaling-policy", "read-job-scaling",
	}
	namespaceWrite = slices.Concat(namespaceRead, []Access{
		"submit-job", "dispatch-job", "scale-job", "read-logs", "read-fs", "alloc-exec", "alloc-lifecycle",
		"csi-mount-volume", "csi-write-volume", "host-volume-create", "submit-recommendation",
	})
	partsOfSubmit = []Access{
		"register-job", "revert-job", "deregister-job", "purge-job", "evaluate-job", "plan-job", "tag-job-version", "stable-job", "force-periodic-job",
		"fail-deployment", "pause-deployment", "promote-deployment", "set-alloc-health-deployment", "gc-allocation", "delete-service-registration",
	}
	readWrite = vocabulary{policies: map[string][]Access{"read": {Read}, "write": {Read, Write}}}

	vocabularies = map[Resource]vocabulary{
		NomadAgent: readWrite, NomadNode: readWrite, NomadQuota: readWrite,
		NomadOperator: {
			policies: map[string][]Access{
				"read":  {Read, "license-read", "keyring-read"},
				"write": {Read, Write, "snapshot-save", "license-read", "keyring-read", "keyring-rotate", "keyring-delete"},
			},
			capabilities: []Access{"snapshot-save", "license-read", "keyring-read", "keyring-rotate", "keyring-delete"},
		},
		NomadSentinel: {policies: readWrite.policies, capabilities: []Access{"sentinel-read", "sentinel-submit", "sentinel-delete"}},
		NomadPlugin:   {policies: map[string][]Access{"list": {List}, "read": {List, Read}, "write": {List, Read, Write}}},
		NomadNamespace: {
			policies: map[string][]Access{
				"read": namespaceRead, "write": namespaceWrite,
				"scale": {"list-scaling-policies", "read-scaling-policy", "read-job-scaling", "read-job", "scale-job", "submit-recommendation"},
			},
			capabilities: slices.Concat(namespaceWrite, partsOfSubmit, []Access{
				"alloc-node-exec", "csi-register-plugin", "host-volume-register", "host-volume-write",
				"host-volume-delete", "sentinel-override",
			}),
			implies: map[Access][]Access{
				"read-fs":              {"read-logs"},
				"host-volume-create":   {"host-volume-read"},
				"host-volume-register": {"host-volume-read", "host-volume-create"},
				"host-volume-write":    {"host-volume-read", "host-volume-create", "host-volume-register", "host-volume-delete"},
			},
			unused: []Access{"unblock-deployment", "cancel-deployment", "pause-allocation"},
		},
		NomadNodePool: {
			policies:     map[string][]Access{"read": {Read}, "write": {Read, Write, "delete"}},
			capabilities: []Access{Read, Write, "delete"},
		},
		NomadHostVolume: {
			policies:     map[string][]Access{"read": {"mount-readonly"}, "write": {"mount-readonly", "mount-readwrite"}},
			capabilities: []Access{"mount-readonly", "mount-readwrite"},
		},
		NomadVariables: {capabilities: []Access{List, Read, Write, "destroy"}, implies: map[Access][]Access{Read: {List}}},
	}
	nomadKeywords = []string{"agent", "host_volume", "namespace", "node", "node_pool", "operator", "plugin", "quota", "sentinel"}
)

func (p *Policy) readNomad(keyword string, field hcltree.Field) error {
	resource := Resource("nomad." + keyword)
	if resource == NomadQuota || resource == NomadSentinel {
		p.warn(field.Line, "%s rules have no effect: Muster lacks that feature", keyword)
	}
	rules, err := p.nomadRules(resource, field)
	p.Rules = append(p.Rules, rules...)
	return err
}

func (p *Policy) nomadRules(resource Resource, field hcltree.Field) ([]*Rule, error) {
	read := unlabelled
	if resource.Named() {
		read = labelled
	}
	blocks, err := read(field)
	if err != nil {
		return nil, err
	}
	var rules []*Rule
	for _, b := range blocks {
		rule := &Rule{Policy: p, Line: b.line, Resource: resource, Name: b.label}
		if strings.Contains(b.label, "*") {
			rule.Match = Glob
		}
		if err := rule.readNomadBody(b.body); err != nil {
			return nil, err
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

func unlabelled(field hcltree.Field) ([]block, error) {
	bodies, err := field.Value.Objects()
	var blocks []block
	for _, body := range bodies {
		blocks = append(blocks, block{line: field.Line, body: body})
	}
	return blocks, err
}

func (r *Rule) readNomadBody(body *hcltree.Value) error {
	words := vocabularies[r.Resource]
	var known, parts []string
	if words.policies != nil {
		known = append(known, "policy")
	}
	if words.capabilities != nil {
		known = append(known, "capabilities")
	}
	if r.Resource == NomadNamespace {
		known = append(known, "variables")
		for _, field := range body.Fields {
			if slices.Contains(consulKeywords, strings.ToLower(field.Name)) {
				return tenancyError(hcltree.Field{Name: "namespace", Line: r.Line})
			}
		}
	}
	set, err := settings(body, known...)
	if err != nil {
		return err
	}
	if field, ok := set["policy"]; ok {
		word, err := oneOf("policy", field.Value, append(slices.Collect(maps.Keys(words.policies)), deny))
		if err != nil {
			return err
		}
		r.Deny = word == deny
		r.Grants = slices.Clone(words.policies[word])
		parts = append(parts, fmt.Sprintf("policy = %q", word))
	}
	if field, ok := set["capabilities"]; ok {
		listed, err := r.readCapabilities(field.Value, words)
		if err != nil {
			return err
		}
		parts = append(parts, capabilities(listed))
	}
	if field, ok := set["variables"]; ok {
		if err := r.readVariables(field.Value); err != nil {
			return err
		}
		var paths []string
		for _, path := range r.Paths {
			paths = append(paths, path.Text)
		}
		parts = append(parts, nomadRule("variables", paths...))
	}
	r.Text = nomadRule(r.Head(), parts...)
	return nil
}

func (r *Rule) readCapabilities(list *hcltree.Value, words vocabulary) ([]Access, error) {
	if list.Kind != hcltree.List {
		return nil, hcltree.Errorf(list.Line, "capabilities must be a list, not %s", list.Kind)
	}
	known := []string{deny}
	for _, capability := range slices.Concat(words.capabilities, words.unused) {
		known = append(known, string(capability))
	}
	var listed []Access
	for _, item := range list.Items {
		word, err := oneOf("capability", item, known)
		if err != nil {
			return nil, err
		}
		listed = append(listed, Access(word))
		if word == deny {
			r.Deny = true
			continue
		}
		if slices.Contains(words.unused, Access(word)) {
			r.Policy.warn(item.Line, "the capability %s has no effect: Muster lacks that action", word)
		}
		for _, access := range append([]Access{Access(word)}, words.implies[Access(word)]...) {
			if !slices.Contains(r.Grants, access) {
				r.Grants = append(r.Grants, access)
			}
		}
	}
	return listed, nil
}

func (r *Rule) readVariables(value *hcltree.Value) error {
	fields, err := value.Members()
	if err != nil {
		return err
	}
	for _, field := range fields {
		if !strings.EqualFold(field.Name, "path") {
			return unknown("setting", field.Name, field.Line, []string{"path"})
		}
		paths, err := r.Policy.nomadRules(NomadVariables, field)
		if err != nil {
			return err
		}
		for _, path := range paths {
			if strings.HasPrefix(path.Name, "/") {
				return hcltree.Errorf(path.Line, "path %.200s can match nothing: no variable's path starts with a slash", Quote(path.Name))
			}
		}
		r.Paths = append(r.Paths, paths...)
	}
	return nil
}

func nomadRule(head string, body ...string) string {
	return head + " { " + strings.Join(body, ", ") + " }"
}

func capabilities(accesses []Access) string {
	quoted := make([]string, len(accesses))
	for i, access := range accesses {
		quoted[i] = Quote(string(access))
	}
	return "capabilities = [" + strings.Join(quoted, ", ") + "]"
}
