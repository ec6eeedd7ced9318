package match

import (
	"fmt"
	"regexp"
	"regexp/syntax"
)

// Matching takes time in proportion to the text's length and the program's size.
const (
	maxRegexBytes = 1024
	maxRegexSize  = 2000 // instructions
	// MaxSize is the most that the Sizes of one entry's matchers may add up to.
	MaxSize = 50_000
)

// compileRegex returns an expression that must match a whole text, and its size.
func compileRegex(text string, ignoreCase bool) (*regexp.Regexp, int, error) {
	if len(text) > maxRegexBytes {
		return nil, 0, fmt.Errorf("the regular expression is %d bytes long, limit %d", len(text), maxRegexBytes)
	}
	flags := syntax.Perl
	if ignoreCase {
		flags |= syntax.FoldCase
	}
	tree, err := syntax.Parse(text, flags)
	if err != nil {
		return nil, 0, err
	}
	program, err := syntax.Compile(tree.Simplify())
	if err != nil {
		return nil, 0, err
	}
	size := len(program.Inst)
	if size > maxRegexSize {
		return nil, 0, fmt.Errorf("the regular expression compiles to %d instructions, limit %d: use smaller repeat counts", size, maxRegexSize)
	}
	re, err := regexp.Compile(`^(?:` + tree.String() + `)$`)
	return re, size, err
}
