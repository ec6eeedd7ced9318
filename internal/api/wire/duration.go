package wire

import (
	"encoding/json"
	"fmt"
	"time"
)

// A Duration is sent as text such as "1m30s", and read from that or from a
// number of nanoseconds.
type Duration time.Duration

func (d Duration) String() string { return time.Duration(d).String() }

// MarshalJSON implements json.Marshaler.
func (d Duration) MarshalJSON() ([]byte, error) { return json.Marshal(d.String()) }

// UnmarshalJSON implements json.Unmarshaler.
func (d *Duration) UnmarshalJSON(data []byte) error {
	var text string
	if json.Unmarshal(data, &text) != nil {
		if json.Unmarshal(data, (*int64)(d)) != nil {
			return fmt.Errorf("%.64s is not a duration such as \"10s\"", data)
		}
		return nil
	}
	if text == "" {
		return nil
	}
	parsed, err := time.ParseDuration(text)
	if err != nil {
		return fmt.Errorf("%.64q is not a duration such as \"10s\"", text)
	}
	*d = Duration(parsed)
	return nil
}
