// Package filter evaluates ?filter= expressions.
//
// The syntax is go-bexpr's, and so is the parser. Its evaluator is not used,
// because clients rely on Consul's: a selector may run through a list and then
// holds if any element fits, an absent step is no error, and a selector that the
// rows' type lacks is refused even when there are no rows.
package filter

import (
	"fmt"

	"github.com/hashicorp/go-bexpr/grammar"
	lru "github.com/hashicorp/golang-lru/v2"
)

// Limits on an expression. The parser's work grows fourfold with each level of
// parentheses, and each level of braces multiplies the evaluation's.
const (
	maxLength = 8 << 10
	maxParens = 5
	maxBraces = 2
	maxSteps  = 600_000 // of the parser, at about 100 ns each
	maxParsed = 512     // expressions remembered
)

var parsed, _ = lru.New[string, grammar.Expression](maxParsed)

func parse(text string) (grammar.Expression, error) {
	if expression, ok := parsed.Get(text); ok {
		return expression, nil
	}
	if err := checkSize(text); err != nil {
		return nil, err
	}
	tree, err := grammar.Parse("", []byte(text), grammar.MaxExpressions(maxSteps))
	expression, _ := tree.(grammar.Expression)
	if err == nil {
		parsed.Add(text, expression)
	}
	return expression, err
}

func checkSize(text string) error {
	if len(text) > maxLength {
		return fmt.Errorf("it is %d bytes long, limit %d", len(text), maxLength)
	}
	var parens, braces int
	var quote rune
	for _, c := range text {
		switch {
		case quote != 0:
			if c == quote {
				quote = 0
			}
		case c == '"' || c == '`':
			quote = c
		case c == '(':
			parens++
		case c == ')':
			parens--
		case c == '{':
			braces++
		case c == '}':
			braces--
		}
		if parens > maxParens || braces > maxBraces {
			return fmt.Errorf("it is nested too deeply, limit %d levels of parentheses and %d of braces", maxParens, maxBraces)
		}
	}
	return nil
}
