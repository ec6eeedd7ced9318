package jobspec

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/hcltree"
)

func atLine(filename string, line int) hcl.Range {
	return hcl.Range{Filename: filename, Start: hcl.Pos{Line: line}}
}

func (r *reader) jsonTree(filename string, src []byte) *hcltree.Value {
	if len(src) > maxSource {
		r.fail(atLine(filename, 0), "the file has %d bytes; the limit is %d", len(src), maxSource)
		return nil
	}
	tree, err := hcltree.Parse(src)
	if err != nil {
		fault := &hcltree.Error{Cause: err.Error()}
		errors.As(err, &fault)
		r.fail(atLine(filename, fault.Line), "%s", fault.Cause)
		return nil
	}
	return tree
}

func (r *reader) jsonFile(in Input) *api.Job {
	if len(in.Vars)+len(in.VarFiles) > 0 && !in.Lenient {
		r.fail(atLine(in.Name, 0), "a job in JSON has no variables to set")
	}
	tree := r.jsonTree(in.Name, in.Source)
	if tree == nil {
		return nil
	}
	type wrapper struct{ Job *api.Job }
	wrapped := wrapper{Job: &api.Job{}}
	var target any = wrapped.Job
	if job := member(tree, "Job"); job != nil && job.Kind != hcltree.Null {
		target = &wrapped
	}
	r.jsonFields(in.Name, tree, reflect.TypeOf(target))
	if r.faults != nil {
		return nil
	}
	err := json.Unmarshal(in.Source, target)
	if bad, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		line := 1 + bytes.Count(in.Source[:min(int(bad.Offset), len(in.Source))], []byte("\n"))
		r.fail(atLine(in.Name, line), "%s must be %s, not a JSON %s", bad.Field, jsonKind(bad.Type), bad.Value)
	} else if err != nil {
		r.fail(atLine(in.Name, 0), "%v", err)
	}
	return wrapped.Job
}

func jsonKind(t reflect.Type) string {
	switch {
	case t == durationType:
		return "a number of nanoseconds"
	case t.Kind() == reflect.Struct:
		return "an object"
	}
	return describe(t)
}

// jsonFields reports the members that encoding/json would silently drop or overwrite.
func (r *reader) jsonFields(filename string, node *hcltree.Value, t reflect.Type) {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch t.Kind() {
	case reflect.Slice:
		if len(node.Items) > maxList && t.Elem().Kind() != reflect.String {
			r.fail(atLine(filename, node.Line), "the list has %d items; the limit is %d", len(node.Items), maxList)
			return
		}
		for _, item := range node.Items {
			r.jsonFields(filename, item, t.Elem())
		}
	case reflect.Map:
		for _, m := range node.Fields {
			r.jsonFields(filename, m.Value, t.Elem())
		}
	case reflect.Struct:
		all := fieldsOf(t).all
		seen := nameSet{}
		if !r.charge(atLine(filename, node.Line), blockWork) {
			return
		}
		for _, m := range node.Fields {
			i := slices.IndexFunc(all, func(f field) bool { return strings.EqualFold(f.Name, m.Name) })
			repeated := seen[strings.ToLower(m.Name)]
			seen[strings.ToLower(m.Name)] = true
			switch id := t.Name() + "." + m.Name; {
			case len(r.faults) >= maxFaults:
				return
			case repeated:
				r.fail(atLine(filename, m.Line), "%q is given twice", m.Name)
			case i >= 0:
				r.jsonFields(filename, m.Value, all[i].Type)
			case id == "Service.Namespace", (id == "Job.ConsulToken" || id == "Job.VaultToken") && m.Value.Text == "":
				// Nomad's servers write these, though its client library has no place for them.
			default:
				var known []string
				for _, f := range all {
					known = append(known, f.Name)
				}
				r.fail(atLine(filename, m.Line), "unknown field %q%s", m.Name, suggest(m.Name, known))
			}
		}
	}
}
