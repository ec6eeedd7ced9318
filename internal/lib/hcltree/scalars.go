package hcltree

import (
	"errors"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
)

// Words are written as one string, with commas between them.
type Words []string

// UnmarshalText implements encoding.TextUnmarshaler.
func (w *Words) UnmarshalText(text []byte) error {
	*w = strings.Fields(strings.ReplaceAll(string(text), ",", " "))
	return nil
}

// A ByteSize is written with a unit, as in "1MB" or "512KiB".
type ByteSize int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *ByteSize) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	if err != nil || n > math.MaxInt64 {
		return errors.New(`expected a size, such as "1MB"`)
	}
	*s = ByteSize(n)
	return nil
}
