package store

import (
	"fmt"
	"reflect"
	"slices"
	"sync"
)

// A Feature is something in a command or a row that versions below its level would refuse, drop or misread.
//
// A feature is declared by Since on a command or a table, by Enum, by NewFeature, or by a tag on a field:
//
//	Namespace string `cbor:",omitempty" level:"2"`
type Feature struct {
	Name    string // for a refusal: "the field Namespace"
	Level   Level
	Readers Readers // who must know it besides the servers
}

// Readers is a set of the kinds of agent that interpret rows themselves.
type Readers uint8

// The kinds of reader.
const (
	Clients     Readers = 1 << iota // client agents, in every datacenter that has the row
	Datacenters                     // the servers of secondary datacenters
)

// A featureTest finds a feature in the values of one type.
type featureTest struct {
	name  string
	level Level
	used  func(reflect.Value) bool
	// translated are the readers that need not know the feature.
	translated Readers
}

// NewFeature declares that each T for which used returns true needs a level. It is for what
// neither a tag nor Enum can say: a library's type, or new syntax in a text. Call it only from init.
func NewFeature[T any](level Level, name string, used func(T) bool) {
	NewTranslatedFeature(level, name, 0, used)
}

// NewTranslatedFeature is NewFeature for a feature that the servers translate into an older form for the given readers.
// Those readers need not be upgraded before the feature is used.
func NewTranslatedFeature[T any](level Level, name string, readers Readers, used func(T) bool) {
	t := reflect.TypeFor[T]()
	test := featureTest{name, level, func(v reflect.Value) bool { return used(valueOf[T](v)) }, readers}
	schema.features[t] = append(schema.features[t], test)
}

// valueOf returns the T that v holds. Where it can, it avoids the copy on the heap that v.Interface makes.
func valueOf[T any](v reflect.Value) T {
	if v.CanAddr() {
		return *v.Addr().Interface().(*T)
	}
	return v.Interface().(T)
}

// Enum declares values that T has from that level on. A server halts on a T that is neither
// declared nor zero, so a route must refuse it first. Call it only from init.
func Enum[T comparable](level Level, values ...T) {
	t := reflect.TypeFor[T]()
	if schema.enums[t] == nil {
		schema.enums[t] = map[any]Level{}
	}
	for _, value := range values {
		schema.enums[t][value] = level
		if level > Level1 {
			NewFeature(level, fmt.Sprintf("the value %q", fmt.Sprint(value)), func(v T) bool { return v == value })
		}
	}
}

// ReadBy declares that readers interpret a T and all that is in it. Call it only from init.
func ReadBy[T any](readers Readers) {
	for t := range typesIn(reflect.TypeFor[T]()) {
		schema.readers[t] |= readers
	}
}

// FieldLevel returns the level that a struct's field is tagged with.
func FieldLevel(field reflect.StructField) Level { return ParseLevel(field.Tag.Get("level")) }

var featureTests sync.Map // []featureTest by reflect.Type

// featureTestsOf returns the declared tests of a type, and one for each tagged field.
func featureTestsOf(t reflect.Type) []featureTest {
	if tests, ok := featureTests.Load(t); ok {
		return tests.([]featureTest)
	}
	tests := slices.Clone(schema.features[t])
	for _, field := range fieldsOf(t) {
		if level := FieldLevel(field); level > Level1 {
			isSet := func(v reflect.Value) bool { return !isEmpty(v.Field(field.Index[0])) }
			tests = append(tests, featureTest{"the field " + field.Name, level, isSet, 0})
		}
	}
	featureTests.Store(t, tests)
	return tests
}

func isEmpty(v reflect.Value) bool {
	if v.Kind() == reflect.Slice || v.Kind() == reflect.Map {
		return v.Len() == 0
	}
	return v.IsZero()
}

var (
	withFeatures = walker{wanted: func(t reflect.Type) bool { return len(featureTestsOf(t)) > 0 }}
	withEnums    = walker{wanted: func(t reflect.Type) bool { return schema.enums[t] != nil }}
)

// FeaturesOf returns the features that value uses, each once. It costs one look-up if value's type cannot hold a feature.
func FeaturesOf(value any) []Feature { return appendFeatures(nil, value) }

func appendFeatures(features []Feature, value any) []Feature {
	withFeatures.walk(reflect.ValueOf(value), func(v reflect.Value) {
		for _, test := range featureTestsOf(v.Type()) {
			feature := Feature{test.name, test.level, schema.readers[v.Type()] &^ test.translated}
			if !slices.Contains(features, feature) && test.used(v) {
				features = append(features, feature)
			}
		}
	})
	return features
}

func formatFeature(format Level) Feature {
	return Feature{Name: "a snapshot of format version " + format.String(), Level: format}
}

// Features returns the features that a cluster must know before s can be restored into it.
func (s *Snapshot) Features() []Feature {
	features := []Feature{formatFeature(s.Level)}
	for _, size := range s.Sizes() {
		schema.tables[size.Name].rows(s).Scan(func(_ string, row any) bool {
			features = appendFeatures(features, row)
			return true
		})
	}
	return features
}

// checkEnums refuses a value that holds a verb, kind or the like which this build does not know.
func checkEnums(value any) (err error) {
	withEnums.walk(reflect.ValueOf(value), func(v reflect.Value) {
		if !v.IsZero() && schema.enums[v.Type()][v.Interface()] == 0 {
			err = fmt.Errorf("unknown %s %.64q", v.Type(), fmt.Sprint(v.Interface()))
		}
	})
	return err
}
