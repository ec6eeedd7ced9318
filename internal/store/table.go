package store

import (
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strings"

	"github.com/fxamacker/cbor/v2"
)

// Separator joins the parts of a key. No part but the last may contain it.
const Separator = "\x00"

// Key joins parts so that keys sort by the first part, then the next.
// Key(a, "") is the prefix of all keys whose first part is a.
func Key(parts ...string) string { return strings.Join(parts, Separator) }

// A Table holds rows of type R in key order. Its name and R's field names are
// part of the stored format.
type Table[R any] struct {
	name    string
	level   Level
	slot    int
	key     func(*R) string
	indexes []*Index[R]
	hooks   []hook[R]           // in order of name
	intern  func(*Snapshot, *R) // see Intern
}

// NewTable declares a table. Call it only to initialise a package variable.
func NewTable[R any](name string, key func(*R) string) *Table[R] {
	if schema.tables[name] != nil {
		panic("store: two tables are named " + name)
	}
	t := &Table[R]{name: name, level: Level1, slot: newSlot(), key: key}
	schema.tables[name] = t
	return t
}

// Since declares the level that added the table, and so its type of row. Call it only on the result of NewTable.
func (t *Table[R]) Since(level Level) *Table[R] {
	t.level = level
	NewFeature(level, "the table "+t.name, func(R) bool { return true })
	return t
}

// Level returns the level that added the table.
func (t *Table[R]) Level() Level { return t.level }

type hook[R any] struct {
	name  string
	level Level
	run   func(tx *Tx, before, after *R)
}

// OnChange makes run part of every command that puts or deletes a row, after the change. before is nil for
// a new row and after is nil for a deleted row. A table's hooks run in the order of their names, which start with
// a number for that reason, and are part of the stored format. Call it only from init.
func (t *Table[R]) OnChange(name string, run func(tx *Tx, before, after *R)) {
	t.OnChangeSince(t.level, name, run)
}

// OnChangeSince is OnChange for a hook that runs only from that level on.
func (t *Table[R]) OnChangeSince(level Level, name string, run func(tx *Tx, before, after *R)) {
	at, taken := slices.BinarySearchFunc(t.hooks, name, func(h hook[R], name string) int { return strings.Compare(h.name, name) })
	if taken {
		panic("store: two hooks of " + t.name + " are named " + name)
	}
	t.hooks = slices.Insert(t.hooks, at, hook[R]{name, level, run})
}

func (t *Table[R]) declaration() Declaration {
	d := Declaration{Name: t.name, Level: t.level, Type: reflect.TypeFor[R]()}
	for _, h := range t.hooks {
		d.Hooks = append(d.Hooks, Declaration{Name: h.name, Level: h.level})
	}
	return d
}

// Intern makes intern run on each row before it is put or loaded. To save memory, intern points the row's parts at
// equal values that exist already. It must not change what the row means. Call it only from init.
func (t *Table[R]) Intern(intern func(s *Snapshot, row *R)) { t.intern = intern }

// Topic is touched by every change to the table.
func (t *Table[R]) Topic() Topic { return Exactly(t.name) }

func (t *Table[R]) rows(s *Snapshot) *tree { return s.trees[t.slot] }

// Get returns the row with that key, or nil.
func (t *Table[R]) Get(s *Snapshot, key string) *R {
	value, _ := t.rows(s).Get(key)
	row, _ := value.(*R)
	return row
}

// Name returns the name that the table is stored under.
func (t *Table[R]) Name() string { return t.name }

// KeyOf returns a row's key.
func (t *Table[R]) KeyOf(row *R) string { return t.key(row) }

// EncodeRow returns a row as it is stored.
func (t *Table[R]) EncodeRow(row *R) ([]byte, error) { return encoding.Marshal(row) }

// DecodeRow undoes EncodeRow. Its error is ErrUnreadable.
func (t *Table[R]) DecodeRow(encoded []byte) (*R, error) {
	row := new(R)
	if err := decode(encoded, row); err != nil {
		return nil, fmt.Errorf("%w: %w", err, ErrUnreadable)
	}
	return row, nil
}

// Len counts the rows.
func (t *Table[R]) Len(s *Snapshot) int { return t.rows(s).Len() }

// Scan yields, in key order, the rows whose keys start with prefix. A command
// must collect them before it changes the table.
func (t *Table[R]) Scan(s *Snapshot, prefix string) iter.Seq[*R] { return scan[R](t.rows(s), prefix) }

func scan[R any](rows *tree, prefix string) iter.Seq[*R] {
	return func(yield func(*R) bool) {
		rows.Ascend(prefix, func(key string, row any) bool {
			return strings.HasPrefix(key, prefix) && yield(row.(*R))
		})
	}
}

// Put stores row, which nobody may modify afterwards.
func (t *Table[R]) Put(tx *Tx, row *R) {
	if t.level > tx.Level {
		panic("store: the cluster is below the level of the table " + t.name)
	}
	if t.intern != nil {
		t.intern(tx.Snapshot, row)
	}
	key := t.key(row)
	t.change(tx, key, t.Get(tx.Snapshot, key), row)
}

// Delete removes the row with that key and returns it, or nil if there was none.
func (t *Table[R]) Delete(tx *Tx, key string) *R {
	row := t.Get(tx.Snapshot, key)
	if row != nil {
		t.change(tx, key, row, nil)
	}
	return row
}

func (t *Table[R]) change(tx *Tx, key string, before, after *R) {
	if after == nil {
		tx.set(t.slot, key, nil)
	} else {
		tx.set(t.slot, key, after)
	}
	for _, index := range t.indexes {
		index.change(tx, key, before, after)
	}
	tx.Touch(t.name)
	for _, hook := range t.hooks {
		if hook.level <= tx.Level {
			hook.run(tx, before, after)
		}
	}
}

// entries yields each tree that holds row, with the row's key there.
func (t *Table[R]) entries(key string, row *R) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		if !yield(t.slot, key) {
			return
		}
		for _, index := range t.indexes {
			for _, value := range index.values(row) {
				if !yield(index.slot, Key(value, key)) {
					return
				}
			}
		}
	}
}

func (t *Table[R]) readRow(from *cbor.Decoder) (*R, error) {
	var encoded cbor.RawMessage
	if err := from.Decode(&encoded); err != nil {
		return nil, err
	}
	return t.DecodeRow(encoded)
}

func (t *Table[R]) read(from *cbor.Decoder) (string, any, error) {
	row, err := t.readRow(from)
	if err != nil {
		return "", nil, err
	}
	return t.key(row), row, nil
}

func (t *Table[R]) load(s *Snapshot, from *cbor.Decoder) error {
	row, err := t.readRow(from)
	if err != nil {
		return err
	}
	if t.intern != nil {
		t.intern(s, row)
	}
	for slot, entry := range t.entries(t.key(row), row) {
		s.trees[slot].Set(entry, row)
	}
	return nil
}

// An Index finds a table's rows by other values. It is derived, never stored.
type Index[R any] struct {
	slot   int
	values func(*R) []string
}

// NewIndex declares that each row of t can be found by each of its values.
// Call it only to initialise a package variable.
func NewIndex[R any](t *Table[R], values func(*R) []string) *Index[R] {
	index := &Index[R]{slot: newSlot(), values: values}
	t.indexes = append(t.indexes, index)
	return index
}

func (x *Index[R]) change(tx *Tx, key string, before, after *R) {
	var had, has []string
	if before != nil {
		had = x.values(before)
	}
	if after != nil {
		has = x.values(after)
	}
	if !slices.Equal(had, has) { // otherwise the new row overwrites each entry
		for _, value := range had {
			tx.set(x.slot, Key(value, key), nil)
		}
	}
	for _, value := range has {
		tx.set(x.slot, Key(value, key), after)
	}
}

// Find yields the rows that have value, in key order.
func (x *Index[R]) Find(s *Snapshot, value string) iter.Seq[*R] {
	return x.Scan(s, value+Separator)
}

// First returns the first row that has value, or nil.
func (x *Index[R]) First(s *Snapshot, value string) *R {
	for row := range x.Find(s, value) {
		return row
	}
	return nil
}

// Scan yields the rows with a value that starts with prefix, in order of value.
func (x *Index[R]) Scan(s *Snapshot, prefix string) iter.Seq[*R] {
	return scan[R](s.trees[x.slot], prefix)
}
