package jobspec

import (
	"cmp"
	"reflect"
	"strings"
	"sync"
)

// A field is a field of one of the client library's job types, with what its
// hcl tag says of it.
type field struct {
	reflect.StructField
	id   string // such as Task.Driver
	name string // in a job file; the Go name if no job file can set it
	kind string // block, label, optional, required, or empty if no job file can set it
}

type fields struct {
	all    []field
	byName map[string]field // those that a job file sets by name
	label  []int            // the index of the label, if blocks of this type have one
}

var fieldCache sync.Map // reflect.Type to *fields

func fieldsOf(t reflect.Type) *fields {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.(*fields)
	}
	found := &fields{byName: map[string]field{}}
	for member := range t.Fields() {
		f := field{StructField: member, id: t.Name() + "." + member.Name, name: member.Name}
		if tag := member.Tag.Get("hcl"); tag != "" {
			f.name, f.kind, _ = strings.Cut(tag, ",")
			f.kind = cmp.Or(f.kind, "required")
		}
		if f.kind == "label" {
			found.label = f.Index
		} else if f.kind != "" {
			found.byName[f.name] = f
		}
		found.all = append(found.all, f)
	}
	fieldCache.Store(t, found)
	return found
}
