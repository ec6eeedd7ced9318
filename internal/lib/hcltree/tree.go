// Package hcltree reads HCL 1 or JSON into one tree that remembers line numbers.
// Policies and configuration files are both read through it.
package hcltree

import (
	"bytes"
	"fmt"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxDepth is the deepest nesting of blocks, labels and lists that Parse accepts.
const MaxDepth = 32

// A Kind is the type of a Value, worded for use in a message.
type Kind string

// The kinds of Value.
const (
	Null   Kind = "null"
	Bool   Kind = "a boolean"
	Number Kind = "a number"
	String Kind = "a string"
	List   Kind = "a list"
	Object Kind = "a block"
)

// A Value is one node of a document. Labels become nesting, so that
// `a "b" { c = 1 }` and {"a": {"b": {"c": 1}}} give the same tree.
type Value struct {
	Kind   Kind
	Line   int
	Text   string   // Bool, Number (as written) and String (unquoted)
	Items  []*Value // List
	Fields []Field  // Object, in source order; a name may repeat
	JSON   bool     // the top-level Object of a document that is JSON
}

// A Field is one named member of an Object.
type Field struct {
	Name  string
	Line  int
	Block bool // written as an HCL block, with no equals sign
	Value *Value
}

// An Error is a mistake at a line of a document.
type Error struct {
	Line  int
	Cause string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Cause) }

// Errorf returns an *Error at line.
func Errorf(line int, format string, args ...any) error {
	return &Error{Line: line, Cause: fmt.Sprintf(format, args...)}
}

// Parse reads a whole document and returns its top-level Object. A document
// that opens with a brace is JSON. Mistakes in the text are reported as *Error.
func Parse(src []byte) (*Value, error) {
	src, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), src)
	if err != nil {
		return nil, Errorf(1, "not text: %v", err)
	}
	if !bytes.HasPrefix(bytes.TrimSpace(src), []byte("{")) {
		return parseHCL(src)
	}
	document, err := parseJSON(src)
	if err != nil {
		return nil, err
	}
	document.JSON = true
	return document, nil
}

// Objects returns the blocks that v stands for: v itself, or the items of a
// list of blocks, which is how JSON spells a repeated block. Null is no blocks.
func (v *Value) Objects() ([]*Value, error) {
	items := []*Value{v}
	switch v.Kind {
	case Null:
		return nil, nil
	case List:
		items = v.Items
	}
	for _, item := range items {
		if item.Kind != Object {
			return nil, Errorf(item.Line, "expected a block, found %s", item.Kind)
		}
	}
	return items, nil
}

// Members returns the fields of all the blocks that v stands for.
func (v *Value) Members() ([]Field, error) {
	objects, err := v.Objects()
	var fields []Field
	for _, object := range objects {
		fields = append(fields, object.Fields...)
	}
	return fields, err
}

// IsZero reports whether v is what a client sends for a field that it leaves unset.
func (v *Value) IsZero() bool {
	switch v.Kind {
	case Object:
		return !slices.ContainsFunc(v.Fields, func(member Field) bool { return !member.Value.IsZero() })
	case Bool:
		return v.Text == "false"
	case Number:
		return v.Text == "0"
	}
	return v.Text == "" && len(v.Items) == 0
}

func tooDeep(line int) error {
	return Errorf(line, "nested more than %d levels deep", MaxDepth)
}
