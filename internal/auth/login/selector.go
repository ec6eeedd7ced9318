package login

import (
	"regexp"
	"slices"
	"strings"

	"muster/internal/api/filter"
	"muster/internal/api/wire"
	"muster/internal/auth/login/jwtauth"
	"muster/internal/lib/lru"
)

var (
	quoted    = regexp.MustCompile("\"[^\"]*\"|`[^`]*`")
	attribute = regexp.MustCompile(`\b(?:value|list|serviceaccount)\b(?:\.\w+)?`)
	// otherSpelling matches the other ways to write value.name: value["name"] and "/value/name".
	otherSpelling = regexp.MustCompile("\\b(value|list|serviceaccount)\\[\\s*[\"`]([^\"`]*)[\"`]\\s*\\]|\"/(value|list|serviceaccount)/([^\"]*)\"")
)

// tested returns the attributes that the rule's selector names, such as value.team.
func (b *BindingRule) tested() []string {
	dotted := otherSpelling.ReplaceAllString(b.Selector, "$1$3.$2$4")
	names := attribute.FindAllString(quoted.ReplaceAllString(dotted, ""), -1)
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.Contains(name, ".") })
	slices.Sort(names)
	return slices.Compact(names)
}

// unmapped returns an attribute that the selector names and m does not map, or "".
func (b *BindingRule) unmapped(m *Method) string {
	for _, name := range b.tested() {
		if !m.maps(name) {
			return name
		}
	}
	return ""
}

// selector compiles the rule's selector. It refuses an attribute that the auth method does
// not map, since a misspelt one before != would let everybody in.
func (b *BindingRule) selector(m *Method) (func(jwtauth.Attributes) bool, error) {
	if name := b.unmapped(m); name != "" {
		return nil, wire.BadRequest("Invalid Binding Rule: Selector names %.128q, which the auth method does not map", name)
	}
	matches, err := filter.Compile[jwtauth.Attributes](b.Selector)
	if err != nil {
		return nil, wire.BadRequest("Invalid Binding Rule: Selector: %v", err)
	}
	return matches, nil
}

// maxSelectors is how many compiled selectors are cached.
const maxSelectors = 4096

type selectorKey struct {
	rule, text string
	method     uint64 // the auth method's ModifyIndex
}

var selectors = lru.New[selectorKey, func(jwtauth.Attributes) bool](maxSelectors)

// matches reports whether the rule applies to a login. A rule that names an attribute which the auth method no longer maps lets nobody in.
func (b *BindingRule) matches(m *Method, attributes jwtauth.Attributes) bool {
	key := selectorKey{b.ID, b.Selector, m.ModifyIndex}
	selector, known := selectors.Get(key)
	if !known {
		selector, _ = b.selector(m)
		selectors.Put(key, selector, 1)
	}
	return selector != nil && selector(attributes)
}
