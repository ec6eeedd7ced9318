package wire

import (
	"bytes"
	"encoding/json"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"unicode/utf8"

	"muster/internal/lib/hcltree"
)

// Limits on a JSON body. A job of the most blocks allowed is within them.
const (
	maxObjects = 100_000
	maxValues  = 1 << 20
	maxDepth   = 128
)

// A scanner reads valid JSON beside the type that it is for, and builds nothing. It counts the
// objects, and finds what encoding/json would drop or change in silence: a key in another
// spelling, a key with two values, a null in a list, and a namespace that Muster lacks.
type scanner struct {
	hasNamespaces   bool // if not, a key that names one is refused
	text            []byte
	at              int
	values, objects int
	depth           int

	rewritten []byte // text[:copied], with its keys as encoding/json knows them
	copied    int
}

// respelled returns the text to decode.
func (s *scanner) respelled() []byte {
	if s.copied == 0 {
		return s.text
	}
	return append(s.rewritten, s.text[s.copied:]...)
}

// next moves to the next value, key or closing bracket, and returns its first byte.
func (s *scanner) next() byte {
	for {
		switch c := s.text[s.at]; c {
		case ' ', '\t', '\r', '\n', ',', ':':
			s.at++
		default:
			return c
		}
	}
}

// closes moves past a closing bracket, if that comes next.
func (s *scanner) closes() bool {
	c := s.next()
	if c == '}' || c == ']' {
		s.at++
	}
	return c == '}' || c == ']'
}

// scalar moves past a string, number or literal, and returns it as written.
func (s *scanner) scalar() []byte {
	from := s.at
	if s.text[from] == '"' {
		for s.at++; s.text[s.at] != '"'; s.at++ {
			if s.text[s.at] == '\\' {
				s.at++
			}
		}
		s.at++
	} else if n := bytes.IndexAny(s.text[from:], ",]} \t\r\n"); n >= 0 {
		s.at += n
	} else {
		s.at = len(s.text)
	}
	return s.text[from:s.at]
}

// unquote returns the text of a string, and any other value as written.
func unquote(written []byte) []byte {
	if written[0] != '"' {
		return written
	} else if bytes.IndexByte(written, '\\') < 0 {
		return written[1 : len(written)-1]
	}
	var text string
	_ = json.Unmarshal(written, &text) // it is valid
	return []byte(text)
}

// value moves past a value for the type t, which may be nil. Its name is for messages.
func (s *scanner) value(t reflect.Type, name string) error {
	first := s.next()
	shape := shapeOf(t)
	kind := reflect.Invalid
	if shape != nil {
		kind = shape.Kind()
	}
	s.values++
	s.depth++
	defer func() { s.depth-- }()
	if first == '{' || kind == reflect.Struct && first != 'n' { // the decoder makes a struct even for a value of the wrong type
		s.objects++
	}
	switch {
	case s.values > maxValues || s.objects > maxObjects:
		return Errorf(http.StatusRequestEntityTooLarge, "Request body too large: it may hold %d JSON values, and %d objects", maxValues, maxObjects)
	case s.depth > maxDepth:
		return BadRequest("Request decode failed: the body is nested more than %d levels deep", maxDepth)
	case first == '{' && kind == reflect.Struct:
		return s.fields(jsonStructOf(shape))
	case first == '{' && kind == reflect.Map:
		return s.members(shape.Elem(), name)
	case first == '{':
		return s.members(nil, name)
	case first == '[' && kind == reflect.Slice:
		return s.items(shape.Elem(), name)
	case first == '[':
		return s.items(nil, name)
	}
	s.scalar()
	return nil
}

func (s *scanner) items(t reflect.Type, name string) error {
	for s.at++; !s.closes(); {
		if s.next() == 'n' && shapeOf(t) != nil {
			return BadRequest("Request decode failed: the list in %s holds a null", name)
		}
		if err := s.value(t, name); err != nil {
			return err
		}
	}
	return nil
}

func (s *scanner) members(t reflect.Type, name string) error {
	for s.at++; !s.closes(); {
		s.scalar()
		if err := s.value(t, name); err != nil {
			return err
		}
	}
	return nil
}

// A member is a field that an object has given, with its value as written.
type member struct {
	field   *jsonField
	written []byte
}

// nameFields are the fields that say which row is meant. The decoder would put U+FFFD for a stray byte, which is another name.
var nameFields = []string{"Key", "ID", "Name", "Node", "Service", "ServiceID", "CheckID"}

// escapes matches each escape in a JSON string. Its group is half a surrogate pair without the other half.
var escapes = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.`)

// isText reports whether a string, as written, decodes without a replacement character put in.
func isText(written []byte) bool {
	for rest := written; bytes.IndexByte(rest, '\\') >= 0; {
		found := escapes.FindSubmatchIndex(rest)
		if found[2] >= 0 {
			return false
		}
		rest = rest[found[1]:]
	}
	return utf8.Valid(written)
}

func (s *scanner) fields(t *jsonStruct) error {
	given := make([]member, 0, 16)
	for s.at++; !s.closes(); {
		keyAt := s.at
		key := unquote(s.scalar())
		field := t.field(key)
		if field == nil {
			if err := s.unknown(t, key); err != nil {
				return err
			}
			continue
		}
		keyEnd := s.at
		earlier := slices.IndexFunc(given, func(m member) bool { return m.field == field })
		if !bytes.EqualFold(key, []byte(field.name)) {
			if earlier >= 0 && s.skipEmpty() { // it must not undo the same field in its usual spelling
				continue
			}
			s.rewritten = append(s.rewritten, s.text[s.copied:keyAt]...)
			s.rewritten = append(s.rewritten, `"`+field.name+`"`...)
			s.copied = keyEnd
		}
		written, err := s.written(field.of, field.name)
		switch {
		case err != nil:
			return err
		case written[0] == '"' && slices.Contains(nameFields, field.name) && !isText(written):
			return BadRequest("Request decode failed: field %s is not UTF-8 text", field.name)
		case earlier < 0:
			given = append(given, member{field, written})
		case isEmpty(given[earlier].written):
			given[earlier].written = written
		case !bytes.Equal(given[earlier].written, written):
			return BadRequest("Request decode failed: field %s is given twice, with different values", field.name)
		}
	}
	return nil
}

// written is value, and returns the value's text.
func (s *scanner) written(t reflect.Type, name string) ([]byte, error) {
	s.next()
	from := s.at
	err := s.value(t, name)
	return s.text[from:s.at], err
}

// skipEmpty moves past the next value if that is null or an empty string.
func (s *scanner) skipEmpty() bool {
	empty := s.next() == 'n' || bytes.HasPrefix(s.text[s.at:], []byte(`""`))
	if empty {
		s.scalar()
	}
	return empty
}

// isEmpty reports whether a value is what a client sends for a field that it leaves unset.
func isEmpty(written []byte) bool {
	switch string(written) {
	case "null", `""`, "0", "false", "[]", "{}":
		return true
	}
	return false
}

// unknown moves past the value of a key that t has no field for.
func (s *scanner) unknown(t *jsonStruct, key []byte) error {
	written, err := s.written(nil, "")
	if err != nil || isEmpty(written) {
		return err
	}
	folded := hcltree.Fold(string(key))
	if !s.hasNamespaces && slices.Contains(scopeKeys, folded) {
		return checkDefaultScope("field", string(key), string(unquote(written)))
	}
	if t.strict != nil {
		return t.strict.UnknownKey(folded)
	}
	return nil
}
