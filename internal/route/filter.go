package route

import (
	"fmt"

	"github.com/hashicorp/go-bexpr"
)

// Limits on a filter expression. The parser's time grows fourfold with each
// level of parentheses, and each level of braces multiplies the evaluation's.
const (
	maxFilterLength = 8 << 10
	maxFilterParens = 6
	maxFilterBraces = 2
)

// A Matcher applies a ?filter= expression. The nil Matcher matches everything.
// Rows must have passed ACLs first, or the filter could probe hidden ones.
type Matcher struct{ evaluator *bexpr.Evaluator }

// Matcher compiles the request's filter.
func (r *Request) Matcher() (*Matcher, error) {
	expression := r.Query.Get("filter")
	if expression == "" {
		return nil, nil
	}
	if err := checkFilter(expression); err != nil {
		return nil, BadRequest("Invalid filter: %v", err)
	}
	evaluator, err := bexpr.CreateEvaluator(expression)
	if err != nil {
		return nil, BadRequest("Invalid filter: %v", err)
	}
	return &Matcher{evaluator}, nil
}

func checkFilter(expression string) error {
	if len(expression) > maxFilterLength {
		return fmt.Errorf("it is %d bytes long, limit %d", len(expression), maxFilterLength)
	}
	var parens, braces int
	var quote rune
	for _, c := range expression {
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
		if parens > maxFilterParens || braces > maxFilterBraces {
			return fmt.Errorf("it is nested too deeply, limit %d levels of parentheses and %d of braces", maxFilterParens, maxFilterBraces)
		}
	}
	return nil
}

// Matches reports whether row, whose exported fields are the selectors, passes.
func (m *Matcher) Matches(row any) (matches bool, err error) {
	if m == nil {
		return true, nil
	}
	defer func() { // bexpr panics on some operators applied to the wrong type
		if cause := recover(); cause != nil {
			err = BadRequest("Invalid filter: an operator does not fit its selector: %v", cause)
		}
	}()
	if matches, err = m.evaluator.Evaluate(row); err != nil {
		return false, BadRequest("Invalid filter: %v", err)
	}
	return matches, nil
}

// Filter returns the rows that pass the request's filter, and never nil. It may overwrite rows.
func Filter[T any](r *Request, rows []T) ([]T, error) {
	matcher, err := r.Matcher()
	if err != nil {
		return nil, err
	}
	if rows == nil {
		return []T{}, nil
	}
	kept := rows[:0]
	for _, row := range rows {
		matches, err := matcher.Matches(row)
		if err != nil {
			return nil, err
		}
		if matches {
			kept = append(kept, row)
		}
	}
	return kept, nil
}
