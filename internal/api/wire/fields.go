package wire

import (
	"encoding/json"
	"reflect"
	"strings"
	"sync"

	"muster/internal/lib/hcltree"
)

// StrictKeys is implemented by a type that refuses some of the keys that it has no field for, because skipping them would change what a request means.
type StrictKeys interface {
	// UnknownKey is called on the zero value, with a key as hcltree.Fold has it, whose value is not empty.
	UnknownKey(folded string) error
}

// A jsonField is a field of a struct, under the name that encoding/json knows it by.
type jsonField struct {
	name string
	of   reflect.Type
}

// A jsonStruct is what a scanner must know of a struct type.
type jsonStruct struct {
	fields map[string]*jsonField // by name, and by each folded spelling
	strict StrictKeys            // or nil
}

var jsonStructs sync.Map // by reflect.Type

func jsonStructOf(t reflect.Type) *jsonStruct {
	if known, ok := jsonStructs.Load(t); ok {
		return known.(*jsonStruct)
	}
	s := &jsonStruct{fields: map[string]*jsonField{}}
	s.strict, _ = reflect.New(t).Interface().(StrictKeys)
	for _, f := range reflect.VisibleFields(t) {
		tag := f.Tag.Get("json")
		name, _, _ := strings.Cut(tag, ",")
		if tag == "-" || !f.IsExported() || f.Anonymous && name == "" {
			continue
		} else if name == "" {
			name = f.Name
		}
		field := &jsonField{name, f.Type}
		s.fields[name], s.fields[hcltree.Fold(name)] = field, field
		for key := range strings.SplitSeq(f.Tag.Get("key"), ",") {
			if folded := hcltree.Fold(key); key != "" && key != "-" && s.fields[folded] == nil {
				s.fields[folded] = field
			}
		}
	}
	jsonStructs.Store(t, s)
	return s
}

// field returns the field that a key stands for, or nil.
func (s *jsonStruct) field(key []byte) *jsonField {
	if f := s.fields[string(key)]; f != nil {
		return f
	}
	return s.fields[hcltree.Fold(string(key))]
}

// shapeOf returns the type that says what a value of t must look like, or nil if it may be anything.
func shapeOf(t reflect.Type) reflect.Type {
	for t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t == nil || t.Kind() == reflect.Interface || t == reflect.TypeFor[json.RawMessage]() {
		return nil
	}
	return t
}
