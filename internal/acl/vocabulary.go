package acl

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"muster/internal/lib/hcltree"
)

// Resources returns every resource of any dialect, in order of name.
func Resources() []Resource {
	return slices.Sorted(slices.Values(slices.Concat(consulResources, []Resource{Intention}, slices.Collect(maps.Keys(vocabularies)))))
}

// Permissions returns the permissions that a rule can grant on r.
func (r Resource) Permissions() []Permission {
	accesses := []Access{Read, Write}
	if r == Key {
		accesses = []Access{Read, List, Write}
	} else if words, ok := vocabularies[r]; ok {
		accesses = slices.Concat(append(slices.Collect(maps.Values(words.policies)), words.capabilities)...)
		slices.Sort(accesses)
	}
	var all []Permission
	for _, access := range slices.Compact(accesses) {
		all = append(all, r.To(access))
	}
	return all
}

// Resource returns p's resource.
func (p Permission) Resource() Resource {
	resource, _ := p.Split()
	return resource
}

// Whole returns the wider permission that includes p, as submit-job includes register-job. If there is none, it returns p.
func (p Permission) Whole() Permission {
	if resource, access := p.Split(); resource == NomadNamespace && slices.Contains(partsOfSubmit, access) {
		return SubmitJob
	}
	return p
}

var permissions = sync.OnceValue(func() []string {
	known := []string{string(SeeNamespace), string(ReadServices)}
	for _, resource := range Resources() {
		for _, permission := range resource.Permissions() {
			known = append(known, string(permission))
		}
	}
	return slices.Sorted(slices.Values(known))
})

// Known reports whether there is such a permission.
func (p Permission) Known() bool {
	_, found := slices.BinarySearch(permissions(), string(p))
	return found
}

// ParsePermission reads a permission as a person types it, in any letter case.
func ParsePermission(text string) (Permission, error) {
	word := strings.ToLower(text)
	known := permissions()
	if Permission(word).Known() {
		return Permission(word), nil
	}
	guess := hcltree.Nearest(word, known)
	if i := slices.IndexFunc(known, func(p string) bool { return p == "nomad."+word || p == "nomad.namespace:"+word }); i >= 0 {
		guess = known[i]
	}
	return "", fmt.Errorf("unknown permission %.100s; did you mean %q?", Quote(text), guess)
}
