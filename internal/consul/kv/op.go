package kv

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/consul/session"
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

// errUnmet marks an Op whose condition did not hold.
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

// Read runs an op that does not write, and returns the entries that it reports.
func (op *Op) Read(s *store.Snapshot) ([]*Entry, error) {
	if op.Verb == GetTree {
		return slices.Collect(entries.Scan(s, op.Key)), nil
	}
	entry := entries.Get(s, op.Key)
	switch {
	case op.Verb == CheckNotExists && entry != nil:
		return nil, op.unmet("exists")
	case op.Verb == CheckNotExists:
		return nil, nil
	case op.Verb == GetOrEmpty && entry == nil:
		entry = &Entry{Key: op.Key}
	case entry == nil:
		return nil, op.unmet("doesn't exist")
	case op.Verb == CheckIndex && entry.ModifyIndex != op.Index:
		return nil, op.unmet("has the modify index %d, not %d", entry.ModifyIndex, op.Index)
	case op.Verb == CheckSession && !strings.EqualFold(entry.Session, op.Session):
		return nil, op.unmet("is not locked by that session")
	}
	return []*Entry{entry}, nil
}

// Apply runs a validated op and returns the entries that it reports.
func (op *Op) Apply(tx *store.Tx) ([]*Entry, error) {
	if !op.Writes() {
		return op.Read(tx.Snapshot)
	}
	if op.Verb == DeleteTree {
		for _, entry := range slices.Collect(entries.Scan(tx.Snapshot, op.Key)) {
			entries.Delete(tx, entry.Key)
		}
		return nil, nil
	}
	var stored Entry // the zero entry stands for an absent one
	if entry := entries.Get(tx.Snapshot, op.Key); entry != nil {
		stored = *entry
	}
	stale := stored.ModifyIndex != op.Index
	if op.Verb == CAS && stale || op.Verb == DeleteCAS && stale && stored.ModifyIndex != 0 {
		return nil, op.unmet("has another modify index: index is stale")
	}
	if !op.stores() {
		entries.Delete(tx, op.Key)
		return nil, nil
	}
	next := stored
	next.Key, next.Flags, next.Value = op.Key, op.Flags, op.Value
	if err := op.moveLock(tx, &next); err != nil {
		return nil, err
	}
	if stored.ModifyIndex == 0 || next.Flags != stored.Flags || next.Session != stored.Session || !bytes.Equal(next.Value, stored.Value) {
		next.Stamp = next.Next(tx)
		entries.Put(tx, &next)
	}
	return []*Entry{&next}, nil
}

func (op *Op) moveLock(tx *store.Tx, entry *Entry) error {
	if op.Verb != Lock && op.Verb != Unlock {
		return nil
	}
	id := strings.ToLower(op.Session)
	switch {
	case id == "":
		return wire.BadRequest("missing session")
	case op.Verb == Unlock && entry.Session != id:
		return op.unmet("is not locked by that session")
	case op.Verb == Unlock:
		entry.Session = ""
	case session.Get(tx.Snapshot, id) == nil:
		return wire.BadRequest("invalid session %.64q", op.Session)
	case entry.Session == "":
		if d := delays.Get(tx.Snapshot, op.Key); d != nil && d.Until.After(tx.Now) {
			return op.unmet("is in its lock delay")
		}
		entry.Session = id
		entry.LockIndex++
	case entry.Session != id:
		return op.unmet("is locked by another session")
	}
	return nil
}

var applyOp = store.NewCommand("kv.op", func(tx *store.Tx, op Op) (bool, error) {
	_, err := op.Apply(tx)
	if errors.Is(err, errUnmet) {
		return false, nil
	}
	return err == nil, err
})
