package filter

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/go-bexpr/grammar"
)

type test = func(reflect.Value) bool

var opposites = map[grammar.MatchOperator]grammar.MatchOperator{
	grammar.MatchNotEqual: grammar.MatchEqual, grammar.MatchNotIn: grammar.MatchIn, grammar.MatchNotContains: grammar.MatchContains,
	grammar.MatchIsNotEmpty: grammar.MatchIsEmpty, grammar.MatchIsNotNil: grammar.MatchIsNil, grammar.MatchNotMatches: grammar.MatchMatches,
}

// operator returns e's test of a value of that type. An absent value is nil and
// empty, and equals, holds and matches nothing.
func operator(e *grammar.MatchExpression, kind reflect.Type) (test, error) {
	op, negated := opposites[e.Operator]
	if !negated {
		op = e.Operator
	}
	if kind.Kind() == reflect.Pointer {
		kind = kind.Elem()
	}
	holds, err := positive(op, e.Value, kind)
	return func(v reflect.Value) bool {
		v = reflect.Indirect(v)
		if !v.IsValid() {
			return (op == grammar.MatchIsNil || op == grammar.MatchIsEmpty) != negated
		}
		return holds(v) != negated
	}, err
}

func positive(op grammar.MatchOperator, operand *grammar.MatchValue, kind reflect.Type) (test, error) {
	isText := kind.Kind() == reflect.String
	isCollection := kind.Kind() == reflect.Slice || kind.Kind() == reflect.Map
	isIn := op == grammar.MatchIn || op == grammar.MatchContains
	switch {
	case op == grammar.MatchEqual:
		return equals(operand.Raw, kind)
	case op == grammar.MatchIsNil:
		return func(v reflect.Value) bool { return isCollection && v.IsNil() }, nil
	case op == grammar.MatchIsEmpty && (isText || isCollection):
		return func(v reflect.Value) bool { return v.Len() == 0 }, nil
	case op == grammar.MatchMatches && isText:
		pattern, err := regexp.Compile(operand.Raw)
		return func(v reflect.Value) bool { return pattern.MatchString(v.String()) }, err
	case isIn && isText:
		return func(v reflect.Value) bool { return strings.Contains(v.String(), operand.Raw) }, nil
	case isIn && kind.Kind() == reflect.Map:
		same, err := equals(operand.Raw, kind.Key())
		return func(v reflect.Value) bool { return slices.ContainsFunc(v.MapKeys(), same) }, err
	case isIn && isCollection:
		same, err := equals(operand.Raw, kind.Elem())
		return func(v reflect.Value) bool { return walk(v, []step{nil}, same) }, err
	}
	return nil, fmt.Errorf("the operator %q does not apply to it", strings.ToLower(op.String()))
}

func equals(text string, kind reflect.Type) (test, error) {
	switch zero := reflect.Zero(kind); {
	case kind.Kind() == reflect.String:
		return func(v reflect.Value) bool { return v.String() == text }, nil
	case kind.Kind() == reflect.Bool:
		want, err := strconv.ParseBool(text)
		return func(v reflect.Value) bool { return v.Bool() == want }, err
	case zero.CanInt():
		want, err := strconv.ParseInt(text, 0, 64)
		return func(v reflect.Value) bool { return v.Int() == want }, err
	case zero.CanUint():
		want, err := strconv.ParseUint(text, 0, 64)
		return func(v reflect.Value) bool { return v.Uint() == want }, err
	case zero.CanFloat():
		want, err := strconv.ParseFloat(text, 64)
		return func(v reflect.Value) bool { return v.Float() == want }, err
	}
	return nil, errors.New("it cannot be compared with a single value")
}
