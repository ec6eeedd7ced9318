// Package pattern compiles regular expressions on first use. An expression with a repeat count of
// 128 takes 100 KiB or more, which every process would otherwise pay at its start.
package pattern

import (
	"regexp"
	"sync"
)

// A Lazy is a constant regular expression.
type Lazy func() *regexp.Regexp

// New returns the Lazy for expr, which must be valid.
func New(expr string) Lazy {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}

// MatchString reports whether text holds a match.
func (l Lazy) MatchString(text string) bool { return l().MatchString(text) }
