package format_test

import (
	"crypto/sha256"
	"encoding"
	"flag"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fxamacker/cbor/v2"

	"muster/internal/nomad/nodeapi"
	"muster/internal/store"
)

var update = flag.Bool("update", false, "rewrite testdata/schema.txt")

// A storedField is a field of a struct as the encoder writes it.
type storedField struct {
	name, options string
	level         store.Level
	of            reflect.Type
}

// storedFields returns t's fields in order of name, with those of the structs that it embeds.
func storedFields(t reflect.Type) (fields []storedField) {
	for f := range t.Fields() {
		tag := f.Tag.Get("cbor")
		if tag == "" {
			tag = f.Tag.Get("json")
		}
		name, options, _ := strings.Cut(tag, ",")
		inner := f.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		switch {
		case tag == "-":
		case f.Anonymous && name == "" && inner.Kind() == reflect.Struct:
			for _, promoted := range storedFields(inner) {
				if own, _ := t.FieldByName(promoted.name); len(own.Index) != 1 || own.Anonymous { // or t's own field hides it
					promoted.level = max(promoted.level, store.FieldLevel(f))
					fields = append(fields, promoted)
				}
			}
		case f.IsExported() && name == "":
			fields = append(fields, storedField{f.Name, options, store.FieldLevel(f), f.Type})
		case f.IsExported():
			fields = append(fields, storedField{name, options, store.FieldLevel(f), f.Type})
		}
	}
	slices.SortStableFunc(fields, func(a, b storedField) int { return strings.Compare(a.name, b.name) })
	return fields
}

// encodesItself reports whether the encoder leaves t to t's own methods.
func encodesItself(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return t == reflect.TypeFor[time.Time]() || pointer.Implements(reflect.TypeFor[cbor.Marshaler]()) || pointer.Implements(reflect.TypeFor[encoding.BinaryMarshaler]())
}

func enumValues(t reflect.Type) []store.Declaration {
	return slices.SortedFunc(slices.Values(store.EnumValues(t)), func(a, b store.Declaration) int { return strings.Compare(a.Name, b.Name) })
}

// spell writes a type as it is stored, and leaves structs and enums to named.
func spell(t reflect.Type, named func(reflect.Type) string) string {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[*nodeapi.PackedTasks](): // it holds the encoding of that type
		return spell(reflect.TypeFor[nodeapi.TaskStates](), named)
	case kind == reflect.Pointer:
		return "*" + spell(t.Elem(), named)
	case encodesItself(t):
		return t.String()
	case kind == reflect.Struct, enumValues(t) != nil:
		return named(t)
	case kind == reflect.Slice:
		return "[]" + spell(t.Elem(), named)
	case kind == reflect.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), spell(t.Elem(), named))
	case kind == reflect.Map:
		return fmt.Sprintf("map[%s]%s", spell(t.Key(), named), spell(t.Elem(), named))
	default:
		return kind.String()
	}
}

func since(level store.Level) string {
	if level == store.Level1 {
		return ""
	}
	return fmt.Sprintf(" (level %d)", level)
}

// describeSchema lists every table, hook and command, and then every type that they store.
func describeSchema() (text string, types map[string]reflect.Type) {
	var out strings.Builder
	types = map[string]reflect.Type{}
	var named func(reflect.Type) string
	named = func(t reflect.Type) string {
		name := strings.NewReplacer("github.com/hashicorp/nomad/api", "nomad", "muster/internal/", "").Replace(t.PkgPath() + "." + t.Name())
		if t.Name() == "" {
			return structure(t, store.MaxLevel, nil)
		}
		if types[name] == nil {
			types[name] = t
			if t.Kind() == reflect.Struct {
				for _, f := range storedFields(t) {
					spell(f.of, named)
				}
			}
		}
		return name
	}
	for _, table := range store.Tables() {
		fmt.Fprintf(&out, "table %s %s%s\n", table.Name, spell(table.Type, named), since(table.Level))
		for _, hook := range table.Hooks {
			fmt.Fprintf(&out, "\thook %s%s\n", hook.Name, since(hook.Level))
		}
	}
	for _, command := range store.Commands() {
		fmt.Fprintf(&out, "command %s %s%s\n", command.Name, spell(command.Type, named), since(command.Level))
	}
	for _, name := range slices.Sorted(maps.Keys(types)) {
		t := types[name]
		fmt.Fprintf(&out, "type %s %s\n", name, t.Kind())
		for _, value := range enumValues(t) {
			fmt.Fprintf(&out, "\t%s%s\n", value.Name, since(value.Level))
		}
		if t.Kind() == reflect.Struct {
			for _, f := range storedFields(t) {
				fmt.Fprintf(&out, "\t%s%s\n", strings.TrimSpace(f.name+" "+spell(f.of, named)+" "+f.options), since(f.level))
			}
		}
	}
	return out.String(), types
}

// structure spells out a struct or an enum as it is at a level, with none of Go's names. within are the structs around it.
func structure(t reflect.Type, level store.Level, within []reflect.Type) string {
	if depth := slices.Index(within, t); depth >= 0 {
		return fmt.Sprint("^", depth)
	}
	var parts []string
	for _, value := range enumValues(t) {
		if value.Level <= level {
			parts = append(parts, value.Name)
		}
	}
	if t.Kind() == reflect.Struct {
		inner := func(part reflect.Type) string { return structure(part, level, append(slices.Clip(within), t)) }
		for _, f := range storedFields(t) {
			if f.level <= level {
				parts = append(parts, strings.TrimSpace(f.name+" "+spell(f.of, inner)+" "+f.options))
			}
		}
	}
	return t.Kind().String() + "{" + strings.Join(parts, "; ") + "}"
}

// digestSchema has a line for each table and command of a level, which changes if anything stored in it does.
func digestSchema(level store.Level) string {
	var out strings.Builder
	for kind, all := range [][]store.Declaration{store.Tables(), store.Commands()} {
		for _, d := range all {
			if d.Level > level {
				continue
			}
			stored := spell(d.Type, func(t reflect.Type) string { return structure(t, level, nil) })
			fmt.Fprintf(&out, "%s %s %.8x", []string{"table", "command"}[kind], d.Name, sha256.Sum256([]byte(stored)))
			for _, hook := range d.Hooks {
				if hook.Level <= level {
					out.WriteString(" " + hook.Name)
				}
			}
			out.WriteString("\n")
		}
	}
	return out.String()
}

// wantFile reports the lines that only the file or only got has.
func wantFile(t *testing.T, path, got, advice string) {
	t.Helper()
	content, err := os.ReadFile(path)
	if string(content) == got {
		return
	} else if err != nil {
		t.Fatalf("%v\nIt should hold:\n%s", err, got)
	}
	surplus := map[string]int{}
	for line := range strings.Lines(got) {
		surplus[line]++
	}
	for line := range strings.Lines(string(content)) {
		surplus[line]--
	}
	var diff strings.Builder
	for _, line := range slices.Sorted(maps.Keys(surplus)) {
		if surplus[line] > 0 {
			diff.WriteString("+ " + line)
		} else if surplus[line] < 0 {
			diff.WriteString("- " + line)
		}
	}
	t.Errorf("%s differs. %s\n%s", path, advice, &diff)
}

func TestTheSchemaFileIsCurrent(t *testing.T) {
	const path = "testdata/schema.txt"
	text, _ := describeSchema()
	if *update {
		check(t, os.WriteFile(path, []byte(text), 0o644))
	}
	wantFile(t, path, text, "If the change is meant, run this test with -update, and read the diff.")
}

// Released servers apply what this build writes at their level, so that part of the schema is fixed.
func TestAReleasedLevelNeverChanges(t *testing.T) {
	for level := store.Level1; level < store.MaxLevel; level++ {
		wantFile(t, fmt.Sprintf("testdata/level-%d.txt", level), digestSchema(level),
			"That file is never rewritten. Undo a rename, and give an addition the level "+store.MaxLevel.String()+".")
	}
}

// An older server halts on a field that it does not know, even an empty one.
func TestANewFieldIsLeftOutWhileEmpty(t *testing.T) {
	_, types := describeSchema()
	for name, of := range types {
		if of.Kind() != reflect.Struct {
			continue
		}
		for _, f := range storedFields(of) {
			want := "omitempty"
			if f.of.Kind() == reflect.Struct || f.of.Kind() == reflect.Array {
				want = "omitzero"
			}
			if f.level > store.Level1 && !strings.Contains(f.options, want) {
				t.Errorf("%s.%s has a level, so it needs %s", name, f.name, want)
			}
		}
	}
}
