package filter

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/hashicorp/go-bexpr/grammar"
)

// Compile returns a test for rows of type T, whose exported fields are the
// selectors. The empty expression passes every row.
func Compile[T any](text string) (func(T) bool, error) {
	if text == "" {
		return func(T) bool { return true }, nil
	}
	expression, err := parse(text)
	if err != nil {
		return nil, err
	}
	holds, err := compile(expression, scope{{kind: reflect.TypeFor[T]()}})
	if err != nil {
		return nil, err
	}
	return func(row T) bool { return holds([]reflect.Value{reflect.ValueOf(row)}) }, nil
}

// A scope is the row, and then the variables that enclosing any and all bind.
type scope []variable

type variable struct {
	name string
	kind reflect.Type
}

// A condition is a compiled expression. Its argument holds the value of each variable in its scope.
type condition func([]reflect.Value) bool

func compile(expression grammar.Expression, s scope) (condition, error) {
	switch e := expression.(type) {
	case *grammar.UnaryExpression:
		inner, err := compile(e.Operand, s)
		return func(values []reflect.Value) bool { return !inner(values) }, err
	case *grammar.BinaryExpression:
		left, err := compile(e.Left, s)
		if err != nil {
			return nil, err
		}
		right, err := compile(e.Right, s)
		if e.Operator == grammar.BinaryOpAnd {
			return func(values []reflect.Value) bool { return left(values) && right(values) }, err
		}
		return func(values []reflect.Value) bool { return left(values) || right(values) }, err
	case *grammar.MatchExpression:
		selected, err := s.resolve(e.Selector)
		if err != nil {
			return nil, err
		}
		test, err := operator(e, selected.kind)
		if err != nil {
			return nil, fmt.Errorf("selector %q: %w", e.Selector, err)
		}
		return func(values []reflect.Value) bool { return selected.any(values, test) }, nil
	case *grammar.CollectionExpression:
		return compileCollection(e, s)
	}
	return nil, fmt.Errorf("unsupported expression %T", expression)
}

func compileCollection(e *grammar.CollectionExpression, s scope) (condition, error) {
	selected, err := s.resolve(e.Selector)
	if err != nil {
		return nil, err
	}
	// A lone name stands for a map's key, and for a list's element.
	key := variable{e.NameBinding.Index, reflect.TypeFor[int]()}
	element := variable{name: e.NameBinding.Value}
	switch selected.kind.Kind() {
	case reflect.Map:
		key = variable{key.name + e.NameBinding.Default, selected.kind.Key()}
	case reflect.Slice:
		element.name += e.NameBinding.Default
	default:
		return nil, fmt.Errorf("selector %q is neither a list nor a map", e.Selector)
	}
	element.kind = selected.kind.Elem()
	inner, err := compile(e.Inner, append(slices.Clip(s), key, element))
	all := e.Op == grammar.CollectionOpAll
	return func(values []reflect.Value) bool {
		return selected.any(values, func(collection reflect.Value) bool {
			if collection.IsValid() {
				for k, v := range collection.Seq2() {
					if inner(append(slices.Clip(values), k, v)) != all {
						return !all
					}
				}
			}
			return all
		})
	}, err
}
