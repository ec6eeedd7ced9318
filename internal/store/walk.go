package store

import (
	"reflect"
	"sync"
)

// A walker visits the values of some types inside other values. It works out once for each type
// which parts can hold such a value, and skips the others. It does not look inside an interface.
type walker struct {
	wanted func(reflect.Type) bool
	plans  sync.Map // *plan by reflect.Type
}

// A walkPlan says what a walker does with the values of one type.
type walkPlan struct {
	visit   bool  // the type itself is wanted
	descend bool  // one of its parts can hold a wanted type
	fields  []int // for a struct, the indexes of those parts
}

func (w *walker) planFor(t reflect.Type) *walkPlan {
	if p, ok := w.plans.Load(t); ok {
		return p.(*walkPlan)
	}
	p := &walkPlan{visit: w.wanted(t)}
	for _, field := range fieldsOf(t) {
		if w.canHold(field.Type) {
			p.fields = append(p.fields, field.Index[0])
		}
	}
	p.descend = p.fields != nil || hasElements(t) && w.canHold(t.Elem())
	w.plans.Store(t, p)
	return p
}

func (w *walker) canHold(t reflect.Type) bool {
	for inner := range typesIn(t) {
		if w.wanted(inner) {
			return true
		}
	}
	return false
}

func (w *walker) walk(v reflect.Value, visit func(reflect.Value)) {
	if !v.IsValid() {
		return
	}
	p := w.planFor(v.Type())
	if p.visit {
		visit(v)
	}
	if !p.descend {
		return
	}
	switch v.Kind() {
	case reflect.Struct:
		for _, i := range p.fields {
			w.walk(v.Field(i), visit)
		}
	case reflect.Pointer:
		w.walk(v.Elem(), visit)
	case reflect.Map:
		for entries := v.MapRange(); entries.Next(); {
			w.walk(entries.Value(), visit)
		}
	default:
		for i := range v.Len() {
			w.walk(v.Index(i), visit)
		}
	}
}

func hasElements(t reflect.Type) bool {
	return t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Array || t.Kind() == reflect.Map
}

// fieldsOf returns the fields that an encoder can reach, if t is a struct.
func fieldsOf(t reflect.Type) (fields []reflect.StructField) {
	if t.Kind() != reflect.Struct {
		return nil
	}
	for field := range t.Fields() {
		if field.IsExported() || field.Anonymous {
			fields = append(fields, field)
		}
	}
	return fields
}

// typesIn returns root and the types of all its parts, however deep.
func typesIn(root reflect.Type) map[reflect.Type]bool {
	found := map[reflect.Type]bool{}
	var add func(reflect.Type)
	add = func(t reflect.Type) {
		if found[t] {
			return
		}
		found[t] = true
		if hasElements(t) {
			add(t.Elem())
		}
		for _, field := range fieldsOf(t) {
			add(field.Type)
		}
	}
	add(root)
	return found
}
