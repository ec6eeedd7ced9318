package store

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/fxamacker/cbor/v2"
)

var (
	// ErrUnstorable refuses a command that cannot be written, or could not be read back.
	ErrUnstorable = errors.New("the request cannot be stored")
	// ErrUnreadable marks data that this build cannot decode whole. A command that returns it halts the server.
	ErrUnreadable = errors.New("a newer Muster wrote it, so upgrade this server")
)

// Rows and commands are CBOR maps keyed by field name. A `cbor` tag overrides a
// `json` tag, which otherwise applies: `json:"-"` alone keeps a field out of storage.
var (
	encoding      = must(cbor.EncOptions{Time: cbor.TimeRFC3339Nano}.EncMode())
	decodeOptions = cbor.DecOptions{
		UTF8:              cbor.UTF8DecodeInvalid, // keys are bytes
		FieldNameMatching: cbor.FieldNameMatchingCaseSensitive,
		DefaultMapType:    reflect.TypeFor[map[string]any](), // as in JSON, where untyped values come from
		ExtraReturnErrors: cbor.ExtraDecErrorUnknownField,
		MaxNestedLevels:   256,
		MaxArrayElements:  math.MaxInt32,
		MaxMapPairs:       math.MaxInt32,
	}
	decoding = must(decodeOptions.DecMode())
)

// depthCheck allows half the nesting that decoding does, which leaves room for the entry and the rows around an argument.
var depthCheck = must(cbor.DecOptions{MaxNestedLevels: 128, MaxArrayElements: math.MaxInt32, MaxMapPairs: math.MaxInt32}.DecMode())

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Marshal encodes a part of a row, for a type that keeps its value encoded. Equal values give equal bytes.
func Marshal(value any) ([]byte, error) { return sortedEncoding.Marshal(value) }

// Unmarshal undoes Marshal, and refuses what this build cannot read whole.
func Unmarshal(encoded []byte, into any) error { return decode(encoded, into) }

// decode fills the value that into points to, and refuses a field, type or enum value that this build does not have.
func decode(encoded []byte, into any) error {
	err := decoding.Unmarshal(encoded, into)
	if _, unknown := errors.AsType[*cbor.UnknownFieldError](err); unknown {
		names := unknownFields(encoded, reflect.TypeOf(into).Elem())
		return fmt.Errorf("unknown field %.200s", strings.Join(names, ", "))
	} else if err != nil {
		return err
	}
	if partly, ok := into.(PartlyRead); ok {
		partly.ClearUnread()
	}
	return checkEnums(into)
}

// A PartlyRead is an argument with parts that its command never reads, and that no route has checked.
type PartlyRead interface {
	// ClearUnread zeroes the enums among those parts, since they may hold any text.
	ClearUnread()
}

// unknownFields returns the names of the fields in encoded that the type t lacks. The library's error gives only a position.
func unknownFields(encoded []byte, t reflect.Type) []string {
	options := decodeOptions
	options.ExtraReturnErrors = cbor.ExtraDecErrorNone
	options.DefaultMapType = nil
	lenient := must(options.DecMode())
	typed := reflect.New(t).Interface()
	var sent, kept any
	// Errors are ignored, because the part that does decode is enough for a message.
	_ = lenient.Unmarshal(encoded, typed)
	again, _ := encoding.Marshal(typed)
	_ = lenient.Unmarshal(encoded, &sent)
	_ = lenient.Unmarshal(again, &kept)
	paths := map[string]bool{}
	addMissing(paths, "", sent, kept)
	return slices.Sorted(maps.Keys(paths))
}

// addMissing adds the paths of the keys that sent has and kept lacks.
func addMissing(paths map[string]bool, prefix string, sent, kept any) {
	switch sent := sent.(type) {
	case map[any]any:
		kept, _ := kept.(map[any]any)
		for key, value := range sent {
			if inner, ok := kept[key]; ok {
				addMissing(paths, fmt.Sprint(prefix, key, "."), value, inner)
			} else {
				paths[fmt.Sprint(prefix, key)] = true
			}
		}
	case []any:
		kept, _ := kept.([]any)
		for i := range min(len(sent), len(kept)) {
			addMissing(paths, prefix, sent[i], kept[i])
		}
	}
}
