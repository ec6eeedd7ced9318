package migrate

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// An object is named by its kind and its key. The key may be a secret.
type object struct{ kind, key string }

// A comparison is how one object of the source compares with the target, before a pass acts on it.
type comparison struct {
	object
	name       string
	present    bool   // in the target
	difference string // the fields in which the target's object differs
	isDefault  bool   // the target's object is a default that no user would want kept
	obstacle   string // why the object cannot be copied
}

// decide counts or reports an object. It returns whether to write the object now, and whether the target's is, or after a real
// run would be, the same as the source's.
func (m *migration) decide(v comparison) (write, agrees bool) {
	obstacle := cmp.Or(v.obstacle, m.refusals[v.object])
	switch {
	case v.obstacle == "" && v.present && v.difference == "":
		if !m.writing {
			m.report.tally(v.kind).Equal++
		}
		return false, true
	case obstacle != "":
		if v.present && !v.isDefault {
			obstacle += "; the target keeps the one that it has"
		}
		m.addFinding(v.kind, v.name, notCarried, obstacle)
		return false, false
	case !v.present || v.isDefault:
		m.addFinding(v.kind, v.name, missing, "it has changed or appeared since it was copied: run again")
	case !m.overwrite:
		m.addFinding(v.kind, v.name, differs, "in "+v.difference+"; the target's is kept, and -overwrite would replace it")
		return false, false
	case m.dryRun:
		m.addFinding(v.kind, v.name, differs, "in "+v.difference+"; a run would replace the target's")
	default:
		m.addFinding(v.kind, v.name, differs, "in "+v.difference+", even after copying; if the source is still changing, run again")
	}
	return m.writing, m.dryRun
}

// recordWrite records the outcome of a write, and returns an error only if the migration must end.
func (m *migration) recordWrite(v comparison, err error) error {
	if message, ok := refusal(err); ok {
		m.refusals[v.object] = message
	} else if err != nil {
		return fmt.Errorf("write %s %q: %w", v.kind, v.name, err)
	} else if t := m.report.tally(v.kind); v.present {
		t.Replaced++
	} else {
		t.Created++
	}
	return nil
}

func (m *migration) addOnlyInTarget(kind, name string) {
	m.addFinding(kind, name, onlyInTarget, "it is kept; delete it there if the source has dropped it")
}

// A kind says how to copy one kind of object, of which all fit in memory at once.
type kind[T any] struct {
	name  string
	list  func(*side) ([]T, error)
	key   func(T) string
	write func(want T, had *T) error // had is nil if the target has none

	// The rest is optional.
	label     func(T) string           // the key by default
	obstacle  func(T) string           // why an object cannot be copied, or empty
	compare   func(want, had T) string // differing by default
	isDefault func(want, had T) bool   // had is as Muster made it, so replacing it needs no -overwrite
	own       func(T) bool             // the object is the target's own, so the source need not have it

	// mismatched holds, by key, the labels of the objects in which the two sides differ after the latest pass.
	// An object that depends on one of them is not copied.
	mismatched map[string]string
}

func (k *kind[T]) step(m *migration) step {
	if k.label == nil {
		k.label = k.key
	}
	if k.compare == nil {
		k.compare = differing[T]
	}
	return func() error { return k.pass(m) }
}

func (k *kind[T]) pass(m *migration) error {
	wanted, err := k.list(m.source)
	if err != nil {
		return fmt.Errorf("read each %s: %w", k.name, err)
	}
	present, err := k.list(m.target)
	if err != nil {
		return fmt.Errorf("read each %s: %w", k.name, err)
	}
	unmatched := map[string]*T{}
	for i, had := range present {
		unmatched[k.key(had)] = &present[i]
	}
	k.mismatched = map[string]string{}
	for i, want := range wanted {
		key := k.key(want)
		had := unmatched[key]
		delete(unmatched, key)
		v := comparison{object: object{k.name, key}, name: k.label(want), present: had != nil}
		if k.obstacle != nil {
			v.obstacle = k.obstacle(want)
		}
		if had != nil {
			v.difference = k.compare(want, *had)
			v.isDefault = k.isDefault != nil && k.isDefault(want, *had)
		}
		write, agrees := m.decide(v)
		if write {
			err := k.write(want, had)
			agrees = err == nil
			if err := m.recordWrite(v, err); err != nil {
				return err
			}
		}
		if !agrees {
			k.mismatched[key] = v.name
		}
		if done := i + 1; done%1000 == 0 || done == len(wanted) {
			m.progress(k.name, done, len(wanted))
		}
	}
	for _, had := range present {
		if key := k.key(had); unmatched[key] != nil {
			k.mismatched[key] = k.label(had)
			if k.own == nil || !k.own(had) {
				m.addOnlyInTarget(k.name, k.label(had))
			}
		}
	}
	return nil
}

// dependencyObstacle returns the obstacle of an object that depends on the objects with those keys. Without one of them, or with another
// in its place, a token could lose a deny.
func (k *kind[T]) dependencyObstacle(keys ...string) string {
	for _, key := range keys {
		if label, mismatched := k.mismatched[key]; mismatched {
			return fmt.Sprintf("it depends on %s %q, which is not the same on both sides, so it could gain rights", k.name, label)
		}
	}
	return ""
}

// bookkeeping names the fields that each cluster fills in for itself.
var bookkeeping = []string{"CreateIndex", "ModifyIndex", "Hash", "ContentHash"}

// differing names the fields in which two objects differ, or is empty. An absent field equals an empty one.
func differing[T any](want, had T) string {
	a := fieldsOf(want)
	b := fieldsOf(had)
	names := slices.Concat(slices.Collect(maps.Keys(a)), slices.Collect(maps.Keys(b)))
	slices.Sort(names)
	return strings.Join(slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		return slices.Contains(bookkeeping, name) || reflect.DeepEqual(a[name], b[name])
	}), ", ")
}

func fieldsOf(value any) (fields map[string]any) {
	text, _ := json.Marshal(value) // it was decoded from JSON
	in := json.NewDecoder(bytes.NewReader(text))
	in.UseNumber()
	_ = in.Decode(&fields)
	prune(fields)
	return fields
}

// prune drops the empty fields of a JSON value, and reports whether nothing is left of it.
func prune(value any) (empty bool) {
	switch v := value.(type) {
	case map[string]any:
		maps.DeleteFunc(v, func(_ string, field any) bool { return prune(field) })
		return len(v) == 0
	case []any:
		for _, item := range v {
			prune(item)
		}
		return len(v) == 0
	}
	return value == nil || value == "" || value == false || value == json.Number("0")
}

// errorObstacle turns an error into an obstacle of one line. A nil error gives no obstacle.
func errorObstacle(err error) string {
	if err == nil {
		return ""
	}
	return strings.ReplaceAll(err.Error(), "\n", "; ")
}

// reportUncopied returns a step that reports the objects at path, which no migration can copy. A source that lacks the feature has
// none.
func reportUncopied[T any](m *migration, kind, path, reason string, label func(T) string) step {
	return func() error {
		if m.writing {
			return nil
		}
		all, err := get[[]T](m.source, path)
		if _, lacked := refusal(err); err != nil && !lacked {
			return fmt.Errorf("read each %s: %w", kind, err)
		}
		for _, one := range all {
			m.addFinding(kind, label(one), notCarried, reason)
		}
		return nil
	}
}
