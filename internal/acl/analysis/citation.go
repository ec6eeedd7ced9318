package analysis

import (
	"strings"

	"muster/internal/acl"
)

// A Citation locates and quotes a rule. The zero Citation stands for the default policy.
type Citation struct {
	Kind   string `json:",omitempty"` // of the source: "policy", "service identity", ...
	Policy string `json:",omitempty"`
	Line   int    `json:",omitempty"`
	Rule   string `json:",omitempty"`
}

// Cite returns the citation of rule, which may be nil.
func Cite(rule *acl.Rule) Citation {
	if rule == nil {
		return Citation{}
	}
	return Citation{rule.Policy.Source.Kind, rule.Policy.Source.Name, rule.Line, rule.Text}
}

// A Subject is the names that a question is about.
type Subject struct {
	Name    string `json:",omitempty"`
	Path    string `json:",omitempty"` // of a variable, whose namespace is Name
	Names   string `json:",omitempty"` // "all" or "some" of those that start so; empty for the one name
	Sidecar bool   `json:",omitempty"`
}

// SubjectOf returns what need is about.
func SubjectOf(need acl.Need) Subject {
	names := map[acl.Scope]string{acl.Tree: "all", acl.Stem: "all", acl.Somewhere: "some"}
	return Subject{need.Name, need.Path, names[need.Scope], need.Sidecar}
}

// Words puts a permission and its subject as a phrase: key:write on "app/db".
func (s Subject) Words(permission acl.Permission) string {
	text := string(permission)
	name := s.Name
	where := ""
	switch resource := permission.Resource(); {
	case !resource.Named():
		return text
	case resource == acl.NomadVariables:
		name = s.Path
		where = " in namespace " + acl.Quote(s.Name)
	case s.Sidecar:
		return text + " on the sidecar of " + acl.Quote(strings.TrimSuffix(name, acl.SidecarSuffix))
	}
	switch {
	case s.Names == "":
		return text + " on " + acl.Quote(name) + where
	case name == "":
		return text + " on " + s.Names + " names" + where
	}
	return text + " on " + s.Names + " names starting with " + acl.Quote(name) + where
}
