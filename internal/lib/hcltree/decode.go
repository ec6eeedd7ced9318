package hcltree

import (
	"encoding"
	"encoding/json"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A Decoder merges trees into a struct: a scalar replaces what is there, a list
// adds to it, a block merges by key, and null changes nothing, but is refused in a list.
// One value may stand for a list of one. Its errors quote no value, which might be a secret.
// A json.RawMessage takes a block of any content, and a Value in a list takes an item as it is.
//
// A field's key is its `key` tag, else its name. The tag lists other spellings
// after commas, or is "-". Keys are compared after Fold.
type Decoder struct {
	// Unknown is called with each member that matches no field, and with the keys that
	// are valid there. If it is nil, such members are skipped.
	Unknown func(path string, member Field, known []string)
	// Stored, if not nil, is called for each scalar and each list item that is stored, in order.
	Stored func(path string, line int)
	// SkipsNull, if not nil, reports whether a null in the list at path is skipped, and not refused.
	SkipsNull func(path string) bool
	// Nanoseconds lets a bare number be a duration.
	Nanoseconds bool
}

// Fold drops the differences between snake_case, CamelCase and letter cases.
func Fold(key string) string { return strings.ToLower(strings.ReplaceAll(key, "_", "")) }

// Decode merges v into the struct that target points to. It returns an *Error.
func (d Decoder) Decode(v *Value, target any) error {
	return d.value("", v, reflect.ValueOf(target).Elem())
}

// Keys returns the spellings of a field's key, the usual one first, or nil if it has none.
func Keys(field reflect.StructField) []string {
	switch tag := field.Tag.Get("key"); {
	case tag == "-" || field.Anonymous || !field.IsExported():
		return nil
	case tag != "":
		return strings.Split(tag, ",")
	}
	return []string{strings.ToLower(field.Name)}
}

func (d Decoder) value(path string, v *Value, to reflect.Value) error {
	_, isText := to.Addr().Interface().(encoding.TextUnmarshaler)
	switch kind := to.Kind(); {
	case v.Kind == Null:
		return nil
	case to.Type() == reflect.TypeFor[Value]():
		to.Set(reflect.ValueOf(*v))
		if d.Stored != nil && v.Kind != Object && v.Kind != List { // Decoder.list reports those
			d.Stored(path, v.Line)
		}
		return nil
	case isText:
	case to.Type() == reflect.TypeFor[json.RawMessage]():
		return d.opaque(path, v, to.Addr().Interface().(*json.RawMessage))
	case kind == reflect.Pointer:
		if to.IsNil() {
			to.Set(reflect.New(to.Type().Elem()))
		}
		return d.value(path, v, to.Elem())
	case kind == reflect.Slice:
		return d.list(path, v, to)
	case kind == reflect.Struct || kind == reflect.Map:
		return d.block(path, v, to)
	}
	problem := d.scalar(v, to)
	if problem != "" {
		return Errorf(v.Line, "%s: %s", path, problem)
	}
	if d.Stored != nil {
		d.Stored(path, v.Line)
	}
	return nil
}

func (d Decoder) list(path string, v *Value, to reflect.Value) error {
	items := []*Value{v}
	if v.Kind == List {
		items = v.Items
	}
	for _, item := range items {
		if item.Kind == Null && d.SkipsNull != nil && d.SkipsNull(path) {
			continue
		} else if item.Kind == Null {
			return Errorf(item.Line, "%s: the list holds a null", path)
		}
		element := reflect.New(to.Type().Elem()).Elem()
		if err := d.value(path, item, element); err != nil {
			return err
		}
		to.Set(reflect.Append(to, element))
		if d.Stored != nil && (item.Kind == Object || item.Kind == List) {
			d.Stored(path, item.Line)
		}
	}
	return nil
}

func (d Decoder) block(path string, v *Value, to reflect.Value) error {
	members, err := v.Members()
	if err != nil {
		return Errorf(v.Line, "%s: expected a block, found %s", path, v.Kind)
	}
	store := d.field
	if to.Kind() == reflect.Map {
		store = d.entry
	}
	for _, member := range members {
		if err := store(path, member, to); err != nil {
			return err
		}
	}
	return nil
}

func (d Decoder) entry(path string, member Field, to reflect.Value) error {
	if member.Value.Kind == Null {
		return nil
	}
	if to.IsNil() {
		to.Set(reflect.MakeMap(to.Type()))
	}
	element := reflect.New(to.Type().Elem()).Elem()
	err := d.value(path, member.Value, element)
	to.SetMapIndex(reflect.ValueOf(member.Name), element)
	return err
}

func (d Decoder) field(path string, member Field, to reflect.Value) error {
	if path != "" {
		path += "."
	}
	keys := keysOf(to.Type())
	if field, ok := keys.fields[Fold(member.Name)]; ok {
		return d.value(path+field.key, member.Value, to.FieldByIndex(field.index))
	}
	if d.Unknown != nil {
		d.Unknown(path+member.Name, member, slices.Clone(keys.known))
	}
	return nil
}

// structKeys are the keys of a struct type.
type structKeys struct {
	known  []string
	fields map[string]keyedField // by each folded spelling
}

type keyedField struct {
	key   string // the usual spelling
	index []int
}

var keysByType sync.Map

func keysOf(t reflect.Type) *structKeys {
	if cached, ok := keysByType.Load(t); ok {
		return cached.(*structKeys)
	}
	s := &structKeys{fields: map[string]keyedField{}}
	for _, field := range reflect.VisibleFields(t) {
		keys := Keys(field)
		for _, key := range keys {
			if _, taken := s.fields[Fold(key)]; !taken {
				s.fields[Fold(key)] = keyedField{keys[0], field.Index}
			}
		}
		s.known = append(s.known, keys...)
	}
	keysByType.Store(t, s)
	return s
}

// scalar stores v in to, or returns what is wrong with v.
func (d Decoder) scalar(v *Value, to reflect.Value) (problem string) {
	if v.Kind == List || v.Kind == Object {
		return "expected a single value, found " + string(v.Kind)
	}
	switch target := to.Addr().Interface().(type) {
	case *time.Duration:
		text := v.Text
		if text == "" || v.Kind == Number && d.Nanoseconds {
			text = "0" + text + "ns"
		}
		duration, err := time.ParseDuration(text)
		if err != nil || duration < 0 {
			return `invalid duration: give a positive one with its unit, such as "10s"`
		}
		*target = duration
		return ""
	case encoding.TextUnmarshaler:
		if err := target.UnmarshalText([]byte(v.Text)); err != nil {
			return err.Error()
		}
		return ""
	}
	switch {
	case to.Kind() == reflect.Bool:
		on, err := strconv.ParseBool(v.Text)
		if err != nil {
			return "expected true or false"
		}
		to.SetBool(on)
	case to.CanInt():
		n, err := strconv.ParseInt(v.Text, 10, to.Type().Bits())
		if err != nil {
			return "expected a whole number"
		}
		to.SetInt(n)
	case to.CanUint():
		n, err := strconv.ParseUint(v.Text, 10, to.Type().Bits())
		if err != nil {
			return "expected a whole number of 0 or more that fits " + strconv.Itoa(to.Type().Bits()) + " bits"
		}
		to.SetUint(n)
	case to.CanFloat():
		n, err := strconv.ParseFloat(v.Text, 64)
		if err != nil || math.IsNaN(n) || math.IsInf(n, 0) {
			return "expected a number"
		}
		to.SetFloat(n)
	default:
		to.SetString(v.Text)
	}
	return ""
}
