package jobspec

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
)

// The types of a difference.
const (
	none    = "None"
	added   = "Added"
	deleted = "Deleted"
	edited  = "Edited"
)

// titles gives the names that Nomad's plans use, where they are not the field's.
var titles = map[string]string{
	"Constraints": "Constraint", "Affinities": "Affinity", "Spreads": "Spread", "Networks": "Network",
	"ReservedPorts": "Static Port", "DynamicPorts": "Dynamic Port", "Services": "Service", "Checks": "Check",
	"Templates": "Template", "Identities": "Identity", "Actions": "Action", "Links": "Link",
}

// shownElsewhere lists the fields that a diff does not list among a block's settings, since it shows them elsewhere.
var shownElsewhere = setOf("Job.ID Job.TaskGroups TaskGroup.Name TaskGroup.Tasks Task.Name")

// Diff says what changed between two prepared jobs, either of which may be nil.
// If contextual, a changed block also lists its unchanged settings. Every group
// is listed, changed or not, and so is every task.
func Diff(before, after *api.Job, contextual bool) *api.JobDiff {
	d := differ{contextual}
	a, b := reflect.ValueOf(before), reflect.ValueOf(after)
	job := d.block(a, b, false)
	diff := &api.JobDiff{Type: job.Type, Fields: job.Fields, Objects: job.Objects}
	diff.ID = cmp.Or(value(value(after).ID), value(value(before).ID))
	for _, groups := range pairs(child(a, "TaskGroups"), child(b, "TaskGroups")) {
		g := d.block(groups.before, groups.after, false)
		group := &api.TaskGroupDiff{Type: g.Type, Name: groups.key, Fields: g.Fields, Objects: g.Objects}
		for _, tasks := range pairs(child(groups.before, "Tasks"), child(groups.after, "Tasks")) {
			t := d.block(tasks.before, tasks.after, false)
			group.Tasks = append(group.Tasks, &api.TaskDiff{Type: t.Type, Name: tasks.key, Fields: t.Fields, Objects: t.Objects})
			group.Type = combineTypes(group.Type, t.Type)
		}
		diff.TaskGroups = append(diff.TaskGroups, group)
		diff.Type = combineTypes(diff.Type, group.Type)
	}
	return diff
}

// combineTypes returns a block's type of difference, after one more of its parts has been compared.
func combineTypes(whole, part string) string {
	if whole == none && part != none {
		return edited
	}
	return whole
}

func presenceType(before, after bool) string {
	switch {
	case after && !before:
		return added
	case before && !after:
		return deleted
	}
	return none
}

func child(block reflect.Value, name string) reflect.Value {
	block = concrete(block)
	if !block.IsValid() {
		return block
	}
	return concrete(block.FieldByName(name))
}

type differ struct{ contextual bool }

// block compares two structs of one type. Either may be absent.
func (d differ) block(a, b reflect.Value, context bool) *api.ObjectDiff {
	a, b = concrete(a), concrete(b)
	diff := &api.ObjectDiff{Type: presenceType(a.IsValid(), b.IsValid())}
	present := a
	if !a.IsValid() {
		present = b
	}
	if !present.IsValid() {
		return diff
	}
	was, now := settings{}, settings{}
	for _, f := range fieldsOf(present.Type()).all {
		if !compared(f) || shownElsewhere[f.id] {
			continue
		}
		x, y := child(a, f.Name), child(b, f.Name)
		objects, nested := d.nested(f, x, y)
		if !nested {
			was.flatten(f.Name, x)
			now.flatten(f.Name, y)
		}
		for _, object := range objects {
			if object.Type != none {
				object.Name = cmp.Or(titles[f.Name], f.Name)
				diff.Objects = append(diff.Objects, object)
				diff.Type = combineTypes(diff.Type, object.Type)
			}
		}
	}
	compareSettings(diff, was, now, context)
	return diff
}

// nested compares a field that a plan shows as blocks, and reports whether it is such a field.
func (d differ) nested(f field, a, b reflect.Value) (objects []*api.ObjectDiff, ok bool) {
	t := f.Type
	switch {
	case t.Kind() == reflect.Pointer && t.Elem().Kind() == reflect.Struct:
		return append(objects, d.block(a, b, d.contextual)), true
	case t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.String:
		for _, p := range pairs(a, b) {
			objects = append(objects, d.block(p.before, p.after, d.contextual))
		}
		return objects, true
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Map && t.Elem().Kind() != reflect.String:
		was, now := flattenCollection(f.Name, a), flattenCollection(f.Name, b)
		object := &api.ObjectDiff{Type: presenceType(len(was) > 0, len(now) > 0)}
		compareSettings(object, was, now, d.contextual)
		for _, setting := range object.Fields {
			setting.Name, _, _ = strings.Cut(setting.Name, "\x00")
		}
		return append(objects, object), true
	}
	return nil, false
}

// flattenCollection returns the settings of a free-form map or a list of strings. Only
// arguments keep their order: other lists are sets, keyed by name, NUL and member.
func flattenCollection(name string, v reflect.Value) settings {
	all := settings{}
	switch {
	case v.Kind() == reflect.Map:
		for key, item := range entries(v) {
			all.flatten(key, item)
		}
	case name == "Args":
		all.flatten(name, v)
	case v.IsValid():
		for _, item := range v.Seq2() {
			all[name+"\x00"+text(item)] = text(item)
		}
	}
	return all
}

// settings holds scalars under names such as Count, Env[PORT] and args[0].
type settings map[string]string

func (s settings) flatten(name string, v reflect.Value) {
	v = concrete(v)
	switch v.Kind() {
	case reflect.Invalid:
	case reflect.Map, reflect.Slice:
		for key, item := range v.Seq2() {
			s.flatten(name+"["+text(key)+"]", item)
		}
	default:
		s[name] = text(v)
	}
}

func compareSettings(diff *api.ObjectDiff, was, now settings, context bool) {
	names := maps.Clone(was)
	maps.Copy(names, now)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		before, had := was[name]
		after, has := now[name]
		kind := presenceType(before != "", after != "")
		if kind == none && before != after {
			kind = edited
		} else if kind == none && strings.HasSuffix(name, "]") {
			kind = presenceType(had, has) // an empty variable or argument is still one
		}
		if kind != none || context {
			diff.Fields = append(diff.Fields, &api.FieldDiff{Type: kind, Name: name, Old: before, New: after})
		}
		diff.Type = combineTypes(diff.Type, kind)
	}
}

type pair struct {
	key           string
	before, after reflect.Value
}

// pairs matches the blocks of two lists by their keys, and sorts the pairs by key.
func pairs(a, b reflect.Value) (all []*pair) {
	waiting := map[string][]*pair{}
	if a.IsValid() {
		for _, block := range a.Seq2() {
			p := &pair{key: keyOf(block), before: block}
			all = append(all, p)
			waiting[p.key] = append(waiting[p.key], p)
		}
	}
	if b.IsValid() {
		for _, block := range b.Seq2() {
			if key := keyOf(block); len(waiting[key]) > 0 {
				waiting[key][0].after = block
				waiting[key] = waiting[key][1:]
			} else {
				all = append(all, &pair{key: key, after: block})
			}
		}
	}
	slices.SortStableFunc(all, func(p, q *pair) int { return cmp.Compare(p.key, q.key) })
	return all
}

// keyOf returns a block's name or, if it has none, its whole content.
func keyOf(block reflect.Value) string {
	for _, name := range []string{"Name", "Label", "DestPath", "Attribute", "Mode", "Value"} {
		if key := child(block, name); key.IsValid() {
			return text(key)
		}
	}
	content, err := json.Marshal(block.Interface())
	return fmt.Sprint(string(content), err)
}
