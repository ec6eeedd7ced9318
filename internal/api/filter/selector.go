package filter

import (
	"cmp"
	"fmt"
	"reflect"
	"strconv"

	"github.com/hashicorp/go-bexpr/grammar"

	"muster/internal/acl"
)

// A selection is a selector that has been checked against the types in scope.
type selection struct {
	variable int
	steps    []step
	kind     reflect.Type // of what it selects
}

// A step leads from a value to one part of it, which is invalid if absent. The
// nil step leads to each element of a list.
type step func(reflect.Value) reflect.Value

func (s scope) resolve(selector grammar.Selector) (selection, error) {
	var selected selection
	path := selector.Path
	for i, v := range s {
		if v.name != "" && len(selector.Path) > 0 && v.name == selector.Path[0] {
			selected.variable = i
			path = selector.Path[1:]
		}
	}
	kind := s[selected.variable].kind
	for len(path) > 0 {
		if kind.Kind() == reflect.Pointer {
			kind = kind.Elem()
		}
		next, part, ok := stepTo(kind, path[0])
		if !ok {
			return selected, fmt.Errorf("selector %q is not valid: there is no %q", selector, path[0])
		}
		selected.steps = append(selected.steps, next)
		kind = part
		if next != nil {
			path = path[1:]
		}
	}
	selected.kind = kind
	return selected, nil
}

func stepTo(from reflect.Type, name string) (step, reflect.Type, bool) {
	switch from.Kind() {
	case reflect.Struct:
		field, ok := from.FieldByNameFunc(func(own string) bool { // a bexpr tag renames a field
			field, _ := from.FieldByName(own)
			return cmp.Or(field.Tag.Get("bexpr"), own) == name
		})
		// What a reply does not show, a filter must not reveal.
		hidden := !field.IsExported() || field.Tag.Get("json") == "-" || name == "-" || field.Type == reflect.TypeFor[acl.Secret]()
		return func(v reflect.Value) reflect.Value {
			part, _ := v.FieldByIndexErr(field.Index)
			return part
		}, field.Type, ok && !hidden
	case reflect.Map:
		if from.Key().Kind() == reflect.String {
			key := reflect.ValueOf(name).Convert(from.Key())
			return func(v reflect.Value) reflect.Value { return v.MapIndex(key) }, from.Elem(), true
		}
	case reflect.Slice:
		index, err := strconv.ParseUint(name, 10, 31)
		if err != nil {
			return nil, from.Elem(), true
		}
		return func(v reflect.Value) reflect.Value {
			if int(index) < v.Len() {
				return v.Index(int(index))
			}
			return reflect.Value{}
		}, from.Elem(), true
	}
	return nil, nil, false
}

// any reports whether test holds for any of the selected values.
func (s selection) any(values []reflect.Value, test func(reflect.Value) bool) bool {
	return walk(values[s.variable], s.steps, test)
}

func walk(v reflect.Value, steps []step, test func(reflect.Value) bool) bool {
	for i, next := range steps {
		v = reflect.Indirect(v)
		if !v.IsValid() {
			break
		}
		if next == nil {
			for _, element := range v.Seq2() {
				if walk(element, steps[i+1:], test) {
					return true
				}
			}
			return false
		}
		v = next(v)
	}
	return test(v)
}
