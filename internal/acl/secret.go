package acl

import "fmt"

// Hidden stands in for a secret that the reader may not see. It is never a valid secret.
const Hidden = "<hidden>"

// A Secret is a token or key. It prints, logs and marshals to JSON as Hidden.
// Only Reveal and the state's own encoding give its value.
type Secret string

// Reveal returns the secret's value.
func (s Secret) Reveal() string { return string(s) }

func (s Secret) String() string {
	if s == "" {
		return ""
	}
	return Hidden
}

// Format covers the verbs that would bypass String.
func (s Secret) Format(f fmt.State, _ rune) { _, _ = f.Write([]byte(s.String())) }

// MarshalText serves encoding/json and log/slog.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }
