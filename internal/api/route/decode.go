package route

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode reads a JSON body into v. Keys match as in a config file: in any letter case, with or without
// underscores, and by a field's `key` tag. Unknown ones are skipped, because newer clients send
// every field that they know. A survey first refuses what would be misread, or is too much.
func (r *Request) Decode(v any) error { return r.decode(v, false) }

// DecodeOptional is Decode, except that an empty body leaves v as it is.
func (r *Request) DecodeOptional(v any) error { return r.decode(v, true) }

func (r *Request) decode(v any, optional bool) error {
	text, err := r.Bytes()
	switch {
	case err != nil, len(text) == 0 && optional:
		return err
	case len(text) == 0:
		return BadRequest("Request decode failed: the body is empty")
	}
	if text[0] != '{' && text[0] != '[' {
		if text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text); err != nil {
			return decodeError(err)
		}
	}
	// A null changes nothing, and the decoders of some of Nomad's types panic on it.
	if string(bytes.TrimSpace(text)) == "null" {
		return nil
	}
	if !r.fromNode() && json.Valid(text) { // Unmarshal names the fault of one that is not, and builds nothing
		s := survey{api: r.API(), text: text}
		if err := s.value(reflect.TypeOf(v), "the body"); err != nil {
			return err
		}
		if err := r.reserve(text, s.objects); err != nil {
			return err
		}
		text = s.respelled()
	}
	return decodeError(json.Unmarshal(text, v))
}

func decodeError(err error) error {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		where := "the body"
		if wrong.Field != "" {
			where = "field " + wrong.Field
		}
		return BadRequest("Request decode failed: %s cannot be a JSON %s", where, wrong.Value)
	}
	if err != nil {
		return BadRequest("Request decode failed: %v", err)
	}
	return nil
}
