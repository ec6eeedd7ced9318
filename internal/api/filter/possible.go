package filter

import (
	"reflect"

	"github.com/hashicorp/go-bexpr/grammar"
)

// Possible returns a test of whether an expression may hold for a row of which only a part is known. known is asked
// about each selector's path; for a test of whether a map holds a key, the path ends with that key.
// A test of what is not known may go either way, so the answer errs towards true.
func Possible[T any](text string, known func(path []string) bool) (func(T) bool, error) {
	if text == "" {
		return func(T) bool { return true }, nil
	}
	expression, err := parse(text)
	if err != nil {
		return nil, err
	}
	mayHold, err := partialRow{scope{{kind: reflect.TypeFor[T]()}}, known}.mayBe(expression, true)
	if err != nil {
		return nil, err
	}
	return func(row T) bool { return mayHold([]reflect.Value{reflect.ValueOf(row)}) }, nil
}

// A partialRow is a type of row of which only some fields are known.
type partialRow struct {
	scope scope
	known func(path []string) bool
}

// mayBe returns the condition that expression may come out as wanted.
func (p partialRow) mayBe(expression grammar.Expression, wanted bool) (condition, error) {
	switch e := expression.(type) {
	case *grammar.UnaryExpression:
		return p.mayBe(e.Operand, !wanted)
	case *grammar.BinaryExpression:
		left, err := p.mayBe(e.Left, wanted)
		if err != nil {
			return nil, err
		}
		right, err := p.mayBe(e.Right, wanted)
		if takesBoth := (e.Operator == grammar.BinaryOpAnd) == wanted; takesBoth {
			return func(values []reflect.Value) bool { return left(values) && right(values) }, err
		}
		return func(values []reflect.Value) bool { return left(values) || right(values) }, err
	case *grammar.MatchExpression:
		holds, err := compile(e, p.scope)
		if err != nil {
			return nil, err
		}
		if p.known(p.pathOf(e)) {
			return func(values []reflect.Value) bool { return holds(values) == wanted }, nil
		}
	}
	return func([]reflect.Value) bool { return true }, nil
}

// pathOf returns the path of the value that a test reads.
func (p partialRow) pathOf(e *grammar.MatchExpression) []string {
	selected, err := p.scope.resolve(e.Selector)
	if err == nil && selected.kind.Kind() == reflect.Map && e.Value != nil {
		return append(append([]string(nil), e.Selector.Path...), e.Value.Raw)
	}
	return e.Selector.Path
}
