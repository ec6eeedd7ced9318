package filter

import (
	"reflect"

	"github.com/hashicorp/go-bexpr/grammar"
)

// Possible reports whether an expression may hold for a row of which only a part is known. known is asked
// about each selector's path; for a test of whether a map holds a key, the path ends with that key.
// A test of what is not known may go either way, so the answer errs towards true.
func Possible[T any](text string, row T, known func(path []string) bool) (bool, error) {
	if text == "" {
		return true, nil
	}
	expression, err := parse(text)
	if err != nil {
		return false, err
	}
	return partialRow{scope{{kind: reflect.TypeFor[T]()}}, []reflect.Value{reflect.ValueOf(row)}, known}.mayBe(expression, true)
}

// A partialRow is a row of which only some fields are known.
type partialRow struct {
	scope  scope
	values []reflect.Value
	known  func(path []string) bool
}

// mayBe reports whether expression may come out as wanted.
func (p partialRow) mayBe(expression grammar.Expression, wanted bool) (bool, error) {
	switch e := expression.(type) {
	case *grammar.UnaryExpression:
		return p.mayBe(e.Operand, !wanted)
	case *grammar.BinaryExpression:
		left, err := p.mayBe(e.Left, wanted)
		if err != nil {
			return false, err
		}
		right, err := p.mayBe(e.Right, wanted)
		if takesBoth := (e.Operator == grammar.BinaryOpAnd) == wanted; takesBoth {
			return left && right, err
		}
		return left || right, err
	case *grammar.MatchExpression:
		holds, err := compile(e, p.scope)
		if err != nil {
			return false, err
		}
		return !p.known(p.pathOf(e)) || holds(p.values) == wanted, nil
	}
	return true, nil
}

// pathOf returns the path of the value that a test reads.
func (p partialRow) pathOf(e *grammar.MatchExpression) []string {
	selected, err := p.scope.resolve(e.Selector)
	if err == nil && selected.kind.Kind() == reflect.Map && e.Value != nil {
		return append(append([]string(nil), e.Selector.Path...), e.Value.Raw)
	}
	return e.Selector.Path
}
