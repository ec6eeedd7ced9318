package acl

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Flatten returns the text of one Consul policy that decides Consul's resources as a does, under either
// default policy. Where letter case or a sidecar's name makes the two differ, it may be the stricter.
func (a *Authorizer) Flatten() string {
	rules := map[string]bool{}
	for _, resource := range consulResources {
		if !resource.Named() {
			rules[fmt.Sprintf("%s = %q", resource, a.level(resource, Need{}))] = true
			continue
		}
		rules[a.flatRule(resource, Prefix, "")] = true
		for _, g := range a.groups(resource) {
			rules[a.flatRule(resource, g.match, g.name)] = true
		}
	}
	return strings.Join(slices.Sorted(maps.Keys(rules)), "\n")
}

// groups returns all the groups of rules for a resource, including those of the limit.
func (a *Authorizer) groups(resource Resource) (groups []*group) {
	parts := []*Authorizer{a}
	if a.limit != nil {
		parts = append(parts, a.limit.submitter, a.limit.granted)
	}
	for _, part := range parts {
		if m := part.matchers[resource]; m != nil {
			groups = append(groups, m.sorted...)
		}
	}
	return groups
}

func (a *Authorizer) flatRule(resource Resource, match Match, name string) string {
	head := string(resource) + " " + Quote(name)
	subject := Need{Name: name, Scope: AnyCase}
	if match == Prefix {
		head = string(resource) + "_prefix " + Quote(name)
		subject.Scope = Stem
	}
	if resource != Service {
		return consulRule(head, a.level(resource, subject), "")
	}
	intentions := a.level(Intention, subject)
	if match == Exact {
		subject = subject.AsSidecar()
	}
	return consulRule(head, a.level(Service, subject), intentions)
}

// level returns the highest level that a allows on the names of subject.
func (a *Authorizer) level(resource Resource, subject Need) string {
	level := deny
	for _, permission := range resource.Permissions() { // lowest first
		subject.Permission = permission
		if !a.Allows(subject) {
			break
		}
		_, access := permission.Split()
		level = string(access)
	}
	return level
}
