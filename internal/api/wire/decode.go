package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode reads a user's JSON body into v. Keys match as in a config file: in any letter case, with or without
// underscores, and by a field's `key` tag. Unknown ones are skipped, because newer clients send every field that they know.
//
// It first refuses a body that would be misread or is too large. Then it calls reserve with
// the number of objects in the text, and builds nothing unless that returns nil.
func (api API) Decode(text []byte, v any, reserve func(text []byte, objects int) error) error {
	text, err := contentOf(text)
	if text == nil {
		return err
	}
	if json.Valid(text) { // Unmarshal names the fault of one that is not, and builds nothing
		s := scanner{hasNamespaces: api.Dialect().HasNamespaces, text: text}
		if err := s.value(reflect.TypeOf(v), "the body"); err != nil {
			return err
		}
		if err := reserve(text, s.objects); err != nil {
			return err
		}
		text = s.respelled()
	}
	return decodeError(json.Unmarshal(text, v))
}

// DecodeTrusted is Decode for a body that another agent wrote, which needs none of the checks.
func DecodeTrusted(text []byte, v any) error {
	text, err := contentOf(text)
	if text == nil {
		return err
	}
	return decodeError(json.Unmarshal(text, v))
}

// contentOf returns a body as UTF-8, or nil if there is nothing to decode.
func contentOf(text []byte) ([]byte, error) {
	if len(text) == 0 {
		return nil, BadRequest("Request decode failed: the body is empty")
	}
	if text[0] != '{' && text[0] != '[' {
		converted, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
		if err != nil {
			return nil, decodeError(err)
		}
		text = converted
	}
	// A null changes nothing, and the decoders of some of Nomad's types panic on it.
	if string(bytes.TrimSpace(text)) == "null" {
		return nil, nil
	}
	return text, nil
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
