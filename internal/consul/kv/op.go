package kv

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"unicode"
	"unicode/utf8"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/store"
)

// MaxKeyLength is the longest key, in bytes.
const MaxKeyLength = 16 << 10

// A Verb is what an Op does.
type Verb string

// The verbs, as transactions spell them.
const (
	Set            Verb = "set"
	CAS            Verb = "cas"
	Lock           Verb = "lock"
	Unlock         Verb = "unlock"
	Delete         Verb = "delete"
	DeleteCAS      Verb = "delete-cas"
	DeleteTree     Verb = "delete-tree"
	Get            Verb = "get"
	GetOrEmpty     Verb = "get-or-empty"
	GetTree        Verb = "get-tree"
	CheckIndex     Verb = "check-index"
	CheckSession   Verb = "check-session"
	CheckNotExists Verb = "check-not-exists"
)

func init() {
	store.Enum(store.Level1, Set, CAS, Lock, Unlock, Delete, DeleteCAS, DeleteTree, Get, GetOrEmpty, GetTree, CheckIndex, CheckSession, CheckNotExists)
}

// An Op is one operation on a key or prefix, alone or in a transaction.
type Op struct {
	Verb    Verb
	Key     string
	Value   []byte `cbor:",omitempty"`
	Flags   uint64 `cbor:",omitempty"`
	Index   uint64 `cbor:",omitempty"`
	Session string `cbor:",omitempty"`
}

// errUnmet marks an Op whose condition did not hold. The key routes answer false for it, and a transaction fails.
var errUnmet = errors.New("condition not met")

func (op *Op) unmet(format string, args ...any) error {
	return fmt.Errorf("%w: key %s %s", errUnmet, acl.Quote(op.Key), fmt.Sprintf(format, args...))
}

func (op *Op) stores() bool {
	return op.Verb == Set || op.Verb == CAS || op.Verb == Lock || op.Verb == Unlock
}

// Writes reports whether op can change anything.
func (op *Op) Writes() bool {
	return op.stores() || op.Verb == Delete || op.Verb == DeleteCAS || op.Verb == DeleteTree
}

// Fetches reports whether op returns values.
func (op *Op) Fetches() bool { return op.Verb == Get || op.Verb == GetOrEmpty || op.Verb == GetTree }

// Validate refuses an op that could not be applied to any state.
func (op *Op) Validate(maxValue int64) error {
	checks := op.Verb == CheckIndex || op.Verb == CheckSession || op.Verb == CheckNotExists
	switch {
	case !op.Writes() && !op.Fetches() && !checks:
		return wire.BadRequest("unknown KV verb %.64q", op.Verb)
	case op.Key == "" && op.Verb != GetTree && op.Verb != DeleteTree:
		return wire.BadRequest("Missing key name")
	case len(op.Key) > MaxKeyLength:
		return wire.BadRequest("Key is %d bytes long, limit %d", len(op.Key), MaxKeyLength)
	case op.stores() && (!utf8.ValidString(op.Key) || strings.ContainsFunc(op.Key, unicode.IsControl)):
		return wire.BadRequest("Invalid key %.200q: it must be UTF-8 text with no control character", op.Key)
	case int64(len(op.Value)) > maxValue:
		return wire.Errorf(http.StatusRequestEntityTooLarge, "Value for key %.200q is too large (%d > %d bytes)", op.Key, len(op.Value), maxValue)
	}
	return nil
}

// Need returns what the caller must hold for all of op to happen.
func (op *Op) Need() acl.Need {
	switch {
	case op.Verb == DeleteTree:
		return acl.KeyWrite.Over(acl.Tree, op.Key)
	case op.Verb == GetTree:
		return acl.KeyRead.Over(acl.Tree, op.Key)
	case op.Writes():
		return acl.KeyWrite.On(op.Key)
	}
	return acl.KeyRead.On(op.Key)
}
