package aclapi

import "muster/internal/api/wire"

// A Write is the argument of a command that stores a row. With Update, the row must replace an existing one.
type Write[R any] struct {
	Row    R
	Update bool
}

// NotFound is the error for an object that does not exist. Consul's clients look for its last three words.
func NotFound(kind string) error {
	return wire.NotFound("Requested %s does not exist: ACL not found", kind)
}
