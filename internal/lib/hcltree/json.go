package hcltree

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"
)

func parseJSON(src []byte) (*Value, error) {
	r := jsonReader{src: src, line: 1, tokens: json.NewDecoder(bytes.NewReader(src))}
	r.tokens.UseNumber()
	// Unmarshal checks the whole text first, and its offsets are exact.
	err := json.Unmarshal(src, &struct{}{})
	if bad, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, Errorf(r.lineAt(max(bad.Offset-1, 0)), "invalid JSON: %v", bad)
	}
	if countValues(src) > maxValues {
		return nil, Errorf(1, "the text has more than %d values", maxValues)
	}
	return r.value(0)
}

type jsonReader struct {
	src    []byte
	tokens *json.Decoder
	offset int64 // the offset in src up to which lines have been counted
	line   int
}

func (r *jsonReader) lineAt(offset int64) int {
	r.line += bytes.Count(r.src[r.offset:offset], []byte("\n"))
	r.offset = offset
	return r.line
}

func (r *jsonReader) value(depth int) (*Value, error) {
	token, err := r.tokens.Token()
	value := &Value{Kind: Null, Line: r.lineAt(r.tokens.InputOffset())}
	if err != nil {
		return nil, Errorf(value.Line, "invalid JSON: %v", err)
	}
	switch token := token.(type) {
	case bool:
		value.Kind = Bool
		value.Text = strconv.FormatBool(token)
	case json.Number:
		value.Kind = Number
		value.Text = token.String()
	case string:
		value.Kind = String
		value.Text = token
	case json.Delim:
		value.Kind = List
		if token == '{' {
			value.Kind = Object
		}
		return value, r.fill(value, depth+1)
	}
	return value, nil
}

// fill reads the members of a list or object, and its closing bracket.
func (r *jsonReader) fill(parent *Value, depth int) error {
	if depth > MaxDepth {
		return tooDeep(parent.Line)
	}
	for r.tokens.More() {
		first, err := r.value(depth)
		if err != nil {
			return err
		}
		if parent.Kind == List {
			parent.Items = append(parent.Items, first)
			continue
		}
		value, err := r.value(depth)
		if err != nil {
			return err
		}
		parent.Fields = append(parent.Fields, Field{Name: first.Text, Line: first.Line, Value: value})
	}
	_, err := r.tokens.Token()
	return err
}
