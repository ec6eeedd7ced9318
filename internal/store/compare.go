package store

import (
	"bytes"
	"fmt"
	"io"

	"github.com/fxamacker/cbor/v2"
)

// sortedEncoding gives equal rows equal bytes, whatever the order of their maps.
var sortedEncoding = must(cbor.EncOptions{Time: cbor.TimeRFC3339Nano, Sort: cbor.SortBytewiseLexical}.EncMode())

// Equal reports whether two rows, or parts of rows, are stored alike.
func Equal(a, b any) bool {
	first, _ := sortedEncoding.Marshal(a) // whatever is stored can be encoded
	second, _ := sortedEncoding.Marshal(b)
	return bytes.Equal(first, second)
}

// A Pair is the rows with one key in two states, as pointers to the table's type of row. One of the two may be nil.
type Pair struct {
	Table          string
	Current, Other any
}

// Compare reads an encoded state one row at a time, and calls visit for each key that it or s has. It keeps none of
// the rows, so its memory does not grow with that state. It returns the state's features, as Features would.
func (s *Snapshot) Compare(encoded io.Reader, visit func(Pair)) ([]Feature, error) {
	in := decoding.NewDecoder(encoded)
	h, err := readHeader(in)
	if err != nil {
		return nil, err
	}
	features := []Feature{formatFeature(h.Format)}
	matched := map[any]bool{} // the rows of s that have been visited
	for _, size := range h.Tables {
		table := schema.tables[size.Name]
		for i := range size.Rows {
			key, other, err := table.read(in)
			if err != nil {
				return nil, fmt.Errorf("table %s, row %d: %w", size.Name, i+1, err)
			}
			current, found := table.rows(s).Get(key)
			if found {
				matched[current] = true
			}
			features = appendFeatures(features, other)
			visit(Pair{size.Name, current, other})
		}
	}
	for _, size := range s.Sizes() {
		schema.tables[size.Name].rows(s).Scan(func(_ string, current any) bool {
			if !matched[current] {
				visit(Pair{Table: size.Name, Current: current})
			}
			return true
		})
	}
	return features, nil
}
