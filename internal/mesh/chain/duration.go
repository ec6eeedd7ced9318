package chain

import (
	"errors"
	"strconv"
	"time"
)

// A Duration is written as text, such as "5s". A bare number is read as nanoseconds, which Go's clients may send.
type Duration time.Duration

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	written := string(text)
	if _, err := strconv.ParseUint(written, 10, 63); err == nil || written == "" {
		written = "0" + written + "ns"
	}
	parsed, err := time.ParseDuration(written)
	if err != nil || parsed < 0 {
		return errors.New(`invalid duration: give a positive one with its unit, such as "10s"`)
	}
	*d = Duration(parsed)
	return nil
}
