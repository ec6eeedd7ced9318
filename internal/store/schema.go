package store

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/fxamacker/cbor/v2"
)

// schema is filled while packages initialise, and only read afterwards.
var schema = struct {
	trees    int
	tables   map[string]anyTable
	commands map[string]*command
	enums    map[reflect.Type]map[any]Level
	features map[reflect.Type][]featureTest
	readers  map[reflect.Type]Readers
}{
	tables: map[string]anyTable{}, commands: map[string]*command{},
	enums: map[reflect.Type]map[any]Level{}, features: map[reflect.Type][]featureTest{}, readers: map[reflect.Type]Readers{},
}

type anyTable interface {
	rows(*Snapshot) *tree
	read(*cbor.Decoder) (key string, row any, _ error)
	load(*Snapshot, *cbor.Decoder) error
	declaration() Declaration
}

// newSlot reserves a position in Snapshot.trees for a table or an index.
func newSlot() int {
	schema.trees++
	return schema.trees - 1
}

// TableNames lists every table that has been declared, in order.
func TableNames() []string { return slices.Sorted(maps.Keys(schema.tables)) }

// CommandNames lists every command that has been declared, in order.
func CommandNames() []string { return slices.Sorted(maps.Keys(schema.commands)) }

// A Declaration describes a table, a command, a hook or a value of an Enum.
type Declaration struct {
	Name  string
	Level Level
	Type  reflect.Type  // of a table's rows or a command's argument
	Hooks []Declaration // of a table, in the order that they run
}

// Tables describes every table, in order of name.
func Tables() (all []Declaration) {
	for _, name := range TableNames() {
		all = append(all, schema.tables[name].declaration())
	}
	return all
}

// Commands describes every command, in order of name.
func Commands() (all []Declaration) {
	for _, name := range CommandNames() {
		all = append(all, schema.commands[name].Declaration)
	}
	return all
}

// EnumValues describes the values that Enum has declared for t, in no order.
func EnumValues(t reflect.Type) (all []Declaration) {
	for value, level := range schema.enums[t] {
		all = append(all, Declaration{Name: fmt.Sprintf("%#v", value), Level: level})
	}
	return all
}
